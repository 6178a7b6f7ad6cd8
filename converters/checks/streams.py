"""Compares streams of tokens with a dataset that holds them as documents."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...format import ShardsetError, Store
from ...format.write.values import elements_of
from ..batch import Batch
from ..containers.tree import LongList, Tagged
from ..containers.values import plain
from ..options import Options
from ..source import Source, reading
from .files import FilePart
from .metadata import check_attributes
from .values import ValueCheck


def compare_streams(source: Source, store: Store, options: Options, files: Sequence[FilePart], items: range) -> None:
    """A document may run across files, so each field's rows are followed from the first file to the last."""
    check, rows = ValueCheck(store, options.declared()), {name: f.rows_of(items) for name, f in store.fields.items()}
    positions = {name: rows[name].start * field.row_size for name, field in store.fields.items()}
    for piece, part, layout, *_ in files:
        with reading(piece.path):
            tree = source.tree(piece)
            check_attributes(tree, part, store)
            for name, value in _streams(tree.root, None):
                if not options.keeps(name := layout.bare if name is None else name):
                    continue
                if (name := options.stored_name(name)) not in store.fields:
                    raise check.differs(0, name, "the dataset has no such field")
                array = elements_of(plain(value))[1]
                if array.size and array.shape[1:] != store.fields[name].shape[1:]:
                    raise check.differs(0, name, f"the source has rows of the shape {list(array.shape[1:])}")
                check.elements(store.fields[name], positions[name], array)
                positions[name] += array.size
    for name, field in store.fields.items():
        if spare := rows[name].stop * field.row_size - positions[name]:
            more = "more" if spare > 0 else "fewer"
            raise ShardsetError(f"the field {name!r} has {more} rows than the sources.", store.path)


def _streams(node: Any, name: str | None) -> Iterator[tuple[str | None, Any]]:
    if type(node) is LongList:
        for run in node.runs(0, None):
            yield from _streams(run.values if isinstance(run, Batch) else run, name)
    elif type(node) is Tagged:
        yield from _streams(node.value, name)
        yield from ((f"{name}@{key}", value) for key, value in node.attributes.items())
    elif isinstance(node, Mapping) or (type(node) is tuple and any(isinstance(child, np.ndarray) for child in node)):
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _streams(child, str(key) if name is None else f"{name}/{key}")
    elif node is not None:
        yield name, node
