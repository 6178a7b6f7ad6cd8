"""Shuffled batches from shardset and its peers, side by side: `loading.py {cached,uncached} [--chart FILE]`.

Each contender has a process of its own, and they take turns. Nothing is timed until its batches have been checked.
"""

import argparse
import itertools
import logging
import math
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import measure
import numpy as np
import torch
from contenders import Contender, Granular, Lance, Megatron, Memmap, Shardset, TensorDict
from legacy import Legacy
from workloads import CROP, SIZES, WINDOW, Batch, Workload

from shardset.format import Store
from shardset.readers import Loader

CACHED = (Shardset, Legacy, TensorDict, Megatron, Memmap)
UNCACHED = (Shardset, TensorDict, Megatron, Memmap, Granular, Lance)
UNCACHED_BATCHES = {"rows": 1, "items": 4, "pairs": 4, "windows": 64, "crops": 4}  # about 1% of the data
SHARES, PATIENCE = (0.01, 0.1, 1.0), 6.0  # of an epoch; seconds, after which a contender is stopped
COPY = "plain copy"
Figures = dict[str, dict[str, float]]

warnings.simplefilter("ignore")  # the peers' remarks about optional packages and read-only arrays
logging.disable(logging.INFO)
_stream: Iterator[Any] = iter(())


class Entry(NamedTuple):
    kind: type[Contender]
    variant: str
    workload: str
    scale: int
    root: Path

    def __str__(self) -> str:
        return COPY if self.variant == COPY else f"{self.kind.__name__} {self.variant}"

    def contender(self) -> Contender:
        return self.kind(Workload(self.workload, self.scale), self.root / self.kind.__name__)


def prepare(kinds: tuple[type[Contender], ...], workload: str, scale: int, root: Path) -> list[Entry]:
    """Write the workload for each contender, and check four batches that are all alive at once."""
    work, entries = Workload(workload, scale), []
    for kind in (kind for kind in kinds if workload not in kind.lacks):
        contender = kind(work, root / kind.__name__)
        contender.folder.mkdir()
        contender.write()
        for variant in kind.variants:
            numbers = [
                n for batch in list(itertools.islice(contender.batches(variant, 0), 4)) for n in work.check(batch)
            ]
            if len(set(numbers)) < len(numbers) or np.std(numbers) < work.count / 4.5:
                raise AssertionError(f"{kind.__name__} {variant} does not shuffle {workload} globally")
            entries.append(Entry(kind, variant, workload, scale, root))
    return entries


def start(entry: Entry) -> None:
    global _stream
    _stream = entry.contender().batches("Loader" if entry.variant == COPY else entry.variant, 0)
    if entry.variant == COPY:
        _stream = copies(sum(tensor.nbytes for batch in itertools.islice(_stream, 8) for tensor in batch.values()) // 8)
    measure.rate(_stream, 1.0)


def copies(size: int) -> Iterator[torch.Tensor]:
    """A batch's bytes, copied in one piece from memory to a reused buffer, by all cores."""
    source, target = torch.ones(2**28 // size, size, dtype=torch.uint8), torch.empty(size, dtype=torch.uint8)
    return map(target.copy_, itertools.cycle(source))


def turn() -> float:
    return measure.rate(_stream)


def cached(workload: str, root: Path, rounds: int) -> dict[str, float]:
    with measure.process() as writer:
        entries = writer.submit(prepare, CACHED, workload, 1, root).result()
    entries.append(entries[0]._replace(variant=COPY))
    measure.evict(root, reload=True)
    with ExitStack() as stack:
        processes = {entry: stack.enter_context(measure.process()) for entry in entries}
        for started in [processes[entry].submit(start, entry) for entry in entries]:
            started.result()
        rates: dict[Entry, list[float]] = {entry: [] for entry in entries}
        for _ in range(rounds):
            for entry in random.sample(entries, len(entries)):
                rates[entry].append(processes[entry].submit(turn).result())
    return {str(entry): statistics.median(values) for entry, values in rates.items()}


def first_batches(entry: Entry, seed: int) -> tuple[float, float]:
    """Batches a second and megabytes read, from opening to the last of a few batches, with nothing cached."""
    contender, count = entry.contender(), UNCACHED_BATCHES[entry.workload]
    next(contender.batches(entry.variant, 0))  # imports and compiling are not timed
    measure.evict(contender.folder)

    def batches() -> Iterator[Batch]:
        if not isinstance(contender, Shardset):
            return contender.batches(entry.variant, seed)
        loader = Loader(contender.reader(), contender.work.batch, seed=seed)
        # It starts near the epoch's end, so that it reads no more batches than the others.
        loader.seek(0, contender.work.count - count * contender.work.batch)
        return iter(loader)

    before = measure.disk_megabytes()
    return count / measure.seconds(lambda: measure.drain(batches(), count)), measure.disk_megabytes() - before


def first_epoch(entry: Entry, seed: int) -> list[float]:
    """The seconds from opening until each share of an epoch has arrived, with nothing cached."""
    contender, times = entry.contender(), []
    marks = [math.ceil(share * (contender.work.count // contender.work.batch)) for share in SHARES]
    measure.evict(contender.folder)
    start = time.perf_counter()
    for count, _ in enumerate(contender.batches(entry.variant, seed), 1):
        elapsed = time.perf_counter() - start
        times += [elapsed] * marks.count(count)
        if count == marks[-1] or elapsed > PATIENCE:
            break
    return times + [math.inf] * (len(marks) - len(times))


def wanted_megabytes(work: Workload, store: Store) -> float:
    """The expected size of the pages under the samples' values, as shardset stores them, if no two share a page."""
    total = 0.0
    for name, field in store.fields.items():
        rows = {"windows": WINDOW + 1, "crops": CROP}.get(work.name) or np.mean(work.lengths.get(name, 1))
        total += 4096 + float(rows) * sum(shard.size for shard in field.values.shards) / field.rows
    return total * work.batch * UNCACHED_BATCHES[work.name] / 1e6


def uncached(workload: str, root: Path, rounds: int) -> dict[str, float]:
    """Reading 1% of a dataset that was just evicted stands in for a dataset far larger than RAM."""
    with measure.process() as writer:
        entries = writer.submit(prepare, UNCACHED, workload, 6, root).result()
    entries = [entry for entry in entries if entry.variant not in ("DataLoader", "reader[i]")]
    runs: dict[Entry, list[tuple[float, float]]] = {entry: [] for entry in entries}
    with measure.process() as reader:
        for seed, entry in itertools.product(range(1, rounds + 1), entries):
            runs[entry].append(reader.submit(first_batches, entry, seed).result())
        racers = {entry: list[list[float]]() for entry in entries if entry.kind in (Shardset, Lance)}
        for seed, entry in itertools.product(range(1, min(rounds, 3) + 1), racers):
            racers[entry].append(reader.submit(first_epoch, entry, seed).result())
    read = statistics.median(megabytes for _, megabytes in runs[entries[0]])
    figures = {str(entry): statistics.median(rate for rate, _ in results) for entry, results in runs.items()}
    for entry, times in racers.items():
        figures |= {f"{entry}, s to {share:.0%}": t for share, t in zip(SHARES, np.median(times, 0), strict=True)}
    return figures | {"read / wanted": read / wanted_megabytes(Workload(workload, 6), Store(root / "Shardset"))}


def best(figures: dict[str, float], kinds: tuple[type[Contender], ...], *classes: str) -> float:
    names = (f"{kind.__name__} {name}" for kind in kinds for name, group in kind.variants.items() if group in classes)
    return max(figures.get(name, 0) for name in names) or float("nan")


def report(results: Figures, is_cached: bool) -> None:
    measure.row("batches/s", *results)
    for name in dict.fromkeys(name for figures in results.values() for name in figures):
        measure.row(name, *(figures.get(name, "-") for figures in results.values()))
    comparisons: list[tuple[str, str, tuple[type[Contender], ...], list[str]]] = [
        ("Loader", "documented interface", CACHED, ["documented"]),
        ("Loader", "raw variant", CACHED, ["raw"]),
        ("Loader", "legacy reader", CACHED, ["legacy"]),
        ("DataLoader", "documented interface", CACHED, ["documented"]),
        ("DataLoader", "legacy reader", CACHED, ["legacy"]),
        ("reader[i]", "legacy reader", CACHED, ["legacy"]),
    ]
    if not is_cached:
        comparisons = [
            ("Loader", "mmap peer", CACHED, ["documented", "raw"]),
            ("Loader", "Lance", (Lance,), ["documented"]),
            ("Loader", "peer", UNCACHED, ["documented", "raw"]),
        ]
    for ours, theirs, kinds, classes in comparisons:
        ratios = [figures[f"Shardset {ours}"] / best(figures, kinds, *classes) for figures in results.values()]
        measure.row(f"{ours} / fastest {theirs} (geometric mean {np.exp(np.log(ratios).mean()):.1f})", *ratios)


def chart(results: Figures, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panels = pyplot.subplots(1, len(results), sharey=True, figsize=(11, 2.3), layout="constrained")
    for panel, (workload, figures) in zip(panels, results.items(), strict=True):
        bars = {
            "legacy reader": best(figures, CACHED, "legacy"),
            "fastest documented peer": best(figures, CACHED, "documented"),
        }
        bars |= {"fastest raw variant": best(figures, CACHED, "raw"), "shardset Loader": figures["Shardset Loader"]}
        panel.bar_label(
            panel.barh(list(bars), list(bars.values()), color=["#aaa"] * 3 + ["#17a"]), fmt="{:,.0f}", padding=2
        )
        panel.set(title=workload, xticks=[], xlim=(0, 1.4 * np.nanmax(list(bars.values()))), frame_on=False)
        panel.tick_params(length=0)
    figure.supxlabel("batches a second, data cached", fontsize="medium")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["cached", "uncached"])
    parser.add_argument("--workloads", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="where to draw the cached figures")
    args, results = parser.parse_args(), {}
    for workload in args.workloads:
        with tempfile.TemporaryDirectory() as root:
            results[workload] = (cached if args.case == "cached" else uncached)(workload, Path(root), args.rounds)
    report(results, args.case == "cached")
    if args.chart:
        chart(results, args.chart)


if __name__ == "__main__":
    main()
