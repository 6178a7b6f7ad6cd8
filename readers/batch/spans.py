"""What a reader says about its samples: an Output for each key, and the Spans that fill it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...format import ShardsetError, UsageError
from ...format.dtypes import Array, DType, Ints
from ..gather.kernel import CONSTANT
from ..ragged import Sizes, spread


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

    @property
    def fixed_time(self) -> int:
        return self.fixed[self.time] if self.fixed else 0

    def padded(self, longest: Sequence[Any], room: Any = None) -> list[Any]:
        """The padded size of each axis, from its longest extent in a batch. Arrays stand for several batches.

        `room` is a least size for time. A fixed size that was not asked for only stands in for an absent
        value, so a sample that its caller has cut stays cut.
        """
        sizes = [size + fixed * (size == 0) if fixed else size for size, fixed in zip(longest, self.fixed, strict=True)]
        if room is not None:
            sizes[self.time] = np.maximum(sizes[self.time], room)
        if self.explicit:
            sizes[self.time] = np.maximum(sizes[self.time], self.fixed_time)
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


@dataclass
class Spans:
    """Which rows some samples take, for one key.

    Without `owner`, sample i is span i. With it, span i belongs to sample `owner[i]`, at row `offset[i]`; spans come
    in the order of their places. `extent` is each sample's size along the padded axes, and `room`, if given, the least
    size of time. Where values of several axes are cut, `content` is the extent less any padding, and `stored` that of
    the whole value.
    `absent` marks the samples that lack the value, and `where` gives the dataset and item of one.
    """

    start: Sizes
    count: Sizes
    extent: tuple[Sizes, ...] = ()
    owner: Ints | None = None
    offset: Sizes = 0
    source: Sizes = CONSTANT
    room: Ints | None = None
    content: tuple[Sizes, ...] = ()
    stored: tuple[Sizes, ...] = ()
    absent: Array | None = None
    where: Callable[[int], tuple[Path, int]] | None = None

    def mask(self, axes: tuple[int, ...]) -> "Spans":
        marked = replace(self, start=1, source=CONSTANT, absent=None)
        if len(axes) == len(self.extent):
            return marked
        [time] = axes
        return replace(
            marked, count=(self.content or self.extent)[time], extent=(self.extent[time],), content=(), stored=()
        )

    def totals(self, samples: int) -> Sizes:
        """The rows in each sample's spans."""
        if self.owner is None:
            return self.count
        return np.bincount(self.owner, spread(self.count, len(self.owner)), samples).astype(np.int64)


def interleave(parts: Sequence[Spans], places: Sequence[Ints], samples: int) -> Spans:
    """Join the spans of several sets of samples. `places` says where each set's samples stand among all."""

    def by_sample(values: Sequence[Any], dtype: type = np.int64) -> Array:
        out: Array = np.zeros(samples, dtype)
        for place, value in zip(places, values, strict=True):
            out[place] = 0 if value is None else value
        return out

    def by_axis(extents: Sequence[tuple[Sizes, ...]]) -> tuple[Ints, ...]:
        return tuple(by_sample(axis) for axis in zip(*extents, strict=True))

    def by_span(name: str) -> Ints:
        return np.concatenate([spread(getattr(p, name), len(o)) for p, o in zip(parts, owners, strict=True)])[order]

    def where(sample: int) -> tuple[Path, int]:
        pairs = zip(parts, places, strict=True)
        return next(part.where(int(at.searchsorted(sample))) for part, at in pairs if part.where and sample in at)

    owners = [place if part.owner is None else place[part.owner] for part, place in zip(parts, places, strict=True)]
    owner, any_cut = np.concatenate(owners), any(part.stored for part in parts)
    order = np.argsort(owner, kind="stable")
    return Spans(
        start=by_span("start"),
        count=by_span("count"),
        extent=by_axis([part.extent for part in parts]),
        owner=owner[order] if any(part.owner is not None for part in parts) else None,
        offset=by_span("offset"),
        source=by_span("source"),
        room=by_sample([p.room for p in parts]) if any(p.room is not None for p in parts) else None,
        content=by_axis([part.content or part.extent for part in parts]) if any_cut else (),
        stored=by_axis([part.stored or part.extent for part in parts]) if any_cut else (),
        absent=by_sample([p.absent for p in parts], bool) if any(p.absent is not None for p in parts) else None,
        where=where,
    )
