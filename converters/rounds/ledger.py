"""Reads from a dataset which of its parts each round converted, and where their files lay."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from ...format import Part, ShardsetError, Store
from ...format.spec.manifest import Converted
from ..steps.planning import as_text
from ..steps.record import Record


@dataclass(frozen=True)
class Round:
    """`store` is the dataset with only the conversion's fields, under the names that it gave them."""

    store: Store
    record: Record
    parts: Sequence[Part]

    @property
    def roots(self) -> list[Path]:
        return [Path(os.path.normpath(self.store.path / source)) for source in self.record.sources]

    @property
    def folder(self) -> Path:
        """The one that the parts are named from."""
        return Path(os.path.normpath(self.roots[0] / self.record.folder))

    @property
    def items(self) -> range:
        return range(self.parts[0].start, self.parts[-1].stop) if self.parts else range(0)

    def files(self, folder: Path) -> list[str]:
        """The path of each part's file, as text, if they lie in this folder."""
        start = as_text(folder).rstrip("/")
        return [f"{start}/{part.name}" for part in self.parts]


def rounds_of(store: Store) -> list[Round]:
    record, notes, view = Record.read(store), store.manifest.converted or Converted({}), _as_converted(store)
    own = {number for run in notes.other_parts for number in range(*run)}
    parts = [part for number, part in enumerate(store.parts) if number not in own]
    counts = [sum(count for _, count in later.layouts) for later in record.appended]
    ends = itertools.accumulate([0, max(0, len(parts) - sum(counts)), *counts])
    records = [structs.replace(record, appended=()), *record.appended]
    return [Round(view, each, parts[a:b]) for each, (a, b) in zip(records, itertools.pairwise(ends), strict=True)]


def lost_fields(store: Store) -> list[str]:
    """Those of the conversion that have been dropped or replaced since."""
    notes = store.manifest.converted
    return [first for first, name in notes.fields.items() if name not in store.fields] if notes else []


def check_all_items_have_a_source(store: Store, rounds: Sequence[Round]) -> None:
    """Those that a Writer has appended need none."""
    runs = [(part.start, part.stop) for each in rounds for part in each.parts]
    end = 0
    for start, stop in sorted([*runs, *(store.manifest.converted or Converted({})).other_items, (len(store),) * 2]):
        if start > end:
            raise ShardsetError(f"item {end:,} comes from no source file.", store.path)
        end = max(end, stop)


def _as_converted(store: Store) -> Store:
    if (notes := store.manifest.converted) is None:
        return store
    kept = {first: store.fields[name] for first, name in notes.fields.items() if name in store.fields}
    fields = tuple(structs.replace(field.entry, name=first) for first, field in kept.items())
    return store.with_manifest(structs.replace(store.manifest, fields=fields))
