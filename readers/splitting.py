"""Which items `split` holds out. An item's side never depends on what is added to the dataset after it."""

import itertools

import numpy as np

from ..format import Store, UsageError
from ..format.dtypes import Array
from ..format.read.field import Take
from .groups import group_numbers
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
        hashes = (derive(0, seed, group_numbers(store.field(by), chunk, take)) for chunk in selection.chunks())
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
