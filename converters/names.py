"""What the numbers in file names say: their order, which files belong together, and whether all are there."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..format import ShardsetError


def by_number(path: Path) -> list[list[Any]]:
    """Sorts `2` before `10`."""
    names = (re.split(r"([0-9]+)", name) for name in path.parts)
    return [[(int(text), text) if place % 2 else text for place, text in enumerate(texts)] for texts in names]


def series(path: Path) -> Path:
    """The path without suffix and counter: `train_007.bin` and `train-00001-of-00004.parquet` belong to `train`."""
    return path.parent / re.sub(r"(^|[-_.]?)[0-9]+(-of-[0-9]+.*|([-_][0-9]+)*)$", "", path.stem)


def check_series(paths: Sequence[Path]) -> list[str]:
    """Refuses files named like `train-00001-of-00004` unless all are there. They may count from 0 or from 1."""
    matches = [re.search(r"([0-9]+)-of-([0-9]+)", path.name) for path in paths]
    if all(matches):
        numbers = [(int(match[1]), int(match[2])) for match in matches if match]
        first = any(rank == total for rank, total in numbers)
        check_complete(paths, numbers, first)
    return []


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
