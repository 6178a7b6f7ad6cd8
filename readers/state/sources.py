"""A Mix in a state: a cursor for each source, which it keeps when weights, sources or the length change."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Optional, cast

import msgspec

from ...format import ShardsetError
from ..kinds.mix import Mix
from ..sampling.blend import Blend, Era, Share
from ..sampling.position import Cursor
from ..store_reader import StoreReader
from .growth import changed, grown_from, growth
from .identity import Difference, described, differences

Positive = Annotated[int, msgspec.Meta(ge=1)]
_LAST = 2**31  # the place of a source that has been removed


class InnerBlend(msgspec.Struct):
    """A `Share.inner`: the counts of each lap, and the same for those of its sources that are mixes too."""

    counts: list[int]
    inner: list[Optional["InnerBlend"]]

    @classmethod
    def of(cls, blend: Blend | None) -> "InnerBlend | None":
        return cls(blend.cursors(1), [cls.of(share.inner) for share in blend.shares]) if blend else None

    def blend(self) -> Blend:
        inner = [each.blend() if each else None for each in self.inner]
        shares = tuple(Share(n, count, n, inner=inner[n]) for n, count in enumerate(self.counts))
        return Blend(shares, sum(self.counts), regular=True)


class SavedSource(msgspec.Struct, omit_defaults=True):
    """`fraction` is the share that the Mix gives it, and `weight` the one that the state's epoch is dealt by."""

    identity: dict[str, Any]
    fraction: float
    weight: int
    salt: int
    cursor: int
    name: str | None = None
    inner: InnerBlend | None = None
    place: int = 0  # among the Mix's readers, which pairs sources that are otherwise alike
    eras: list[tuple[Positive, Positive, Positive]] = []

    def share(self, source: int, weight: int) -> Share:
        eras = tuple(Era(*era) for era in self.eras)
        return Share(source, weight, self.salt, 0, self.inner.blend() if self.inner else None, eras)


class SavedBlend(msgspec.Struct):
    """The blend of a state's epoch, with its sources in the order in which it deals."""

    sources: list[SavedSource]
    length: int
    regular: bool

    @classmethod
    def of(cls, blend: Blend, at: Cursor, mix: Mix, identity: dict[str, Any]) -> "SavedBlend":
        names, sources = dict(enumerate(mix.names or ())), []
        for share, cursor in zip(blend.shares, blend.cursors(at.epoch, at.position), strict=True):
            what = identity["sources"][share.source], identity["weights"][share.source]
            name, inner = names.get(share.source), InnerBlend.of(share.inner)
            eras = [(era.items, era.size, era.laps) for era in share.eras]
            sources.append(SavedSource(*what, share.weight, share.salt, cursor, name, inner, share.source, eras))
        return cls(sources, blend.length, blend.regular)


class Reunion:
    """The sources of a state, each paired with the reader that it is now: by name, or else by identity."""

    def __init__(self, blend: SavedBlend, mix: Mix, identity: dict[str, Any]) -> None:
        self._blend, self._mix, self._identity = blend, mix, identity
        self._saved = saved = blend.sources
        self._readers: dict[int, int] = {}  # by saved source
        named = {name: number for number, name in enumerate(mix.names or ())}
        for number, source in enumerate(saved):
            if source.name in named:
                self._readers[number] = reader = named[source.name]
                if found := described(self._differences(source, reader)):
                    advice = "Undo that, or give it a new name and pass allow_changes=True to read it from its start."
                    raise ShardsetError(f"The saved state has another source {source.name!r}: {found}. {advice}")
        self._new = sorted(set(range(len(mix.readers))) - set(self._readers.values()))
        for number in sorted(set(range(len(saved))) - set(self._readers), key=lambda n: (saved[n].place, n)):
            alike = (n for n in self._new if not any(self._differences(saved[number], n)))
            if (found_reader := next(alike, None)) is not None:
                self._readers[number] = found_reader
                self._new.remove(found_reader)
        self._gone = [source for number, source in enumerate(saved) if number not in self._readers]
        olds = {reader: grown_from(mix.readers[reader], saved[n].identity) for n, reader in self._readers.items()}
        self._grown = {reader: items for reader, items in olds.items() if items is not None}

    @property
    def has_other_readers(self) -> bool:
        """Whether a reader has come, gone or moved."""
        moved = any(self._saved[number].place != reader for number, reader in self._readers.items())
        return moved or bool(self._new) or any(source.place != _LAST for source in self._gone)

    def changes(self) -> Iterator[str]:
        weights, sources = self._identity["weights"], self._identity["sources"]
        gone, new = [source for source in self._gone if source.fraction], [n for n in self._new if weights[n]]
        if any("sources" in source.identity for source in gone) and any("sources" in sources[n] for n in new):
            raise ShardsetError(
                "A Mix inside the Mix has changed, and its sources would start again. Undo that. "
                "Only the outermost Mix of a run may change, or have sources that grow."
            )
        if len(gone) == len(new) == 1:
            yield described(differences(gone[0].identity, sources[new[0]], f"source {self._label(new[0])} "))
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
        return Blend(shares, self._blend.length, self._blend.regular).through(cursors, at.epoch, at.position)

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
                retired.append(msgspec.structs.replace(source, fraction=0, weight=0, cursor=cursor, place=_LAST))
            else:
                shares[reader] = source.share(reader, 0), cursor
        blend = replace(own, shares=tuple(shares[s.source][0]._replace(weight=s.weight) for s in own.shares))
        return blend.through([shares[s.source][1] for s in own.shares], at.epoch, at.position), retired

    def _differences(self, source: SavedSource, number: int) -> Iterator[Difference]:
        return changed(self._mix.readers[number], source.identity, self._identity["sources"][number])

    def _new_salts(self) -> dict[int, int]:
        return dict(zip(self._new, itertools.count(1 + max(source.salt for source in self._saved))))

    def _label(self, reader: int) -> str:
        return repr(self._mix.names[reader] if self._mix.names else reader)
