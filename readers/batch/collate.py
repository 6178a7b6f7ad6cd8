"""Collates single samples into the batch that the gather would have made."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...format import UsageError
from ...format.dtypes import as_dtype
from .buffers import TORCH_DTYPES, as_numpy, pooled, to_tensor
from .edits import check_boundaries, described, output_for, output_of_new
from .plan import cumulative
from .spans import Output, absent_error, no_pad_error


def collate(outputs: Mapping[str, Output], samples: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> dict[str, Any]:
    """The caller may have changed the samples in any way, so masks and lengths follow the values as they are now."""
    columns = {key: _column(key, outputs.get(key), samples) for key in keys}
    batch: dict[str, Any] = {}
    rooms = [each for sample in samples if (each := getattr(sample, "rooms", None))]
    for key, values in columns.items():
        output = outputs.get(key)
        if output is not None and output.describes in columns and outputs[output.describes].fixed:
            values = described(key, outputs, columns)
        if output is not None and output.form == "encoded":
            batch[key] = values
        elif output is not None and output.form == "cu_seqlens":
            check_boundaries(key, columns)
            batch[key] = cumulative(np.concatenate(list(map(np.diff, values))))
        elif output is None and not all(isinstance(value, torch.Tensor) for value in values):
            batch[key] = torch.utils.data.default_collate(values)
        else:
            output = output or output_of_new(key, values, outputs, columns)
            batch[key] = stack(key, values, output, max([0, *(each.get(key, 0) for each in rooms)]))
    return batch


def _column(key: str, output: Output | None, samples: Sequence[Mapping[str, Any]]) -> list[Any]:
    """One key's value in each sample, with arrays as tensors, and stand-ins for those that are absent."""
    values = [sample.get(key) for sample in samples]
    if set(map(type, values)) == {torch.Tensor}:
        return values
    if any(key not in sample for sample in samples) and not (output and output.optional):
        raise absent_error(key)
    if output is not None and output.form != "array":
        return [sample.get(key, output.pad) for sample in samples]
    return [value if isinstance(value, torch.Tensor) else _as_tensor(value, output) for value in values]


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


def stack(key: str, tensors: list[torch.Tensor], output: Output | None, room: int = 0) -> torch.Tensor:
    """Pad along every axis on which they differ, and as the reader was asked to."""
    sizes, dtypes = [tensor.shape for tensor in tensors], {tensor.dtype for tensor in tensors}
    if len(set(map(len, shapes := set(sizes)))) > 1:
        raise UsageError(f"The samples of {key!r} have different numbers of axes: {sorted(map(list, shapes))[:4]}.")
    # The stand-in for an absent value has no say in the dtype.
    dtype = functools.reduce(
        torch.promote_types, (len(dtypes) > 1 and {t.dtype for t in tensors if t.numel()}) or dtypes
    )
    output = output_for(key, shapes, as_dtype(dtype), output)
    longest, axes = [max(axis) for axis in zip(*shapes, strict=True)], len(output.fixed)
    shape = (*output.padded(longest[:axes], room or None), *longest[axes:])
    if shapes != {shape} and output.pad is None:
        raise no_pad_error(key, output.dtype)
    if len(dtypes) > 1 or not tensors[0].is_cpu or any(tensor.requires_grad for tensor in tensors):
        batch = tensors[0].new_full((len(tensors), *shape), output.pad or 0, dtype=dtype)
        for number, tensor in enumerate(tensors):
            if tensor.numel():
                batch[number][corner(output, shape, tensor.shape)] = tensor
        return batch
    batch = pooled((len(tensors), *shape), output.dtype)
    if shapes == {shape}:
        return torch.stack(tensors, out=batch)
    array = as_numpy(batch, output.dtype)
    array[...] = output.pad
    if len(shape) == 1:  # such samples are short, and a step of Python for each would cost more than their numbers
        steps = np.arange(shape[0])[:: -1 if output.left else 1]
        array[steps < np.array([size[0] for size in sizes])[:, None]] = as_numpy(torch.cat(tensors), output.dtype)
        return batch
    for entry, tensor in zip(array, tensors, strict=True):
        if tensor.numel():
            entry[corner(output, shape, tensor.shape)] = as_numpy(tensor, output.dtype)
    return batch


def corner(output: Output, room: Sequence[int], extent: Sequence[int]) -> tuple[slice, ...]:
    """Where a sample lies in its padded place."""
    slices = list(map(slice, extent))
    if output.left and slices:
        slices[output.time] = slice(room[output.time] - extent[output.time], None)
    return tuple(slices)
