"""The errors that shardset raises for bad data and bad options."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from .urls import StrPath as StrPath
from .urls import as_path

Names = str | Iterable[str]


class ShardsetError(Exception):
    """Bad data or a failed write. The message says where, what was found and what to do.

    `path`, `item` and `field` say where, or are None. `problem` is the message without the place that leads it.
    """

    __slots__ = ("field", "item", "path", "problem")

    def __init__(
        self, problem: str, path: StrPath | None = None, *, item: int | None = None, field: str | None = None
    ) -> None:
        super().__init__(problem)
        self.problem, self.path, self.field = problem, None if path is None else as_path(path), field
        self.item = None if item is None else int(item)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, vars(self) | {name: getattr(self, name) for name in ShardsetError.__slots__}

    def __str__(self) -> str:
        return self.problem if self.path is None else f"{self.path}: {self.problem}"


class UsageError(ShardsetError, ValueError):
    """Options that make no sense, together or for this dataset."""


class BadValue(ShardsetError):
    """A value that can't be stored or cast. The message names its item and field, so a caller may correct them."""

    def __str__(self) -> str:
        item = [] if self.item is None else [f"item {self.item:,}"]
        field = [] if self.field is None else [f"field {self.field!r}"]
        return ": ".join(str(part) for part in (self.path, ", ".join(item + field), self.problem) if part)


class Violation(ShardsetError):
    """A dataset breaks the rule of SPEC.md that has the id `rule`."""

    def __init__(
        self, rule: str, file: StrPath, found: str, *, item: int | None = None, field: str | None = None
    ) -> None:
        super().__init__(found, file, item=item, field=field)
        self.args = self.rule, self.file, self.found = rule, os.fspath(file), found

    def __str__(self) -> str:
        return f"{self.file}: {self.found} [{self.rule}]"


@contextmanager
def located(path: StrPath | None = None, *, item: int | None = None, field: str | None = None) -> Iterator[None]:
    """Tell an error whatever it doesn't yet know of its place."""
    try:
        yield
    except ShardsetError as error:
        error.path = error.path or (None if path is None else as_path(path))
        error.item, error.field = item if error.item is None else error.item, error.field or field
        raise


def raise_first(violations: Iterable[Violation]) -> None:
    """Checks yield all they find, for the validator; a reader stops at the first."""
    for violation in violations:
        raise violation


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name: the nearest choice, or else the first few."""
    choices = list(dict.fromkeys(choices))
    if nearest := difflib.get_close_matches(str(name), choices, n=1):
        return f" Did you mean {nearest[0]!r}?"
    listed = ", ".join(map(repr, choices[:12])) + (", ..." if len(choices) > 12 else "")
    return f" Choose from {listed}." if choices else ""


@contextmanager
def os_errors(path: StrPath, action: str) -> Iterator[None]:
    """Report a failed system call as a ShardsetError."""
    try:
        yield
    except OSError as error:
        raise ShardsetError(f"can't {action}: {error.strerror or error}.", error.filename or path) from error


def require_bool(name: str, value: object) -> None:
    """Any text would count as True, even "no"."""
    if not isinstance(value, bool):
        raise UsageError(f"{name} is True or False, not {value!r}.")


def listed(names: Names) -> list[str]:
    """Wherever several names may be given, so may one alone."""
    if not isinstance(names, Iterable):
        raise UsageError(f"A name or a list of names is needed, not {names!r}.")
    return [names] if isinstance(names, str) else list(names)
