"""Every other feature, through the interfaces that users call, on a small and a large dataset of chats."""

import functools
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contenders import endless
from measure import rate, row, seconds
from torch.utils.data import DataLoader

from shardset.format import Store, Writer, merge, validate
from shardset.readers import Items, Loader, Mix, Packs, Reader, Sampler, Windows

COUNTS = (3_000, 2_000_000)
BOUNDARIES = ["position_ids", "cu_seqlens"]


def write(path: Path, count: int) -> None:
    rng = np.random.default_rng(count)
    with Writer(path) as writer:
        for part, size in enumerate(np.diff(np.linspace(0, count, 21).astype(int)).tolist()):
            lengths = rng.lognormal(5, 0.9, size).clip(4, 2048).astype(int)
            tokens, titles = rng.integers(0, 128_000, lengths.sum(), np.int32), [f"chat {n}" for n in range(size)]
            writer.part(str(part))
            writer.extend({"tokens": tokens, "score": rng.random(size), "title": titles}, lengths={"tokens": lengths})


def readers(path: Path) -> dict[str, tuple[Reader, dict[str, Any]]]:
    items, size = Items(path, fields=["tokens", "score"]), {"batch_size": 16}
    halves = [Windows(path, 2048, shift=1, parts=list(range(first, 20, 2))) for first in (0, 1)]
    return {
        "Items": (items, size),
        "Items, with text and masks": (Items(path, extras="mask"), size),
        'Items, `io="pread"`': (Items(Store(path, io="pread"), fields=["tokens", "score"]), size),
        "Items, `max_rows` 32,768": (items, {"max_rows": {"tokens": 2**15}}),
        "Windows of 2,048, position ids": (Windows(path, 2048, shift=1, extras=BOUNDARIES), size),
        "Packs of 2,048, position ids": (Packs(path, 2048, shift=1, extras=BOUNDARIES), size),
        "Mix of two Windows": (Mix(halves, [3, 1], 100_000), size),
    }


def rates(reader: Reader, options: dict[str, Any]) -> list[float]:
    loader = iter(Loader(reader, epochs=None, **options))
    stock = endless(DataLoader(reader, sampler=Sampler(reader, **options), batch_size=None))
    singles = map(
        reader.__getitem__, itertools.cycle(np.random.default_rng(0).permutation(len(reader))[:9999].tolist())
    )
    rate(loader, 1)  # maps the pages
    return [rate(stream, 0.5) for stream in (loader, stock, singles)]


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "shardset.cli", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def main(root: Path) -> None:
    paths = [root / str(count) for count in COUNTS]
    for path, count in zip(paths, COUNTS, strict=True):
        write(path, count)
    row("items", *COUNTS)
    row("MB", *(Store(path).nbytes / 1e6 for path in paths))
    row("a second; small, then large", *["Loader", "DataLoader", "reader[i]"] * 2)
    small, large = map(readers, paths)
    for name in small:
        row(name, *rates(*small[name]), *rates(*large[name]))
    stores = [
        map(Store(path).__getitem__, itertools.cycle(range(0, n, 7))) for path, n in zip(paths, COUNTS, strict=True)
    ]
    row("Store[i]", *map(rate, stores))
    actions: dict[str, Callable[[Path], object]] = {
        "validate()": validate,
        "merge()": lambda path: merge([path, path], root / "merged", overwrite=True),
        "shardset validate": functools.partial(command, "validate"),
        "shardset merge": lambda path: command("merge", path, path, "-o", root / "merged", "--overwrite"),
        "shardset info": functools.partial(command, "info"),
        "shardset show": lambda path: command("show", path, 7),
        "shardset --help": lambda _: command("--help"),
    }
    row("ms", "small", "large")
    for name, action in actions.items():
        row(name, *(1e3 * seconds(functools.partial(action, path), 3) for path in paths))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
