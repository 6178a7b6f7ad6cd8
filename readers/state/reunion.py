"""How a Mix carries on from a state, whose weights, sources or length may have been others."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import msgspec

from ...format import ShardsetError
from ..kinds.mix import Mix
from ..sampling.blend import Blend, Share
from ..sampling.position import Cursor
from ..store_reader import StoreReader
from .growth import grown_from, growth
from .identity import described
from .pairing import Pairing, require_same_nesting
from .sources import REMOVED, SavedBlend, SavedSource


class Reunion:
    """The sources of a state, beside the readers that a Mix has now."""

    def __init__(self, blend: SavedBlend, mix: Mix, identity: dict[str, Any]) -> None:
        self._blend, self._mix, self._identity = blend, mix, identity
        self._saved = saved = blend.sources
        self._pairing = Pairing(mix, identity["sources"])
        self._readers = self._pairing.readers_of(saved)
        self._new = sorted(set(range(len(mix.readers))) - set(self._readers.values()))
        self._gone = [source for number, source in enumerate(saved) if number not in self._readers]
        olds = {reader: grown_from(mix.readers[reader], saved[n].identity) for n, reader in self._readers.items()}
        self._grown = {reader: items for reader, items in olds.items() if items is not None}

    @property
    def has_other_readers(self) -> bool:
        """Whether a reader has come, gone or moved."""
        moved = any(self._saved[number].place != reader for number, reader in self._readers.items())
        return moved or bool(self._new) or any(source.place != REMOVED for source in self._gone)

    def changes(self) -> Iterator[str]:
        weights, sources = self._identity["weights"], self._identity["sources"]
        gone, new = [source for source in self._gone if source.fraction], [n for n in self._new if weights[n]]
        require_same_nesting([source.identity for source in gone], [sources[n] for n in new])
        if len(gone) == len(new) == 1:
            yield f"source {self._label(new[0])} {described(self._pairing.differences(gone[0], new[0]))}"
        elif gone or new:
            yield f"{len(gone)} of its sources are gone, and {len(new)} are new"
        for number, reader in self._readers.items():
            if not math.isclose(before := self._saved[number].fraction, weights[reader]):
                yield f"the share of source {self._label(reader)} was {before:.4g} and is {weights[reader]:.4g}"

    def growths(self) -> list[str]:
        return [growth(cast(StoreReader, self._mix.readers[reader]), items) for reader, items in self._grown.items()]

    def outgrown(self, blend: Blend, epoch: int) -> Blend:
        """The blend in which sources that have grown are read as they were, until their first lap from an epoch on."""
        shares = []
        for share, cursor in zip(blend.shares, blend.cursors(epoch), strict=True):
            items = self._grown.get(share.source)
            size = 0 if items is None else len(self._mix.readers[share.source].as_of(items))
            shares.append(share.outgrown(cursor, items, size) if items and size else share)
        return replace(blend, shares=tuple(shares))

    def old_blend(self, at: Cursor) -> Blend:
        """What the state's own epoch was dealt by. A source that is gone has the number -1."""
        shares = tuple(source.share(self._readers.get(n, -1), source.weight) for n, source in enumerate(self._saved))
        cursors = [source.cursor for source in self._saved]
        return Blend(shares, self._blend.length, self._blend.nearest).through(cursors, at.epoch, at.position)

    def finishing_blend(self, at: Cursor) -> Blend:
        """The old blend, to finish its epoch with. New sources wait in it with no weight."""
        if any(source.weight for source in self._gone):
            raise ShardsetError(
                "The saved epoch was sorted or shuffled with a source that is gone, so it can't be finished without. "
                "Keep that source, with a weight of 0, until the epoch ends."
            )
        old, waiting = self.old_blend(at), [Share(reader, 0, salt) for reader, salt in self._new_salts().items()]
        return replace(old, shares=(*(share for share in old.shares if share.source >= 0), *waiting))

    def new_blend(self, cursors: Sequence[int], at: Cursor) -> tuple[Blend, list[SavedSource]]:
        """The mix's own weights, with the saved sources at these cursors there. And those to keep for a return."""
        own, retired = self._mix.blend, []
        shares = {reader: (Share(reader, 0, salt), 0) for reader, salt in self._new_salts().items()}
        for number, (source, cursor) in enumerate(zip(self._saved, cursors, strict=True)):
            if (reader := self._readers.get(number)) is None:
                retired.append(msgspec.structs.replace(source, fraction=0, weight=0, cursor=cursor, place=REMOVED))
            else:
                shares[reader] = source.share(reader, 0), cursor
        blend = replace(own, shares=tuple(shares[s.source][0]._replace(weight=s.weight) for s in own.shares))
        return blend.through([shares[s.source][1] for s in own.shares], at.epoch, at.position), retired

    def _new_salts(self) -> dict[int, int]:
        return dict(zip(self._new, itertools.count(1 + max(source.salt for source in self._saved))))

    def _label(self, reader: int) -> str:
        return repr(self._mix.names[reader] if self._mix.names else reader)
