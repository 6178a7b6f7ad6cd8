"""From the options `weights`, `balance` and `samples` to each sample's quota of an epoch."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch

from ...format import UsageError
from ...format.dtypes import Array, Ints
from ..groups import group_numbers
from ..kinds.crops import Crops
from ..kinds.items import Items
from ..options import whole_number
from ..sampling.quotas import Quotas


class Weighting(NamedTuple):
    quotas: Quotas
    size: int
    digest: str


def weighting(reader: object, weights: Any, balance: Any, samples: Any, seed: int) -> Weighting | None:
    if weights is None and balance is None and samples is None:
        return None
    if not isinstance(reader, Items | Crops):
        raise UsageError(
            f"weights=, balance= and samples= draw whole items, for Items and Crops, not for {type(reader).__name__}. "
            "Other samples are weighed by a Mix's own weights: give it a reader for each share, with items= or parts=."
        )
    size = len(reader) if samples is None else whole_number("samples", samples)
    shares = np.ones(len(reader)) if weights is None else _of_samples(reader, weights)
    if not shares.any():
        raise UsageError(f"Nothing can be drawn: none of the {len(reader):,} samples has a weight.", reader.store.path)
    shares, groups = shares / shares.max(), None if balance is None else _groups(reader, balance)
    if groups is not None:
        totals = np.bincount(groups, shares)
        shares /= np.where(totals > 0, totals, 1)[groups]
    quotas = shares * (size / np.cumsum(shares)[-1])  # `sum` may round another way on another CPU
    return Weighting(Quotas(quotas, groups, size, seed), size, hashlib.sha256(quotas.data).hexdigest()[:16])


def _of_samples(reader: Items | Crops, weights: Any) -> Array:
    store = reader.store
    numbers = np.asarray(weights.detach().cpu().double() if isinstance(weights, torch.Tensor) else weights)
    if numbers.dtype.kind not in "biuf" or numbers.shape != (len(store),):
        raise UsageError(
            f"weights= takes a number for each of the store's {len(store):,} items, also for those that the reader "
            f"leaves out, not {numbers.dtype.name} of shape {list(numbers.shape)}.",
            store.path,
        )
    items = reader.selection.items(np.arange(len(reader)))
    chosen: Array = numbers[items].astype(np.float64)
    if (bad := ~(np.isfinite(chosen) & (chosen >= 0))).any():
        item = int(items[bad.argmax()])
        raise UsageError(
            f"item {item:,} has the weight {numbers[item]}, but 0 or more is needed.", store.path, item=item
        )
    return chosen


def _groups(reader: Items | Crops, name: Any) -> Ints:
    if not isinstance(name, str):
        raise UsageError(f"balance= names the field whose values are to weigh the same, and can't be {name!r:.80}.")
    field = reader.store.field(name)
    numbers = np.concatenate([group_numbers(field, items, reader.take) for items in reader.selection.chunks()])
    return np.unique(numbers, return_inverse=True)[1]
