"""Checks of the options that users pass."""

import inspect
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..format import Part, UsageError
from ..format.errors import suggest


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return operator.index(value)


def flag(name: str, value: Any) -> bool:
    """Any text would count as True, even "no"."""
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"{name} is True or False, not {value!r}.")
    return bool(value)


def trim_of(value: Any) -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise UsageError(f"trim takes the rows to leave out at an item's start and end, such as (1, 0), not {value!r}.")
    return whole_number("trim", value[0], 0), whole_number("trim", value[1], 0)


def truncated_side(value: Any) -> str | None:
    """The end of an item that `truncate` cuts off, if any."""
    if isinstance(value, bool | np.bool_):
        return "right" if value else None
    if not isinstance(value, str) or value not in ("left", "right"):
        raise UsageError(f'truncate is True or False, or the side to cut off, "left" or "right", not {value!r}.')
    return value


def function_or_none(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise UsageError(f"{name} must be a function, not {value!r:.80}.")
    return value


def one_of(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"There is no {name}={value!r}.{suggest(value, choices)}")


def known(option: str, names: Iterable[Any], choices: Iterable[str]) -> None:
    """Refuse an option that names something that is not there, since it would silently do nothing."""
    choices = dict.fromkeys(choices)
    for name in names:
        if not isinstance(name, str) or name not in choices:
            raise UsageError(f"{option}= names {name!r}, which is not there.{suggest(name, choices)}")


def listed(value: Any) -> list[Any]:
    """Options that take a list of names also take one name."""
    return [value] if isinstance(value, str | Part) or not np.iterable(value) else list(value)


def refuse_unknown(instance: object, unknown: Mapping[str, Any]) -> None:
    for name in unknown:
        kind = type(instance)
        raise UsageError(f"{kind.__name__.lstrip('_')} has no option {name!r}.{suggest(name, _options_of(kind))}")


def _options_of(kind: type) -> list[str]:
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    parameters = (p for each in constructors for p in inspect.signature(each).parameters.values())
    return [p.name for p in parameters if p.kind < p.VAR_KEYWORD and p.name != "self"]
