"""A Plan is some batches, laid out and ready to be filled by any thread with one call of the gather."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...format.dtypes import Array
from ..gather import kernel
from ..gather.calling import Gather, Job, address_of
from ..gather.holdings import Fetched, fetch_now
from ..ragged import spread
from .buffers import Allocate, pooled
from .casts import converted
from .footprint import Footprint
from .layout import Bounds, Placement, lay_out
from .spans import Output, Spans, no_pad_error

Tensors = dict[str, Any]  # one batch, by key


class Plan:
    def __init__(
        self,
        gather: Gather,
        outputs: Mapping[str, Output],
        spans: Mapping[str, Spans],
        bounds: list[int],
        scattered: bool,
    ) -> None:
        self._gather, self._scattered, self.spans, self._batches = gather, scattered, spans, Bounds(bounds)
        self._outputs = outputs
        self._keys = [(key, output, lay_out(output, spans[key], self._batches)) for key, output in outputs.items()]
        for key, output, placement in self._keys:
            is_unpaddable = output.pad is None and output.form == "array"
            if is_unpaddable and placement.table[2].sum() < sum(map(math.prod, placement.shapes)):
                raise no_pad_error(key, output.dtype)

    @property
    def span_count(self) -> int:
        return sum(placement.table.shape[1] for *_, placement in self._keys)

    def size(self) -> int:
        """The bytes of a batch in which every key is at its largest."""
        return sum([max(map(math.prod, p.shapes)) * out.row_size * out.gathered.itemsize for _, out, p in self._keys])

    def footprint(self) -> Footprint:
        """What each batch needs from a bucket."""
        return Footprint(self._gather.absent(), self._outputs, self.spans, self._batches.bounds)

    def fill(
        self,
        first: int = 0,
        stop: int = 1,
        allocate: Allocate = pooled,
        shared: bool = False,
        fetched: Fetched | None = None,
    ) -> list[Tensors]:
        """Batches `first` to `stop`. With `shared`, a second thread helps with a single large one.

        What they need from a bucket is fetched now, unless it was `fetched` ahead.
        """
        keys = self._keys
        if self._gather.remote and self._gather.absent():
            fetched = fetch_now(self.footprint().ranges(first, stop)) if fetched is None else fetched
            keys = [(key, out, _in_memory(out, placement, first, stop, fetched)) for key, out, placement in keys]
        batches: list[Tensors] = [{} for _ in range(first, stop)]
        jobs = []
        for key, output, (table, firsts, shapes) in keys:
            spans, dtype, row = (address_of(table), table.shape[1]), output.gathered, output.row
            elements = output.row_size, dtype.itemsize, 0 if output.is_cast else output.pad_bits, 0
            for number, batch in enumerate(batches, first):
                batch[key] = tensor = allocate(shapes[number] + row, dtype)
                rows = math.prod(shapes[number])
                jobs.append((*spans, firsts[number], firsts[number + 1], tensor.data_ptr(), 0, rows, *elements))
        if shared:
            places = [placement.table[3] for *_, placement in keys]
            self._gather.run_shared(jobs, places, self._scattered, memory=(self, batches, keys, fetched))
        else:
            self._gather.run(jobs, self._scattered)
        for column, (key, output, _) in enumerate(self._keys):
            if output.form != "array" or output.is_cast:
                for at, batch in enumerate(batches):
                    batch[key] = self._finish(batch[key], key, output, first + at, jobs[column * len(batches) + at])
        return batches

    def _finish(self, tensor: torch.Tensor, key: str, output: Output, number: int, job: Job) -> Any:
        if output.form == "cu_seqlens":
            return cumulative(tensor.numpy())
        if output.form == "encoded":
            return self._decode(tensor.numpy().tobytes(), self.spans[key], output, number)
        tensor = converted(tensor, output, key)
        if output.pad_bits:  # the pad value may not exist in the stored type
            again = list(job)
            again[kernel.OUT], again[kernel.ITEMSIZE] = tensor.data_ptr(), tensor.itemsize
            again[kernel.PAD], again[kernel.PAD_ONLY] = output.pad_bits, 1
            self._gather.run([again], scattered=False)
        return tensor

    def _decode(self, data: bytes, spans: Spans, output: Output, number: int) -> list[Any]:
        samples = slice(*self._batches.bounds[number : number + 2])
        ends = itertools.accumulate(spread(spans.count, self._batches.samples)[samples].tolist(), initial=0)
        values = [output.decode(data[start:stop]) for start, stop in itertools.pairwise(ends)]
        if spans.absent is None:
            return values
        return [output.pad if absent else v for v, absent in zip(values, spans.absent[samples].tolist(), strict=True)]


def _in_memory(output: Output, placement: Placement, first: int, stop: int, fetched: Fetched) -> Placement:
    """For batches `first` to `stop` alone, with spans that lead to what was fetched."""
    table, firsts, shapes = placement
    table = table[:, firsts[first] : firsts[stop]].copy()
    fetched.redirect(table[0], table[1] * output.row_size, (table[1] + table[2]) * output.row_size)
    return Placement(table, [each - firsts[first] for each in firsts], shapes)


def cumulative(lengths: Array) -> torch.Tensor:
    """The `cu_seqlens` of segments of these lengths."""
    ends = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=ends[1:])
    return torch.from_numpy(ends)
