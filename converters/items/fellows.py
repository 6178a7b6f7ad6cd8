"""What files show only beside each other: one that is unlike the rest, gaps between them, and what they each are."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...format import UsageError
from ..names import closing_pair, closing_range, range_notes, roles_in, some_of, stem_of, without_counters
from ..source import FileLayout, Piece

_STATISTICS = re.compile(
    r"(?i)(^|[-_. ])(means?|avg|average|stds?|var|variance|cov|stats|statistics|norms?|meta(data)?|config|vocab)"
    r"([-_]?v?[0-9]+k?)?$"
)
_SAMPLE = re.compile(
    r"(?i)(?<![a-z])(utt(erance)?|sample|item|example|ima?ge?|clip|audio|video|frame|episode)(?![a-z])"
)
_WORD_AND_NUMBER = re.compile(r"[^0-9]*[a-zA-Z][-_.]([0-9]+)")
FEW_FILES, MOST_LAYERS = 8, 128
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
    ranges = [(_rows(piece), *named[1:]) for piece in pieces if (named := closing_range(piece.path))]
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
    return all(map(_names_its_rows, pieces)) or (width >= LEAST_RANGE and count > max(1, len(pieces) // 2))


def _names_its_rows(piece: Piece) -> bool:
    named = closing_range(piece.path)
    return named is not None and _rows(piece) - (named[2] - named[1]) in (0, 1) and _rows(piece) > 0


def check_one_reading(datasets: Sequence[Sequence[Piece]], listed: bool) -> None:
    """Stops where the rows of some files could be items, but so could the files."""
    alone: dict[object, list[Piece]] = {}
    for pieces in datasets:
        if not (doubtful := _doubtful(pieces)):
            continue
        if len(pieces) == 1:
            alone.setdefault(_sort_of(pieces[0]), []).extend(pieces)
        elif not listed and _are_like_named(pieces):
            raise _two_readings([piece for piece in pieces if piece.shapes])
        elif len(doubtful) > (2 if listed else 1) and not _look_like_a_series(doubtful):
            raise _two_readings(doubtful)
    for pieces in alone.values():
        if len(pieces) > 1 and _look_like_items(pieces):
            raise _two_readings(pieces)


def reading_notes(pieces: Sequence[Piece]) -> Iterator[str]:
    if len(_doubtful(pieces)) > 1:
        yield "Each row of these files is an item. If each file is one, convert again with --from array-files."


def _doubtful(pieces: Sequence[Piece]) -> list[Piece]:
    # Numbers that run backwards are no ranges, however much the names look like those of chunks.
    backwards = any(pair[1] > pair[2] for piece in pieces if (pair := closing_pair(piece.path)))
    forms = ("columns", "chunk") if backwards else ("columns",)
    return [piece for piece in pieces if piece.layout.form in forms and _could_be_one_item(piece)]


def _sort_of(piece: Piece) -> tuple[object, ...]:
    """Equal for files that could be items of one dataset."""
    arrays = [(name, dtype, len(shape)) for name, (dtype, shape) in piece.shapes.items()]
    return piece.path.parent, *roles_in(piece.path.name), *arrays


def _could_be_one_item(piece: Piece) -> bool:
    stem = stem_of(piece.path)
    is_table = any(dtype == "list" for dtype, _ in piece.shapes.values())
    return not (is_table or without_counters(stem) != stem or _names_its_rows(piece))


def _are_like_named(pieces: Sequence[Piece]) -> bool:
    """As `noisy/a.pt` and `clean/a.pt` are, but not the files of `run1` and `run2`."""
    places = {(re.sub("[0-9]+", "", str(piece.path.parent)), piece.path.name) for piece in pieces}
    return len({name for _, name in places}) < len(places)


def _look_like_a_series(pieces: Sequence[Piece]) -> bool:
    """Equal lengths alone show nothing: images and clips have them too."""
    if _named_as_samples(pieces) or len(_row_shapes(pieces)) > 1:
        return False
    if len(pieces) <= FEW_FILES and all(roles_in(piece.path.name) for piece in pieces):
        return True
    counts = list(map(_rows, pieces))
    is_even = _evenly_cut(pieces) and counts[0] == counts[1]  # Of two files, the second is shorter half of the time.
    more_rows_than_files = len(pieces) <= max(counts[0], FEW_FILES)
    return is_even and more_rows_than_files and (counts[-1] < counts[0] or _counted_from_the_start(pieces))


def _counted_from_the_start(pieces: Sequence[Piece]) -> bool:
    """As `emb_0` and `emb_1` are, but not `0` and `1`, nor `LJ001-0001` and `LJ001-0002`."""
    matches = [_WORD_AND_NUMBER.fullmatch(stem_of(piece.path)) for piece in pieces]
    numbers = sorted(int(match[1]) for match in matches if match)
    return numbers in (list(range(len(pieces))), list(range(1, len(pieces) + 1)))


def _look_like_items(pieces: Sequence[Piece]) -> bool:
    """Of files that would each become a dataset, as the layers of a model do."""
    row_shapes = _row_shapes(pieces)
    uneven = len(row_shapes) > 2 or (len(row_shapes) == 1 and not _evenly_cut(pieces))
    words = {re.sub("[0-9]+", "", stem_of(piece.path)) for piece in pieces}
    too_many = len(words) > FEW_FILES or len(pieces) > MOST_LAYERS
    return uneven or too_many or words == {""} or _named_as_samples(pieces)


def _row_shapes(pieces: Sequence[Piece]) -> set[object]:
    return {tuple(shape[1:] for _, shape in piece.shapes.values()) for piece in pieces}


def _evenly_cut(pieces: Sequence[Piece]) -> bool:
    *counts, last = map(_rows, pieces)
    return len(set(counts)) <= 1 and last <= max(counts, default=last)


def _named_as_samples(pieces: Sequence[Piece]) -> bool:
    return all(_SAMPLE.search(piece.path.stem) for piece in pieces)


def _rows(piece: Piece) -> int:
    return next((shape[0] for _, shape in piece.shapes.values() if shape), (piece.counts_items and piece.count) or 0)


def _two_readings(pieces: Sequence[Piece]) -> UsageError:
    def fields(first_axis: int) -> str:
        described = []
        for name, (dtype, shape) in pieces[0].shapes.items():
            shapes = [piece.shapes[name][1] for piece in pieces if name in piece.shapes]
            axes = [str(size) if {s[a : a + 1] for s in shapes} == {(size,)} else "*" for a, size in enumerate(shape)]
            name = FileLayout().bare if name == pieces[0].layout.bare else name
            described.append(f"{name}: {dtype}[{', '.join(axes[first_axis:])}]")
        return some_of(described, 4)

    by_file = f"each file is one: {len(pieces):,} items of {fields(0)}"
    if _are_like_named(pieces):
        by_file = "like-named files are one, with a field for each folder"
    return UsageError(
        f"{some_of([piece.path.name for piece in pieces], 3)} can be read in two ways. "
        f"With --from arrays each row is an item: {sum(map(_rows, pieces)):,} items of {fields(1)}. "
        f"With --from array-files {by_file}.",
        pieces[0].path.parent,
    )
