"""Single samples: cutting a batch into them, and collating them into the batch that the gather would have made."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from ...format import UsageError
from ...format.dtypes import as_dtype
from ..ragged import spread
from .buffers import TORCH_DTYPES, as_numpy, pooled, to_tensor
from .edits import described, output_for
from .plan import cumulative
from .spans import Output, Spans, absent_error, no_pad_error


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


def collate(outputs: Mapping[str, Output], samples: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> dict[str, Any]:
    """The caller may have changed the samples in any way, so masks and lengths follow the values as they are now."""
    columns = {key: _column(key, outputs.get(key), samples) for key in keys}
    batch = {}
    for key, values in columns.items():
        output = outputs.get(key)
        if output is not None and output.describes in columns and outputs[output.describes].fixed:
            values = described(key, outputs, columns)
        if output is not None and output.form != "array":
            batch[key] = values if output.form == "encoded" else cumulative(np.concatenate(list(map(np.diff, values))))
        elif output is None and not all(isinstance(value, torch.Tensor) for value in values):
            batch[key] = torch.utils.data.default_collate(values)
        else:
            room = max(getattr(sample, "rooms", {}).get(key, 0) for sample in samples)
            batch[key] = stack(key, values, output, room)
    return batch


def _column(key: str, output: Output | None, samples: Sequence[Mapping[str, Any]]) -> list[Any]:
    """One key's value in each sample, with arrays as tensors, and stand-ins for those that are absent."""
    if any(key not in sample for sample in samples) and not (output and output.optional):
        raise absent_error(key)
    if output is not None and output.form != "array":
        return [sample.get(key, output.pad) for sample in samples]
    return [
        value if isinstance(value := sample.get(key), torch.Tensor) else _as_tensor(value, output) for sample in samples
    ]


def _as_tensor(value: Any, output: Output | None) -> Any:
    if isinstance(value, np.ndarray) and value.dtype in TORCH_DTYPES:
        return to_tensor(value.copy())
    if output is None:
        return value
    dtype = TORCH_DTYPES[output.dtype]
    if value is None:
        return torch.full((0,) * len(output.fixed) + output.row, output.pad or 0, dtype=dtype)
    inferred = torch.tensor(value)  # a whole number that has become a fraction must stay one
    return inferred if inferred.is_floating_point() > dtype.is_floating_point else torch.tensor(value, dtype=dtype)


def stack(key: str, tensors: Sequence[torch.Tensor], output: Output | None, room: int = 0) -> torch.Tensor:
    """Pad along every axis on which they differ, and as the reader was asked to."""
    shapes, dtypes = {tensor.shape for tensor in tensors}, {tensor.dtype for tensor in tensors if tensor.numel()}
    if len(set(map(len, shapes))) > 1:
        raise UsageError(f"The samples of {key!r} have different numbers of axes: {sorted(map(list, shapes))[:4]}.")
    dtype = functools.reduce(torch.promote_types, dtypes or [tensors[0].dtype])
    output = output_for(key, shapes, as_dtype(dtype), output)
    longest, axes = [max(sizes) for sizes in zip(*shapes, strict=True)], len(output.fixed)
    shape = (*map(int, output.padded(longest[:axes], room or None)), *longest[axes:])
    if shapes == {shape}:
        return torch.stack(list(tensors))
    if output.pad is None:
        raise no_pad_error(key, output.dtype)
    if len(dtypes) > 1 or any(tensor.requires_grad or not tensor.is_cpu for tensor in tensors):
        batch = tensors[0].new_full((len(tensors), *shape), output.pad, dtype=dtype)
        for number, tensor in enumerate(tensors):
            batch[number][_corner(output, shape, tensor.shape)] = tensor
        return batch
    batch = pooled((len(tensors), *shape), output.dtype)
    array = as_numpy(batch, output.dtype)
    array[...] = output.pad
    for entry, tensor in zip(array, tensors, strict=True):
        if tensor.numel():
            entry[_corner(output, shape, tensor.shape)] = as_numpy(tensor, output.dtype)
    return batch


def _corner(output: Output, room: Sequence[int], extent: Sequence[int]) -> tuple[slice, ...]:
    """Where a sample lies in its padded place."""
    corner = list(map(slice, extent))
    if output.left and corner:
        corner[output.time] = slice(room[output.time] - extent[output.time], None)
    return tuple(corner)
