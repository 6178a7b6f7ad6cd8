"""Carries the manifest keys that this release doesn't know, such as another writer's, into a merged dataset.

A key on a shard, a part or an attachment goes where that goes. One on a field or on the whole dataset describes all of
it, and so holds only if every source that contributes has it, with one value.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ..errors import os_errors
from ..read.store import Store
from ..spec.manifest import MANIFEST, Attachment, FieldEntry, Manifest, Part, Shard

JsonObject = dict[str, Any]
Homes = Mapping[str, tuple[Store, str]]  # for a field, the dataset that it comes from and its name there


def with_unknown_keys(manifest: Manifest, stores: Sequence[Store], same_parts: bool) -> JsonObject:
    """The manifest as plain data, with those keys of the sources that still hold."""
    merged: JsonObject = msgspec.json.decode(msgspec.json.encode(manifest))
    sources = list(map(_document, stores))
    merged |= _agreed([source for source in sources if source["items"]] or sources, Manifest)
    by_name: dict[str, list[JsonObject]] = {}
    for field in (field for source in sources for field in source["fields"]):
        by_name.setdefault(field["name"], []).append(field)
    for field in merged["fields"]:
        field |= _agreed(by_name[field["name"]], FieldEntry)
        _follow(field["values"], [shard for old in by_name[field["name"]] for shard in old["values"]], Shard)
    _follow(merged.get("attachments", []), [a for source in sources for a in source.get("attachments", [])], Attachment)
    if same_parts:
        old_parts = (part for source in sources for part in source.get("parts", []))
        for part, old in zip(merged.get("parts", []), old_parts, strict=True):
            part |= _unknown(old, Part)
    return merged


def with_own_keys(manifest: Manifest, homes: Homes, base: Store) -> JsonObject:
    """The same for a dataset that carries on from `base`."""
    result: JsonObject = msgspec.json.decode(msgspec.json.encode(manifest))
    documents = {store: _document(store) for store in {base, *(store for store, _ in homes.values())}}
    fields = {(store, field["name"]): field for store, document in documents.items() for field in document["fields"]}
    result |= _unknown(documents[base], Manifest)
    for field in (field for field in result["fields"] if field["name"] in homes):
        old = fields[homes[field["name"]]]
        field |= _unknown(old, FieldEntry)
        for role in ("values", "offsets", "shapes", "presence"):
            _follow(field.get(role) or [], old.get(role) or [], Shard)
    attached = [file for document in documents.values() for file in document.get("attachments", [])]
    _follow(result.get("attachments", []), attached, Attachment)
    for part, old in zip(result.get("parts", []), documents[base].get("parts", []), strict=False):
        part |= _unknown(old, Part)
    return result


def _document(store: Store) -> JsonObject:
    """A Store keeps only the keys that it knows. If its dataset has been replaced, the others are gone."""
    with os_errors(store.path / MANIFEST, "read it"):
        text = (store.path / MANIFEST).read_bytes()
    is_current = msgspec.json.decode(text, type=Manifest) == store.manifest
    document: JsonObject = msgspec.json.decode(text if is_current else msgspec.json.encode(store.manifest))
    return document


def _follow(files: list[JsonObject], old_files: list[JsonObject], known: type[msgspec.Struct]) -> None:
    by_content: dict[str, list[JsonObject]] = {}
    for old in old_files:
        by_content.setdefault(old["sha256"], []).append(old)
    agreed = {sha256: _agreed(alike, known) for sha256, alike in by_content.items()}
    for file in files:
        file |= agreed.get(file["sha256"], {})


def _agreed(entries: Sequence[JsonObject], known: type[msgspec.Struct]) -> JsonObject:
    first = _unknown(entries[0], known) if entries else {}
    return {key: value for key, value in first.items() if all(key in e and is_same(e[key], value) for e in entries)}


def _unknown(entry: JsonObject, known: type[msgspec.Struct]) -> JsonObject:
    return {key: value for key, value in entry.items() if key not in known.__struct_fields__}


def is_same(first: Any, second: Any) -> bool:
    """As JSON, in which true is not 1."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)
