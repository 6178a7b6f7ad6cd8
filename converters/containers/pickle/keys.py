"""A tree's keys are text, so any other key of a pickled dict becomes the text that Python prints for it."""

from typing import Any

import numpy as np

from ....format import ShardsetError
from ..values import plain, text_or_bytes, types_in


def fill(target: dict[str, Any], keys: list[Any], values: list[Any]) -> dict[str, Any]:
    expected = dict.__len__(target) + len(keys)
    for key, value in zip(keys, values, strict=True):
        target[key if type(key) is str else _key_text(key)] = value
    if len(target) != expected:
        raise ShardsetError("a dict has two keys with the same name.")
    return target


def _key_text(key: Any) -> str:
    if type(key) in (tuple, list):  # A list here was a frozenset.
        types_in(key)
    key = _printable(key)
    return str(text_or_bytes(key) if type(key) is bytes else key)


def _printable(key: Any) -> Any:
    key = plain(key)
    if type(key) in (tuple, list):
        return tuple(map(_printable, key))
    if type(key) is dict:  # The only one that can have been a key.
        return complex(**key)
    if key is None or isinstance(key, str | bytes | int | float | complex | np.generic):
        return key.item() if isinstance(key, np.integer | np.bool_) else key
    raise TypeError
