"""How reading behaves at the extremes: `scaling.py [CASE ...]`. Each case runs in a process of its own."""

import functools
import itertools
import json
import mmap
import os
import pprint
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from contenders import Granular, Shardset
from measure import disk_megabytes, drain, evict, private_megabytes, process, rate, row, seconds
from workloads import SIZES, Workload

from shardset.format import Store, Writer
from shardset.format.spec.header import DATA_START
from shardset.readers import Items, Loader, Packs, Rows, Sampler


def written(name: str, folder: Path, shards: int = 16, scale: int = 1) -> Shardset:
    Shardset(Workload(name, scale), folder).write(shards)
    evict(folder, reload=True)
    return Shardset(Workload(name, scale), folder)


def compiling(root: Path) -> None:
    """The first batch after installing, when numba has nothing cached."""
    work = written("windows", root / "data")
    for number in range(3):
        os.environ["NUMBA_CACHE_DIR"] = str(root / f"cache{number}")
        with process() as fresh:
            row("first batch after installing, s", fresh.submit(_first_batch, work).result())


def _first_batch(contender: Shardset) -> float:
    return seconds(lambda: next(contender.batches("Loader", 0)))


def opening(root: Path) -> None:
    """10**9 items in 10,000 shards. They are copies of one sparse file, so that they take no time to write."""
    with Writer(root) as writer:
        writer.extend({"x": np.zeros((10**5, 4), np.uint8)})
    manifest = json.loads((root / "manifest.json").read_text())
    [shard] = manifest["fields"][0]["values"]
    header, paths = (
        (root / shard["path"]).read_bytes()[:DATA_START],
        [f"shards/x-{n}.safetensors" for n in range(10_000)],
    )
    for path in paths:
        with open(root / path, "wb") as file:
            file.write(header)
            file.truncate(shard["size"])
    manifest["items"], manifest["fields"][0]["values"] = 10**9, [shard | {"path": path} for path in paths]
    (root / "manifest.json").write_bytes(msgspec.json.format(msgspec.json.encode(manifest), indent=1))

    touched = np.random.default_rng(0).integers(10**9, size=32).tolist()

    def parse() -> None:
        with open(root / "manifest.json") as file:
            json.load(file)

    def touch() -> None:
        for index in touched:
            with (
                open(root / paths[index // 10**5], "rb") as file,
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages,
            ):
                pages[DATA_START + index % 10**5 * 4]

    def first_batch() -> float:
        start, batches = time.perf_counter(), iter(Loader(Items(root), 32))
        next(batches)
        return time.perf_counter() - start

    first, ours = first_batch(), statistics.median(first_batch() for _ in range(21))
    parsing, mapping = seconds(parse, 21), seconds(touch, 21)
    row("open to first batch, ms", 1e3 * ours, "json.load", 1e3 * parsing, "mapping", 1e3 * mapping)
    row("more for a process's first batch, s", first - ours)


def shards(root: Path) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    for name in ("rows", "pairs", "windows"):
        sets = [
            written(name, root / f"{name}{count}", count) for count in (16, 10_000 // (3 if name == "pairs" else 1))
        ]
        streams = [contender.batches("Loader", 0) for contender in sets]
        for stream in streams:
            drain(stream, 2 * SIZES[name][0] // SIZES[name][1])
        few, many = np.median([[rate(stream) for stream in streams] for _ in range(7)], axis=0)
        row(f"{name}: 10,000 shards / 16", float(many / few))
        del streams, stream
    work = Workload("windows")
    stream = written("windows", root / "most", 100_000).batches("Loader", 0)
    numbers = {number for _ in range(work.count // work.batch) for number in work.check(next(stream))}
    row("100,000 shards: samples right", f"{len(numbers):,} of {work.count:,}", "batches/s", rate(stream, 1))


def memory(root: Path) -> None:
    row("private MB", "after 1 epoch", "after 10")
    for name, scale in (("rows", 1), ("rows", 6), ("windows", 1), ("windows", 6)):
        with process() as fresh:
            growth = fresh.submit(_growth, written(name, root / f"{name}{scale}", scale=scale)).result()
        row(f"{name}, {scale} times the size", *growth)


def _growth(contender: Shardset) -> list[float]:
    """Over a process that has its imports and compiled code."""
    drain(Loader(contender.reader(), 1), 1)
    base, stream, growth = private_megabytes(), contender.batches("Loader", 0), []
    for epochs in (1, 9):
        drain(stream, epochs * contender.work.count // contender.work.batch)
        growth.append(private_megabytes() - base)
    return growth


def seeking(root: Path) -> None:
    def first_batch() -> None:
        sampler = Sampler(range(10**10), 4096)
        sampler.seek(7, 9_876_543_210)
        next(iter(sampler))

    first_batch()
    elapsed = seconds(first_batch, 11)
    tracemalloc.start()
    first_batch()
    row("10**10 samples, first batch after a seek: ms", 1e3 * elapsed, "MB", tracemalloc.get_traced_memory()[1] / 1e6)


def planning(root: Path) -> None:
    """25 million items. Their rows are empty, since only the index is read."""
    rng, count = np.random.default_rng(0), 25_000_000
    speech, chat = (rng.lognormal(*shape, count).clip(8, 4096).astype(int) for shape in ((6.3, 0.5), (5.8, 0.9)))
    with Writer(root) as writer:
        lengths = {"speech": speech, "chat": chat}
        writer.extend({name: np.zeros((sizes.sum(), 0)) for name, sizes in lengths.items()}, lengths=lengths)

    def budget() -> Sampler:
        return Sampler(Items(root, fields="speech"), 64, max_rows={"speech": 50_000})

    actions: dict[str, Callable[[], Any]] = {
        "budget batches, first": lambda: next(iter(budget())),
        "budget batches, all": lambda: len(budget()),
        "packs": lambda: Packs(root, 4096, fields="chat"),
    }
    for name, action in actions.items():
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        row(f"25 million items, {name}: s", seconds(action), "MB", peak)
    padded = sum(len(batch) * speech[batch].max() for batch in budget())
    row(
        "padding, %",
        float(100 - 100 * speech.sum() / padded),
        "fill of packs, %",
        f"{100 * actions['packs']().fill:.2f}",
    )


def steps(root: Path) -> None:
    def busy() -> None:
        """Varied Python. An empty loop runs a fifth faster while it is the only code that the CPU has seen."""
        for _ in range(spins):
            pprint.pformat(SIZES, width=20)

    def train(step: Callable[[], None], batches: Iterator[Any]) -> float:
        """Turns are short, so that both loops meet the same noise. Reading ahead ends before the next turn."""
        start = time.perf_counter()
        for _ in itertools.islice(batches, 10):
            step()
        elapsed = time.perf_counter() - start
        time.sleep(0.01)
        return elapsed

    spins = 100
    spins = int(spins * 0.02 / seconds(busy, 5))  # a fixed amount of work, so that lost time shows
    row("20 ms steps, Loader / a preloaded batch", "busy", "sleeping")
    for name in SIZES:
        contender, ratios = written(name, root / name), []
        reader = contender.reader()
        loaded = iter(Loader(reader, contender.work.batch, epochs=None))
        drain(loaded, len(reader) // contender.work.batch)
        preloaded = itertools.repeat(next(loaded))
        for step in (busy, functools.partial(time.sleep, 0.02)):
            ratios.append(f"{statistics.median(train(step, loaded) / train(step, preloaded) for _ in range(25)):.3f}")
        row(name, *ratios)


def in_order(root: Path) -> None:
    """One pass over 1 GB that is not cached."""
    drain(Loader(written("rows", root, scale=3).reader(), 1), 1)
    evict(root)
    ordered = seconds(lambda: drain(Loader(Rows(root), 4096, shuffle=False)))
    row("rows in order from disk, s", ordered, "read()", seconds(lambda: evict(root, reload=True)))


def larger_than_ram(root: Path) -> None:
    """Not run by default: it writes 48 GB. The plain maps are of the same files."""
    block = Workload("rows").values["x"]
    with Writer(root) as writer:
        for _ in range(48 * 10**9 // block.nbytes):
            writer.add({"x": block})
    evict(root)
    shards, rng = Store(root).fields["x"].values.shards[:-1], np.random.default_rng(0)
    maps = [np.memmap(root / shard.path, np.float16, "r", DATA_START).reshape(-1, 1280) for shard in shards]
    plain = ([rows[rng.integers(len(rows), size=4096 // len(maps))] for rows in maps] for _ in range(10**9))
    for name, batches, count in (("shardset", iter(Loader(Rows(root), 4096)), 150), ("plain mmap", plain, 4)):
        before = disk_megabytes()
        elapsed = seconds(functools.partial(drain, batches, count))
        row(name, "batches/s", count / elapsed, "MB a batch", (disk_megabytes() - before) / count)
        batches.close()  # type: ignore[union-attr]


def writing(root: Path) -> None:
    import granular

    work = Workload("pairs")
    items, times = [work.sample(number) for number in range(100_000)], []

    def add(folder: Path) -> None:
        with Writer(folder) as writer:
            for item in items:
                writer.add(item)

    for turn in range(5):
        theirs = Granular(work, root / f"theirs{turn}")
        actions = functools.partial(add, root / f"ours{turn}"), functools.partial(theirs.write_records, granular, items)
        times.append(list(map(seconds, actions)))
    row("Writer.add, items/s; granular", *(len(items) / np.median(times, axis=0)).tolist())
    rows, times = Workload("rows", 6).values["x"], []

    def extend() -> None:
        with Writer(root / "big", overwrite=True) as writer:
            writer.extend({"x": rows})

    def write_and_sync() -> None:
        with open(root / "plain", "wb") as file:
            file.write(rows.data)
            os.fsync(file.fileno())

    for _ in range(3):
        times.append([seconds(extend), seconds(write_and_sync)])
        shutil.rmtree(root / "big")
        (root / "plain").unlink()
    row("Writer.extend, MB/s; write and fsync", *(rows.nbytes / 1e6 / np.median(times, axis=0)).tolist())


CASES = {
    case.__name__: case for case in (compiling, opening, shards, memory, seeking, planning, steps, in_order, writing)
}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        with tempfile.TemporaryDirectory() as folder:
            (CASES | {"larger_than_ram": larger_than_ram})[sys.argv[1]](Path(folder))
    else:
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, case], check=True)
