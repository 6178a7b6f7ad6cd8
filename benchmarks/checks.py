"""What page sums cost: speeds with checks on, as fractions of those with `check=False` or of another version."""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import measure
import numpy as np
from workloads import SIZES, Workload

UNCACHED_SHARES = 0.015, 0.15  # of an epoch: before and after a reader turns to larger blocks


def use_version(folder: str) -> None:
    """shardset is imported only after this."""
    sys.path.insert(0, folder)


def write(work: Workload, path: Path) -> None:
    from contenders import Shardset

    Shardset(work, path).write()


def open_reader(work: Workload, path: Path, options: dict[str, Any]) -> Any:
    from contenders import Shardset

    from shardset.format import Store

    return Shardset(work, path).reader(Store(path, **options))


def cached(work: Workload, path: Path, options: dict[str, Any], seed: int) -> dict[str, float]:
    from shardset.readers import Loader

    reader, steps = open_reader(work, path, options), work.count // work.batch
    batches = iter(Loader(reader, work.batch, seed=seed, epochs=None))
    first = steps / measure.seconds(lambda: measure.drain(batches, steps))
    measure.drain(batches, 30 * steps * (work.name == "crops"))  # an epoch of crops reads only a fifth of the pages
    later = measure.rate(batches, 0.2)
    batches.close()
    numbers = np.random.default_rng(seed).integers(len(reader), size=(4096, 4))
    singles, fours = (map(reader.__getitem__, itertools.cycle(each)) for each in (numbers[:, 0].tolist(), numbers))
    small = {"reader[i]": measure.rate(singles, 0.04), "batches of 4": measure.rate(fours, 0.04)}
    return {"first epoch": first, "later epochs": later, **small}


def uncached(work: Workload, path: Path, options: dict[str, Any], seed: int) -> dict[str, float]:
    from shardset.readers import Loader

    def speed(share: float) -> float:
        measure.evict(path)
        return 1 / measure.seconds(lambda: read(max(1, int(work.count / work.batch * share))))

    def read(steps: int) -> None:
        loader = Loader(open_reader(work, path, options), work.batch, seed=seed)
        loader.seek(0, work.count - steps * work.batch)  # so that it reads no further ahead
        measure.drain(loader)

    return {f"{share:.1%} of an epoch": speed(share) for share in UNCACHED_SHARES}


def compare(args: argparse.Namespace, root: Path) -> dict[str, list[float]]:
    """Each version has a process of its own. They take turns on the same files, and the ratios are of medians."""
    case, ratios = cached if args.case == "cached" else uncached, dict[str, list[float]]()
    versions = {"on": {}, "check=False": {"check": False}} | {folder: {} for folder in args.beside}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(measure.process()) for name in versions}
        for folder in args.beside:
            processes[folder].submit(use_version, folder).result()
        for name in args.workloads:
            work = Workload(name, 1 if case is cached else 6)
            if not (path := root / f"{name}-{work.scale}").exists():
                with measure.process() as writer:
                    writer.submit(write, work, path).result()
            measure.evict(path, reload=case is cached)
            runs: dict[str, list[dict[str, float]]] = {version: [] for version in versions}
            for seed in range(1 + args.rounds):
                for version in random.sample(list(versions), len(versions)):  # as a run slows the one after it
                    options = versions[version] | {"io": args.io}
                    runs[version].append(processes[version].submit(case, work, path, options, seed).result())
            for figure, version in itertools.product(runs["on"][0], list(versions)[1:]):
                ours, theirs = (statistics.median(run[figure] for run in runs[v][1:]) for v in ("on", version))
                ratios.setdefault(f"{figure}, beside {version}", []).append(ours / theirs)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["cached", "uncached"])
    parser.add_argument("--workloads", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--io", choices=["mmap", "pread"], default="mmap")
    parser.add_argument("--beside", nargs="+", default=[], help="folders that hold another version of the package")
    parser.add_argument("--data", type=Path, help="where to keep the datasets between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ratios = compare(args, args.data or Path(scratch))
    measure.row("speed with checks", *args.workloads)
    for name, figures in ratios.items():
        measure.row(name, *figures)


if __name__ == "__main__":
    main()
