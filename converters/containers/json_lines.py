"""JSON Lines, plain or compressed. A line belongs to the range of bytes in which it starts, so ranges need no index."""

import codecs
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from ...format import ShardsetError
from .file_bytes import BLOCK_BYTES, COMPRESSED, blocks_of, content_blocks, starts_with

LONGEST_FIRST_LINE = 1 << 24
_decode = msgspec.json.Decoder().decode


def estimated_size(path: Path) -> int:
    """Of the decompressed content, judging by its start."""
    with path.open("rb") as file, closing(content_blocks(file)) as blocks:
        size = sum(len(block) for _, block in zip(range(4), blocks, strict=False))
        return size * path.stat().st_size // max(file.tell(), 1)


def has_several_records(path: Path) -> bool:
    """Whether the first two lines are each a whole dict, which those of one JSON document never are."""
    with path.open("rb") as file:
        lines = [file.readline(LONGEST_FIRST_LINE).removeprefix(codecs.BOM_UTF8).strip() for _ in range(2)]
    return all(line.startswith(b"{") and line.endswith(b"}") for line in lines)


def is_one_list(path: Path) -> bool:
    """Whether the content starts as a list and has no second line, as `json.dump` writes a list."""
    with path.open("rb") as file, closing(content_blocks(file)) as blocks:
        start = next(blocks, b"").strip()
    return start.startswith(b"[") and b"\n" not in start


def read_values(path: Path, start: int = 0, stop: int | None = None) -> Iterator[list[Any]]:
    """The values of the lines that start in a range of the decompressed bytes."""
    lines_read = 0
    for lines in _lines(path, start, stop):
        try:
            values = [_decode(line) for line in lines if line]
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            values = list(_decode_leniently(path, lines, start, lines_read))
        lines_read += len(lines)
        yield values


def count_values(path: Path, start: int, stop: int) -> int:
    return sum(bool(line.strip()) for lines in _lines(path, start, stop) for line in lines)


def _decode_leniently(path: Path, lines: list[bytes], start: int, lines_read: int) -> Iterator[Any]:
    """Python's own parser is slower, but takes the NaN and Infinity that Python writes."""
    for number, line in enumerate(lines, lines_read + 1):
        try:
            if line.strip():
                yield json.loads(line.decode())
        except (RecursionError, ValueError) as error:
            number += sum(map(len, _lines(path, 0, start)))
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise ShardsetError(f"line {number:,} is not one JSON value in UTF-8 ({cause}).") from None


def _lines(path: Path, start: int, stop: int | None) -> Iterator[list[bytes]]:
    for position, text in _whole_lines(path, max(start - 1, 0)):
        # A line starts after each newline, and the text ends with one.
        first = 0 if position >= start else text.find(b"\n", start - 1 - position) + 1 or len(text)
        if stop is not None and position + first >= stop:
            return
        last = len(text) if stop is None else text.find(b"\n", stop - 1 - position) + 1 or len(text)
        if first < last:
            lines = text[first : last - 1].split(b"\n")
            if position + first == 0:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            yield lines


def _whole_lines(path: Path, start: int) -> Iterator[tuple[int, bytes]]:
    """The content from `start` on, in blocks that end with a newline, each with its position."""
    pending: list[bytes] = []
    for block in _blocks_from(path, start):
        end = block.rfind(b"\n") + 1
        if end:
            text = b"".join([*pending, block[:end]])
            yield start, text
            start, pending = start + len(text), []
        pending.append(block[end:])
    if any(pending):
        yield start, b"".join([*pending, b"\n"])


def _blocks_from(path: Path, start: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        if not starts_with(path, *COMPRESSED):
            file.seek(start)
            yield from blocks_of(file)
            return
        for block in content_blocks(file):
            yield from (block[first : first + BLOCK_BYTES] for first in range(start, len(block), BLOCK_BYTES))
            start = max(0, start - len(block))
