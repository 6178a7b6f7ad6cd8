"""A Plan is some batches, laid out and ready to be filled by any thread with one call of the gather."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...format.dtypes import Array, DType, Ints, bits, cast, is_integer
from ...format.errors import located
from ..gather import kernel
from ..gather.calling import Gather
from ..ragged import spread
from .buffers import TORCH_DTYPES, Allocate, as_numpy, pooled, to_tensor
from .layout import Bounds, lay_out
from .spans import Output, Spans, no_pad_error

Tensors = dict[str, Any]  # one batch, by key


class Plan:
    def __init__(
        self, gather: Gather, outputs: Mapping[str, Output], spans: Mapping[str, Spans], bounds: Ints, scattered: bool
    ) -> None:
        self._gather, self._outputs, self._scattered = gather, outputs, scattered
        self.spans, self._batches = spans, Bounds(bounds)
        self._layouts = [lay_out(output, spans[key], self._batches) for key, output in outputs.items()]
        self.span_count = sum(layout.table.shape[1] for layout in self._layouts)
        self._jobs = np.zeros((len(bounds) - 1, len(outputs), kernel.JOB_SIZE), np.int64)
        self._shapes = []
        for jobs, (key, output), layout in zip(
            self._jobs.transpose(1, 2, 0), outputs.items(), self._layouts, strict=True
        ):
            jobs[kernel.SPANS], jobs[kernel.STRIDE] = layout.table.ctypes.data, layout.table.shape[1]
            jobs[kernel.FROM], jobs[kernel.TO] = layout.firsts[:-1], layout.firsts[1:]
            jobs[kernel.END] = layout.shapes.prod(axis=1)
            if output.form == "array" and output.pad is None and layout.table[2].sum() < jobs[kernel.END].sum():
                raise no_pad_error(key, output.dtype)
            jobs[kernel.ROW], jobs[kernel.ITEMSIZE] = math.prod(output.row), output.gathered.itemsize
            if output.form == "array" and output.gathered == output.dtype:
                jobs[kernel.PAD] = _pad_bits(output.pad, output.dtype)
            self._shapes.append([(*shape, *output.row) for shape in layout.shapes.tolist()])
        self._unfinished = [
            (number, key, output)
            for number, (key, output) in enumerate(outputs.items())
            if output.form != "array" or output.gathered != output.dtype
        ]

    def sizes(self) -> list[int]:
        """The bytes in each batch."""
        jobs = self._jobs
        sizes: list[int] = (jobs[..., kernel.END] * jobs[..., kernel.ROW] * jobs[..., kernel.ITEMSIZE]).sum(1).tolist()
        return sizes

    def fill(self, first: int = 0, stop: int = 1, allocate: Allocate = pooled, threads: int = 1) -> list[Tensors]:
        """Batches `first` to `stop`. Several `threads` can share a single batch."""
        keys = [
            (key, out.gathered, shapes) for (key, out), shapes in zip(self._outputs.items(), self._shapes, strict=True)
        ]
        batches: list[Tensors] = [
            {key: allocate(shapes[number], dtype) for key, dtype, shapes in keys} for number in range(first, stop)
        ]
        jobs = self._jobs[first:stop].reshape(-1, kernel.JOB_SIZE).copy()
        jobs[:, kernel.OUT] = [tensor.data_ptr() for batch in batches for tensor in batch.values()]
        if threads > 1:
            places = [layout.table[3] for layout in self._layouts]
            self._gather.run_shared(jobs, places, threads, self._scattered, memory=(self, batches))
        else:
            self._gather.run(jobs, self._scattered)
        for column, key, output in self._unfinished:
            for number, batch in enumerate(batches, first):
                batch[key] = self._finish(batch[key], key, output, number, self._jobs[number, column])
        return batches

    def _finish(self, tensor: torch.Tensor, key: str, output: Output, number: int, job: Ints) -> Any:
        if output.form == "cu_seqlens":
            return cumulative(tensor.numpy())
        if output.form == "encoded":
            return self._decode(tensor.numpy().tobytes(), self.spans[key], output, number)
        tensor = _converted(tensor, output, key)
        if pad := _pad_bits(output.pad, output.dtype):  # the pad value may not exist in the stored type
            job = job.copy()
            job[[kernel.OUT, kernel.ITEMSIZE, kernel.PAD, kernel.PAD_ONLY]] = tensor.data_ptr(), tensor.itemsize, pad, 1
            self._gather.run(job[None], scattered=False)
        return tensor

    def _decode(self, data: bytes, spans: Spans, output: Output, number: int) -> list[Any]:
        samples = slice(*self._batches.bounds[number : number + 2])
        ends = [0, *np.cumsum(spread(spans.count, self._batches.samples)[samples]).tolist()]
        values = [output.decode(data[start:stop]) for start, stop in itertools.pairwise(ends)]
        if spans.absent is not None:
            return [
                output.pad if absent else v for v, absent in zip(values, spans.absent[samples].tolist(), strict=True)
            ]
        return values


def _converted(tensor: torch.Tensor, output: Output, key: str) -> torch.Tensor:
    """torch's cast is quick, but wraps, rounds and overflows in silence. The checked one settles any doubt."""
    dtype, stored = output.dtype, output.gathered
    # Only a float of twice an integer's width holds all its values.
    may_round = is_integer(stored) and (dtype.itemsize <= stored.itemsize or dtype.kind == "c")
    if dtype.kind == "b" or (dtype.itemsize > 1 and not is_integer(dtype) and not may_round):
        result = tensor.to(TORCH_DTYPES[dtype])
        if dtype.kind == "b" or dtype.itemsize > stored.itemsize or not result.isinf().any():
            return result
    with located(field=key):
        return to_tensor(cast(as_numpy(tensor, stored), dtype))


def cumulative(lengths: Array) -> torch.Tensor:
    """The `cu_seqlens` of segments of these lengths."""
    ends = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=ends[1:])
    return torch.from_numpy(ends)


def _pad_bits(pad: Any, dtype: DType) -> int:
    return int(np.array(0 if pad is None else pad, dtype).view(bits(dtype)).astype(np.int64))
