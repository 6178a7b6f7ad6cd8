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
    """Whether each item is held out. Those that an append or a merge has added are split as they would be alone."""
    if not store.manifest.additions:
        return _held(0, len(items), fraction, seed)
    additions = np.searchsorted(store.manifest.additions, items, "right")
    runs = itertools.pairwise([0, *np.cumsum(np.bincount(additions, minlength=1)).tolist()])
    held = np.empty(len(items), bool)
    held[np.argsort(additions, kind="stable")] = np.concatenate([_held(*run, fraction, seed) for run in runs])
    return held


def _held(first: int, stop: int, fraction: float, seed: int) -> Array:
    """The same for one addition, which has the items from `first` to `stop` of those that are split."""
    held = np.zeros(stop - first, bool)
    if not 0 < (count := round(len(held) * fraction)) < len(held):
        count = round(stop * fraction) - round(first * fraction)  # too few to split alone, so additions take turns
    held[permute(np.arange(count), len(held), derive(0, seed))] = True
    return held
