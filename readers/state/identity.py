"""Compares the identities of two runs: everything that decides which data a position stands for."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Difference(NamedTuple):
    name: str
    theirs: Any
    ours: Any


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any], prefix: str = "") -> Iterator[Difference]:
    for name in {**ours, **theirs}:
        old, new = theirs.get(name), ours.get(name)
        if name == "sources" and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            for number, pair in enumerate(zip(old, new, strict=True)):
                yield from differences(*pair, f"{prefix}source {number} ")
            continue
        if name == "data" and isinstance(old, Mapping) and isinstance(new, Mapping) and old.keys() & new.keys():
            changed = [field for field in old if new.get(field, old[field]) != old[field]]  # fields may come and go
            old, new = ({field: digests[field] for field in changed} for digests in (old, new))
        if old != new:
            yield Difference(prefix + name, old, new)


def described(found: Iterator[Difference], wording: str = "{} was {!r:.200} and is {!r:.200}") -> str:
    """Empty if there is no difference."""
    return "; ".join(wording.format(*difference) for difference, _ in zip(found, range(8), strict=False))
