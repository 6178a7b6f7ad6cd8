"""Puts the fields of datasets with the same items side by side. Values and index are linked, and never rewritten."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ..commit.history import with_other_fields
from ..commit.linking import joined_metadata, link_attachments, link_field
from ..commit.revision import require_current
from ..commit.staging import Stage
from ..commit.sums import sums_for
from ..commit.unknown_keys import Homes, with_own_keys
from ..errors import StrPath, UsageError, os_errors, require_bool
from ..read.store import Store
from .editing import check_names
from .matching import check_same_count, check_same_parts


def join(
    sources: Iterable[StrPath | Store] | Mapping[str, StrPath | Store],
    dest: StrPath,
    *,
    overwrite: bool = False,
    check_parts: bool = True,
) -> None:
    """Make a dataset whose item i has the fields of each source's item i. A dict's keys prefix them: "key/field".

    Sources are refused if their parts show that they hold other items, unless `check_parts` is off. The result has
    the parts of the first source that has any. Metadata and attachments are joined as `merge` does it.
    """
    require_bool("check_parts", check_parts)
    keyed = _keyed(sources)
    with Stage(dest, overwrite) as stage, os_errors(dest, "write the dataset"):
        stores = {key: source if isinstance(source, Store) else Store(source) for key, source in keyed.items()}
        listed = list(stores.values())
        require_current(listed, stage.root)
        base = next((store for store in listed if store.parts), listed[0])
        for store in listed:
            check_same_count(base, store)
            if check_parts:
                check_same_parts(base, store)
        _commit(stage, stores, base)


def _commit(stage: Stage, stores: Mapping[str | int, Store], base: Store) -> None:
    """The items and parts are those of `base`."""
    listed, homes = list(stores.values()), _homes(stores, stage.root)
    metadata, joined = joined_metadata(listed)
    manifest = msgspec.structs.replace(
        base.manifest,
        fields=tuple(link_field(stage, name, store.fields[old]) for name, (store, old) in homes.items()),
        attachments=tuple(link_attachments(stage, stores).values()),
        metadata=metadata,
        joined_metadata=joined,
        history=(),
        converted=with_other_fields(base, homes),
    )
    manifest = msgspec.structs.replace(manifest, page_sums=sums_for(stage, manifest.shards(), listed))
    stage.commit(manifest, with_own_keys(manifest, homes, base))


def _keyed(sources: Any) -> dict[str | int, StrPath | Store]:
    if isinstance(sources, str | os.PathLike | Store):
        raise UsageError(f"join takes a list or a dict of datasets, not the one {sources!r}.")
    if isinstance(sources, Mapping) and not all(isinstance(key, str) for key in sources):
        raise UsageError(f"join's keys become prefixes of names, so they are text, not {list(sources)!r}.")
    if not (keyed := dict(sources.items() if isinstance(sources, Mapping) else enumerate(sources))):
        raise UsageError("join needs at least one dataset.")
    return keyed


def _homes(stores: Mapping[str | int, Store], dest: StrPath) -> Homes:
    homes: dict[str, tuple[Store, str]] = {}
    for key, store in stores.items():
        for old in store.fields:
            name = f"{key}/{old}" if key and isinstance(key, str) else old
            if name in homes:
                advice = 'Give them prefixes: join({"input": a, "target": b}, ...), or --prefix for each dataset.'
                raise UsageError(f"has a field {name!r}, and so has {homes[name][0].path}. {advice}", store.path)
            homes[name] = store, old
    check_names(homes, dest)
    return homes
