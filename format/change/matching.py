"""Looks for signs that two datasets hold other items. Parts are named after source files, which is all there is."""

import re
from collections.abc import Iterator, Sequence

from ..errors import ShardsetError
from ..read.store import Store
from ..spec.manifest import Part

_WORD = re.compile(r"[0-9]{1,18}|[^\W\d_]+")
Label = tuple[int | str, ...]


def check_same_count(first: Store, second: Store) -> None:
    if len(first) != len(second):
        found = f"has {len(second):,} items, but {first.path} has {len(first):,}."
        raise ShardsetError(f"{found} Only the same items can be joined; `merge` puts them end to end.", second.path)


def check_same_parts(first: Store, second: Store) -> None:
    for ours, theirs in _clashes(*([part for part in s.parts if part.start < part.stop] for s in (first, second))):
        raise ShardsetError(
            f"has {_describe(theirs)}, but {first.path} has {_describe(ours)}, so they seem to hold other items. "
            "Convert the same files for both. If the items are the same, pass --no-check-parts (check_parts=False).",
            second.path,
        )


def _clashes(first: Sequence[Part], second: Sequence[Part]) -> Iterator[tuple[Part, Part]]:
    if not first or not second:
        return
    if all(_shift(part) is not None for part in (*first, *second)):
        yield from ((a, b) for a, b in _overlaps(first, second) if _shift(a) != _shift(b))
    elif len(first) == len(second):
        yield from ((a, b) for a, b in zip(first, second, strict=True) if _span(a) != _span(b))
        ours, theirs = _labels(first), _labels(second)
        if _are_comparable(ours, theirs):
            yield from ((a, b) for a, b, x, y in zip(first, second, ours, theirs, strict=True) if x != y)
    else:
        named = {part.name: part for part in first}
        places = {(part.name, _span(part)) for part in first}
        yield from ((named[b.name], b) for b in second if b.name in named and (b.name, _span(b)) not in places)


def _shift(part: Part) -> int | None:
    """How many items are missing before a part whose name ends in its first and last, as "layers.1_0_999.pt" does.

    The last may also be the one after its own.
    """
    numbers = [word for word in _words(part.name) if isinstance(word, int)][-2:]
    is_range = len(numbers) == 2 and part.stop - part.start - (numbers[1] - numbers[0]) in (0, 1)
    return numbers[0] - part.start if is_range else None


def _overlaps(first: Sequence[Part], second: Sequence[Part]) -> Iterator[tuple[Part, Part]]:
    i = j = 0
    while i < len(first) and j < len(second):
        a, b = first[i], second[j]
        if max(a.start, b.start) < min(a.stop, b.stop):
            yield a, b
        i, j = i + (a.stop <= b.stop), j + (b.stop <= a.stop)


def _labels(parts: Sequence[Part]) -> list[Label]:
    """What tells each part from the others: the words and numbers of its name that they don't all begin or end with."""
    names = [_words(part.name) for part in parts]
    front, back = _shared(names), _shared([name[::-1] for name in names])
    return [name[front : len(name) - back] for name in names]


def _are_comparable(ours: Sequence[Label], theirs: Sequence[Label]) -> bool:
    """Labels of two unrelated schemes show nothing."""
    schemes = {tuple(map(type, label)) for label in (*ours, *theirs)}
    return (len(schemes) == 1 and str not in schemes.pop()) or not set(ours).isdisjoint(theirs)


def _shared(names: Sequence[Label]) -> int:
    columns = list(zip(*names, strict=False))
    return next((place for place, column in enumerate(columns) if len(set(column)) > 1), len(columns))


def _words(name: str) -> Label:
    return tuple(int(word) if word.isascii() and word.isdigit() else word for word in _WORD.findall(name))


def _span(part: Part) -> tuple[int, int]:
    return part.start, part.stop


def _describe(part: Part) -> str:
    return f"the part {part.name!r} at items {part.start:,} to {part.stop:,}"
