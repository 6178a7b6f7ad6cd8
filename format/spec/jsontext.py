"""JSON as SPEC.md defines it: only the texts that every parser reads alike."""

import json
from typing import Any

import msgspec

JSON_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"an object repeats the key {key!r}")
        seen.add(key)


_KEYS = json.JSONDecoder(object_pairs_hook=_refuse_repeats)


def parse_json(text: bytes) -> Any:
    """msgspec refuses NaN and lone surrogates, but only the standard parser shows a repeated key."""
    value = msgspec.json.decode(text)
    if b"{" in text:
        _KEYS.decode(text.decode())
    return value
