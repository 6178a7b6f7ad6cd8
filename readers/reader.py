"""What every reader can do, once it says how many samples it has and which spans they are."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from ..format import UsageError
from ..format.dtypes import Ints
from .batch import collate as collating
from .batch.plan import Plan, Tensors
from .batch.spans import Output, Spans, absent_error
from .gather.calling import Gather, is_scattered
from .sampling.epoch import Epoch
from .sampling.indices import Indices
from .sampling.ranks import own_cpus

_SHARED_BYTES = 2**22  # a batch from which a second thread gains more than its start costs


class Reader(Dataset[Any], ABC):
    """A map-style dataset: `reader[i]` is a sample, and `reader[indices]` a finished batch."""

    outputs: dict[str, Output]
    gather: Gather
    bare = False  # whether samples and batches are the one key's value, not a dict
    plain_samples = False  # whether a sample has Python numbers for scalars, and no key for an absent value

    def __init_subclass__(cls) -> None:
        if cls.__getitem__ is not Reader.__getitem__ and "__getitems__" not in vars(cls):
            cls.__getitems__ = None  # type: ignore[assignment]  # or a DataLoader would bypass the subclass's method

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        """The spans of some samples, for each key of `outputs`."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Whatever decides which data sample i is, as JSON. A resumed run must have the same."""

    def padded_rows(self, field: str, samples: Ints, epoch: Epoch) -> Ints:
        """The rows that each of some samples needs in a batch, from the index alone."""
        raise UsageError(f"The samples of {type(self).__name__} are all of one size: use batch_size, not max_rows.")

    def parts_of(self, samples: Ints) -> Ints:
        """The number of the part in which each sample begins."""
        raise UsageError(f"The samples of {type(self).__name__} don't each belong to a part.")

    def padding_of(self, field: str) -> str:
        """Whatever besides the data decides `padded_rows`."""
        return ""

    def most_padded_rows(self, field: str) -> int:
        return int(self.padded_rows(field, np.zeros(0, np.int64), Epoch()).max(initial=0))

    def __getitem__(self, index: Any) -> Any:
        samples, epoch = self._request(index)
        if not samples.ndim:
            return self._samples(samples.reshape(1), epoch)[0]
        return self.unwrap(self._fill(self.plan(samples, np.array([0, len(samples)]), epoch)))

    def __getitems__(self, indices: Any) -> list[Any]:
        """The stock DataLoader's way to get a list of samples. One gather reads them all."""
        collate_fn = collating.next_collate_fn(sys._getframe(1))
        if collate_fn in (default_collate, self.collate) and type(self).collate is Reader.collate:
            return [collating.Collated(self[indices])]
        return self._samples(*self._request(indices))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def collate(self, samples: Sequence[Any]) -> Any:
        """Pad and stack samples into the batch that `reader[indices]` gives."""
        if not isinstance(samples, list | tuple):
            raise UsageError("collate takes a list of samples. A DataLoader with batch_size=None needs no collate_fn.")
        if not samples:
            return self[[]]
        if isinstance(samples[0], collating.Collated):
            return samples[0].batch
        if self.bare:
            [key] = self.outputs
            return collating.collate(self.outputs, [{key: sample} for sample in samples], [key])[key]
        keys = [*(self.outputs if self.plain_samples else ()), *(key for sample in samples for key in sample)]
        return collating.collate(self.outputs, samples, dict.fromkeys(keys))

    def plan(
        self, samples: Ints, bounds: Ints, epoch: Epoch, scattered: bool | None = None, strict: bool = True
    ) -> Plan:
        """Lay out batches of samples. Unless `strict` is off, an absent value needs a pad value."""
        spans = self.spans(samples, epoch)
        for key, output in self.outputs.items():
            absent, where = spans[key].absent, spans[key].where
            if strict and not output.optional and where and absent is not None and absent.any():
                raise absent_error(key, *where(int(absent.argmax())))
        return Plan(self.gather, self.outputs, spans, bounds, is_scattered(samples) if scattered is None else scattered)

    def unwrap(self, batch: Tensors) -> Any:
        return next(iter(batch.values())) if self.bare else batch

    def size_in(self, epoch: Epoch) -> int:
        """The samples of an epoch. A resumed one may differ from the reader's own."""
        return len(self)

    def bare_epoch(self) -> Epoch:
        """The epoch for indices that don't carry one."""
        return Epoch()

    def _request(self, index: Any) -> tuple[Ints, Epoch]:
        epoch = index.drawn_in if isinstance(index, Indices) else self.bare_epoch()
        count = self.size_in(epoch)
        if isinstance(index, list) and index and isinstance(index[0], Indices):
            raise UsageError("A shardset Sampler yields whole batches: give its DataLoader batch_size=None.")
        samples = np.arange(*index.indices(count)) if isinstance(index, slice) else np.asarray(index)
        if samples.ndim > 1 or (samples.size and samples.dtype.kind not in "iu"):
            raise TypeError(f"A reader takes an integer, a slice or a list of integers, not {index!r:.80}.")
        low, high = (int(samples.min()), int(samples.max())) if samples.size else (0, -1)
        if low < -count or high >= count:
            raise IndexError(f"There is no sample {low if low < -count else high:,} among {count:,}.")
        samples = samples.astype(np.int64, copy=False)
        return (np.asarray(samples % count) if low < 0 else samples), epoch

    def _fill(self, plan: Plan) -> Tensors:
        shared = plan.sizes()[0] >= _SHARED_BYTES and get_worker_info() is None
        return plan.fill(threads=min(2, own_cpus()) if shared else 1)[0]

    def _samples(self, numbers: Ints, epoch: Epoch) -> list[Any]:
        plan = self.plan(numbers, np.array([0, len(numbers)]), epoch, strict=not self.plain_samples)
        batch = self._fill(plan)
        columns = [collating.split(batch[k], out, plan.spans[k], len(numbers)) for k, out in self.outputs.items()]
        if self.bare:
            return columns[0]
        samples = [collating.Sample(zip(self.outputs, values, strict=True)) for values in zip(*columns, strict=True)]
        collate = self.collate
        rooms = {key: spans.room for key, spans in plan.spans.items() if spans.room is not None}
        for number, sample in enumerate(samples):
            sample.collate = collate
            if rooms:
                sample.rooms = {key: int(room[number]) for key, room in rooms.items()}
            if self.plain_samples:
                _make_plain(sample, plan.spans, number)
        return samples


def require_stock(reader: object, user: str) -> None:
    """Loader and Mix work from a reader's spans."""
    if not isinstance(reader, Reader):
        raise UsageError(f"A {user} takes shardset readers, such as Items(path), not {reader!r:.80}.")
    if type(reader).__getitem__ is not Reader.__getitem__:
        raise UsageError(
            f"A {user} would bypass {type(reader).__name__}.__getitem__. Use transform= of Loader instead."
        )


def _make_plain(sample: collating.Sample, spans: Mapping[str, Spans], number: int) -> None:
    for key, value in list(sample.items()):
        if (absent := spans[key].absent) is not None and absent[number]:
            del sample[key]
        elif isinstance(value, torch.Tensor) and not value.ndim:
            sample[key] = value.item()
