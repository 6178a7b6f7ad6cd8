"""Mix: a sample is a sample of one of several readers, by weight."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from ...format import UsageError
from ...format.dtypes import Ints, is_integer
from ..batch.keys import INT64
from ..batch.spans import Output, Spans, interleave
from ..gather.calling import Gather
from ..options import known, listed, refuse_unknown, whole_number
from ..reader import Reader, require_stock
from ..sampling.epoch import MIX, Epoch
from ..sampling.indices import Indices
from ..sampling.shuffle import derive, permute


class Mix(Reader):
    """An epoch has `length` samples, of which each reader gives exactly its share by `weights`, as `counts` shows.

    Each reader is read in its own shuffled order, which carries on from one epoch of the mix to the next, and wraps
    into a new order when it runs out. The readers must have the same keys. The extra "source" is the reader's number.
    """

    def __init__(
        self,
        readers: Sequence[Reader],
        weights: Sequence[float],
        length: int | None = None,
        *,
        extras: Any = (),
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        known("extras", listed(extras), ["source"])
        self.readers, self.length = list(readers), whole_number("length", length)
        for reader in self.readers:
            require_stock(reader, "Mix")
        self._epoch: torch.Tensor | None = None
        if len(weights) != len(self.readers) or not all(0 <= w < math.inf for w in weights) or not sum(weights):
            raise UsageError(f"Mix needs a weight of 0 or more for each of its {len(readers)} readers, not {weights}.")
        self.counts = _shares(weights, self.length)
        for number, reader in enumerate(self.readers):
            if self.counts[number] and not len(reader):
                raise UsageError(f"Reader {number} of the mix has a weight, but no samples: {reader!r}.")
        self.outputs, self._tagged = _common_outputs(self.readers), bool(listed(extras))
        self.bare = all(reader.bare for reader in self.readers) and not self._tagged
        if self._tagged and self.outputs.setdefault("source", tag := Output(INT64, INT64)) is not tag:
            raise UsageError("Two keys of the batch would be called 'source'. Rename the field.")
        self.gather = Gather(column for reader in self.readers for column in reader.gather.columns)

    def __len__(self) -> int:
        return self.length

    def __repr__(self) -> str:
        shares = "".join(
            f"\n  {count:,} from {reader!r}" for count, reader in zip(self.counts, self.readers, strict=True)
        )
        return f"Mix of {self.length:,} samples:{shares}"

    def __getitems__(self, indices: Any) -> list[Any]:
        if self._epoch is None and not isinstance(indices, Indices):
            raise UsageError(
                "This DataLoader doesn't tell the Mix which epoch it is, so every epoch would hold the same samples. "
                "Call mix.set_epoch(epoch) before each, or use a shardset Loader or Sampler."
            )
        return super().__getitems__(indices)

    def set_epoch(self, epoch: int) -> None:
        """Only for samplers other than shardset's, whose indices don't say which epoch it is."""
        self._epoch = torch.tensor(0) if self._epoch is None else self._epoch
        self._epoch.share_memory_()  # type: ignore[no-untyped-call]  # so that persistent workers see it too
        self._epoch.fill_(whole_number("epoch", epoch, 0))

    def bare_epoch(self) -> Epoch:
        return Epoch(None, 0 if self._epoch is None else int(self._epoch))

    def identity(self) -> dict[str, Any]:
        sources = {f"source {n} {k}": v for n, reader in enumerate(self.readers) for k, v in reader.identity().items()}
        return {"reader": f"Mix(counts={self.counts})", **sources}

    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        places, parts, sources = [], [], np.empty(len(samples), np.int64)
        for number, place, inner, inner_epoch in self._deal(samples, epoch):
            places.append(place)
            parts.append(self.readers[number].spans(inner, inner_epoch))
            for key, output in self.readers[number].outputs.items():
                if output.fixed[:1] != self.outputs[key].fixed[:1] and output.fixed[0]:  # a length of this reader's own
                    parts[-1][key] = replace(parts[-1][key], room=np.full(len(inner), output.fixed[0]))
            sources[place] = number
        joined = {key: interleave([part[key] for part in parts], places, len(samples)) for key in parts[0]}
        return joined | {"source": Spans(sources, 1)} if self._tagged else joined

    def padded_rows(self, field: str, samples: Ints, epoch: Epoch) -> Ints:
        rows = np.empty(len(samples), np.int64)
        for number, place, inner, inner_epoch in self._deal(samples, epoch):
            rows[place] = self.readers[number].padded_rows(field, inner, inner_epoch)
        return rows

    def padding_of(self, field: str) -> str:
        return str([reader.padding_of(field) for reader in self.readers])

    def most_padded_rows(self, field: str) -> int:
        return max(r.most_padded_rows(field) for r, count in zip(self.readers, self.counts, strict=True) if count)

    def _deal(self, samples: Ints, epoch: Epoch) -> Iterator[tuple[int, Ints, Ints, Epoch]]:
        """For each reader: where its samples stand among these, their numbers in it, and its own epoch for each.

        A reader takes evenly spaced samples from those that the readers before it have left.
        """
        places, left, epochs = np.arange(len(samples)), self.length, np.broadcast_to(epoch.number, len(samples))
        for number, (reader, count) in enumerate(zip(self.readers, self.counts, strict=True)):
            if count:
                earlier, remainder = _scale(samples, count, left)
                taken = remainder + count >= left
                laps, position = np.divmod(epochs[places[taken]] * count + earlier[taken], len(reader))
                seed = int(derive(0, epoch.seed or 0, number)[0])
                inner = permute(position, len(reader), Epoch(seed, laps).keys(MIX))
                yield number, places[taken], inner, Epoch(None if epoch.seed is None else seed, laps)
                places, samples, left = places[~taken], (samples - earlier)[~taken], left - count


def _scale(values: Ints, numerator: int, denominator: int) -> tuple[Ints, Ints]:
    """divmod(values * numerator, denominator). The product may wrap, but the error of a float's quotient can't."""
    guess = (values * (numerator / denominator)).astype(np.int64)
    correction, remainder = np.divmod(values * numerator - guess * denominator, denominator)
    return guess + correction, remainder


def _shares(weights: Sequence[float], length: int) -> list[int]:
    """Whole shares that add up to `length`; the largest remainders are rounded up."""
    fractions = [Fraction(float(weight)) for weight in weights]
    exact = [fraction * length / sum(fractions) for fraction in fractions]
    counts = [math.floor(share) for share in exact]
    for number in sorted(range(len(exact)), key=lambda n: counts[n] - exact[n])[: length - sum(counts)]:
        counts[number] += 1
    return counts


def _common_outputs(readers: Sequence[Reader]) -> dict[str, Output]:
    common = dict(readers[0].outputs)
    for number, reader in enumerate(readers):
        if reader.outputs.keys() != common.keys():
            raise UsageError(
                f"Reader {number} of the mix has the keys {list(reader.outputs)}, but reader 0 has {list(common)}. "
                "Make them alike with fields= and rename=."
            )
        for key, theirs in reader.outputs.items():
            ours = common[key]
            if is_integer(ours.gathered) and is_integer(theirs.gathered):
                gathered = np.promote_types(ours.gathered, theirs.gathered)
                theirs, ours = (
                    replace(out, gathered=gathered) if is_integer(gathered) else out for out in (theirs, ours)
                )
            if (mine := _traits(ours)) != (other := _traits(theirs)):
                name = next(name for name in mine if mine[name] != other[name])
                raise UsageError(
                    f"Reader {number} of the mix has {name} {other[name]} for {key!r}, but reader 0 has {mine[name]}."
                )
            fixed = tuple(a if a == b else 0 for a, b in zip(ours.fixed, theirs.fixed, strict=True))
            common[key] = replace(ours, fixed=fixed, explicit=ours.explicit or theirs.explicit)
    return common


def _traits(output: Output) -> dict[str, str]:
    """What readers must agree on to share a batch."""
    traits = {
        "the kind": output.kind,
        "the length": output.fixed if output.form == "cu_seqlens" else None,
        "the dtype": output.dtype,
        "the stored dtype": output.gathered,
        "the row shape": output.row,
        "the number of padded axes": len(output.fixed),
        "the padding": (output.pad, "left" if output.left else "right", output.multiple),
        "a stand-in for absent values": output.optional,
    }
    return {name: str(value) for name, value in traits.items()}
