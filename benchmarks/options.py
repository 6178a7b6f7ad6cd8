"""What each option of a reader or of `Loader` costs: its bytes a second, as a share of those without it."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measure import rate, row

from shardset.format import Store, Writer
from shardset.readers import Crops, Items, Loader, Packs, Rows, Windows, presets

SIZES = {"small": 1, "large": 100}
IDS = ["item_ids", "row_ids"]
Case = tuple[str, Loader, Loader]  # the loader without the option, and with it


def write(root: Path, scale: int) -> None:
    rng = np.random.default_rng(scale)
    with Writer(root / "chats") as writer:
        for _ in range(scale):
            lengths = rng.lognormal(5.3, 1, 5000).clip(4, 20_000).astype(int)
            rows = {"tokens": rng.integers(0, 50_000, lengths.sum()), "loss_mask": rng.random(lengths.sum()) < 0.5}
            writer.extend(rows | {"speaker": rng.integers(0, 2456, 5000)}, lengths=dict.fromkeys(rows, lengths))
    with Writer(root / "speech") as writer:
        for _ in range(scale):
            frames = rng.integers(40, 200, 50)
            rows = {"mel": np.ones((frames.sum(), 80), "f4"), "wav": np.ones(256 * frames.sum(), "f4")}
            rows["framed"] = rows["wav"].reshape(-1, 256)
            writer.extend(rows, lengths={"mel": frames, "wav": 256 * frames, "framed": frames})
    with Writer(root / "states") as writer:
        for _ in range(scale):
            lengths = rng.integers(4, 40, 200)
            writer.extend({"states": np.ones((lengths.sum(), 768), "f2")}, lengths={"states": lengths})


def cases(root: Path) -> Iterator[Case]:
    chats, speech, states = (Store(root / name) for name in ("chats", "speech", "states"))
    tokens = {"fields": "tokens", "dtype": torch.int64}
    readers: dict[str, tuple[Any, int]] = {
        "Rows": (lambda **options: Rows(states, **options), 4096),
        "Windows": (lambda **options: Windows(chats, 2048, shift=1, **tokens, **options), 32),
        "Crops": (lambda **options: Crops(speech, 32, **{"fields": ["mel", "framed"]} | options), 64),
        "Packs": (lambda **options: Packs(chats, 2048, shift=1, **tokens, **{"truncate": True} | options), 32),
    }
    changes: dict[str, dict[str, dict[str, Any]]] = {
        "Windows": {"isolate": {"isolate": True}},
        "Crops": {"rates": {"fields": ["mel", "wav"], "rates": {"wav": 256}}},
        "Packs": {"split": {"truncate": False, "long": "split"}, "truncate left": {"truncate": "left"}},
    }
    for kind, (make, size) in readers.items():
        for name, options in {"trim": {"trim": (1, 0)}, "ids": {"extras": IDS}, **changes.get(kind, {})}.items():
            yield f"{kind}, {name}", endless(make(), size), endless(make(**options), size)
    for fields in (["tokens"], ["tokens", "loss_mask"]):
        same = {"rename": {"loss_mask.next": None} if len(fields) > 1 else {}, "dtype": {"tokens": torch.int64}}
        packs = Packs(chats, 2048, shift=1, long="split", extras="position_ids", fields=fields, **same)
        causal = presets.causal_lm(chats, 2048, fields=fields)
        yield f"causal_lm of {fields[-1]}, beside Packs", endless(packs, 32), endless(causal, 32)
    yield "causal_lm, flash", endless(causal, 32), endless(presets.causal_lm(chats, 2048, flash=True), 32)
    items, left = (Items(chats, length=256, **tokens, **end) for end in ({"truncate": True}, {"truncate": "left"}))
    yield "Items, truncate left", endless(items, 64), endless(left, 64)
    yield "Items, weights", endless(items, 64), endless(items, 64, weights=chats.lengths("tokens"))
    yield "Items, balance", endless(items, 64), endless(items, 64, balance="speaker")
    crops = readers["Crops"][0]()
    yield "Crops, weights", endless(crops, 64), endless(crops, 64, weights=speech.lengths("mel"))


def endless(reader: Any, size: int, **options: Any) -> Loader:
    return Loader(reader, size, epochs=None, drop_last=len(reader) > size, **options)


def bytes_a_second(loader: Loader) -> float:
    batches = iter(loader)
    size = sum(value.nbytes for value in next(batches).values() if isinstance(value, torch.Tensor))
    rate(batches, 0.1)
    return size * rate(batches, 0.25)


def ratio(plain: Loader, changed: Loader) -> float:
    bytes_a_second(plain), bytes_a_second(changed)  # maps the pages
    return statistics.median(bytes_a_second(changed) / bytes_a_second(plain) for _ in range(3))


def main(root: Path) -> None:
    for name, scale in SIZES.items():
        write(root / name, scale)
    row("MB", *(sum(Store(path).nbytes for path in (root / name).iterdir()) / 1e6 for name in SIZES))
    for small, large in zip(*(cases(root / name) for name in SIZES), strict=True):
        row(small[0], ratio(*small[1:]), ratio(*large[1:]))
        sys.stdout.flush()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
