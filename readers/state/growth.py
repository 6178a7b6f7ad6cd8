"""Shows that a state was saved on the first items of a dataset that has grown, by the history in its manifest."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..store_reader import StoreReader
from .identity import Difference, differences


def grown_from(reader: object, saved: Mapping[str, Any]) -> int | None:
    """The items that the reader's dataset had when it had the saved identity, if it has more now."""
    if not isinstance(reader, StoreReader) or not isinstance(data := saved.get("data"), Mapping):
        return None
    earlier = (past for past in reader.store.manifest.history if past.items < len(reader.store))
    return next((past.items for past in earlier if any(d and data.get(n) == d for n, d in past.digests.items())), None)


def growth(reader: StoreReader, items: int) -> str:
    return f"{reader.store.path} has grown from {items:,} items to {len(reader.store):,}"


def changed(reader: object, saved: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[Difference]:
    """How a saved identity differs from `ours`, which is that of the reader as of the items that it has grown from."""
    if not isinstance(reader, StoreReader) or (items := grown_from(reader, saved)) is None:
        return differences(saved, ours)
    ours = {**ours, "data": _digests(reader, items), "subset": _subset(reader.as_of(items), saved.get("subset"))}
    read = {name: digest for name, digest in saved["data"].items() if name in reader.fields}
    return differences({**saved, "data": read or saved["data"]}, ours)


def _digests(reader: StoreReader, items: int) -> dict[str, str | None]:
    """None for a field whose first items are not known to be what they were."""
    digests = next(past.digests for past in reversed(reader.store.manifest.history) if past.items == items)
    return {name: digests.get(name) or None for name in reader.store.fields}


def _subset(reader: StoreReader, saved: Any) -> str:
    """Once any item is too short for Crops, it lists those that it keeps, which gives them another fingerprint."""
    is_whole = len(reader.selection) == len(reader.chosen) and reader.chosen.fingerprint() == saved
    return (reader.chosen if is_whole else reader.selection).fingerprint()
