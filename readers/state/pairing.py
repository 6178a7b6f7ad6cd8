"""Which reader of a Mix each source of a state is now: the one of its name, or else one that reads the same."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...format import ShardsetError
from ..kinds.mix import Mix
from ..store_reader import StoreReader
from .growth import changed, grown_from
from .identity import Difference, described
from .sources import SavedSource

Identity = Mapping[str, Any]


class Pairing:
    def __init__(self, mix: Mix, identities: Sequence[Identity]) -> None:
        self._mix, self._identities = mix, identities

    def readers_of(self, saved: Sequence[SavedSource]) -> dict[int, int]:
        """The readers' numbers by those of the saved sources. A source that is gone has none."""
        readers = self._by_name(saved)
        free = set(range(len(self._identities))) - set(readers.values())
        by_mark: dict[str, list[int]] = {}
        for reader in sorted(free):
            for mark in _marks(self._identities[reader]):
                by_mark.setdefault(mark, []).append(reader)
        with_history = [reader for reader in sorted(free) if _has_history(self._mix.readers[reader])]
        for number in sorted(set(range(len(saved))) - set(readers), key=lambda n: (saved[n].place, n)):
            marked = (by_mark.get(mark, ()) for mark in _marks(saved[number].identity))
            likely = itertools.chain(*marked, with_history)  # a source that has grown has other marks
            alike = (n for n in likely if n in free and not any(self.differences(saved[number], n)))
            if (found := next(alike, None)) is not None:
                readers[number] = found
                free.remove(found)
        return readers

    def differences(self, source: SavedSource, number: int) -> Iterator[Difference]:
        reader = self._mix.readers[number]
        yield from changed(reader, source.identity, self._identities[number])
        samples = len(reader.as_of(grown_from(reader, source.identity)))
        if source.samples not in (None, samples) and not isinstance(reader, Mix):
            yield Difference("samples", source.samples, samples)

    def _by_name(self, saved: Sequence[SavedSource]) -> dict[int, int]:
        named = {name: number for number, name in enumerate(self._mix.names or ())}
        readers = {number: named[source.name] for number, source in enumerate(saved) if source.name in named}
        for number, reader in readers.items():
            if found := described(self.differences(saved[number], reader)):
                advice = "Undo that, or give it a new name and pass allow_changes=True to read it from its start."
                raise ShardsetError(f"The saved state has another source {saved[number].name!r}: {found}. {advice}")
        return readers


def require_same_nesting(gone: Sequence[Identity], new: Sequence[Identity]) -> None:
    """An inner Mix has one cursor for all its sources, so none of them can carry on without it."""
    (gone_inner, gone_outer), (new_inner, new_outer) = map(_marks_by_depth, (gone, new))
    if (gone_inner and new_inner) or gone_inner & new_outer or gone_outer & new_inner:
        raise ShardsetError(
            "A Mix inside the Mix has changed, and its sources would start again. Undo that. "
            "Only the outermost Mix of a run may change, or have sources that grow."
        )


def _marks(identity: Identity) -> list[str]:
    """Identities that don't differ have one of these in common, so a source need not be compared with every reader."""
    if "sources" in identity:
        return [mark for source in identity["sources"] for mark in _marks(source)]
    data = identity.get("data")
    fields = data.items() if isinstance(data, Mapping) else [data]
    return [repr((identity.get("reader"), identity.get("subset"), field)) for field in fields]


def _marks_by_depth(identities: Sequence[Identity]) -> tuple[set[str], set[str]]:
    """Those of the sources inside an inner Mix, and those of the others."""
    inner = {mark for identity in identities if "sources" in identity for mark in _marks(identity)}
    return inner, {mark for identity in identities if "sources" not in identity for mark in _marks(identity)}


def _has_history(reader: object) -> bool:
    return isinstance(reader, StoreReader) and bool(reader.store.manifest.history)
