"""The rules that only a scan of a field's index or values can check. Each reads a bounded block at a time."""

import codecs
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..dtypes import Ints
from ..errors import ShardsetError, Violation
from ..read.column import Column
from ..read.field import Field, take_run
from ..spec.manifest import MANIFEST

BLOCK_BYTES = 2**22
SCAN_ITEMS = 15_000  # keeps each temporary array under 128 KiB; with larger ones, page faults triple the time


def check_index(field: Field) -> list[Violation]:
    if field.offsets is field.shapes is field.presence is None:
        return []
    try:
        field.rows  # noqa: B018  (which checks the first and last offset)
    except Violation as violation:
        return [violation]
    extremes: list[int] = []

    def check(items: Ints) -> None:
        lengths = field.spans(items, take_run)[1]
        if field.presence is not None or field.shapes is not None:
            field.dims(items, lengths, field.present(items, lengths, take_run), take_run)
        extremes[:] = min([*extremes, int(lengths.min())]), max([*extremes, int(lengths.max())])

    found = _check_bools(field, field.presence) or _in_chunks(field, check)
    least, most = extremes or (0, 0)
    if not found and (least, most) != (field.min_length, field.max_length):
        claim = f"min_length {field.min_length:,} and max_length {field.max_length:,}"
        message = f"field {field.name!r} has lengths from {least:,} to {most:,}, but {claim}."
        return [Violation("field-lengths", field.root / MANIFEST, message, field=field.name)]
    return found


def check_values(field: Field) -> list[Violation]:
    """For a field whose index is sound."""
    if field.kind in ("text", "json") and len(field.values):
        check = _check_text if field.kind == "text" else _check_json
        return _in_chunks(field, lambda items: check(field, int(items[0]), _bounds(field, items)))
    return _check_bools(field, field.values)


def _in_chunks(field: Field, check: Callable[[Ints], None]) -> list[Violation]:
    def violations() -> Iterator[Violation]:
        for first in range(0, field.items, SCAN_ITEMS):
            try:
                check(np.arange(first, min(field.items, first + SCAN_ITEMS)))
            except Violation as violation:
                yield violation

    return _first_of_each(violations())


def _first_of_each(violations: Iterable[Violation]) -> list[Violation]:
    firsts: dict[tuple[str, str], Violation] = {}
    for violation in violations:
        # A traceback would keep the chunk alive.
        firsts.setdefault((violation.rule, violation.file), copy.copy(violation))
    return list(firsts.values())


def _check_bools(field: Field, column: Column | None) -> list[Violation]:
    def violations(column: Column) -> Iterator[Violation]:
        for start in range(0, len(column), BLOCK_BYTES):
            block = column.read(start, min(len(column), start + BLOCK_BYTES)).view(np.uint8)
            if block.max() > 1:
                at = int((block > 1).argmax())
                found = f"field {field.name!r} has the byte {block[at]} as bool {start + at:,}, not 0 or 1."
                yield Violation("value-bool", column.file_at(start + at), found, field=field.name)

    return _first_of_each(violations(column)) if column is not None and column.dtype == np.bool_ else []


def _bounds(field: Field, items: Ints) -> Ints:
    """Where each of a run of items starts, and then where the last one ends."""
    starts, lengths = field.spans(items, take_run)
    return np.append(starts, starts[-1] + lengths[-1])


def _check_text(field: Field, first: int, bounds: Ints) -> None:
    """Values are each UTF-8 if they are so end to end, and none starts inside a character."""
    start, end = int(bounds[0]), int(bounds[-1])
    while start < end:
        stop = min(end, start + BLOCK_BYTES)
        block = field.values.read(start, stop)
        starts = bounds[np.searchsorted(bounds, start) : np.searchsorted(bounds, stop)]
        try:
            decoded = codecs.utf_8_decode(block.data, "strict", stop == end)[1]
            faults = starts[block[starts - start] & 0xC0 == 0x80][:1].tolist()
        except UnicodeDecodeError as error:
            faults = [start + error.start]
        for at in faults:
            item = int(np.searchsorted(bounds, at, "right")) - 1
            found = f"item {first + item:,} of field {field.name!r} is not UTF-8 at its byte {at - bounds[item]:,}"
            found += f", 0x{block[at - start]:02x}."
            raise Violation("value-text", field.values.file_at(at), found, item=first + item, field=field.name)
        start += decoded


def _check_json(field: Field, first: int, bounds: Ints) -> None:
    block, origin, end = b"", 0, int(bounds[-1])
    for item, (start, stop) in enumerate(itertools.pairwise(bounds.tolist()), first):
        if stop > origin + len(block):
            block, origin = field.values.read(start, max(stop, min(end, start + BLOCK_BYTES))).tobytes(), start
        try:
            field.decode(block[start - origin : stop - origin])
        except Violation as error:
            found = f"item {item:,} of {error.found}"
            raise Violation(error.rule, field.values.file_at(start), found, item=item, field=field.name) from None
        except ShardsetError:
            continue  # past this reader's limits, which no rule forbids
