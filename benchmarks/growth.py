"""Times appending, and reading after many appends."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measure import drain, row, seconds

from shardset.format import Store, Writer
from shardset.readers import Items, Loader, Windows

RUN = 1000


def extend(writer: Writer, count: int, longest: int, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, longest + 1, count)
    tokens = rng.integers(0, 50_000, lengths.sum(), np.uint16)
    writer.extend({"tokens": tokens, "label": rng.integers(0, 9, count, np.uint8)}, lengths={"tokens": lengths})


def append(path: Path, longest: int) -> None:
    with Writer(path, append=True) as writer:
        extend(writer, RUN, longest, seed=len(writer))


def by_size(folder: Path) -> None:
    row("Items before", "ms to append 1,000")
    for count in (RUN, 100_000_000):
        with Writer(path := folder / str(count)) as writer:
            for first in range(0, count, 10**6):
                extend(writer, min(count, 10**6), 3, first)
        row(f"{count:,}", 1000 * seconds(lambda path=path: append(path, 3), 15))


def by_number(folder: Path) -> None:
    times = [seconds(lambda: append(folder / "grown", 255)) for _ in range(1000)]
    with Writer(folder / "whole") as writer:
        for first in range(0, 1000 * RUN, RUN):
            extend(writer, RUN, 255, first)
    row("ms for appends 1 to 50, and 951 to 1,000", *(1000 * np.median(t) for t in (times[:50], times[-50:])))
    paths = folder / "whole", folder / "grown"
    row("", "Written at once", "1,000 appends")
    row("ms to open", *(1000 * seconds(lambda path=path: Store(path), 5) for path in paths))
    for name, make in (("Items", Items), ("Windows", lambda path: Windows(path, 1024))):
        loaders = [lambda path=path, make=make: Loader(make(path), 64, epochs=1) for path in paths]
        row(f"{name}: s for the first epoch", *(seconds(lambda new=new: drain(new()), 3) for new in loaders))
        warm = [new() for new in loaders]
        times = [[seconds(lambda each=each: drain(each)) for each in warm] for _ in range(6)]
        row(f"{name}: s for a later one", *np.median(times[1:], axis=0))


def main() -> None:
    parser, parts = argparse.ArgumentParser(description=__doc__), {"size": by_size, "number": by_number}
    parser.add_argument("parts", nargs="*", default=list(parts), help="size, number or both")
    parser.add_argument("--folder", help="Where to make the temporary folder.")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            parts[part](Path(folder))


if __name__ == "__main__":
    main()
