"""The cases that are too long or too regular for cases.json: the edges of the integer types, and large counts."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..dtypes import CODES, LADDER, DType, holds
from ..spec.manifest import MAX_COUNT

Spelled = dict[str, Any]
# A field, and its value in each item; None where that is absent.
Filled = tuple[Spelled, Sequence[Any]]

_LIMITS = [np.iinfo(rung) for rung in LADDER]
_HIGH_EDGES = sorted({limits.max + step for limits in _LIMITS for step in (0, 1)} | {MAX_COUNT + 2})
_LOW_EDGES = sorted({limits.min - step for limits in _LIMITS for step in (0, 1)} - {0}, reverse=True)
_COUNT_EDGES = [*(edge for edge in _HIGH_EDGES if edge < MAX_COUNT), 2**33 + 3, MAX_COUNT]


def generated_cases() -> Iterator[Spelled]:
    yield from map(_value_edges, LADDER)
    yield from (_edge_positions(), _offset_edges(), _fixed_axis_edges(), _shape_edges())
    yield from (_cut_rows(), _cut_ranges(), _cut_fields(), _cut_index(), _cut_text())
    yield from (_many_items(), _many_absent(), _many_elements())


def _case(name: str, about: str, filled: Sequence[Filled], *features: str) -> Spelled:
    fields, columns = zip(*filled, strict=True)
    names = [field["name"] for field in fields]
    rows = (zip(names, values, strict=True) for values in zip(*columns, strict=True))
    items = [{name: value for name, value in row if value is not None} for row in rows]
    return {"name": name, "about": about, "features": features, "fields": fields, "items": items}


def _field(name: str, dtype: str, shape: Sequence[int | None], kind: str = "array") -> Spelled:
    return {"name": name, "kind": kind, "dtype": dtype, "shape": shape}


def _value(shape: Sequence[int], elements: Sequence[int]) -> Spelled:
    return {"shape": list(shape), "elements": list(map(str, elements))}


def _vectors(name: str, dtype: str, *values: Sequence[int]) -> Filled:
    return _field(name, dtype, [None]), [_value([len(value)], value) for value in values]


def _counting(name: str, dtype: str, shape: Sequence[int | None], *shapes: Sequence[int] | None) -> Filled:
    """Values of these shapes whose elements count up from 1, so that a misplaced one shows."""
    values: list[Spelled | None] = []
    first = 1
    for axes in shapes:
        size = 0 if axes is None else math.prod(axes)
        values.append(None if axes is None else _value(axes, range(first, first + size)))
        first += size
    return _field(name, dtype, shape), values


def _value_edges(dtype: DType) -> Spelled:
    """A field for each range, since a writer chooses one type for all of a shard."""
    ranges = [(low, high) for high in _HIGH_EDGES for low in (0, -1)]
    ranges += [(low, high) for low in _LOW_EDGES for high in (low, 1)]
    ranges += [(limits.min, limits.max) for limits in _LIMITS] + [(0, 0), (-100, 50256)]
    code, fitting = CODES[dtype], [pair for pair in dict.fromkeys(ranges) if holds(dtype, *pair)]
    filled = [_vectors(f"from_{low}_to_{high}", code, [low, high], []) for low, high in fitting]
    about = f"Each {code} field ends at or just past the range of a narrower type. Its name gives its range."
    return _case(f"edges-{code.lower()}", about, filled)


def _edge_positions() -> Spelled:
    filled = []
    for extreme in (70_000, -70_000):
        for place in range(7):
            run = [extreme if at == place else 3 + at for at in range(7)]
            filled.append(_vectors(f"{extreme}_at_{place}", "I64", run[:3], [], run[3:4], run[4:]))
    return _case("edges-anywhere", "The one element that needs a wide type may be anywhere in a shard.", filled)


def _offset_edges() -> Spelled:
    filled = [_counting(f"{edge}_rows", "F32", [None, 0], [edge - 1, 0], [0, 0], [1, 0]) for edge in _COUNT_EDGES]
    about = "Lengths and offsets reach and pass 8, 16 and 32 bits. Rows of no elements need no data for that."
    return _case("edges-offsets", about, filled)


def _fixed_axis_edges() -> Spelled:
    filled = []
    for edge in (256, 65_536, 2**31, 2**32 + 1):
        filled.append(_counting(f"{edge}_by_0", "F32", [edge, 0], [edge, 0], [edge, 0]))
        filled.append(_counting(f"row_0_by_{edge}", "F32", [None, 0, edge], [1, 0, edge], [2, 0, edge]))
    return _case("edges-fixed-axes", "The axes of a field's shape pass 8, 16 and 32 bits.", filled)


def _shape_edges() -> Spelled:
    filled = [_counting(f"axis_{edge}", "U8", [None, None], [edge, 0], [1, 2], [0, edge]) for edge in _COUNT_EDGES]
    for side in (2**4, 2**8, 2**16):
        shapes = [side, side, 0], [1, 1, 0], [side + 1, side + 1, 0]
        filled.append(_counting(f"{side}_squared", "U8", [None, None, 0], *shapes))
    return _case(
        "edges-shapes", "A value's axes, and their product, reach and pass 8, 16 and 32 bits.", filled, "shapes"
    )


def _cut_rows() -> Spelled:
    filled = [
        _counting("narrow_rows", "I16", [None, 3], [4, 3], [0, 3], [7, 3]),
        _counting("wide_rows", "I64", [None, 5], [1, 5], [2, 5], [1, 5]),
        _counting("fills_its_shards", "U8", [None], [20], [40], [20]),
        _counting("one_over", "U8", [None], [19], [1], [1]),
        _counting("fixed", "U16", [2, 2, 2], *[[2, 2, 2]] * 3),
    ]
    return _case("cut-rows", "A shard holds whole rows, even of a size above the hint, and none is left over.", filled)


def _cut_ranges() -> Spelled:
    ranges = [1, 300, -1, 70_000, 2, -70_000, 2**40, 3, -300, 2**31, 4, 200, -(2**40), 5]
    run = [start + step for start in ranges for step in range(5)]
    filled = [_vectors("rising_first", "I64", run[:7], run[7:]), _vectors("falling_first", "I64", run[30:], run[:30])]
    return _case("cut-ranges", "Each shard has a range of its own, and more than ten are listed in order.", filled)


def _cut_fields() -> Spelled:
    filled = [_vectors(f"x{field}", "I64", [2**40 + 100 * field + at for at in range(36)], []) for field in range(12)]
    return _case("cut-fields", "More than ten fields have more than ten shards each, and no two share a path.", filled)


def _cut_index() -> Spelled:
    shapes = [None if item % 5 == 3 else [item % 7, 1 + item % 4] for item in range(45)]
    about = "Offsets, shapes and presence may be cut too, and offsets never start again."
    return _case("cut-index", about, [_counting("x", "U16", [None, None], *shapes)], "absent", "shapes")


def _cut_text() -> Spelled:
    values = ["a" * (1 + item) + "é語🙂" * 3 for item in range(6)]
    about = "A shard may end inside a character."
    return _case("cut-text", about, [(_field("x", "U8", [None], "text"), values)], "text")


def _many_items() -> Spelled:
    lengths = ([item % 3] for item in range(4_500))
    about = "More items than a buffer of 1,024 or 4,096 holds."
    return _case("many-items", about, [_counting("x", "I32", [None], *lengths)])


def _many_absent() -> Spelled:
    late = _counting("late", "U16", [], *([] if item >= 1_030 else None for item in range(1_100)))
    gap = _counting("one_gap", "U16", [], *(None if item == 1_090 else [] for item in range(1_100)))
    about = "A field's first value, or its first absent one, comes after a thousand items."
    return _case("many-absent", about, [late, gap], "absent")


def _many_elements() -> Spelled:
    run = [at % 251 for at in range(66_000)]
    about = "A value has more than 65,535 elements, and more bytes than a buffer of 64 KiB holds."
    return _case("many-elements", about, [_vectors("x", "U8", [1], run, [2, 3])])
