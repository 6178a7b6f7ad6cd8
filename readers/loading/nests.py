"""Reaches the tensors in whatever a transform makes of a batch."""

import copy
import dataclasses
from collections import UserString
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

_FLAT = (str, bytes, bytearray, memoryview, range, UserString)  # sequences that can hold no tensor


def map_tensors(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of any mappings, sequences and dataclasses, with `function` applied to the tensors in them.

    As in torch's pinning, whatever has a `pin_memory` method counts as a tensor. What holds none is not copied.
    """
    if hasattr(type(value), "pin_memory"):
        return function(value)
    old = _members(value)
    new = {place: map_tensors(member, function) for place, member in old.items()}
    return value if all(new[place] is old[place] for place in old) else _rebuilt(value, new)


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, _FLAT):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _rebuilt(value: Any, members: dict[Any, Any]) -> Any:
    """Copying, where that is possible, keeps a container's other attributes and runs no constructor twice."""
    if isinstance(value, MutableMapping | MutableSequence):
        clone = copy.copy(value)
        for place, member in members.items():
            clone[place] = member
        return clone
    if isinstance(value, Mapping | Sequence):
        plain = members if isinstance(value, Mapping) else list(members.values())
        make: Any = getattr(value, "_make", type(value))  # the first is a named tuple's
        try:
            return make(plain)
        except TypeError:
            return plain
    clone = copy.copy(value)
    for name, member in members.items():
        object.__setattr__(clone, name, member)  # a dataclass may be frozen
    return clone
