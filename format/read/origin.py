"""What a conversion has noted in a dataset's metadata. The same keys mean nothing where a user has put them."""

from typing import Any

from .store import Store


def is_unsplit(store: Store) -> bool:
    """Whether some items are whole files of tokens, and not documents."""
    has_such_part = any(part.stop - part.start == 1 for part in store.parts)
    return any(value is True for value in _noted(store, "unsplit")) and has_such_part


def is_split(store: Store) -> bool:
    """Whether streams of tokens were cut into documents."""
    return any(type(value) is int for value in _noted(store, "split_after"))


def _noted(store: Store, key: str) -> list[Any]:
    """A key's values, which merging may have made several. A conversion leaves its record, and a part for each file."""
    records = _flat(store.metadata.get("conversion"))
    is_converted = store.parts and any(
        isinstance(each, dict) and {"kind", "sources"} <= each.keys() for each in records
    )
    return _flat(store.metadata.get(key)) if is_converted else []


def _flat(value: Any) -> list[Any]:
    return [leaf for entry in value for leaf in _flat(entry)] if isinstance(value, list) else [value]
