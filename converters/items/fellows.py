"""What files show only beside each other: one that is unlike the rest, and gaps between their ranges."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..names import closing_range, range_notes, some_of, stem_of, without_counters
from ..source import Piece

_STATISTICS = re.compile(
    r"(?i)(^|[-_. ])(means?|avg|average|stds?|var|variance|cov|stats|statistics|norms?|meta(data)?|config|vocab)"
    r"([-_]?v?[0-9]+k?)?$"
)
LEAST_RANGE = 2


def with_notes(pieces: list[Piece], *notes: str) -> list[Piece]:
    return [replace(pieces[0], notes=[*pieces[0].notes, *notes]), *pieces[1:]]


def without_strangers(pieces: list[Piece], listed: Collection[Path]) -> list[Piece]:
    """Leaves out a file that is named as statistics, or that is unnumbered and shares no field with numbered ones.

    A file that the user `listed` is not judged by its name.
    """
    others = [piece for piece in pieces if piece.path in listed or not _STATISTICS.search(stem_of(piece.path))]
    others = others or pieces
    numbered = [piece for piece in others if _is_numbered(piece.path)]
    usual = {field for piece in numbered for field in _fields(piece)}
    unusual = Counter(_fields(piece) for piece in others if usual.isdisjoint(_fields(piece)))
    # Unusual files that are alike, and outnumber the numbered ones, are the data.
    kept = [piece for piece in others if not 0 < unusual[_fields(piece)] <= len(numbered)]
    kept_paths = {piece.path for piece in kept}
    strangers = [piece.path.name for piece in pieces if piece.path not in kept_paths]
    note = f"Unlike the other files, and so not converted: {some_of(strangers)}. To keep such a file, use --attach."
    return with_notes(kept, note) if strangers else pieces


def _is_numbered(path: Path) -> bool:
    """`layers.1_extra.pt` has a digit too, but it comes before its last word."""
    stem = stem_of(path)
    return stem[-1:].isdigit() or without_counters(stem) != stem


def _fields(piece: Piece) -> tuple[object, ...]:
    """What two files have in common if their items are of one sort."""
    if piece.layout.form == "entries":
        return ("entries",)
    arrays = [(name, len(shape), shape[1:][-1:] * (not piece.stream)) for name, (_, shape) in piece.shapes.items()]
    return tuple(arrays or piece.fields or [""])


def ranges_in_names(pieces: Sequence[Piece]) -> Iterator[str]:
    """The last number of a range may be its last item or the one after; the file's length tells which."""
    ranges = [(rows_of(piece), *named[1:]) for piece in pieces if (named := closing_range(piece.path))]
    half_open = any(rows == last - first for rows, first, last in ranges)
    if not any(rows == last - first + 1 for rows, first, last in ranges):
        half_open |= not {first for _, first, _ in ranges}.isdisjoint(last for _, _, last in ranges)
    return range_notes([(first, last + (not half_open)) for _, first, last in ranges])


def are_ranges(pieces: Sequence[Piece]) -> bool:
    """Whether the numbers in the names are ranges: they fit the files' rows, or span equally many in most files."""
    ranges = [named for piece in pieces if (named := closing_range(piece.path))]
    if len(ranges) < len(pieces) or len({head for head, _, _ in ranges}) > 1:
        return False
    [(width, count)] = Counter(last - first for _, first, last in ranges).most_common(1)
    return all(map(names_its_rows, pieces)) or (width >= LEAST_RANGE and count > max(1, len(pieces) // 2))


def names_its_rows(piece: Piece) -> bool:
    named = closing_range(piece.path)
    return named is not None and rows_of(piece) - (named[2] - named[1]) in (0, 1) and rows_of(piece) > 0


def rows_of(piece: Piece) -> int:
    """0 if it is not known."""
    counted = piece.count if piece.counts_items else None
    return next((shape[0] for _, shape in piece.shapes.values() if shape), counted or 0)
