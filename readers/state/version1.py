"""Rewrites a state of version 1, which release 0.1.0 saved, as one of version 2.

Such a run had no jitter. Its Mix had the same counts in every epoch, and went through them in the loader's order.
"""

import json
from collections.abc import Mapping
from typing import Any

from ..kinds.mix import Mix
from ..store_reader import StoreReader
from .sources import InnerBlend


def upgraded(state: Mapping[str, Any], reader: object) -> dict[str, Any]:
    flat, digests = dict(state["fingerprint"]), _field_digests(reader)
    fingerprint = {name: value for name, value in flat.items() if not name.startswith("source ")}
    new = {**state, "version": 2, "order": flat["order"].split()[0], "jitter": 0, "fingerprint": fingerprint}
    if "data" in flat:
        fingerprint["data"] = digests.get(flat["data"], flat["data"])
    if _counts(flat, "") or flat.get("max_rows"):
        new["since"] = [state["epoch"] + bool(state["position"]), 0]
    if (counts := _counts(flat, "")) is not None:
        mix, inner = _identity(flat, "", digests, reader), _inner_blend(flat, "")["inner"]
        fingerprint["reader"] = "Mix"
        cursors = InnerBlend(counts, [None] * len(counts)).blend().cursors(state["epoch"], state["position"])
        sources = [
            {"identity": mix["sources"][n], "fraction": mix["weights"][n], "weight": count, "inner": inner[n]}
            | {"salt": n, "place": n, "cursor": cursors[n]}
            for n, count in enumerate(counts)
        ]
        new["blend"] = {"sources": sources, "length": sum(counts), "nearest": False}
    return new


def _identity(flat: dict[str, Any], prefix: str, digests: dict[str, Any], reader: object) -> dict[str, Any]:
    """`reader` is the one that stands at this place now, if any does."""
    if (counts := _counts(flat, prefix)) is None:
        data = flat[f"{prefix}data"]
        return {"data": digests.get(data, data), "reader": flat[f"{prefix}reader"], "subset": flat[f"{prefix}subset"]}
    length, readers = sum(counts), dict(enumerate(reader.readers if isinstance(reader, Mix) else ()))
    weights = reader.identity()["weights"] if isinstance(reader, Mix) and len(readers) == len(counts) else None
    if not weights or any(abs(weight * length - count) >= 1 for weight, count in zip(weights, counts, strict=True)):
        weights = [count / length for count in counts]  # today's weights would not round to these counts
    sources = [_identity(flat, f"{prefix}source {n} ", digests, readers.get(n)) for n in range(len(counts))]
    return {"reader": "Mix", "samples": length, "weights": weights, "sources": sources}


def _inner_blend(flat: dict[str, Any], prefix: str) -> Any:
    counts = _counts(flat, prefix)
    return counts and {
        "counts": counts,
        "inner": [_inner_blend(flat, f"{prefix}source {n} ") for n in range(len(counts))],
    }


def _counts(flat: dict[str, Any], prefix: str) -> list[int] | None:
    head, _, counts = flat.get(f"{prefix}reader", "").partition("=")
    return json.loads(counts.removesuffix(")")) if head == "Mix(counts" else None


def _field_digests(reader: object) -> dict[str, dict[str, str]]:
    """By the fingerprint that a dataset had, before it grew or gained a field: its fields' digests then."""
    if isinstance(reader, Mix):
        return {old: new for source in reader.readers for old, new in _field_digests(source).items()}
    if not isinstance(reader, StoreReader):
        return {}
    fields = [(name, field.digest) for name, field in reader.store.fields.items()]
    present = {old: dict(fields[:count]) for count, old in enumerate(reader.store.fingerprints(), 1)}
    return {past.fingerprint: past.digests for past in reader.store.manifest.history} | present
