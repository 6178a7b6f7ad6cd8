"""Text files with a line for each utterance: its length, its audio file, or its labels."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...format import ShardsetError


def read_lengths(path: Path) -> Iterator[list[int]]:
    """The numbers in a file of one to a line, a block at a time."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines_before = 0
        while lines := [line.strip() for line in file.readlines(1 << 20)]:
            if not _is_length("".join(lines) or "0", None) or max(map(len, lines)) > 18:
                place, line = next((i, line) for i, line in enumerate(lines, 1) if line and not _is_length(line, 18))
                raise ShardsetError(
                    f"line {lines_before + place:,} is {line[:40]!r}. "
                    "Each line must be one whole number of frames, in UTF-8.",
                    path,
                )
            lines_before += len(lines)
            yield list(map(int, filter(None, lines)))


def _is_length(text: str, most_digits: int | None) -> bool:
    return text.isascii() and text.isdigit() and (most_digits is None or len(text) <= most_digits)


def audio_root(path: Path) -> str | None:
    """The folder in the first line of fairseq's .tsv; None if this is another kind of table."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline().rstrip()
    return None if "\t" in first else first


def read_audio_files(path: Path, start: int = 0) -> Iterator[dict[str, Any]]:
    """The lines of fairseq's .tsv after its first. Further columns keep their numbers."""
    lines = ((number, line) for number, line in _lines(path) if number > 1 and line)
    for number, line in itertools.islice(lines, start, None):
        name, samples, *others = line.split("\t") if "\t" in line else (line, "")
        if not _is_length(samples.strip(), 18):
            raise ShardsetError(f"line {number:,} is {line[:60]!r}, not a file, a tab and a number of samples.", path)
        yield {"path": name, "samples": int(samples)} | {f"tsv/{n}": text for n, text in enumerate(others, 2)}


def read_labels(path: Path, start: int = 0) -> Iterator[dict[str, Any]]:
    """The lines of a .km. An empty one is an utterance without frames."""
    for number, line in itertools.islice(_lines(path), start, None):
        try:
            yield {"km": np.array(line.split(), np.int64)}
        except (OverflowError, ValueError):
            raise ShardsetError(f"line {number:,} is {line[:60]!r}, not whole numbers and spaces.", path) from None


def count_lines(path: Path) -> tuple[int, int, int]:
    """How many lines there are in all, up to the last that is not empty, and that are not empty."""
    total = last = filled = 0
    for total, line in _lines(path):
        if line:
            last, filled = total, filled + 1
    return total, last, filled


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from enumerate(map(str.rstrip, file), 1)
    except UnicodeDecodeError as error:
        raise ShardsetError(f"it is not UTF-8 text ({error.reason}).", path) from None
