"""Single samples: cutting a batch into them, and collating them into the batch that the gather would have made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ..ragged import spread
from .buffers import TORCH_DTYPES, as_numpy, pooled, to_tensor
from .plan import cumulative
from .spans import Output, Spans, absent_error


class Sample(dict[str, Any]):
    """A dict that knows its reader, so that a stock DataLoader pads it with no `collate_fn`."""

    __slots__ = ("collate", "rooms")
    collate: Callable[[Sequence[Any]], Any]
    rooms: dict[str, int]  # where the padded length depends on the sample's part

    def __reduce__(self) -> tuple[type[dict[str, Any]], tuple[dict[str, Any]]]:
        return dict, (dict(self),)


@dataclass
class Collated:
    """Stands in for a batch's samples where cutting it up would only be undone."""

    batch: Any


# The extension point that the documentation of `default_collate` names.
default_collate_fn_map[Sample] = lambda samples, collate_fn_map: samples[0].collate(samples)
default_collate_fn_map[Collated] = lambda samples, collate_fn_map: samples[0].batch


def next_collate_fn(caller: FrameType) -> Any:
    """What a DataLoader will do with the samples that it is asking for; None for any other caller.

    torch tells a dataset nothing of this. If its fetcher changes, samples are simply cut and collated again.
    """
    is_fetcher = caller.f_globals.get("__name__") == "torch.utils.data._utils.fetch"
    return getattr(caller.f_locals.get("self"), "collate_fn", None) if is_fetcher else None


def split(value: Any, output: Output, spans: Spans, count: int) -> list[Any]:
    """One key of a batch as each sample's value, without the padding that only the batch needed."""
    if output.form == "encoded":
        return list(value)
    array = as_numpy(value, output.dtype)
    if output.form == "cu_seqlens":
        ends = np.cumsum(spread(spans.totals(count), count))
        return [cumulative(lengths) for lengths in np.split(np.diff(array), ends)[:-1]]
    if not any(isinstance(extent, np.ndarray) for extent in spans.extent):
        return [to_tensor(array[number, ...]) for number in range(count)]
    if len(spans.extent) == 1 and not output.left:
        return [to_tensor(array[n, :extent]) for n, extent in enumerate(spread(spans.extent[0], count).tolist())]
    extents = zip(*(spread(extent, count).tolist() for extent in spans.extent), strict=True)
    corners = (entry[_corner(output, entry.shape, extent)] for entry, extent in zip(array, extents, strict=True))
    return [to_tensor(np.ascontiguousarray(corner)) for corner in corners]


def collate(key: str, output: Output | None, samples: Sequence[Mapping[str, Any]]) -> Any:
    """One key of some samples. A key that the reader does not know, or knows otherwise, is collated as torch would."""
    values = [sample.get(key) for sample in samples]
    if output is None:
        return torch.utils.data.default_collate(values)
    absent = [number for number, sample in enumerate(samples) if key not in sample]
    if absent and not output.optional:
        raise absent_error(key)
    if output.form == "encoded":
        return [sample.get(key, output.pad) for sample in samples]
    if output.form == "cu_seqlens":
        return cumulative(np.concatenate([np.diff(sample[key].numpy()) for sample in samples]))
    dtype = TORCH_DTYPES[output.dtype]
    missing = torch.full(output.fixed + output.row, output.pad, dtype=dtype) if absent else None
    tensors = [
        v if isinstance(v, torch.Tensor) else missing if v is None else torch.tensor(v, dtype=dtype) for v in values
    ]
    room = max(getattr(sample, "rooms", {}).get(key, 0) for sample in samples)
    return stack(tensors, output, room)


def stack(tensors: Sequence[Any], output: Output, room: int = 0) -> torch.Tensor:
    first, axes = tensors[0], len(output.fixed)
    shapes = {tensor.shape for tensor in tensors} if axes else {first.shape}
    if first.dtype != TORCH_DTYPES[output.dtype] or first.ndim != axes + len(output.row) or first.requires_grad:
        return torch.stack(list(tensors))  # the caller has made it into something else
    shape = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
    shape = (*map(int, output.padded(shape[:axes], room or None)), *shape[axes:])
    batch = pooled((len(tensors), *shape), output.dtype)
    if shapes == {shape}:
        return torch.stack(list(tensors), out=batch)
    array = as_numpy(batch, output.dtype)
    array[...] = output.pad
    for entry, tensor in zip(array, tensors, strict=True):
        entry[_corner(output, shape, tensor.shape[:axes])] = as_numpy(tensor, output.dtype)
    return batch


def _corner(output: Output, room: Sequence[int], extent: Sequence[int]) -> tuple[slice, ...]:
    first = slice(room[0] - extent[0], None) if output.left else slice(extent[0])
    return (first, *map(slice, extent[1:]))
