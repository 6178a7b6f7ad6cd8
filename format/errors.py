"""The errors that shardset raises for bad data and bad options."""

import difflib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

StrPath = str | os.PathLike[str]


class ShardsetError(Exception):
    """Bad data or a failed write. The message says where, what was found and what to do."""


class UsageError(ShardsetError, ValueError):
    """Options that make no sense, together or for this dataset."""


class Violation(ShardsetError):
    """A dataset breaks the rule of SPEC.md that has the id `rule`."""

    def __init__(self, rule: str, file: StrPath, found: str) -> None:
        super().__init__(rule, os.fspath(file), found)
        self.rule, self.file, self.found = rule, os.fspath(file), found

    def __str__(self) -> str:
        return f"{self.file}: {self.found} [{self.rule}]"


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
        raise ShardsetError(f"{error.filename or path}: can't {action}: {error.strerror or error}.") from error
