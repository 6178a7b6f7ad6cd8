"""What `shardset info` reports, from the manifest and the index alone, in bounded memory."""

from typing import Any

import msgspec
import numpy as np

from ..dtypes import DTYPES
from ..spec.pages import by_checksum
from .field import SCAN_ITEMS, Field
from .store import Store

_PERCENTILES = (5, 25, 50, 75, 95, 99)
_BINS = 8


def summarize(store: Store) -> dict[str, Any]:
    """A description of a dataset as plain JSON data."""
    lengths: dict[object, dict[str, Any]] = {}
    fields = {}
    for name, field in store.fields.items():
        shared, absent = (field.offsets, field.presence, field.max_length), _absent(field)
        if shared not in lengths:
            lengths[shared] = _lengths(field, absent)
        fields[name] = {
            "type": field.describe(),
            "kind": field.kind,
            "dtype": field.dtype.name,
            "shape": list(field.shape),
            "stored": list(dict.fromkeys(DTYPES[shard.dtype].name for shard in field.values.shards)),
            "rows": field.rows,
            "shards": len(field.values.shards),
            "bytes": sum(shard.size for shard in field.values.shards),
            "absent": absent,
            "lengths": lengths[shared],
        }
    return {
        "items": len(store),
        "bytes": store.nbytes,
        "page_sums": _summed(store),
        "fields": fields,
        "parts": [msgspec.structs.asdict(part) for part in store.parts],
        "attachments": [file.name for file in store.manifest.attachments],
        "metadata": store.metadata,
    }


def _summed(store: Store) -> str:
    """Which of the shards have page sums: "all", "some" or "none"."""
    served = by_checksum(store.manifest.page_sums)
    found = {shard.sha256 in served for shard in store.manifest.shards()}
    return "all" if all(found) else "some" if any(found) else "none"


def _absent(field: Field) -> int:
    if field.presence is None:
        return 0
    chunks = (field.presence.read(at, min(field.items, at + SCAN_ITEMS)) for at in range(0, field.items, SCAN_ITEMS))
    return field.items - sum(int(np.count_nonzero(chunk)) for chunk in chunks)


def _lengths(field: Field, absent: int) -> dict[str, Any]:
    """Of the values that are present. Percentiles are exact: n rows allow only about sqrt(2n) distinct lengths."""
    values, counts = np.zeros(1, np.int64), np.array([-absent])
    for _, lengths in field.scan() if field.min_length < field.max_length else ():
        seen, times = np.unique(lengths, return_counts=True)
        values, where = np.unique(np.concatenate([values, seen]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([counts, times])).astype(np.int64)
    values, counts, most = values[counts > 0], counts[counts > 0], field.max_length
    if len(values) < 2:
        return {"min": most, "max": most, "percentiles": {f"p{p}": most for p in _PERCENTILES}, "histogram": []}
    least, ranks = (
        int(values[0]),
        np.searchsorted(np.cumsum(counts), [-(-counts.sum() * p // 100) for p in _PERCENTILES]),
    )
    width = -(-(most - least + 1) // _BINS)
    bins = np.bincount((values - least) // width, counts).astype(np.int64).tolist()
    return {
        "min": least,
        "max": most,
        "percentiles": {f"p{p}": int(values[rank]) for p, rank in zip(_PERCENTILES, ranks, strict=True)},
        "histogram": [[least + i * width, min(most, least + (i + 1) * width - 1), n] for i, n in enumerate(bins)],
    }
