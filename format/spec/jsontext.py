"""JSON as SPEC.md defines it: only the texts that every parser reads alike."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ..errors import ShardsetError, StrPath

JSON_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)
MAX_DEPTH = 64

_PARSER_LIMITS = (RecursionError, msgspec.ValidationError)  # with no schema, only a number's range can be invalid
_MINUS_ZERO = re.compile(rb"-0\s*[,\]}]")
_NUMBER = re.compile(rb"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|[0-9.eE+-]+|.', re.DOTALL)


def past_limits(path: StrPath, field: str | None = None) -> ShardsetError:
    """For JSON that is valid, but that a reader may refuse."""
    holder = "holds" if field is None else f"field {field!r} holds"
    found = f"{holder} JSON that is too deep for this reader, or has a number too large for it."
    return ShardsetError(
        f"{found} Write it again within {MAX_DEPTH} levels and the range of an F64.", path, field=field
    )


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


def outline_json(text: bytes) -> Any:
    """Like `parse_json`, but it refuses no JSON text, so the result is for checking alone.

    A number past an F64 may come back as 1e308, and a list or object below MAX_DEPTH levels as an empty list. `-0` is
    a float, and so not a count.
    """
    if not _MINUS_ZERO.search(text):
        with suppress(*_PARSER_LIMITS):
            return parse_json(text)
    *_, whole = map(parse_json, _shallow_texts(text))
    return whole


def is_json(text: bytes) -> bool:
    with suppress(*JSON_ERRORS):
        outline_json(text)
        return True
    return False


def _shallow_texts(text: bytes) -> Iterator[bytes]:
    """Cut a text at every MAX_DEPTH levels, the innermost first. It is JSON exactly if all of these are."""
    unfinished, depth = [bytearray()], 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in b"[{":
            if depth > 0 and depth % MAX_DEPTH == 0:
                unfinished[-1] += b"[]"
                unfinished.append(bytearray())
            depth += 1
        unfinished[-1] += _stand_in(token)
        if token in b"]}":
            depth -= 1
            if depth > 0 and depth % MAX_DEPTH == 0:
                yield bytes(unfinished.pop())
    yield from map(bytes, reversed(unfinished))


def _stand_in(token: bytes) -> bytes:
    if _NUMBER.fullmatch(token) and math.isinf(float(token)):
        return b"1e308"
    return b"-0.0" if token == b"-0" else token
