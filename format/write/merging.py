"""New datasets from old ones' shards, which are linked and never rewritten. Only the index is built anew."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from ..dtypes import Ints
from ..errors import BadValue, ShardsetError, StrPath, UsageError, located, os_errors, require_bool
from ..read.field import Field, take_run
from ..read.store import Store
from ..spec.header import data_start, open_listed
from ..spec.manifest import MAX_FIELDS, Attachment, Part, Shard, Shards, read_manifest
from . import index
from .recorder import FieldRecorder
from .shards import SHARD_SIZE, SUFFIX, shard_label
from .staging import Stage, stored_name
from .unknown_keys import is_same, with_unknown_keys
from .value_types import ValueType, unify
from .writer import plain_metadata


def merge(
    sources: Iterable[StrPath | Store],
    path: StrPath,
    *,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    attachments: Mapping[str, StrPath | bytes] | None = None,
    parts: Iterable[Part] | None = None,
    as_one: bool = False,
) -> None:
    """Join datasets, in order. A field that only some have is absent from the others' items.

    `metadata` and `parts` replace the sources' own, and `attachments` adds to theirs. Otherwise nothing is dropped: a
    metadata key on which sources differ gets a list of their values, and where attachments of one name differ, the
    later ones are called "<source's number>/<name>". The result records where each source begins, so that a reader's
    `split` treats each by itself, unless they are merged `as_one`. Shards that have no page sums are read once,
    checked against their SHA-256, and given them.
    """
    if isinstance(sources, str | os.PathLike | Store):
        raise UsageError(f"merge takes a list of datasets, not the one {sources!r}.")
    require_bool("as_one", as_one)
    with Stage(path, overwrite) as stage, os_errors(path, "write the dataset"):
        # Opened under the lock, so that appending to a dataset can't undo another job's append.
        stores = [source if isinstance(source, Store) else Store(source) for source in sources]
        _require_current(stores, stage.root)
        names = dict.fromkeys(name for store in stores for name in store.fields)
        if len(names) > MAX_FIELDS:
            raise ShardsetError(f"the datasets have {len(names):,} fields in all; the limit is {MAX_FIELDS:,}.", path)
        drafts = [_join(stage, name, stores) for name in names]
        attached = _link_attachments(stage, stores)
        attached |= {name: stage.attach(source, name) for name, source in (attachments or {}).items()}
        metadata, joined = _joined_metadata(stores) if metadata is None else (plain_metadata(metadata), ())
        all_parts = _shifted_parts(stores) if parts is None else parts
        manifest = index.described(stage, sum(map(len, stores)), drafts, all_parts, attached.values(), metadata, stores)
        manifest = msgspec.structs.replace(
            manifest, additions=() if as_one else _additions(stores), joined_metadata=joined
        )
        stage.commit(manifest, with_unknown_keys(manifest, stores, same_parts=parts is None))


def resplit(
    source: StrPath | Store,
    path: StrPath,
    *,
    lengths: Mapping[str, Iterable[Ints]],
    parts: Iterable[Part] = (),
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Cut the same rows into other items. `lengths` gives every field's new lengths, in chunks."""
    store = source if isinstance(source, Store) else Store(source)
    if lengths.keys() != store.fields.keys():
        raise UsageError(f"resplit needs lengths for {list(store.fields)}, not for {list(lengths)}.", store.path)
    with Stage(path, overwrite) as stage, os_errors(path, "write the dataset"):
        _require_current([store], stage.root)
        cuts = {name: _recut(stage, field, lengths[name]) for name, field in store.fields.items()}
        counts = {name: count for name, (count, _) in cuts.items()}
        if len(set(counts.values())) > 1:
            raise ShardsetError(f"the fields would have different numbers of items: {counts}.", store.path)
        drafts, attached = [draft for _, draft in cuts.values()], _link_attachments(stage, [store])
        metadata, joined = _joined_metadata([store]) if metadata is None else (plain_metadata(metadata), ())
        items = max(counts.values(), default=0)
        manifest = index.described(stage, items, drafts, parts, attached.values(), metadata, [store])
        stage.commit(msgspec.structs.replace(manifest, joined_metadata=joined))


def _require_current(stores: Sequence[Store], root: Path) -> None:
    for store in stores:
        if store.path == root.resolve() and read_manifest(root) != store.manifest:
            raise ShardsetError(
                "has changed since this Store of it was opened, and writing over it would undo that change. "
                "Pass its path instead of the Store.",
                root,
            )


def _join(stage: Stage, name: str, stores: Sequence[Store]) -> index.Draft:
    fields = [store.fields[name] for store in stores if name in store.fields]
    # A field that no item has was only declared, and says nothing about the others.
    used = [field for field in fields if field.max_length or any(r[:, 0].any() for r in _records(field))]
    joined = _type((used or fields)[0])
    for field in used:
        try:
            joined = unify(joined, _type(field))
        except ShardsetError as error:
            raise BadValue(error.problem, field.root, field=name) from None

    def records() -> Iterator[Ints]:
        with_values = set(used)
        for store in stores:
            field = store.fields.get(name)
            yield from (
                _records(field) if field in with_values else [index.repeated([0] * (1 + joined.rank), len(store))]
            )

    return index.Draft(name, joined, _link_values(stage, name, used), records, (used or fields)[0].shape)


def _recut(stage: Stage, field: Field, lengths: Iterable[Ints]) -> tuple[int, index.Draft]:
    if field.kind != "array" or field.shapes is not None or not field.shape:
        raise UsageError(f"{field!r} is not a stream of rows, so it can't be cut into other items.", field.root)
    recorder, count, rows = FieldRecorder(stage, field.name, _type(field), SHARD_SIZE), 0, 0
    for chunk in map(np.asarray, lengths):
        with located(field.root, field=field.name):
            records = index.ragged(chunk, field.row_shape)
        recorder.extend(count, np.empty(0), records, field.row_shape)
        count, rows = count + len(chunk), rows + int(chunk.sum())
    if rows != field.rows:
        raise ShardsetError(f"field {field.name!r} has {field.rows:,} rows, but lengths of {rows:,}.", field.root)
    return count, dataclasses.replace(recorder.finish(count), values=_link_values(stage, field.name, [field]))


def _type(field: Field) -> ValueType:
    return ValueType(field.kind, field.dtype, len(field.shape), len(field.values) > 0)


def _records(field: Field) -> Iterator[Ints]:
    if field.offsets is field.shapes is field.presence is None:
        yield index.repeated([1, *(field.max_length if size is None else size for size in field.shape)], field.items)
        return
    for items, lengths in field.scan():
        present = field.present(items, lengths, take_run)
        yield np.column_stack([present, field.dims(items, lengths, present, take_run)])


def _link_values(stage: Stage, name: str, fields: Iterable[Field]) -> Shards:
    linked: list[Shard] = []
    for root, shard in ((field.root, shard) for field in fields for shard in field.values.shards if shard.count):
        with open_listed(root, shard) as file:
            data_start(file, shard)
        path = stored_name("shards", shard_label(name, len(linked)), shard.sha256, SUFFIX)
        stage.link(Path(file.name), path)
        linked.append(msgspec.structs.replace(shard, path=path))
    return tuple(linked)


def _link_attachments(stage: Stage, stores: Sequence[Store]) -> dict[str, Attachment]:
    attached: dict[str, Attachment] = {}
    for number, store in enumerate(stores):
        for file in store.manifest.attachments:
            name = file.name
            while name in attached and attached[name].sha256 != file.sha256:
                name = f"{number}/{name}"
            if name not in attached:
                parsed = PurePosixPath(file.name)
                path = stored_name("attachments", parsed.stem, file.sha256, parsed.suffix)
                with open_listed(store.path, file) as opened:
                    stage.link(Path(opened.name), path)
                attached[name] = Attachment(name, path, file.size, file.sha256)
    return attached


def _shifted_parts(stores: Sequence[Store]) -> Iterator[Part]:
    for store, first in zip(stores, itertools.accumulate(map(len, stores), initial=0), strict=False):
        yield from (Part(part.name, first + part.start, first + part.stop, part.metadata) for part in store.parts)


def _additions(stores: Sequence[Store]) -> tuple[int, ...]:
    firsts = list(itertools.accumulate(map(len, stores), initial=0))
    starts = {first + at for store, first in zip(stores, firsts, strict=False) for at in (0, *store.manifest.additions)}
    return tuple(sorted(starts - {0, firsts[-1]}))


def _joined_metadata(stores: Sequence[Store]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The metadata, and its keys that list several sources' values. A later merge extends those lists."""
    metadata, joined = {}, list[str]()
    for key in dict.fromkeys(key for store in stores for key in store.metadata):
        values = [value for store in stores if key in store.metadata for value in _values_of(store, key)]
        if all(is_same(value, values[0]) for value in values):
            metadata[key] = values[0]
        else:
            metadata[key], joined = values, [*joined, key]
    return metadata, tuple(joined)


def _values_of(store: Store, key: str) -> list[Any]:
    value = store.metadata[key]
    return value if key in store.manifest.joined_metadata and isinstance(value, list) and value else [value]
