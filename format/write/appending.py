"""Puts more items after a dataset's own. Each column gains shards, so that takes no time for the old items."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from ..commit.history import check_record_stays, with_other_items
from ..commit.revision import Revision
from ..errors import UsageError, require_bool
from ..read.field import Field
from ..read.store import Store
from ..spec.manifest import Attachment, FieldEntry, Manifest, Part, Shards, row_shape
from . import index
from .stretches import Stretch, stacked


class Addition(NamedTuple):
    """New items, with each field's share of them and its staged values. `metadata` is all that the dataset keeps."""

    items: int
    fields: Mapping[str, tuple[Stretch, Shards]]
    parts: Iterable[Part]
    attachments: Iterable[Attachment]
    metadata: Mapping[str, Any]


def check_mode(append: bool, overwrite: bool) -> None:
    require_bool("append", append)
    if append and overwrite:
        raise UsageError("append keeps a dataset's items, and overwrite replaces them. Pass only one.")


def check_attachment(store: Store, new: Attachment) -> None:
    """One that the dataset has already may come again, as it does when one script writes each day's items."""
    if any(old.name == new.name and old.sha256 != new.sha256 for old in store.manifest.attachments):
        raise UsageError(f"has another attachment called {new.name!r}. Give the new one a name of its own.", store.path)


def append(revision: Revision, addition: Addition) -> None:
    """Commit items that come from no conversion."""
    check_record_stays(revision.store, addition.metadata)
    manifest = grown(revision, addition)
    revision.revise(msgspec.structs.replace(manifest, converted=with_other_items(revision.store, manifest)))


def grown(revision: Revision, addition: Addition) -> Manifest:
    """Write the addition's index, and return the manifest to commit."""
    store, old, lacking = revision.store, revision.store.manifest, (Stretch(addition.items), ())
    names = dict.fromkeys([*store.fields, *addition.fields])
    fields = (_field(revision, name, *addition.fields.get(name, lacking)) for name in names)
    attached = {file.name for file in old.attachments}
    joined = [key for key in old.joined_metadata if addition.metadata.get(key) == old.metadata.get(key)]
    return msgspec.structs.replace(
        old,
        items=old.items + addition.items,
        fields=tuple(fields),
        parts=(*old.parts, *addition.parts),
        attachments=(*old.attachments, *(new for new in addition.attachments if new.name not in attached)),
        metadata=dict(addition.metadata),
        additions=(*old.additions, old.items) if old.items and addition.items else old.additions,
        joined_metadata=tuple(joined),
    )


def _field(revision: Revision, name: str, new: Stretch, values: Shards) -> FieldEntry:
    field = revision.store.fields.get(name)
    if field is not None and not new.items:
        return field.entry
    old = Stretch.of(field, len(revision.store))
    kept = (shard for shard in (field.entry.values if field else ()) if shard.count)
    whole = stacked(name, [old, new], (*kept, *values))
    if field is not None and old.used:
        tail = dataclasses.replace(whole, records=lambda: new.records_of_rank(whole.type.rank))
        outline = index.outline_of(tail, field.shape)
        if row_shape(outline.shape) == field.row_shape:  # or the old offsets count other rows
            return _continued(revision, field, whole, tail, outline)
    return index.settle(revision, whole)


def _continued(
    revision: Revision, field: Field, whole: index.Draft, tail: index.Draft, outline: index.Outline
) -> FieldEntry:
    """Only a column that the field has not needed before is written for all items."""
    outline = outline._replace(least=min(outline.least, field.min_length), most=max(outline.most, field.max_length))
    old = {role: shards for role, _, shards in field.entry.columns() if role != "values"}
    tables = {role: (*old[role], *index.write_table(revision, role, tail, outline, field.rows)) for role in old}
    tables |= {role: index.write_table(revision, role, whole, outline) for role in outline.roles() if role not in old}
    return index.entry_of(whole, outline, tables)
