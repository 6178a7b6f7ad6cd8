"""Which items `split` holds out. An item's side never depends on what is added to the dataset after it."""

import hashlib
import itertools
import json
from typing import Any

import numpy as np

from ..format import Field, ShardsetError, Store, UsageError
from ..format.dtypes import Array, Ints
from ..format.read.field import Take
from .sampling.shuffle import derive, permute
from .selection import Selection, item_dtype


def split(
    store: Store, selection: Selection, fraction: float, seed: int, by: str | None, take: Take
) -> tuple[Array, Array]:
    """The items that are kept, and those that are held out."""
    dtype = item_dtype(store)
    items = np.concatenate([np.zeros(0, dtype), *(chunk.astype(dtype) for chunk in selection.chunks())])
    if by is None:
        once = _distinct(items)
        held = np.isin(items, once[_by_addition(store, once, fraction, seed)])
    else:
        hashes = (derive(0, seed, _values(store.field(by), chunk, take)) for chunk in selection.chunks())
        held = np.concatenate([np.zeros(0, bool), *(hashed < np.uint64(fraction * 2**64) for hashed in hashes)])
    if held.all() or not held.any():
        what = f"{len(items):,} items" if by is None else f"the values of {by!r}, with seed {seed},"
        raise UsageError(f"{fraction} of {what} leaves one side of the split empty.", store.path)
    return items[~held], items[held]


def _distinct(items: Array) -> Array:
    """Each item where it first stands, so that one selected twice stays on one side. Rising items need no sort."""
    return items if (items[1:] > items[:-1]).all() else items[np.sort(np.unique(items, return_index=True)[1])]


def _by_addition(store: Store, items: Array, fraction: float, seed: int) -> Array:
    """Each run of items that `merge` has added is split as it would be alone."""
    additions = np.searchsorted(store.manifest.additions, items, "right") if store.manifest.additions else None
    places = None if additions is None else np.argsort(additions, kind="stable")
    ends = [len(items)] if additions is None else np.cumsum(np.bincount(additions)).tolist()
    held = np.zeros(len(items), bool)
    for first, stop in itertools.pairwise([0, *ends]):
        if not 0 < (count := round((stop - first) * fraction)) < stop - first:
            count = round(stop * fraction) - round(first * fraction)  # too few to split alone, so they take turns
        chosen = first + permute(np.arange(count), stop - first, derive(0, seed))
        held[chosen if places is None else places[chosen]] = True
    return held


def _values(field: Field, items: Ints, take: Take) -> Ints:
    """A number for each item's value, which does not depend on how wide a type holds it."""
    start, count = field.spans(items, take)
    if not (present := field.present(items, count, take)).all():
        item = items[present.argmin()]
        problem = f"item {item:,} has no value for {field.name!r} to split by. Leave it out with items=."
        raise ShardsetError(problem, field.root, item=item, field=field.name)
    if not field.shape and field.dtype.kind in "iub":
        return take(field.values, start, 1)[:, 0].astype(np.int64)
    return np.array([_digest(field.read(item)) for item in items.tolist()], np.int64)


def _digest(value: Any) -> int:
    if isinstance(value, np.ndarray):
        value = str((value + 0).tolist())  # adding 0 makes 0.0 of -0.0
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)
