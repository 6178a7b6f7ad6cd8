"""What every reader can do, once it says how many samples it has and which spans they are."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, get_worker_info

from ..format import ShardsetError, UsageError
from ..format.dtypes import Ints, largest
from .batch import collate as collating
from .batch.finish import Finish
from .batch.plan import Plan, Tensors
from .batch.samples import Sample, Samples, cut_out
from .batch.spans import Output, Spans, absent_error
from .gather.calling import Gather, is_scattered
from .ragged import pick
from .sampling.epoch import Epoch
from .sampling.indices import Indices
from .sampling.ranks import own_cpus

_SHARED_BYTES = 2**22  # a batch from which a second thread gains more than its start costs


class Reader(Dataset[Any], ABC):
    """A map-style dataset: `reader[i]` is a sample, and `reader[indices]` a finished batch."""

    outputs: dict[str, Output]
    gather: Gather
    _size = 0  # a subclass may keep its length here, where `reader[i]` finds it soonest
    bare = False  # whether samples and batches are the one key's value, not a dict
    bare_epoch = Epoch()  # for indices that don't carry one
    plain_samples = False  # whether a sample has Python numbers for scalars, and no key for an absent value
    finish: Finish | None = None

    def __init_subclass__(cls) -> None:
        if cls.__getitem__ is not Reader.__getitem__ and "__getitems__" not in vars(cls):
            cls.__getitems__ = None  # type: ignore[assignment]  # or a DataLoader would bypass the subclass's method

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        """The spans of some samples, for each key of `outputs`."""

    @abstractmethod
    def read(self, sample: int, epoch: Epoch) -> tuple[dict[str, Any], dict[str, Spans]]:
        """One sample's values by key, and the spans that they came from."""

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
        if type(index) is int and 0 <= index < self._size:
            return self.sample(index, self.bare_epoch)
        samples, epoch = self._request(index)
        if not samples.ndim:
            return self.sample(int(samples), epoch)
        return self.unwrap(self._fill(self.plan(samples, [0, len(samples)], epoch)))

    def __getitems__(self, indices: Any) -> list[Any]:
        """The stock DataLoader's way to get a list of samples. One gather reads them all."""
        samples, epoch = self._request(indices)
        plan = self.plan(samples, [0, len(samples)], epoch, strict=not self.plain_samples)
        batch, spans = self._fill(plan), plan.spans

        def cut(number: int) -> Any:
            values = {key: cut_out(batch[key], output, spans[key], number) for key, output in self.outputs.items()}
            return self._wrap(values, spans, number)

        # A list of other things than tensors and Samples gives torch's collate nothing to find its batch by.
        is_found = not self.bare or isinstance(self.unwrap(batch), torch.Tensor)
        if not len(samples) or not is_found or (self.plain_samples and self._first_absent(spans)):
            return list(map(cut, range(len(samples))))
        return Samples(self.unwrap(dict(batch)), len(samples), cut, self._cuts_are_views)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def collate(self, samples: Sequence[Any]) -> Any:
        """Pad and stack samples into the batch that `reader[indices]` gives."""
        if not isinstance(samples, list | tuple):
            raise UsageError("collate takes a list of samples. A DataLoader with batch_size=None needs no collate_fn.")
        if not samples:
            return self[[]]
        if isinstance(samples, Samples) and (batch := samples.untouched_batch()) is not None:
            return batch
        if self.bare:
            [key] = self.outputs
            return collating.collate(self.outputs, [{key: sample} for sample in samples], [key])[key]
        keys = [*(self.outputs if self.plain_samples else ()), *(key for sample in samples for key in sample)]
        batch = collating.collate(self.outputs, samples, dict.fromkeys(keys))
        return batch if self.finish is None else self.finish.batch(batch)

    def sample(self, number: int, epoch: Epoch) -> Any:
        values, spans = self.read(number, epoch)
        if not self.plain_samples and (error := self._first_absent(spans)):
            raise error
        return self._wrap(values, spans, 0)

    def plan(
        self, samples: Ints, bounds: list[int], epoch: Epoch, scattered: bool | None = None, strict: bool = True
    ) -> Plan:
        """Lay out batches of samples. Unless `strict` is off, an absent value needs a pad value."""
        spans = self.spans(samples, epoch)
        if strict and (error := self._first_absent(spans)):
            raise error
        return Plan(self.gather, self.outputs, spans, bounds, is_scattered(samples) if scattered is None else scattered)

    def unwrap(self, batch: Tensors) -> Any:
        """A gathered batch as it is given out."""
        if self.finish is not None:
            return self.finish.batch(self.finish.values(batch))
        return next(iter(batch.values())) if self.bare else batch

    def as_of(self, items: int | None) -> "Reader":
        """The reader that the same options gave when its dataset had only so many items, or with None, this one."""
        return self

    def size_in(self, epoch: Epoch) -> int:
        """The samples of an epoch. A resumed one may differ from the reader's own."""
        return len(self.as_of(epoch.items))

    def _request(self, index: Any) -> tuple[Ints, Epoch]:
        epoch = index.drawn_in if isinstance(index, Indices) else self.bare_epoch
        count = self.size_in(epoch)
        if isinstance(index, list) and index and isinstance(index[0], Indices):
            raise UsageError("A shardset Sampler yields whole batches: give its DataLoader batch_size=None.")
        samples = np.arange(*index.indices(count)) if isinstance(index, slice) else np.asarray(index)
        if samples.ndim > 1 or (samples.size and samples.dtype.kind not in "iu"):
            raise TypeError(f"A reader takes an integer, a slice or a list of integers, not {index!r:.80}.")
        given, samples = samples, samples.astype(np.int64, copy=False)
        if samples.size and largest(samples) >= count:  # or one is negative
            low, high = int(given.min()), int(given.max())
            if low < -count or high >= count:
                raise IndexError(f"There is no sample {low if low < -count else high:,} among {count:,}.")
            samples = np.asarray(samples % count)
        return samples, epoch

    def _fill(self, plan: Plan) -> Tensors:
        return plan.fill(shared=plan.size() >= _SHARED_BYTES and get_worker_info() is None and own_cpus() > 1)[0]

    def _first_absent(self, spans: Mapping[str, Spans]) -> ShardsetError | None:
        for key, each in spans.items():
            if each.where and not self.outputs[key].optional and each.absent is not None and np.any(each.absent):
                return absent_error(key, *each.where(int(np.argmax(each.absent))))
        return None

    def _wrap(self, values: dict[str, Any], spans: Mapping[str, Spans], number: int) -> Any:
        """A sample as it is given out. It is the one of this `number` among those that the spans are of."""
        if self.bare:
            return self.unwrap(values)
        sample = Sample(values if self.finish is None else self.finish.values(values))
        sample.collate, sample.rooms = self.collate, {}
        for key, each in spans.items():
            if each.room is not None:
                sample.rooms[key] = int(pick(each.room, number))
            if self.plain_samples:
                if each.absent is not None and pick(each.absent, number):
                    del sample[key]
                elif not each.extent and isinstance(value := values[key], torch.Tensor) and not value.ndim:
                    sample[key] = value.item()
        return sample

    @functools.cached_property
    def _cuts_are_views(self) -> bool:
        return all(len(output.fixed) < 2 and output.form != "cu_seqlens" for output in self.outputs.values())


def require_stock(reader: object, user: str) -> None:
    """Loader and Mix work from a reader's spans."""
    if not isinstance(reader, Reader):
        raise UsageError(f"A {user} takes shardset readers, such as Items(path), not {reader!r:.80}.")
    if type(reader).__getitem__ is not Reader.__getitem__:
        raise UsageError(
            f"A {user} would bypass {type(reader).__name__}.__getitem__. Use transform= of Loader instead."
        )
