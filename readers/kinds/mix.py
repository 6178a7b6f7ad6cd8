"""Mix: a sample is a sample of one of several readers, by weight."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch.utils.data import get_worker_info

from ...format import UsageError
from ...format.dtypes import Ints, is_integer
from ..batch.buffers import to_tensor
from ..batch.keys import INT64
from ..batch.plan import Plan
from ..batch.spans import Output, Spans, interleave
from ..gather.calling import Gather
from ..options import known, listed, refuse_unknown, whole_number
from ..ragged import as_array
from ..reader import Reader, require_stock
from ..sampling.blend import Blend, Share
from ..sampling.epoch import MIX, Epoch
from ..sampling.indices import Indices
from ..sampling.shuffle import hashed, permute

_NO_EPOCH = (
    "Nothing tells this Mix which epoch it is, so every epoch holds the same samples. "
    "Call mix.set_epoch(epoch) before each, or use a shardset Loader or Sampler."
)


class Mix(Reader):
    """An epoch has `length` samples. `readers` and `weights` are both lists, or both dicts by name.

    Each reader is read through in its own shuffled order before any of its samples repeats, whatever the mix's epochs,
    and the readers take turns so that any stretch of samples has their shares. They must have the same keys.
    The extra "source" is the reader's number.
    """

    def __init__(
        self,
        readers: Sequence[Reader] | Mapping[str, Reader],
        weights: Sequence[float] | Mapping[str, float],
        length: int | None = None,
        *,
        extras: Any = (),
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        known("extras", listed(extras), ["source"])
        self.names, self.readers, self.weights = _sources(readers, weights)
        self.length = self._size = whole_number("length", length)
        self.blend = Blend.of(self.weights, self.length)
        first_epoch = zip(self.blend.shares, self.blend.cursors(1), strict=True)
        self.counts = [count for _, count in sorted(first_epoch)]
        self._epoch: torch.Tensor | None = None
        self._read_without_epoch, self._has_warned = 0, False
        self.outputs, self._tagged = _common_outputs(self.readers), bool(listed(extras))
        self.finish = self.readers[0].finish
        self._hidden = {key: output.serves for key, output in self.outputs.items() if output.serves}
        self.bare = all(reader.bare for reader in self.readers) and not self._tagged
        if self._tagged and self.outputs.setdefault("source", tag := Output(INT64, INT64)) is not tag:
            raise UsageError("Two keys of the batch would be called 'source'. Rename the field.")
        self.gather = Gather(column for reader in self.readers for column in reader.gather.columns)

    def __len__(self) -> int:
        return self.length

    def __repr__(self) -> str:
        names = [f"{name!r}, " for name in self.names] if self.names else [""] * len(self.readers)
        shares = (f"\n  {n:,} from {name}{r!r}" for n, name, r in zip(self.counts, names, self.readers, strict=True))
        return f"Mix of {self.length:,} samples:{''.join(shares)}"

    def __getitems__(self, indices: Any) -> list[Any]:
        if self._epoch is None and not isinstance(indices, Indices):
            raise UsageError(_NO_EPOCH)
        return super().__getitems__(indices)

    def sample(self, number: int, epoch: Epoch) -> Any:
        self._warn_of_repeats(1, epoch)
        return super().sample(number, epoch)

    def plan(
        self, samples: Ints, bounds: list[int], epoch: Epoch, scattered: bool | None = None, strict: bool = True
    ) -> Plan:
        self._warn_of_repeats(len(samples), epoch)
        return super().plan(samples, bounds, epoch, scattered, strict)

    def set_epoch(self, epoch: int) -> None:
        """Only for samplers other than shardset's, whose indices don't say which epoch it is."""
        self._epoch = torch.tensor(0) if self._epoch is None else self._epoch
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]  # so that persistent workers see it too
        self._epoch.fill_(whole_number("epoch", epoch, 0))

    @property
    def bare_epoch(self) -> Epoch:  # type: ignore[override]
        return Epoch(None, 0 if self._epoch is None else int(self._epoch))

    def size_in(self, epoch: Epoch) -> int:
        return (epoch.blend or self.blend).length

    def identity(self) -> dict[str, Any]:
        total = sum(map(Fraction, self.weights))
        weights = [float(Fraction(weight) / total) for weight in self.weights]
        sources = [reader.identity() for reader in self.readers]
        return {"reader": "Mix", "samples": self.length, "weights": weights, "sources": sources}

    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        places, parts, sources = [], [], np.empty(len(samples), np.int64)
        for number, place, inner, inner_epoch in self._deal(samples, epoch):
            places.append(place)
            parts.append(self._with_rooms(number, self._with_hidden(self.readers[number].spans(inner, inner_epoch))))
            sources[place] = number
        joined = {key: interleave([part[key] for part in parts], places, len(samples)) for key in parts[0]}
        return joined | {"source": Spans(sources, 1)} if self._tagged else joined

    def read(self, sample: int, epoch: Epoch) -> tuple[dict[str, Any], dict[str, Spans]]:
        share, cursor = (epoch.blend or self.blend).at(sample, int(epoch.number))
        inner, inner_epoch = self._draw(share, cursor, epoch)
        values, spans = self.readers[share.source].read(inner, inner_epoch)
        if self._tagged:
            values["source"] = to_tensor(np.array(share.source, INT64))
        return values, self._with_rooms(share.source, spans)

    def padded_rows(self, field: str, samples: Ints, epoch: Epoch) -> Ints:
        rows = np.empty(len(samples), np.int64)
        for number, place, inner, inner_epoch in self._deal(samples, epoch):
            rows[place] = self.readers[number].padded_rows(field, inner, inner_epoch)
        return rows

    def padding_of(self, field: str) -> str:
        return str([reader.padding_of(field) for reader in self.readers])

    def most_padded_rows(self, field: str) -> int:
        return max(r.most_padded_rows(field) for r, weight in zip(self.readers, self.weights, strict=True) if weight)

    def _warn_of_repeats(self, count: int, epoch: Epoch) -> None:
        """Plain indexing may be a glance, so it can't be refused. More than an epoch is none, nor is a worker's."""
        if epoch.seed is None and self._epoch is None and not self._has_warned:
            self._read_without_epoch += count
            if self._read_without_epoch > self.length or get_worker_info() is not None:
                self._has_warned = True
                logging.getLogger("shardset").warning(_NO_EPOCH)

    def _deal(self, samples: Ints, epoch: Epoch) -> Iterator[tuple[int, Ints, Ints, Epoch]]:
        """For each reader with a share: where its samples stand among these, their numbers in it, and its laps."""
        if not len(samples):
            yield 0, samples, samples, Epoch()
            return
        for share, places, cursors in (epoch.blend or self.blend).deal(samples, epoch.number):
            for some_places, some_cursors in share.by_era(places, cursors):
                yield share.source, some_places, *self._draw(share, some_cursors, epoch)

    def _draw(self, share: Share, cursors: Any, epoch: Epoch) -> tuple[Any, Epoch]:
        """A source's samples at some cursors of one era, or at one, and the laps that they are in."""
        reader, seed = self.readers[share.source], hashed(0, epoch.seed or 0, share.salt)
        era, first_cursor, first_lap = share.era_at(cursors if type(cursors) is int else int(cursors[0]))
        size = era.size if era else len(reader)
        laps, inner = divmod(cursors + (first_lap * size - first_cursor), size)
        if share.inner or not isinstance(reader, Mix):  # a Mix has an order of its own
            shuffled = permute(as_array(inner), size, Epoch(seed, laps).keys(MIX))
            inner = shuffled.item() if type(cursors) is int else shuffled
        return inner, Epoch(None if epoch.seed is None else seed, laps, share.inner, items=era.items if era else None)

    def _with_hidden(self, spans: dict[str, Spans]) -> dict[str, Spans]:
        """A hidden key that only other readers need is all padding."""
        for key, served in self._hidden.items():
            spans.setdefault(key, Spans(0, 0, spans[served].extent))
        return spans

    def _with_rooms(self, number: int, spans: dict[str, Spans]) -> dict[str, Spans]:
        """A reader may pad to a length of its own, which the others don't have."""
        for key, output in self.readers[number].outputs.items():
            if output.fixed_time and not self.outputs[key].fixed_time:
                spans[key] = structs.replace(spans[key], room=output.fixed_time)
        return spans


def _sources(readers: Any, weights: Any) -> tuple[list[str] | None, list[Reader], list[float]]:
    """The names, if there are any, the readers and the weights, in one order."""
    names = list(readers) if isinstance(readers, Mapping) else None
    if isinstance(readers, Reader) or (names is not None) != isinstance(weights, Mapping):
        raise UsageError("Mix takes a list of readers and a list of weights, or two dicts with the same names.")
    if names is not None:
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"The names of a mix's readers are text, not {names}.")
        known("weights", weights, names)
        readers, weights = readers.values(), [weights[name] for name in names if name in weights]
    readers, weights = list(readers), weights.tolist() if hasattr(weights, "tolist") else listed(weights)
    numbers = all(isinstance(w, Real) and not isinstance(w, bool) and 0 <= float(w) < math.inf for w in weights)
    if len(weights) != len(readers) or not numbers or not any(weights):
        raise UsageError(f"Mix needs a weight of 0 or more for each of its {len(readers)} readers, not {weights}.")
    for name, reader, weight in zip(names or range(len(readers)), readers, weights, strict=True):
        require_stock(reader, "Mix")
        if weight and not len(reader):
            raise UsageError(f"Reader {name!r} of the mix has a weight, but no samples: {reader!r}.")
    return names, readers, list(map(float, weights))


def _common_outputs(readers: Sequence[Reader]) -> dict[str, Output]:
    common = _shown(readers[0])
    for number, reader in enumerate(readers):
        if (outputs := _shown(reader)).keys() != common.keys():
            raise UsageError(
                f"Reader {number} of the mix has the keys {list(outputs)}, but reader 0 has {list(common)}. "
                "Make them alike with fields= and rename=."
            )
        if reader.finish != readers[0].finish:
            raise UsageError(
                f"Reader {number} of the mix finishes its batches with {reader.finish}, but reader 0 with "
                f"{readers[0].finish}. Make them with the same preset and options."
            )
        common = {key: _joined(ours, outputs[key], key, number) for key, ours in common.items()}
    return common | _widest_hidden(readers)


def _shown(reader: Reader) -> dict[str, Output]:
    return {key: output for key, output in reader.outputs.items() if not output.serves}


def _joined(ours: Output, theirs: Output, key: str, number: int) -> Output:
    """One output that serves the readers so far, and reader `number` too."""
    if ours == theirs:
        return ours
    are_integers = is_integer(ours.gathered) and is_integer(theirs.gathered)
    if are_integers and is_integer(widest := np.promote_types(ours.gathered, theirs.gathered)):
        ours, theirs = replace(ours, gathered=widest), replace(theirs, gathered=widest)
    for (name, mine), other in zip(_traits(ours).items(), _traits(theirs).values(), strict=True):
        if mine != other:
            raise UsageError(f"Reader {number} of the mix has {name} {other} for {key!r}, but reader 0 has {mine}.")
    fixed = tuple(a if a == b else 0 for a, b in zip(ours.fixed, theirs.fixed, strict=True))
    explicit, holds_padding = ours.explicit or theirs.explicit, ours.holds_padding or theirs.holds_padding
    return replace(ours, fixed=fixed, explicit=explicit, holds_padding=holds_padding)


def _widest_hidden(readers: Sequence[Reader]) -> dict[str, Output]:
    """The gather widens the bits of any dtype, so a mask of another dtype stays 0 where it was."""
    hidden = [(key, output) for reader in readers for key, output in reader.outputs.items() if output.serves]
    return dict(sorted(hidden, key=lambda entry: entry[1].dtype.itemsize))


def _traits(output: Output) -> dict[str, str]:
    """What readers must agree on to share a batch."""
    traits = {
        "the kind": output.kind,
        "the length": output.fixed if output.form == "cu_seqlens" else None,
        "the dtype": output.dtype,
        "the stored dtype": output.gathered,
        "the row shape": output.row,
        "the number of padded axes": len(output.fixed),
        "the time axis": output.time,
        "the padding": (output.pad, "left" if output.left else "right", output.multiple),
        "a stand-in for absent values": output.optional,
    }
    return {name: str(value) for name, value in traits.items()}
