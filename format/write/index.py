"""Settles each field's shape and writes the offsets index. Whatever writes a field ends here."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..commit.staging import Stage
from ..commit.sums import sums_for
from ..dtypes import CODES, DTYPES, Array, Ints
from ..errors import BadValue
from ..read.field import SCAN_ITEMS
from ..read.store import Store
from ..spec.manifest import Attachment, FieldEntry, Manifest, Part, Shape, Shards, row_shape
from .shards import SHARD_SIZE, ColumnWriter
from .value_types import ValueType


@dataclass(frozen=True)
class Draft:
    """A field whose values are written, but not its index.

    `records` yields a record for each item, in chunks [items, 1 + rank]: 1 and the value's shape, or zeros if it is
    absent. A chunk made by `repeated` takes no memory. `fallback` is the shape if no item has the field.
    """

    name: str
    type: ValueType
    values: Shards
    records: Callable[[], Iterable[Ints]]
    fallback: Shape


class Outline(NamedTuple):
    """What decides which index a field needs. `least` and `most` are lengths, and `gaps` says that an item lacks it."""

    shape: Shape
    least: int
    most: int
    longest_axis: int
    gaps: bool

    def roles(self) -> list[str]:
        needs = {"offsets": self.least < self.most, "shapes": None in self.shape[1:], "presence": self.gaps}
        return [role for role, is_needed in needs.items() if is_needed]


def repeated(record: Sequence[int] | Ints, count: int) -> Ints:
    return np.broadcast_to(np.array(record, np.int64), (count, len(record)))


def ragged(lengths: Array, row: tuple[int, ...]) -> Ints:
    """The records of values that differ in their first axis alone."""
    if lengths.ndim != 1 or (lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
        raise BadValue("the lengths are not a list of counts.")
    records = np.empty((len(lengths), 2 + len(row)), np.int64)
    records[:, 0], records[:, 1], records[:, 2:] = 1, lengths, row
    return records


def distinct(records: Ints) -> Ints:
    """A chunk without the repeats that `repeated` stands for."""
    return records[:1] if records.strides[0] == 0 else records


def described(
    stage: Stage,
    items: int,
    drafts: Iterable[Draft | FieldEntry],
    parts: Iterable[Part],
    attachments: Iterable[Attachment],
    metadata: Mapping[str, Any],
    sources: Sequence[Store] = (),
) -> Manifest:
    """Write the index and the page sums, and return the manifest to commit. Linked shards are from `sources`."""
    fields = tuple(settle(stage, each) if isinstance(each, Draft) else each for each in drafts)
    manifest = Manifest("shardset", 1, items, fields, tuple(parts), tuple(attachments), dict(metadata))
    return msgspec.structs.replace(manifest, page_sums=sums_for(stage, manifest.shards(), sources))


def settle(stage: Stage, draft: Draft) -> FieldEntry:
    outline = outline_of(draft)
    return entry_of(draft, outline, {role: write_table(stage, role, draft, outline) for role in outline.roles()})


def outline_of(draft: Draft, known: Shape | None = None) -> Outline:
    """The shape also covers one that is `known` from other items."""
    shape, longest_axis, gaps = _survey(draft)
    if known is not None:
        shape = tuple(a if a == b else None for a, b in zip(shape, known, strict=True))
    ranges = [(int(x.min()), int(x.max())) for x in (_lengths(distinct(r), shape) for r in draft.records() if len(r))]
    least, most = min((low for low, _ in ranges), default=0), max((high for _, high in ranges), default=0)
    return Outline(shape, least, most, longest_axis, gaps)


def write_table(stage: Stage, role: str, draft: Draft, outline: Outline, after_row: int | None = None) -> Shards:
    """One column of the index. With `after_row` it continues one whose items end there."""
    chunks: Iterable[Array]
    if role == "offsets":
        rows = sum(shard.count for shard in draft.values) // max(1, math.prod(row_shape(outline.shape)))
        chunks, code, greatest = _offsets(draft, outline.shape, after_row), "I64", rows
    elif role == "shapes":
        chunks, code, greatest = (records[:, 1:] for records in _bounded(draft)), "I64", outline.longest_axis
    else:
        chunks, code, greatest = (records[:, 0] != 0 for records in _bounded(draft)), "BOOL", 0
    # A file is named by its content, so fields with the same lengths come to share their offsets.
    column = ColumnWriter(stage, "index", role, SHARD_SIZE, greatest)
    for chunk in chunks:
        column.write(chunk, DTYPES[code])
    return column.finish()


def entry_of(draft: Draft, outline: Outline, tables: Mapping[str, Shards]) -> FieldEntry:
    return FieldEntry(
        name=draft.name,
        kind=draft.type.kind,
        dtype=CODES[draft.type.dtype],
        shape=outline.shape,
        min_length=outline.least,
        max_length=outline.most,
        values=draft.values,
        **tables,
    )


def _lengths(records: Ints, shape: Shape) -> Ints:
    result: Ints = records[:, 0]
    for axis in range(len(shape) - len(row_shape(shape))):
        result = result * records[:, 1 + axis]
    return result


def _offsets(draft: Draft, shape: Shape, after_row: int | None) -> Iterator[Ints]:
    ends = np.array([after_row or 0], np.int64)
    if after_row is None:
        yield ends
    for records in _bounded(draft):
        ends = ends[-1] + np.cumsum(_lengths(records, shape))
        yield ends


def _survey(draft: Draft) -> tuple[Shape, int, bool]:
    """The shape that covers every value, the longest axis of any, and whether any item lacks the field."""
    lows, highs, gaps = [], [], False
    for records in map(distinct, draft.records()):
        present = records[:, 0] != 0
        if not present.all():
            records, gaps = records[present], True
        if len(records):
            lows.append([int(axis.min()) for axis in records.T[1:]])
            highs.append([int(axis.max()) for axis in records.T[1:]])
    if draft.type.kind != "array" or not lows:
        return (draft.fallback if draft.type.kind == "array" else (None,)), 0, gaps
    least, most = np.min(lows, axis=0).tolist(), np.max(highs, axis=0).tolist()
    return tuple(a if a == b else None for a, b in zip(least, most, strict=True)), max(most, default=0), gaps


def _bounded(draft: Draft) -> Iterator[Ints]:
    for records in draft.records():
        yield from (records[start : start + SCAN_ITEMS] for start in range(0, len(records), SCAN_ITEMS))
