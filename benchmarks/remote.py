"""Reading from a bucket over a simulated link: speed, time to the first batch, bytes, requests and memory."""

import argparse
import gc
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import measure
import numpy as np
from link import Link, Remote, serving

from shardset.format import Writer, merge

BATCH, SIZE = 32, 2**30
DATA = {"windows": "windows", "mix": "windows", "ragged": "ragged"}  # that each kind of loader reads
UNLIMITED = Link(0, 1e12, 1e12)


def write(kind: str, path: Path, size: int) -> None:
    """Windows of 2,048 tokens, or records of 50 to 350 frames of 768 floats."""
    rng = np.random.default_rng(0)
    tokens, frames = rng.integers(50_000, size=2**22, dtype="u2"), rng.random((350, 768), "f4")
    with Writer(path, shard_size=2**26) as writer:
        while size > 0:
            value = np.roll(tokens, size // 2**23) if kind == "windows" else frames[: rng.integers(50, 351)]
            writer.add({"x": value})
            size -= value.nbytes


def loader(kind: str, source: Any, store: dict[str, Any], **options: Any) -> Any:
    from shardset.readers import Items, Loader, Mix, Windows

    if kind == "ragged":
        return Loader(Items(source, **store), BATCH, **options)
    reader: Any = Windows(source, 2048, **store)
    if kind == "mix":
        reader = Mix([reader, Windows(source, 2048, **store)], [3, 1], len(reader))
    return Loader(reader, BATCH, order="lanes", **options)


def epoch(kind: str, url: str, store: dict[str, Any], resumed: bool = False) -> tuple[float, float, float]:
    """Seconds to the first batch and to the last, from before the dataset is opened, and the most private memory."""
    import shardset.readers  # noqa: F401

    gc.collect()  # which the imports have made due, and which takes a tenth of a second
    began, first, memory = time.perf_counter(), 0.0, 0.0
    batches = loader(kind, url, store)
    batches.seek(0, len(batches.reader) * 45 // 100 * resumed)
    for step, _ in enumerate(itertools.islice(batches, 1 if resumed else None)):
        first = first or time.perf_counter() - began
        if kind == "ragged" or step % 64 == 0:
            memory = max(memory, measure.private_megabytes())
    return first, time.perf_counter() - began, memory


def one_rank(kind: str, store: dict[str, Any], rank: int, world: int) -> None:
    measure.drain(loader(kind, f"s3://bucket/{DATA[kind]}", store, rank=rank, world_size=world))


def fresh(function: Any, *arguments: Any) -> Any:
    with measure.process() as process:
        return process.submit(function, *arguments).result()


def speed(kind: str, remote: Remote, copies: int, rounds: int) -> None:
    url, store = f"s3://bucket/{DATA[kind]}{'-ten' * (copies > 1)}", {"storage_options": remote.options}
    first, seconds, memory = zip(*(fresh(epoch, kind, url, store) for _ in range(rounds)), strict=True)
    rate, resumed = copies * SIZE / statistics.median(seconds), fresh(epoch, kind, url, store, True)[0]
    share = f"{rate / Link().total:.0%}"
    measure.row(f"{kind}, {copies} GiB", rate / 1e6, share, statistics.median(first), resumed, max(memory))


def fetched(kind: str, remote: Remote) -> None:
    """Each rank opens the dataset for itself, so they share nothing."""
    shares = []
    for world in (1, 8, 64):
        remote.traffic()
        for rank in range(world):
            one_rank(kind, {"storage_options": remote.options}, rank, world)
        shares.append(f"{remote.traffic()[1] / SIZE:.3f}")
    measure.row(kind, *shares)


def cached(kind: str, remote: Remote, root: Path) -> None:
    with tempfile.TemporaryDirectory(dir=root) as cache:
        store = {"storage_options": remote.options, "cache": cache}
        first, seconds, _ = fresh(epoch, kind, f"s3://bucket/{kind}", store)
        share, loaders = remote.traffic()[1] / SIZE, [loader(kind, f"s3://bucket/{kind}", store)]
        loaders.append(loader(kind, root / "bucket" / kind, {}))
        for folder in (Path(cache), root / "bucket" / kind):
            measure.evict(folder, reload=True)
        remote.traffic()
        times = [[measure.seconds(lambda each=each: measure.drain(each)) for each in loaders] for _ in range(7)]
        ratio = statistics.median(local / cache for cache, local in times)
        measure.row(kind, first, seconds, f"{share:.3f}", remote.traffic()[0], ratio)


SPEED = ["MB/s", "Of the link", "First batch, s", "After a resume, s", "Private memory, MB"]
HEADINGS = {
    "speed": SPEED,
    "large": SPEED,
    "ranks": ["Fetched for each byte, 1 rank", "8 ranks", "64 ranks"],
    "cache": ["First batch, s", "First epoch, s", "Fetched for each byte", "Later requests", "Later speed, of local"],
}


def table(name: str, root: Path) -> None:
    measure.row("Data", *HEADINGS[name])
    with serving(root, UNLIMITED if name == "ranks" else Link()) as remote:
        for kind in DATA if name in ("speed", "ranks") else ["windows", "ragged"]:
            remote.traffic()
            if name == "ranks":
                fetched(kind, remote)
            elif name == "cache":
                cached(kind, remote, root)
            else:
                speed(kind, remote, *((1, 3) if name == "speed" else (10, 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=HEADINGS, default=HEADINGS)
    parser.add_argument("--folder", type=Path, help="keeps the data between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = args.folder or Path(scratch)
        for kind in ("windows", "ragged"):
            if not (path := root / "bucket" / kind).exists():
                write(kind, path, SIZE)
                merge([path] * 10, f"{path}-ten")
        for name in args.only:
            table(name, root)


if __name__ == "__main__":
    main()
