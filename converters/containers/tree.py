"""What every container gives: a tree of dicts, lists and tuples, with arrays, numbers, text and bytes as leaves."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...format.dtypes import DType
from ..batch import Batch

Run = list[Any] | Batch | Mapping[str, Any]
"""Some entries of a long list: as a list, as the columns of dicts that are alike, or as a single dict."""


@dataclass(frozen=True)
class Tree:
    """`attributes` is what the file says about itself. Unless it is `seekable`, each opening reads it all."""

    root: Any
    attributes: Mapping[str, Any] = field(default_factory=dict)
    seekable: bool = True


@dataclass(frozen=True)
class LongList:
    """A list that is never all in memory. `runs(start, stop)` reads it; only a range, if there is a `count`."""

    runs: Callable[[int, int | None], Iterable[Run]]
    count: int | None = None


@dataclass(frozen=True)
class LazyArray:
    """An array that is decoded as it is sliced. A slice is an array or, for text and uneven rows, a list."""

    shape: tuple[int, ...]
    dtype: DType
    read: Callable[[int, int], Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Any:
        start, stop, _ = rows.indices(len(self))
        return self.read(start, max(start, stop))


@dataclass(frozen=True)
class Tagged:
    """A value with attributes of its own, as a tensor can have."""

    value: Any
    attributes: dict[str, Any]


class Uneven(list[Any]):
    """A list that no array can hold, in a column whose other lists may be arrays. They all have one declared type."""


def beside(named: Mapping[str, Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Both in one dict. An attribute whose name is taken gets an `@` before it."""
    result = dict(named)
    for name, value in attributes.items():
        while name in result:
            name = f"@{name}"
        result[name] = value
    return result
