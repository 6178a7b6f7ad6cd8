"""A text file of lengths."""

from collections.abc import Iterator
from pathlib import Path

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
