"""Reading from a bucket over a simulated link: speed, time to the first batch, bytes, requests and memory."""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import measure
import numpy as np
from link import Link, Remote, serving

from shardset.format import Writer

BATCH = 32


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
    from shardset.readers import Items, Loader, Windows

    if kind == "windows":
        return Loader(Windows(source, 2048, **store), BATCH, order="lanes", **options)
    return Loader(Items(source, **store), BATCH, **options)


def epoch(kind: str, store: dict[str, Any], resumed: bool = False) -> tuple[float, float, float]:
    """Seconds to the first batch and to the last, from before the dataset is opened, and the most private memory."""
    import shardset.readers  # noqa: F401

    began, first, memory = time.perf_counter(), 0.0, 0.0
    batches = loader(kind, f"s3://bucket/{kind}", store)
    batches.seek(0, len(batches.reader) * 45 // 100 * resumed)
    for step, _ in enumerate(itertools.islice(batches, 1 if resumed else None)):
        first = first or time.perf_counter() - began
        if kind != "windows" or step % 64 == 0:
            memory = max(memory, measure.private_megabytes())
    return first, time.perf_counter() - began, memory


def one_rank(kind: str, store: dict[str, Any], rank: int, world: int) -> None:
    measure.drain(loader(kind, f"s3://bucket/{kind}", store, rank=rank, world_size=world))


def fresh(function: Any, *arguments: Any) -> Any:
    with measure.process() as process:
        return process.submit(function, *arguments).result()


def speed(kind: str, remote: Remote, size: int, link: Link, rounds: int) -> None:
    store = {"storage_options": remote.options}
    runs = [fresh(epoch, kind, store) for _ in range(rounds)]
    requests = remote.traffic()[0] / rounds
    resumed = statistics.median(fresh(epoch, kind, store, True)[0] for _ in range(rounds))
    first, seconds, memory = map(statistics.median, zip(*runs, strict=True))
    measure.row(kind, size / seconds / 1e6, f"{size / seconds / link.total:.0%}", first, resumed, requests, memory)


def fetched(kind: str, remote: Remote, size: int) -> None:
    """Each rank opens the dataset for itself, so they share nothing."""
    shares = []
    for world in (1, 8, 64):
        remote.traffic()
        for rank in range(world):
            one_rank(kind, {"storage_options": remote.options}, rank, world)
        shares.append(f"{remote.traffic()[1] / size:.3f}")
    measure.row(kind, *shares)


def cached(kind: str, remote: Remote, size: int, root: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=root) as cache:
        store = {"storage_options": remote.options, "cache": cache}
        first, seconds, _ = fresh(epoch, kind, store)
        share, loaders = remote.traffic()[1] / size, [loader(kind, f"s3://bucket/{kind}", store)]
        loaders.append(loader(kind, root / "bucket" / kind, {}))
        for folder in (Path(cache), root / "bucket" / kind):
            measure.evict(folder, reload=True)
        remote.traffic()
        times = [
            [measure.seconds(lambda each=each: measure.drain(each)) for each in loaders] for _ in range(3 * rounds)
        ]
        ratio = statistics.median(local / cache for cache, local in times)
        measure.row(kind, first, seconds, f"{share:.3f}", remote.traffic()[0], ratio)


HEADINGS = {
    "speed": ["MB/s", "Of the link", "First batch, s", "After a resume, s", "Requests", "Private memory, MB"],
    "ranks": ["Fetched for each byte, 1 rank", "8 ranks", "64 ranks"],
    "cache": ["First batch, s", "First epoch, s", "Fetched for each byte", "Later requests", "Later speed, of local"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=HEADINGS)
    parser.add_argument("--kinds", nargs="+", choices=["windows", "ragged"], default=["windows", "ragged"])
    parser.add_argument("--gib", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency-ms", type=float, default=30)
    parser.add_argument("--folder", type=Path, help="keeps the data between runs")
    args = parser.parse_args()
    link, size = Link(args.latency_ms / 1e3), int(args.gib * 2**30)
    measure.row("Data", *HEADINGS[args.table])
    with tempfile.TemporaryDirectory() as scratch, serving(root := args.folder or Path(scratch), link) as remote:
        for kind in args.kinds:
            if not (path := root / "bucket" / kind).exists():
                write(kind, path, size)
            remote.traffic()
            if args.table == "speed":
                speed(kind, remote, size, link, args.rounds)
            elif args.table == "ranks":
                fetched(kind, remote, size)
            else:
                cached(kind, remote, size, root, args.rounds)


if __name__ == "__main__":
    main()
