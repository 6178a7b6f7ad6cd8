"""Samples as a DataLoader passes them on: each knows how it is collated, and a list of them knows its batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ..ragged import pick
from .buffers import as_numpy, to_tensor
from .collate import corner
from .plan import cumulative
from .spans import Output, Spans


class Sample(dict[str, Any]):
    """A dict that knows its reader, so that a stock DataLoader pads it with no `collate_fn`."""

    __slots__ = ("collate", "rooms")
    collate: Callable[[Sequence[Any]], Any]
    rooms: dict[str, int]  # where the padded length depends on the sample's part or source

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)


# The extension point that the documentation of `default_collate` names.
default_collate_fn_map[Sample] = lambda samples, collate_fn_map: samples[0].collate(samples)


class Samples(list[Any]):
    """The samples of a batch, which are cut from it when they are first used. Until then, collating is free.

    torch's collate looks at the first sample, so that alone may be taken without cutting the rest. It is a view of the
    batch, so writing into it changes both; any other change to it is noticed.
    """

    def __init__(self, batch: Any, count: int, cut: Callable[[int], Any], are_views: bool) -> None:
        super().__init__([_Uncut()])
        self._batch, self._count, self._cut, self._are_views = batch, count, cut, are_views
        self._first: Any = None
        self._is_cut = False

    def __len__(self) -> int:
        return super().__len__() if self._is_cut else self._count

    def __getitem__(self, index: Any) -> Any:
        if self._is_cut or type(index) is not int or index:
            return list.__getitem__(self.cut(), index)
        if self._first is None:
            self._first = self._cut(0)
            self._as_given = _outline(self._first), _values(self._first)  # kept, so that no id is used again
        return self._first

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)

    def cut(self) -> "Samples":
        """Become the plain list that this stands for."""
        if not self._is_cut:
            list.__setitem__(self, slice(None), [self[0], *map(self._cut, range(1, self._count))])
            self._is_cut = True
        return self

    def untouched_batch(self) -> Any:
        """The batch, if collating the samples would only make it again; else None. It is given out once."""
        first, batch, self._batch = self._first, self._batch, None
        if self._is_cut or (first is not None and _outline(first) != self._as_given[0]):
            return None
        is_written = first is not None and not self._are_views and _contents(first) != _contents(self._cut(0))
        return None if is_written else batch


def _cutting_first(name: str) -> Callable[..., Any]:
    def method(self: Samples, *args: Any, **kwargs: Any) -> Any:
        return getattr(list, name)(self.cut(), *map(_real, args), **kwargs)

    return method


for _name in (
    vars(list).keys() - vars(Samples).keys() - {"__new__", "__getattribute__", "__hash__", "__class_getitem__"}
):
    setattr(Samples, _name, _cutting_first(_name))


class _Uncut:
    """What torch finds if it reads an uncut list's memory, as `torch.stack(samples)` does. torch then calls this."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_collating = function is torch.stack and args and (*args[1:], kwargs.get("dim", 0))[0] == 0
        if is_collating and (batch := args[0].untouched_batch()) is not None:
            out = kwargs.get("out")
            return out.copy_(batch) if out is not None and out.shape == batch.shape else batch
        return function(*map(_real, args), **{name: _real(value) for name, value in kwargs.items()})


def _real(value: Any) -> Any:
    return value.cut() if isinstance(value, Samples) else value


def _values(sample: Any) -> list[Any]:
    return [*sample, *sample.values()] if isinstance(sample, dict) else [sample]


def _outline(sample: Any) -> list[Any]:
    """Changes with everything about a sample but the numbers in its tensors."""
    return [
        (id(v), v.shape, v.stride(), v.data_ptr(), v.requires_grad) if type(v) is torch.Tensor else id(v)
        for v in _values(sample)
    ]


def _contents(sample: Any) -> list[bytes]:
    return [
        v.reshape(-1).view(torch.uint8).numpy().tobytes()
        for v in _values(sample)
        if type(v) is torch.Tensor and v.numel()
    ]


def cut_out(value: Any, output: Output, spans: Spans, number: int) -> Any:
    """One sample's value from one key of a batch, without the padding that only the batch needed."""
    if output.form == "encoded":
        return value[number]
    array = as_numpy(value, output.dtype)
    if output.form == "cu_seqlens":
        first, stop = (number, number + 1) if spans.owner is None else spans.owner.searchsorted([number, number + 1])
        return cumulative(np.diff(array[first : stop + 1]))
    entry, extent = array[number, ...], [int(pick(size, number)) for size in spans.extent]
    if extent != list(entry.shape[: len(extent)]):
        entry = np.ascontiguousarray(entry[corner(output, entry.shape, extent)])
    return to_tensor(entry)
