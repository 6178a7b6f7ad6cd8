"""Makes sense of samples that their caller has changed: cut, resampled, transposed, cast or given new keys."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...format import ShardsetError, UsageError
from ...format.dtypes import DType, as_dtype, cast
from .keys import own_pad
from .spans import Output

Shapes = Collection[Sequence[int]]


def output_for(key: str, shapes: Shapes, dtype: DType, output: Output | None, steps: Collection[int] = ()) -> Output:
    """The reader's Output, restated for values of these shapes and this dtype. `steps` are their former lengths."""
    rank, pad = len(next(iter(shapes))), (own_pad(dtype, key) or [0])[0]
    if output is None:
        return Output(dtype, dtype, fixed=(0,) * rank, pad=pad)
    if dtype != output.dtype:
        output = replace(output, dtype=dtype, pad=_pad_as(output.pad, dtype, pad))
    if _fit(shapes, output):
        return output
    fixed, time = [0] * rank, _time_axis(shapes, output, steps)
    if time is None:
        return Output(dtype, dtype, fixed=tuple(fixed), pad=output.pad)
    fixed[time] = output.fixed_time
    return replace(output, fixed=tuple(fixed), row=(), time=time, marks=(time,))


def output_of_new(
    key: str, values: list[torch.Tensor], outputs: Mapping[str, Output], columns: Mapping[str, list[Any]]
) -> Output | None:
    """A key that the caller has added is padded like the one whose shapes it has, or else on the others' side."""
    shapes, dtype = [value.shape for value in values], as_dtype(values[0].dtype)
    padded = {name: each for name, each in outputs.items() if each.form == "array" and each.fixed and name in columns}
    own = output_for(key, shapes, dtype, None)
    for name, each in padded.items():
        if shapes == [value.shape for value in columns[name]]:
            return replace(each, dtype=dtype, gathered=dtype, pad=own.pad)
    varying = _varying_axes(shapes)
    if len(varying) != 1 or not (model := next(iter(padded.values()), None)):
        return None
    return replace(own, time=varying[0], left=model.left, multiple=model.multiple)


def check_boundaries(key: str, columns: Mapping[str, list[Any]]) -> None:
    """The boundaries of a pack's pieces can't follow a cut."""
    for number, boundaries in enumerate(columns[key]):
        values = (column[number] for name, column in columns.items() if name != key)
        sizes = {size for value in values if isinstance(value, torch.Tensor) for size in value.shape}
        if sizes and int(boundaries[-1]) not in sizes:
            raise UsageError(
                f"A pack has changed its length, but its {key!r} has not. Change that too, or leave it out."
            )


def described(key: str, outputs: Mapping[str, Output], columns: Mapping[str, list[Any]]) -> list[Any]:
    """Each sample's mask or length, for the values as they are now. One that still fits them is kept."""
    parent = outputs[key].describes or ""
    values, output = columns[parent], outputs[parent]
    before = {int(old) if not old.ndim else old.shape[-1] for old in columns[key]}
    now = output_for(parent, {value.shape for value in values}, output.dtype, output, before)
    if not now.marks:
        raise UsageError(f"{parent!r} was reshaped, and any axis could now be its time. Leave out {key!r}.")
    masks = next(
        (columns[k] for k in columns if k in outputs and outputs[k].describes == parent and outputs[k].fixed), None
    )
    result = []
    for number, (value, old) in enumerate(zip(values, columns[key], strict=True)):
        marked, steps = tuple(value.shape[axis] for axis in now.marks), value.shape[now.time]
        mask = None if masks is None or masks[number].shape != marked else masks[number]
        if outputs[key].extra == ".mask":
            if mask is None and not old.all():
                raise _lost_padding(parent, key)
            result.append(old if mask is not None else torch.ones(marked, dtype=old.dtype))
        elif not output.holds_padding:
            result.append(torch.tensor(steps))
        elif steps == output.fixed_time or not output.fixed_time:
            result.append(old)
        elif mask is not None or old == output.fixed_time:
            result.append(torch.tensor(steps) if mask is None else mask.sum())
        else:
            raise _lost_padding(parent, key)
    return result


def _lost_padding(parent: str, key: str) -> UsageError:
    return UsageError(
        f"A sample's {parent!r} held padding and has changed its length, so {key!r} can't be worked out. "
        f"Ask for the mask of {parent!r}, and change it in the same way."
    )


def _fit(shapes: Shapes, output: Output, flipped: bool = False) -> bool:
    """Whether these are the reader's shapes, in all but their time. An absent value has axes of 0."""
    pattern = [0 if axis == output.time and output.fixed else n for axis, n in enumerate(output.fixed + output.row)]
    pattern = pattern[::-1] if flipped else pattern
    axes = list(zip(*shapes, strict=False))
    return len(axes) == len(pattern) and all(
        not n or set(sizes) <= {0, n} for sizes, n in zip(axes, pattern, strict=True)
    )


def _varying_axes(shapes: Shapes) -> list[int]:
    return [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1]


def _time_axis(shapes: Shapes, output: Output, steps: Collection[int]) -> int | None:
    """Where time has gone in values of other shapes, if that can be told."""
    rank, varying = len(next(iter(shapes))), _varying_axes(shapes)
    if not output.fixed or not rank:
        return None
    if len(varying) == 1 or rank == 1:
        return varying[0] if varying else 0
    if _fit(shapes, output, flipped=True):
        return rank - 1 - output.time
    if len(kept := [axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if set(sizes) == set(steps)]) == 1:
        return kept[0]
    return output.time if rank == len(output.fixed + output.row) else None


def _pad_as(pad: Any, dtype: DType, otherwise: Any) -> Any:
    try:
        return otherwise if pad is None else cast(np.array([pad]), dtype).item()
    except ShardsetError:
        raise UsageError(f"The samples are now {dtype.name}, which can't hold their pad value, {pad}.") from None
