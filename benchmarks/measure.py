"""Clocks, counters and the page cache, for the benchmarks of reading. Linux only."""

import gc
import itertools
import multiprocessing
import os
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def process() -> ProcessPoolExecutor:
    """A fresh process, so that contenders share no heap and no threads."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def drain(batches: Iterable[Any], count: int | None = None) -> None:
    """Take batches as a training loop does, holding each until it has the next."""
    for _ in itertools.islice(batches, count):
        pass


def rate(batches: Iterator[Any], duration: float = 0.25) -> float:
    """Batches a second. An untimed lead-in uses up whatever was read ahead."""
    for limit in (duration / 3, duration):
        start = time.perf_counter()
        for count, _ in enumerate(batches, 1):
            if count > 1 and time.perf_counter() - start > limit:
                break
    return count / (time.perf_counter() - start)


def evict(folder: Path, reload: bool = False) -> None:
    """Drop a folder from the page cache. `reload` reads it back in order, so all writers' files are cached alike."""
    gc.collect()  # pages that a forgotten reader still maps can't be evicted
    buffer = bytearray(2**24)
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb", buffering=0) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while reload and file.readinto(buffer):
                pass


def disk_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512 / 1e6


def private_megabytes() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    texts = (
        f"{c:,.0f}" if isinstance(c, float) and c >= 100 else f"{c:.3g}" if isinstance(c, float) else str(c)
        for c in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)
