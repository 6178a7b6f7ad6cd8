"""What a dataset remembers of its changes in place: for saved states, and for `verify`."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from ..errors import UsageError
from ..read.field import SCAN_ITEMS, Field
from ..read.store import Store
from ..spec.manifest import Converted, Manifest, Milestone
from .unknown_keys import Homes

RECORD = "conversion"  # the key of the metadata under which a conversion keeps its record


def history_after(store: Store, manifest: Manifest, homes: Homes) -> tuple[Milestone, ...]:
    """The history of the manifest that follows the store's."""
    old = store.manifest
    if (manifest.items, manifest.fields) == (old.items, old.fields):
        return old.history
    digests = {name: field.digest for name, field in store.fields.items()}
    history = (*old.history, Milestone(old.items, len(old.parts), store.fingerprint, digests))
    if manifest.items > old.items:
        return history
    heirs = _heirs(store, manifest, homes)
    return tuple(replace(past, digests=_inherited(past, heirs)) for past in history)


def with_other_fields(store: Store, homes: Homes) -> Converted | None:
    """What is the conversion's in a dataset whose fields become those of `homes`."""
    old, names = _converted(store), {was: name for name, (home, was) in homes.items() if home is store}
    is_unchanged = len(homes) == len(store.fields) and all(names.get(name) == name for name in store.fields)
    if RECORD not in store.metadata or is_unchanged:
        return store.manifest.converted
    return replace(old, fields={first: names.get(name or "") for first, name in old.fields.items()})


def with_other_items(store: Store, manifest: Manifest) -> Converted | None:
    """The same once it has grown into `manifest` by other means."""
    old, items, parts = _converted(store), (len(store), manifest.items), (len(store.parts), len(manifest.parts))
    if RECORD not in store.metadata or manifest == store.manifest:
        return store.manifest.converted
    return Converted(old.fields, _with_run(old.other_items, *items), _with_run(old.other_parts, *parts))


def check_record_stays(store: Store, metadata: Mapping[str, Any]) -> None:
    if RECORD in store.metadata and metadata.get(RECORD) != store.metadata[RECORD]:
        raise UsageError(f"its metadata {RECORD!r} is the record that `verify` needs, so it stays.", store.path)


def first_lacking(field: Field) -> int:
    """The item from which on a field is absent, as it is from those that were appended without it."""
    if field.presence is None:
        return field.items
    for stop in range(field.items, 0, -SCAN_ITEMS):
        start = max(0, stop - SCAN_ITEMS)
        if len(present := field.presence.read(start, stop).nonzero()[0]):
            return start + int(present[-1]) + 1
    return 0


def _converted(store: Store) -> Converted:
    return store.manifest.converted or Converted({name: name for name in store.fields})


def _with_run(runs: tuple[tuple[int, int], ...], start: int, stop: int) -> tuple[tuple[int, int], ...]:
    if runs and runs[-1][1] == start:
        return *runs[:-1], (runs[-1][0], stop)
    return (*runs, (start, stop)) if start < stop else runs


def _heirs(store: Store, manifest: Manifest, homes: Homes) -> dict[str, tuple[str, int]]:
    """For each field that stays: its new name, and how many of its first items are as they were."""
    heirs = {}
    for entry in manifest.fields:
        home, was = homes.get(entry.name, (None, ""))  # a field that was only declared comes from nowhere
        if home is store:
            is_same = replace(entry, name=was) == store.fields[was].entry
            heirs[was] = entry.name, len(store) if is_same else first_lacking(store.fields[was])
    return heirs


def _inherited(past: Milestone, heirs: dict[str, tuple[str, int]]) -> dict[str, str]:
    """A name keeps an empty digest, since a later field of that name must not pass for one that a state never knew."""
    kept = {heirs[was][0]: digest for was, digest in past.digests.items() if heirs.get(was, ("", -1))[1] >= past.items}
    return dict.fromkeys(past.digests, "") | kept
