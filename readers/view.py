"""How a reader sees a field: which axes it may pad and cut, and which of them is time."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from ..format import Field, UsageError
from ..format.dtypes import Ints
from ..format.read.field import Take
from .batch.keys import Key
from .batch.spans import Output, Spans
from .options import known, whole_number
from .ragged import pick, spread


@dataclass(frozen=True)
class View:
    """A value is `axes` padded axes, and then a row. For `[80, T]` those are both axes, and `time` is the second."""

    field: Field
    axes: int
    time: int

    @classmethod
    def of(cls, field: Field, time: int | None = None) -> "View":
        """By default, time is the first axis that varies, or else the first."""
        if time is None:
            time = field.shape.index(None) if None in field.shape else 0
        return cls(field, max(len(field.shape) - len(field.row_shape), min(time + 1, len(field.shape))), time)

    @classmethod
    def of_vectors(cls, field: Field) -> "View":
        """A row is the last axis, however many come before it, or none."""
        return cls(field, len(field.shape) - 1, 0) if field.shape and field.shape[-1] else cls.of(field)

    @functools.cached_property
    def key(self) -> Key:
        return Key(self.field.name)

    @functools.cached_property
    def next_key(self) -> Key:
        return Key(self.field.name, ".next")

    @property
    def row(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.field.shape[self.axes :])

    @property
    def is_sequence(self) -> bool:
        """Whether its rows are the entries of its first axis, so that values can be joined end to end."""
        return self.field.kind == "array" and self.axes == 1

    @property
    def only_time_varies(self) -> bool:
        others = [size for axis, size in enumerate(self.field.shape) if axis != self.time]
        return self.field.kind == "array" and self.axes > 0 and None not in others

    def output(self, length: int | None = None) -> Output:
        """The values as they are stored, or with a `length` of time. A length of 0 may vary."""
        field = self.field
        if field.kind != "array":
            return Output(field.dtype, field.dtype, "encoded", kind=field.kind, decode=field.decode)
        fixed = [size or 0 for size in field.shape]
        if length is not None:
            fixed[self.time] = length
        marks = (self.time,) if self.only_time_varies else tuple(range(self.axes))
        return Output(
            field.dtype, field.dtype, row=self.row, fixed=tuple(fixed[: self.axes]), time=self.time, marks=marks
        )

    def window(self, length: int) -> Output:
        """The values in samples that each have `length` steps of time, padding included."""
        return replace(self.output(length), holds_padding=True)

    def rows(self, stored: Any) -> Any:
        """A count of the field's own rows, as a count of this view's."""
        times, over = self.ratio
        return stored if times == over else stored * times // over

    def stored_rows(self, rows: Any) -> Any:
        times, over = self.ratio
        return rows if times == over else rows * over // times

    def lengths(self, items: Ints, take: Take) -> Ints:
        """Along time."""
        start, count = self.field.spans(items, take)
        return count if self.axes < 2 else spread(self.whole(items, start, count, take).extent[self.time], len(items))

    def whole(self, items: Any, start: Any, count: Any, take: Take) -> Spans:
        """All the rows of some items, or of one, from where the index has them."""
        field = self.field
        if field.presence is None and self.axes < 2:
            return Spans(start, count, (count,) * self.axes)
        if type(items) is int:
            present: Any = field.has(items)
            dims: Any = field.shape_of(items, count) if present else [0] * self.axes
        else:
            present = field.present(items, count, take)
            dims = field.dims(items, count, present, take).T if self.axes > 1 else ()

        def where(sample: int) -> tuple[Path, int]:
            return field.root, int(pick(items, sample))

        extent = tuple(dims[: self.axes]) if self.axes > 1 else (count,) * self.axes
        return Spans(self.rows(start), self.rows(count), extent, absent=present ^ True, where=where)

    def cut(self, spans: Spans, place: Any, length: Any, size: Any = None) -> Spans:
        """Of whole items, `length` steps of time from `place` on, in samples that are padded to `size` steps."""
        before, after = spans.extent[: self.time], spans.extent[self.time + 1 :]
        extent = (*before, length if size is None else size, *after)
        if self.axes == 1:
            return structs.replace(spans, start=spans.start + place, count=length, extent=extent)
        start, content = spans.start + place * math.prod(after), (*before, length, *after)
        return structs.replace(
            spans, start=start, count=math.prod(content), extent=extent, content=content, stored=spans.extent
        )

    @functools.cached_property
    def ratio(self) -> tuple[int, int]:
        """Its rows to the field's own."""
        shape, stored_axes = self.field.shape, len(self.field.shape) - len(self.field.row_shape)
        times, over = shape[stored_axes : self.axes], shape[self.axes : stored_axes]
        return math.prod(size or 0 for size in times), math.prod(size or 0 for size in over)


def time_axes(axis: int | Mapping[str, int] | None, fields: Mapping[str, Field]) -> dict[str, int]:
    """The option `axis=` by field. One number is for all arrays that have several axes."""
    arrays = {name: field for name, field in fields.items() if field.kind == "array" and field.shape}
    if isinstance(axis, Mapping):
        known("axis", axis, arrays)
        return {name: _axis_of(arrays[name], number) for name, number in axis.items()}
    if axis is None:
        return {}
    whole_number("axis", axis, -16)
    chosen = {name: _axis_of(field, axis) for name, field in arrays.items() if len(field.shape) > 1}
    for name, number in chosen.items():
        if arrays[name].shape.count(None) == 1 and arrays[name].shape[number] is not None:
            raise UsageError(f"axis={axis} is not the one that varies in {arrays[name]!r}. Give axis= by field.")
    return chosen


def _axis_of(field: Field, axis: Any) -> int:
    if whole_number("axis", axis, -len(field.shape)) >= len(field.shape):
        raise UsageError(f"{field!r} has no axis {axis}.")
    return int(axis) % len(field.shape)


def sharing_offsets(views: Iterable[View]) -> list[list[View]]:
    """Groups that one lookup in the index serves."""
    groups: dict[object, list[View]] = {}
    for view in views:
        groups.setdefault((view.field.offsets, view.field.min_length, view.field.max_length), []).append(view)
    return list(groups.values())
