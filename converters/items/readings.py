"""Whether each row of some files is an item, or each file: where both are plausible, the user must choose."""

import re
from collections.abc import Iterator, Sequence

from ...format import UsageError
from ..names import closing_pair, roles_in, some_of, stem_of, without_counters
from ..source import FileLayout, Piece
from .fellows import names_its_rows, rows_of

_SAMPLE = re.compile(
    r"(?i)(?<![a-z])(utt(erance)?|sample|item|example|ima?ge?|clip|audio|video|frame|episode)(?![a-z])"
)
_WORD_AND_NUMBER = re.compile(r"[^0-9]*[a-zA-Z][-_.]([0-9]+)")
FEW_FILES, MOST_LAYERS = 8, 128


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
    return not (is_table or without_counters(stem) != stem or names_its_rows(piece))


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
    counts = list(map(rows_of, pieces))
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
    *counts, last = map(rows_of, pieces)
    return len(set(counts)) <= 1 and last <= max(counts, default=last)


def _named_as_samples(pieces: Sequence[Piece]) -> bool:
    return all(_SAMPLE.search(piece.path.stem) for piece in pieces)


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
        f"With --from arrays each row is an item: {sum(map(rows_of, pieces)):,} items of {fields(1)}. "
        f"With --from array-files {by_file}.",
        pieces[0].path.parent,
    )
