"""Takes over what other datasets hold: their files, which are linked and never rewritten, and their metadata."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from ..read.field import Field
from ..read.store import Store
from ..spec.header import data_start, open_listed
from ..spec.manifest import Attachment, FieldEntry, Shard, Shards
from .staging import SUFFIX, Stage, shard_label, stored_name
from .unknown_keys import is_same


def link_values(stage: Stage, name: str, fields: Iterable[Field], first: int = 0) -> Shards:
    """The values of some fields, end to end, in shards that are numbered from `first`."""
    shards = ((field.root, shard) for field in fields for shard in field.values.shards if shard.count)
    return tuple(_link(stage, *each, "shards", shard_label(name, number)) for number, each in enumerate(shards, first))


def link_field(stage: Stage, name: str, field: Field) -> FieldEntry:
    """A whole field, with its index, under any name."""
    columns = {}
    for role, _, shards in field.entry.columns():
        folder, label = ("shards", name) if role == "values" else ("index", role)
        columns[role] = tuple(_link(stage, field.root, s, folder, shard_label(label, n)) for n, s in enumerate(shards))
    return msgspec.structs.replace(field.entry, name=name, **columns)


def link_attachments(stage: Stage, stores: Mapping[Any, Store]) -> dict[str, Attachment]:
    """One that differs from an earlier one of its name is called "<its dataset's key>/<name>"."""
    attached: dict[str, Attachment] = {}
    for key, store in stores.items():
        for file in store.manifest.attachments:
            name = file.name
            while name in attached and attached[name].sha256 != file.sha256:
                name = f"{key}/{name}"
            if name not in attached:
                parsed = PurePosixPath(file.name)
                path = stored_name("attachments", parsed.stem, file.sha256, parsed.suffix)
                with open_listed(store.path, file) as opened:
                    stage.link(Path(opened.name), path)
                attached[name] = Attachment(name, path, file.size, file.sha256)
    return attached


def joined_metadata(stores: Sequence[Store]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The metadata, and its keys that list several sources' values. A later merge extends those lists."""
    metadata, joined = {}, list[str]()
    for key in dict.fromkeys(key for store in stores for key in store.metadata):
        values = [value for store in stores if key in store.metadata for value in _values_of(store, key)]
        if all(is_same(value, values[0]) for value in values):
            metadata[key] = values[0]
        else:
            metadata[key], joined = values, [*joined, key]
    return metadata, tuple(joined)


def _link(stage: Stage, root: Path, shard: Shard, folder: str, label: str) -> Shard:
    with open_listed(root, shard) as file:
        data_start(file, shard)
    path = stored_name(folder, label, shard.sha256, SUFFIX)
    stage.link(Path(file.name), path)
    return msgspec.structs.replace(shard, path=path)


def _values_of(store: Store, key: str) -> list[Any]:
    value = store.metadata[key]
    return value if key in store.manifest.joined_metadata and isinstance(value, list) and value else [value]
