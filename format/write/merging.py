"""New datasets from old ones' shards, which are linked and never rewritten. Only the index is built anew."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ..commit.linking import joined_metadata, link_attachments, link_field, link_values
from ..commit.revision import require_current
from ..commit.staging import Stage
from ..commit.unknown_keys import with_unknown_keys
from ..dtypes import Ints
from ..errors import ShardsetError, StrPath, UsageError, located, os_errors, require_bool
from ..read.field import Field
from ..read.store import Store
from ..spec.manifest import MAX_FIELDS, FieldEntry, Part
from . import index
from .recorder import FieldRecorder
from .shards import SHARD_SIZE
from .stretches import Stretch, stacked, type_of
from .values import plain_metadata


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
        require_current(stores, stage.root)
        names = dict.fromkeys(name for store in stores for name in store.fields)
        if len(names) > MAX_FIELDS:
            raise ShardsetError(f"the datasets have {len(names):,} fields in all; the limit is {MAX_FIELDS:,}.", path)
        drafts = [_join(stage, name, stores) for name in names]
        attached = link_attachments(stage, dict(enumerate(stores)))
        attached |= {name: stage.attach(source, name) for name, source in (attachments or {}).items()}
        metadata, joined = joined_metadata(stores) if metadata is None else (plain_metadata(metadata), ())
        all_parts = _shifted_parts(stores) if parts is None else parts
        manifest = index.described(stage, sum(map(len, stores)), drafts, all_parts, attached.values(), metadata, stores)
        manifest = msgspec.structs.replace(
            manifest, additions=() if as_one else _additions(stores), joined_metadata=joined
        )
        if len(stores) == 1 and parts is None:  # a copy, which `verify` still takes
            manifest = msgspec.structs.replace(manifest, converted=stores[0].manifest.converted)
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
        require_current([store], stage.root)
        cuts = {name: _recut(stage, field, lengths[name]) for name, field in store.fields.items()}
        counts = {name: count for name, (count, _) in cuts.items()}
        if len(set(counts.values())) > 1:
            raise ShardsetError(f"the fields would have different numbers of items: {counts}.", store.path)
        drafts, attached = [draft for _, draft in cuts.values()], link_attachments(stage, {0: store})
        metadata, joined = joined_metadata([store]) if metadata is None else (plain_metadata(metadata), ())
        items = max(counts.values(), default=0)
        manifest = index.described(stage, items, drafts, parts, attached.values(), metadata, [store])
        stage.commit(msgspec.structs.replace(manifest, joined_metadata=joined))


def _join(stage: Stage, name: str, stores: Sequence[Store]) -> index.Draft | FieldEntry:
    if len(stores) == 1:  # Its index is right as it is.
        return link_field(stage, name, stores[0].fields[name])
    fields = [store.fields.get(name) for store in stores]
    stretches = [Stretch.of(field, len(store)) for field, store in zip(fields, stores, strict=True)]
    return stacked(name, stretches, link_values(stage, name, filter(None, fields)))


def _recut(stage: Stage, field: Field, lengths: Iterable[Ints]) -> tuple[int, index.Draft]:
    if field.kind != "array" or field.shapes is not None or not field.shape:
        raise UsageError(f"{field!r} is not a stream of rows, so it can't be cut into other items.", field.root)
    recorder, count, rows = FieldRecorder(stage, field.name, type_of(field), SHARD_SIZE), 0, 0
    for chunk in map(np.asarray, lengths):
        with located(field.root, field=field.name):
            records = index.ragged(chunk, field.row_shape)
        recorder.extend(count, np.empty(0), records, field.row_shape)
        count, rows = count + len(chunk), rows + int(chunk.sum())
    if rows != field.rows:
        raise ShardsetError(f"field {field.name!r} has {field.rows:,} rows, but lengths of {rows:,}.", field.root)
    return count, dataclasses.replace(recorder.finish(count), values=link_values(stage, field.name, [field]))


def _shifted_parts(stores: Sequence[Store]) -> Iterator[Part]:
    for store, first in zip(stores, itertools.accumulate(map(len, stores), initial=0), strict=False):
        yield from (Part(part.name, first + part.start, first + part.stop, part.metadata) for part in store.parts)


def _additions(stores: Sequence[Store]) -> tuple[int, ...]:
    firsts = list(itertools.accumulate(map(len, stores), initial=0))
    starts = {first + at for store, first in zip(stores, firsts, strict=False) for at in (0, *store.manifest.additions)}
    return tuple(sorted(starts - {0, firsts[-1]}))
