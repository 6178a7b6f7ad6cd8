"""Puts a file's values back together from its part of the dataset, and compares them with the container's tree.

The dataset says how the file was laid out. Every leaf of the tree must be found there under its own name, and every
value that the part holds must be claimed by a leaf. So nothing is missing, and nothing is extra.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...format import Part, ShardsetError
from ...format.dtypes import Array
from ...format.write.values import elements_of
from ..batch import Batch, entries
from ..containers.tree import LazyArray, LongList, Tagged
from ..containers.values import ARRAYS, JSON_DTYPES, LISTS, SCALARS, plain, types_in
from ..options import Options
from ..source import FileLayout
from .cursor import CHUNK_ITEMS, Cursors, FieldCursor
from .metadata import check_value, has_value
from .values import ValueCheck, read_value

STEP_BYTES = 32 << 20


class Comparison:
    """Of some `items` of a part, at whose first the cursors stand. `start` and `stop` count from the part's first."""

    def __init__(
        self, check: ValueCheck, options: Options, part: Part, layout: FileLayout, items: range, cursors: Cursors
    ) -> None:
        self.check, self.options, self.part, self.layout, self.cursors = check, options, part, layout, cursors
        self.store, self.start, self.stop = check.store, items.start - part.start, items.stop - part.start

    def run(self, root: Any, start: int, stop: int | None) -> None:
        """`start` and `stop` are where the items lie in a list, which may count in a unit of its own."""
        form, first = self.layout.form, self.part.start
        if form == "whole":
            self._check_count(1)
            self._value(root, None, first)
        elif form == "chunk":
            self._chunk(root)
        elif form == "columns":
            self._columns(root, None)
        else:
            self._entries(root, start, stop)
        for name, cursor in self.cursors.items():
            if cursor.upcoming < first + self.stop:
                raise self.check.differs(cursor.upcoming, name, "only the dataset has a value")

    def _entries(self, root: Any, start: int, stop: int | None) -> None:
        if type(root) not in (list, LongList):
            raise ShardsetError(f"it holds no list, as it did when {self.store.path} was made.")
        item, end = self.part.start + self.start, self.part.start + self.stop
        for run in root.runs(start, stop) if type(root) is LongList else [root[start:stop]]:
            for entry in run if type(run) is list else [run]:
                count = self._count(entry) if type(entry) is Batch else 1
                if item + count > end:
                    raise self._more_items()
                if type(entry) is Batch:
                    for name, column in entry.values.items():
                        self._column(column, entry.lengths.get(name), name, item)
                else:
                    self._value(entry, None, item)
                item += count
        if item < end:
            raise self._fewer_items(item)

    def _count(self, batch: Batch) -> int:
        counts = batch.counts()
        return max([count for name, count in counts.items() if self.options.keeps(name)] or counts.values(), default=0)

    def _columns(self, node: Any, name: str | None) -> None:
        """Each leaf is a column, or is in the part's metadata."""
        full_name = self.layout.bare if name is None else name
        could_be_column = type(node) in LISTS or bool(getattr(node, "shape", None))
        if _has_members(node):
            for child_name, child in self._children(node, name):
                self._columns(child, child_name)
        elif has_value(self.part, full_name) or not could_be_column:
            check_value(full_name, node, self.part, self.store)
        elif self.options.keeps_some_of(full_name):
            self._whole_column(node, full_name)

    def _whole_column(self, column: Any, name: str) -> None:
        self._check_count(len(column))
        row_bytes = 1 if type(column) in LISTS else column.dtype.itemsize * int(np.prod(column.shape[1:]))
        least_row_bytes = 256 if type(column) is LazyArray else 1  # Its rows may be text, which lies elsewhere.
        step = max(1, STEP_BYTES // max(row_bytes, least_row_bytes))
        for start in range(self.start, self.stop, step):
            self._column(plain(column[start : min(start + step, self.stop)]), None, name, self.part.start + start)

    def _chunk(self, tensor: Any) -> None:
        """The recorded shape gives the rows their axes back."""
        shape, name = self.part.metadata.get("shape"), self.layout.bare
        if type(tensor) is not np.ndarray or list(tensor.shape) != shape:
            raise ShardsetError(f"it is not a tensor of the shape {shape}, as {self.store.path} says.")
        prompts = np.atleast_2d(tensor)
        self._check_count(len(prompts))
        rows = np.array([[np.prod(prompts.shape[1:-1], dtype=np.int64), prompts.shape[-1]]])
        if self.options.keeps(name):
            self._arrays(prompts[self.start : self.stop], None, rows, name, self.part.start + self.start)

    def _column(self, column: Any, lengths: Array | None, name: str, first: int) -> None:
        cursor = self._cursor(name)
        is_list = lengths is None and (type(column) in LISTS or (type(column) is np.ndarray and column.dtype == object))
        if not is_list and cursor is not None and cursor.field.kind == "array":
            array = elements_of(column)[1]
            self._arrays(array, lengths, np.array([array.shape[1:]], np.int64), name, first)
        elif self.options.keeps_some_of(name):
            for item, value in enumerate(entries(column, lengths), first):
                if value is not None:
                    self._value(value, name, item)

    def _arrays(self, array: Array, lengths: Array | None, shape: Array, name: str, item: int) -> None:
        """Many items' arrays: each entry has `shape`, or with `lengths`, each of their rows does."""
        count, done, row = len(array if lengths is None else lengths), 0, 0
        while done < count:
            cursor = self._claim(name, item + done)
            items, positions, found = cursor.take_some(min(count - done, CHUNK_ITEMS))
            shapes = np.repeat(shape, len(items), 0)
            sizes = np.ones(len(items), np.int64) if lengths is None else np.asarray(lengths[done : done + len(items)])
            shapes = shapes if lengths is None else np.column_stack([sizes, shapes])
            if (gaps := items != np.arange(len(items)) + item + done).any():
                raise self.check.differs(item + done + gaps.argmax(), cursor.field.name, "only the source has a value")
            if (wrong := _other_shapes(shapes, found)).any():
                at = wrong.argmax()
                cause = f"the source has the shape {shapes[at].tolist()}, not {found[at].tolist()}"
                raise self.check.differs(items[at], cursor.field.name, cause)
            self.check.elements(cursor.field, int(positions[0]), array[row : row + int(sizes.sum())])
            done, row = done + len(items), row + int(sizes.sum())

    def _value(self, node: Any, name: str | None, item: int) -> None:
        """A value of one item: either a field holds it whole, or its children have fields."""
        if node is None:
            return
        kind, cursor = type(node), None if name is None else self._cursor(name)
        if cursor is not None and cursor.upcoming == item and kind is not Tagged:
            self.check.value(cursor.field, item, cursor.take(), node, self._dtypes(cursor.field.name, item, node))
        elif (
            kind is Tagged or (isinstance(node, Mapping) and (name is None or _has_values(node))) or _holds_arrays(node)
        ):
            for child_name, child in self._children(node, name):
                self._value(child, child_name, item)
            if kind in LISTS and node[-1] is None:
                self._value(len(node), "@length" if name is None else f"{name}/@length", item)
        elif name is None:
            self._value(node, self.layout.bare, item)
        elif self.options.keeps(name):
            self._claim(name, item)

    def _dtypes(self, field: str, item: int, node: Any) -> Any:
        """What the dataset notes of the types of a value's numbers. Without numpy's, such a field is the source's."""
        cursor = self.cursors.get(f"{field}@dtypes")
        if cursor is None or cursor.upcoming != item or not _holds_numbers(node):
            return None
        return read_value(cursor.field, cursor.take())

    def _children(self, node: Any, name: str | None) -> Iterator[tuple[str | None, Any]]:
        if type(node) is Tagged:
            yield name, node.value
            yield from ((f"{name or self.layout.bare}@{key}", value) for key, value in node.attributes.items())
            return
        prefix = "" if name is None else f"{name}/"
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield f"{prefix}{key}", child

    def _cursor(self, name: str) -> FieldCursor | None:
        return self.cursors.get(self.options.stored_name(name)) if self.options.keeps(name) else None

    def _claim(self, name: str, item: int) -> FieldCursor:
        """The field's cursor, which must be at this item."""
        if (cursor := self._cursor(name)) is None:
            raise self.check.differs(item, name, "the dataset has no such field")
        if cursor.upcoming != item:
            side = "dataset" if cursor.upcoming < item else "source"
            raise self.check.differs(min(item, cursor.upcoming), cursor.field.name, f"only the {side} has a value")
        return cursor

    def _check_count(self, count: int) -> None:
        if (end := self.part.start + count) != self.part.stop:
            raise self._more_items() if end > self.part.stop else self._fewer_items(end)

    def _more_items(self) -> ShardsetError:
        return ShardsetError(f"it has more items than {self.store.path}, where its last is {self.part.stop - 1:,}.")

    def _fewer_items(self, item: int) -> ShardsetError:
        return ShardsetError(f"it has no item to match item {item:,} of {self.store.path}.")


def _has_members(node: Any) -> bool:
    if type(node) is tuple:
        return not SCALARS.issuperset(map(type, node))
    return type(node) is Tagged or (type(node) is dict and bool(node))


def _has_values(record: Mapping[str, Any]) -> bool:
    """Only a member that is stored shows that its record was there."""
    return any(value is not None for value in record.values())


def _holds_arrays(node: Any) -> bool:
    return type(node) in LISTS and not ARRAYS.isdisjoint(types_in(node))


def _holds_numbers(node: Any) -> bool:
    kinds = (kind for kind in (type(node), *types_in(node)) if issubclass(kind, np.generic))
    return any(np.dtype(kind).kind not in "SU" and np.dtype(kind).name not in JSON_DTYPES for kind in kinds)


def _other_shapes(shapes: Array, found: Array) -> Array:
    differs: Array = (shapes != found).any(axis=1) if shapes.shape == found.shape else np.ones(len(found), bool)
    return differs
