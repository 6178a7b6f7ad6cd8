"""What an item is: an entry of a list, a row of equally long columns, or else the whole file."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..batch import Batch, Item
from ..containers.tree import LazyArray, LongList, Tagged, Tree, beside
from ..containers.values import ARRAYS, LISTS, NUMBERS, SCALARS, plain
from ..limits import check_depth
from ..names import some_of, splits_in
from ..options import Options
from ..source import FileLayout, Piece
from .fields import branches, fields_of, items_of, named, transposed
from .metadata import as_metadata

RUN = 1000
MANY_COLUMNS = 8  # whose names differ only in a number
STEP_BYTES = 64 << 20
LARGE_ENTRY_BYTES = 1 << 16


def layout_of(root: Any, bare: str) -> FileLayout:
    if is_vector(root):
        return FileLayout("whole", bare)
    if type(root) in (list, LongList):
        return FileLayout("entries", bare)
    return FileLayout("columns" if any(map(_is_sequence, members(root, bare).values())) else "whole", bare)


def is_vector(value: Any) -> bool:
    """One run of numbers, such as a stream of tokens."""
    if type(value) in LISTS:
        return bool(value) and all(type(entry) in NUMBERS or isinstance(entry, np.number) for entry in value)
    return type(value) in (np.ndarray, LazyArray) and value.ndim == 1 and value.dtype.kind not in "SUO"


def vectors_in(root: Any, bare: str) -> dict[str, Any]:
    """The runs of numbers that a file names, unless other arrays, or lists that are as long, lie beside them."""
    leaves = {} if type(root) in (list, LongList) else members(root, bare)
    vectors = {name: leaf for name, leaf in leaves.items() if is_vector(leaf)}
    others = [leaf for name, leaf in leaves.items() if _is_sequence(leaf) and name not in vectors]
    lengths = set(map(len, vectors.values()))
    return {} if any(_holds_arrays(leaf) or len(leaf) in lengths for leaf in others) else vectors


def members(root: Any, bare: str) -> dict[str, Any]:
    """What a file names, through its dicts and tuples. Unlike in an item, a list here stays whole."""

    def walk(value: Any, name: str | None, depth: int) -> Iterator[tuple[str, Any]]:
        check_depth(depth)
        is_record = type(value) is tuple and not SCALARS.issuperset(map(type, value))
        if is_record or type(value) is Tagged or (type(value) is dict and (value or name is None)):
            for child_name, child in branches(value, name, bare):
                yield from walk(child, child_name, depth + 1)
        else:
            yield bare if name is None else name, value

    return named(walk(root, None, 0))


def describe(path: Path, tree: Tree, layout: FileLayout, options: Options) -> Piece:
    """All that a job needs to know of a file before it reads it."""
    root, piece = _prompts(tree.root, layout), Piece(path, metadata=as_metadata(tree.attributes), layout=layout)
    if layout.form == "whole":
        return _as_one_item(piece, fields_of(root, layout.bare, options.as_json), tree.seekable)
    if type(root) is LongList:
        return replace(piece, count=root.count)
    if layout.form == "entries":
        return replace(piece, count=len(root) if tree.seekable and _are_large(path, len(root)) else None)
    return _as_rows(piece, members(root, layout.bare), tree, options)


def _as_one_item(piece: Piece, item: Item, seekable: bool) -> Piece:
    shapes = {name: _shape(leaf) for name, leaf in item.items() if type(leaf) is np.ndarray}
    all_vectors = item and all(name in shapes and leaf.ndim == 1 for name, leaf in item.items())
    count = max(map(len, item.values())) if all_vectors and seekable else None
    return replace(piece, count=count, stream=True, fields=list(item), shapes=shapes)


def _as_rows(piece: Piece, leaves: Mapping[str, Any], tree: Tree, options: Options) -> Piece:
    columns = _columns(leaves, options)
    if options.fields is None:
        _check_one_split(columns)
    sequences = {name: leaf for name, leaf in leaves.items() if name in columns or _is_column_of_arrays(leaf)}
    values = {name: leaf for name, leaf in leaves.items() if name not in sequences}
    has_lists = any(type(column) in LISTS for column in sequences.values())
    count = len(next(iter(columns.values())))
    return replace(
        piece,
        count=count if tree.seekable and (not has_lists or _are_large(piece.path, count)) else None,
        metadata=as_metadata(beside({"values": values} if values else {}, tree.attributes)),
        fields=None if has_lists else list(sequences),
        shapes={name: _shape(leaf) for name, leaf in sequences.items()},
        notes=list(_notes(columns, values)),
    )


def _check_one_split(columns: Collection[str]) -> None:
    """Beside other columns, `train_mask` and `test_mask` are no splits."""
    splits = list(map(splits_in, columns))
    if all(splits) and len(set().union(*splits)) > 1:
        raise ShardsetError(
            f"it holds several splits ({some_of(list(columns))}), whose rows don't belong together. "
            "Convert each with --fields; if they do belong together, name them all there."
        )


def _notes(columns: Collection[str], values: Mapping[str, Any]) -> Iterator[str]:
    if unaligned := [name for name, leaf in values.items() if type(leaf) in LISTS]:
        yield f"Lists of another length than the columns are in the parts' metadata: {some_of(unaligned)}."
    if len(columns) > MANY_COLUMNS * len({re.sub("[0-9]+", "", name) for name in columns}):
        yield (
            f"Each of {some_of(list(columns), 3)} is a field, and each of their rows an item. "
            "If those keys name items, save the values as a list, or write a source of your own."
        )


def items_in(root: Any, piece: Piece, options: Options) -> Iterator[Item | Batch]:
    (form, bare), whole = piece.layout, options.as_json
    if form == "whole":
        item = fields_of(root, bare, whole)
        yield item if piece.count is None else {name: rows[piece.start : piece.stop] for name, rows in item.items()}
    elif form != "entries":
        yield from _rows(_columns(members(_prompts(root, piece.layout), bare), options), piece, whole)
    else:
        for run in root.runs(piece.start, piece.stop) if type(root) is LongList else [root[piece.start : piece.stop]]:
            if type(run) is list:
                for start in range(0, len(run), RUN):
                    yield from items_of(run[start : start + RUN], bare, whole)
            else:
                yield run if type(run) is Batch else fields_of(run, bare, whole)


def _prompts(root: Any, layout: FileLayout) -> Any:
    """A chunk that is one vector holds one prompt."""
    return root[None] if layout.form == "chunk" and root.ndim == 1 else root


def _columns(leaves: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """The arrays, which must be equally long, and the lists that are as long. Without arrays, all lists must be."""
    sequences = {name: leaf for name, leaf in leaves.items() if _is_sequence(leaf)}
    kept = {name: leaf for name, leaf in sequences.items() if options.keeps_some_of(name)} or sequences
    deciding = {name: leaf for name, leaf in kept.items() if _holds_arrays(leaf)}
    deciding = deciding or {name: leaf for name, leaf in kept.items() if len(leaf)} or kept
    counts = {len(leaf) for leaf in deciding.values()}
    if len(counts) > 1:
        found = some_of([f"{name!r}: {len(leaf):,}" for name, leaf in deciding.items()])
        raise ShardsetError(
            f"its values have different lengths ({found}), so their rows are not items. Pick those that belong "
            "together with --fields, or make each file one item with --from array-files."
        )
    return {name: leaf for name, leaf in kept.items() if len(leaf) in counts}


def _rows(columns: Mapping[str, Any], piece: Piece, whole: Collection[str]) -> Iterator[Batch]:
    """A little at a time, since a slice may have to be decoded or copied."""
    rows = range(len(next(iter(columns.values()))))[piece.start : piece.stop]
    arrays = [column for column in columns.values() if type(column) not in LISTS]
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)
    step = max(1, STEP_BYTES // max(row_bytes, 1))
    if len(arrays) < len(columns) or any(array.dtype.kind in "SUO" for array in arrays):
        step = min(step, RUN)
    for start in rows[::step] or [rows.start]:
        sliced = {name: plain(column[start : min(start + step, rows.stop)]) for name, column in columns.items()}
        fields = (field for name, column in sliced.items() for field in _fields(name, column, piece.layout, whole))
        yield Batch(named(fields))


def _fields(name: str, column: Any, layout: FileLayout, whole: Collection[str]) -> Iterator[tuple[str, Any]]:
    if layout.form == "chunk":
        yield name, column.reshape(len(column), math.prod(column.shape[1:-1]), column.shape[-1])
    elif type(column) is np.ndarray or SCALARS.issuperset(map(type, column)):
        yield name, column
    else:
        yield from transposed([fields_of({name: entry}, name, whole) for entry in column]).items()


def _is_sequence(value: Any) -> bool:
    return type(value) in LISTS or (type(value) in (np.ndarray, LazyArray) and value.ndim > 0)


def _holds_arrays(sequence: Any) -> bool:
    """Text, such as a list of class names, may be of any length without being a column."""
    return not ARRAYS.isdisjoint(map(type, sequence)) if type(sequence) in LISTS else sequence.dtype.kind not in "SU"


def _is_column_of_arrays(leaf: Any) -> bool:
    return _is_sequence(leaf) and _holds_arrays(leaf)


def _are_large(path: Path, count: int) -> bool:
    """Each worker that shares a list parses all of it, which pays only if most of its bytes are in arrays."""
    return path.stat().st_size >= count * LARGE_ENTRY_BYTES


def _shape(leaf: Any) -> tuple[str, tuple[int, ...]]:
    if type(leaf) in LISTS or leaf.dtype.kind in "SUO":
        return "number" if is_vector(leaf) else "list", (len(leaf),)
    return leaf.dtype.name, leaf.shape
