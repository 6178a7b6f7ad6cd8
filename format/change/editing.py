"""Changes a dataset's fields and metadata in place. No value is rewritten."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ..commit.history import check_record_stays, first_lacking, with_other_fields
from ..commit.linking import link_field, link_values
from ..commit.revision import Revision
from ..commit.unknown_keys import Homes
from ..errors import Names, ShardsetError, StrPath, UsageError, listed, os_errors
from ..read.field import Field
from ..read.store import Store
from ..spec.manifest import MAX_FIELDS, FieldEntry
from ..write import index
from ..write.stretches import Stretch, stacked
from ..write.values import encode_json, plain_metadata


def edit(
    path: StrPath,
    *,
    fields: Names | None = None,
    rename: Mapping[str, str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Keep only some `fields`, `rename` some of those, and set keys of the `metadata`; a value of None removes one.

    Open readers keep their data, since the files of dropped fields stay until `clean`.
    """
    with Revision(path) as revision:
        store = revision.store
        homes = {new: (store, old) for old, new in _new_names(store, fields, rename or {}).items()}
        entries = [msgspec.structs.replace(store.fields[old].entry, name=new) for new, (_, old) in homes.items()]
        _commit(revision, entries, homes, [], metadata or {})


def add_fields_of(revision: Revision, other: Store, *, start: int = 0, replace: bool = False) -> None:
    """Commit the fields of `other`, whose items are those of the revised dataset from `start` on.

    A field that the dataset has already is continued where it ends, unless it is to be replaced for all items.
    """
    store = revision.store
    if start < 0 or start + len(other) != len(store):
        raise ShardsetError(f"has {len(store) - start:,} items to add fields to, not {len(other):,}.", store.path)
    entries = {name: field.entry for name, field in store.fields.items()}
    homes = {name: (store, name) for name in entries}
    with os_errors(store.path, "change the dataset"):
        for name, new in other.fields.items():
            old = None if replace and not start else store.fields.get(name)
            seam = max(start, first_lacking(old) if old else 0)
            entries[name] = _continued(revision, old, new, seam) if seam else link_field(revision, name, new)
            homes[name] = store if old and seam else other, name
    _commit(revision, list(entries.values()), homes, [other], {})


def check_names(names: Iterable[str], path: StrPath) -> None:
    """Refuse names that one dataset's fields can't have."""
    counts = Counter(list(names))
    for name, count in counts.items():
        if not isinstance(name, str) or not name or not encode_json(name):
            raise UsageError(f"a field's name is text, and not empty, so it can't be {name!r}.", path)
        if count > 1:
            raise UsageError(f"{count} fields would be called {name!r}. Give them different names.", path)
    if len(counts) > MAX_FIELDS:
        raise ShardsetError(f"would have {len(counts):,} fields; the limit is {MAX_FIELDS:,}.", path)


def _new_names(store: Store, fields: Names | None, rename: Mapping[str, str]) -> dict[str, str]:
    kept = {store.field(name).name for name in (store.fields if fields is None else listed(fields))}
    for name in rename:
        if store.field(name).name not in kept:
            raise UsageError(f"{name!r} is renamed, but is not among the fields to keep.", store.path)
    if store.fields and not kept:
        raise UsageError("fields= names the fields to keep, and an empty list would drop them all.", store.path)
    names = {name: rename.get(name, name) for name in store.fields if name in kept}
    check_names(names.values(), store.path)
    return names


def _continued(revision: Revision, old: Field | None, new: Field, seam: int) -> FieldEntry:
    """`old` up to the item `seam`, and then the last items of `new`, which must lack the field before those."""
    count = len(revision.store) - seam
    skipped = new.items - count
    if skipped and (new.presence is None or new.presence.read(0, skipped).any()):
        raise UsageError(f"has the field {new.name!r} already. Choose another name, or replace it.", revision.root)
    values = (*(old.entry.values if old else ()), *link_values(revision, new.name, [new]))
    return index.settle(revision, stacked(new.name, [Stretch.of(old, seam), Stretch.of(new, count, skipped)], values))


def _commit(
    revision: Revision, entries: list[FieldEntry], homes: Homes, sources: list[Store], changes: Mapping[str, Any]
) -> None:
    old, changes = revision.store.manifest, plain_metadata(changes)
    removed = {key for key, value in changes.items() if value is None}
    manifest = msgspec.structs.replace(
        old,
        fields=tuple(entries),
        metadata={key: value for key, value in (old.metadata | changes).items() if key not in removed},
        joined_metadata=tuple(key for key in old.joined_metadata if key not in changes),
        converted=with_other_fields(revision.store, homes),
    )
    check_names(homes, revision.root)
    check_record_stays(revision.store, manifest.metadata)
    revision.revise(manifest, sources, homes)
