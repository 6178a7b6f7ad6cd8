"""What a reader says about its samples: an Output for each key, and the Spans that fill it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from ...format import ShardsetError, UsageError
from ...format.dtypes import DType, Ints, bits
from ..gather.kernel import CONSTANT
from ..ragged import Sizes, most, spread


@dataclass(frozen=True)
class Output:
    """One key of a batch. An array is `[batch, *axes, *row]`, where the axes are padded.

    The gather writes `gathered`; where that is not `dtype`, a cast follows. `fixed` gives the size of each axis, or 0
    where it varies. `multiple` and `left` concern the axis `time`, and a mask has the axes `marks`. `optional` says
    that `pad` may stand for an absent value; a `pad` of None says that this dtype has none.
    """

    dtype: DType
    gathered: DType
    form: Literal["array", "encoded", "cu_seqlens"] = "array"
    row: tuple[int, ...] = ()
    fixed: tuple[int, ...] = ()
    time: int = 0
    marks: tuple[int, ...] = ()
    explicit: bool = False  # whether the fixed time was asked for, and is not just what samples have
    holds_padding: bool = False  # whether a single sample may, so that its shape doesn't tell its length
    pad: Any = 0
    optional: bool = False
    multiple: int = 1
    left: bool = False
    kind: str = "array"
    decode: Callable[[bytes], Any] = bytes
    extra: str = ""  # ".mask" or ".length", for a key that describes another
    describes: str | None = None
    serves: str | None = None  # for a hidden key, which is gathered only to finish this other one

    @functools.cached_property
    def row_size(self) -> int:
        return math.prod(self.row)

    @functools.cached_property
    def pad_bits(self) -> int:
        """The pad value as the gather writes it."""
        is_number = self.form == "array" and self.pad is not None
        return int(np.array(self.pad, self.dtype).view(bits(self.dtype)).astype(np.int64)) if is_number else 0

    @functools.cached_property
    def is_cast(self) -> bool:
        return self.gathered != self.dtype

    @functools.cached_property
    def fixed_time(self) -> int:
        return self.fixed[self.time] if self.fixed else 0

    def padded(self, longest: Sequence[Any], room: Any = None) -> list[Any]:
        """The padded size of each axis, from its longest extent in a batch. Arrays stand for several batches.

        `room` is a least size for time. A fixed size that was not asked for only stands in for an absent
        value, so a sample that its caller has cut stays cut.
        """
        sizes = [size + fixed * (size == 0) if fixed else size for size, fixed in zip(longest, self.fixed, strict=True)]
        if room is not None:
            sizes[self.time] = most(sizes[self.time], room)
        if self.explicit:
            sizes[self.time] = most(sizes[self.time], self.fixed_time)
        if sizes and self.multiple > 1:
            sizes[self.time] = -(-sizes[self.time] // self.multiple) * self.multiple
        return sizes


def absent_error(key: str, path: Path | None = None, item: int | None = None) -> ShardsetError:
    which = "A sample of this batch" if item is None else f"item {item:,}"
    advice = "Give that field a value in pad=, or leave it out."
    return ShardsetError(f"{which} has no value for {key!r}. {advice}", path, item=item, field=key)


def no_pad_error(key: str, dtype: object) -> UsageError:
    return UsageError(
        f"{key!r} needs padding, but {dtype} can't hold the -100 that a loss ignores. "
        f"Pass dtype={{{key!r}: torch.int64}}, or choose a value with pad={{{key!r}: ...}}.",
        field=key,
    )


class Spans(msgspec.Struct, gc=False):
    """Which rows some samples take, for one key.

    Without `owner`, sample i is span i. With it, span i belongs to sample `owner[i]`, at row `offset[i]`; spans come
    in the order of their places. `extent` is each sample's size along the padded axes, and `room`, if given, the least
    size of time. Where values of several axes are cut, `content` is the extent less any padding, and `stored` that of
    the whole value. `absent` marks the samples that lack the value, and `where` gives the dataset and item of one.
    Of a single sample, whatever there is one of is a plain int or bool.
    """

    start: Sizes
    count: Sizes
    extent: tuple[Sizes, ...] = ()
    owner: Ints | None = None
    offset: Sizes = 0
    source: Sizes = CONSTANT
    room: Sizes | None = None
    content: tuple[Sizes, ...] = ()
    stored: tuple[Sizes, ...] = ()
    absent: Any = None
    where: Callable[[int], tuple[Path, int]] | None = None

    def mask(self, axes: tuple[int, ...]) -> "Spans":
        marked = replace(self, start=1, source=CONSTANT, absent=None)
        if len(axes) == len(self.extent):
            return marked
        [time] = axes
        return replace(
            marked, count=(self.content or self.extent)[time], extent=(self.extent[time],), content=(), stored=()
        )

    def length(self, time: int, samples: int) -> "Spans":
        return Spans((self.content or self.extent)[time] if len(self.extent) > 1 else self.totals(samples), 1)

    def reach(self) -> Sizes:
        """How many rows lie between the first that a span takes and the last."""
        if not self.stored:
            return self.count
        strides = (math.prod(self.stored[axis + 1 :]) for axis in range(len(self.stored)))
        last = sum((size - 1) * stride for size, stride in zip(self.content, strides, strict=True))
        return (self.count > 0) * (1 + last)

    def totals(self, samples: int) -> Sizes:
        """The rows in each sample's spans."""
        if self.owner is None:
            return self.count
        return np.bincount(self.owner, spread(self.count, len(self.owner)), samples).astype(np.int64)


def interleave(parts: Sequence[Spans], places: Sequence[Ints], samples: int) -> Spans:
    """Join the spans of several sets of samples. `places` says where each set's samples stand among all."""

    def joined(values: Sequence[Any], where: Sequence[Ints], count: int, dtype: type = np.int64) -> Any:
        if all(type(value) is int and value == values[0] for value in values):
            return values[0]
        out: Any = np.empty(count, dtype)
        for place, value in zip(where, values, strict=True):
            out[place] = 0 if value is None else value
        return out

    def by_sample(name: str, dtype: type = np.int64) -> Any:
        values = [getattr(part, name) for part in parts]
        return None if all(value is None for value in values) else joined(values, places, samples, dtype)

    def by_axis(extents: Sequence[tuple[Sizes, ...]]) -> tuple[Sizes, ...]:
        return tuple(joined(axis, places, samples) for axis in zip(*extents, strict=True))

    def by_span(name: str) -> Any:
        return joined([getattr(part, name) for part in parts], span_places, samples if owner is None else len(owner))

    def where(sample: int) -> tuple[Path, int]:
        pairs = zip(parts, places, strict=True)
        return next(part.where(int(at.searchsorted(sample))) for part, at in pairs if part.where and sample in at)

    owner, span_places, any_cut = None, places, any(part.stored for part in parts)
    if any(part.owner is not None for part in parts):
        owners = [place if part.owner is None else place[part.owner] for part, place in zip(parts, places, strict=True)]
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        owner, span_places = owner[order], np.split(order.argsort(), np.cumsum(list(map(len, owners)))[:-1])
    return Spans(
        start=by_span("start"),
        count=by_span("count"),
        extent=by_axis([part.extent for part in parts]),
        owner=owner,
        offset=by_span("offset"),
        source=by_span("source"),
        room=by_sample("room"),
        content=by_axis([part.content or part.extent for part in parts]) if any_cut else (),
        stored=by_axis([part.stored or part.extent for part in parts]) if any_cut else (),
        absent=by_sample("absent", bool),
        where=where,
    )
