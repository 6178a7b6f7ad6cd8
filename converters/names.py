"""What file names say: their order, which files belong together and which never do, and whether all are there."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..format import ShardsetError

COMPRESSION_SUFFIXES = ".gz", ".zst", ".zstd", ".bz2", ".xz"
_ONE_OF = re.compile(r"[-_.]?([0-9]+)[-_]?of[-_]?([0-9]+)(?:-[0-9a-f]{8,})?")  # The Hub may add a checksum.
_CLOSING = re.compile(r"[-_.]?[0-9]+([-_][0-9]+)*$")
_PAIR = re.compile(r"(?:(.*)_)?([0-9]+)_([0-9]+)")
_WORD_START = r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))"  # also in camelCase
_WORD_END = r"(?:(?![a-zA-Z])|(?<=[a-z])(?=[A-Z]))"
_COUNTED = re.compile(rf"{_WORD_START}(?i:((?:mini|micro)?(?:shard|part|chunk|batch|rank)s?))[-_.=]?([0-9]+)")
_RANGE = re.compile(r"(.*?)(?<![0-9])([0-9]+)(?:[-_]|[-_]?to[-_]?)([0-9]+)")
_SPLIT = r"train(?:ing|val)?|trn|val(?:id|idation)?|dev|test(?:ing)?|tst|eval(?:uation)?|h[eo]ld[-_]?out"
_BACKUP = r"backups?|bak|bk|old|orig|copy"
LAYER = r"(?:layers?|blocks?|blk)"
_SPLITS = re.compile(rf"{_WORD_START}(?i:[xy]?({_SPLIT})(?:set|data)?){_WORD_END}")
_ROLE = re.compile(
    rf"{_SPLITS.pattern}|(?i:(?<![a-z])(?:{_BACKUP})(?![a-z])"
    rf"|(?<!p){LAYER}[-_.= ]?[0-9]+|(?<![a-z0-9])(?:l|h\.)[0-9]+(?![a-z0-9]))"
    r"|(?<=[-_.])[vV][0-9]+(?=\.[a-z])|\([0-9]+\)|~$"
)


def by_number(path: Path) -> list[list[Any]]:
    """Sorts `2` before `10`."""
    names = (re.split(r"([0-9]+)", name) for name in path.parts)
    return [[(int(text), text) if place % 2 else text for place, text in enumerate(texts)] for texts in names]


def stem_of(path: Path) -> str:
    """The name without its suffix, and without that of its compression."""
    return Path(path.stem).stem if path.suffix in COMPRESSION_SUFFIXES else path.stem


def roles_in(name: str) -> list[str]:
    """The words that mark a split, a layer, or a copy: a backup or a version."""
    return [match[0] for match in _ROLE.finditer(name)]


def splits_in(name: str) -> set[str]:
    return {split.lower() for split in _SPLITS.findall(name)}


def without_counters(stem: str) -> str:
    """Without the numbers that can only count the files of a series: `3-of-8`, and `shard_3` and its like."""
    return _COUNTED.sub(r"\1", _ONE_OF.sub("", stem))


def series(path: Path) -> Path:
    """Also without a closing number: `train_007.bin` and `train-00001-of-00004.parquet` belong to `train`."""
    return path.parent / _CLOSING.sub("", without_counters(stem_of(path)))


def closing_pair(path: Path) -> tuple[str, int, int] | None:
    """`layers.1_0_999.pt` has the head `layers.1`, and the numbers 0 and 999."""
    match = _PAIR.fullmatch(stem_of(path))
    return (match[1] or "", int(match[2]), int(match[3])) if match else None


def closing_range(path: Path) -> tuple[str, int, int] | None:
    """Like `closing_pair`, also for `0-999` and `0_to_999`, if the numbers rise."""
    match = _RANGE.fullmatch(stem_of(path))
    return (match[1], int(match[2]), int(match[3])) if match and int(match[2]) <= int(match[3]) else None


def check_series(paths: Sequence[Path]) -> Iterator[str]:
    """Refuses files named like `train-00001-of-00004` unless all are there, and names gaps in other counters."""
    totals: dict[Path, dict[Path, tuple[int, int]]] = {}
    counters: dict[tuple[Path, str], set[int]] = {}
    for path in paths:
        if match := _ONE_OF.search(path.name):
            numbers = int(match[1]), int(match[2])
            totals.setdefault(path.parent / _ONE_OF.sub("#", path.name), {})[path] = numbers
        elif len(found := _COUNTED.findall(path.name)) == 1 and not closing_pair(path):
            counters.setdefault((series(path), found[0][0]), set()).add(int(found[0][1]))
    for files in totals.values():
        first = any(rank == total for rank, total in files.values())  # They may count from 0 or from 1.
        check_complete(list(files), list(files.values()), first)
    for (_, word), counted in counters.items():
        neighbours = list(itertools.pairwise(sorted(counted)))
        step = min((after - before for before, after in neighbours), default=1)
        step = step if step >= 8 else 1  # Long steps count items, not files.
        if gaps := [str(before + step) for before, after in neighbours if after - before > step]:
            yield f"The numbers in the names have gaps: there is no {word} {some_of(gaps)}."


def check_complete(paths: Sequence[Path], numbers: Sequence[tuple[int, int]], first: int = 0) -> None:
    """Refuses files numbered `(rank, total)` unless they are each rank of one total, once."""
    advice = "To convert these files as they are, list them instead of their folder."
    total, last = numbers[-1][1], paths[-1]
    for path, (rank, other) in zip(paths, numbers, strict=True):
        if other != total:
            raise ShardsetError(
                f"is one of {other} files, but {last.name} is one of {total}. "
                f"One is probably left from an earlier run. {advice}",
                path,
            )
        if not first <= rank < first + total:
            raise ShardsetError(f"there can be no rank {rank} among {total} files. {advice}", path)
    ranks = {rank for rank, _ in numbers}
    missing = next((rank for rank in range(first, first + total) if rank not in ranks), None)
    if missing is not None:
        raise ShardsetError(f"rank {missing} of {total} is missing beside {last.name}. {advice}", last.parent)
    if len(ranks) < len(paths):
        raise ShardsetError(f"{len(paths)} files share {total} ranks. {advice}", last.parent)


def range_notes(ranges: Sequence[tuple[int, int]]) -> Iterator[str]:
    """Names what is missing from, or twice in, some ranges `start:stop`."""
    gaps, overlaps = [], []
    end = int(min(ranges, default=(0, 0))[0] == 1)  # They may count from 0 or from 1.
    for start, stop in sorted(set(ranges)):
        if start > end:
            gaps.append(f"{end} to {start - 1}")
        elif start < end:
            overlaps.append(f"{start} to {min(stop, end) - 1}")
        end = max(end, stop)
    if gaps:
        yield f"The ranges in the names have gaps: no file holds {some_of(gaps)}."
    if overlaps:
        yield f"The ranges in the names overlap: several files hold {some_of(overlaps)}. All are kept."


def some_of(names: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
