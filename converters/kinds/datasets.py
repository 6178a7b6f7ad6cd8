"""A shardset dataset as a source: its items, with their fields as they are."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...format import Field, Store
from ...format.dtypes import Array
from ...format.write.values import JsonText, encode_json
from ..batch import Batch
from ..containers.stored import FieldRun, runs_of
from ..containers.values import from_json
from ..jobs.fingerprint import digest_of
from ..source import Piece, Source

RUN_BYTES = 8 << 20
RUN_ITEMS = 16_000


class Datasets(Source):
    """A piece is a run of a dataset's items, and its `details` are the number of the first.

    JSON is given as Python's values if they are `for_function`, and otherwise as the text to store.
    """

    kind = "shardset"
    least_task_size = 64 << 20

    def __init__(self, stores: Mapping[Path, Store], for_function: bool) -> None:
        self.stores, self.for_function = stores, for_function

    @property
    def digest(self) -> str:
        """Names all that it reads."""
        return digest_of([[(name, f.digest) for name, f in store.fields.items()] for store in self.stores.values()])

    def first_item(self, piece: Piece) -> int:
        return int(piece.details) + piece.start

    def read(self, piece: Piece) -> Iterator[Batch | dict[str, Any]]:
        fields = copy.copy(self.stores[piece.path]).fields.values()  # The copy's maps go when the piece ends.
        items = range(piece.details, piece.details + (piece.count or 0))[piece.start : piece.stop]
        if not fields:
            yield from ({} for _ in items)
            return
        for run in runs_of(fields, items, RUN_BYTES, RUN_ITEMS):
            columns = {field.name: self._column(field, run) for field in fields}
            lengths = {name: lengths for name, (_, lengths) in columns.items() if lengths is not None}
            yield Batch({name: values for name, (values, _) in columns.items()}, lengths)

    def _column(self, field: Field, items: range) -> tuple[Any, Array | None]:
        run = FieldRun.read(field, items)
        if field.kind == "json":
            return self._json(run), None
        if field.kind != "array" or field.presence is not None or field.shapes is not None:
            return run.values(), None
        rows = run.elements.astype(field.dtype, copy=False).reshape(int(run.lengths.sum()), *field.row_shape)
        return rows, run.lengths if field.shape else None

    def _json(self, run: FieldRun) -> list[Any]:
        if self.for_function:
            return list(map(from_json, run.values()))
        pairs = zip(run.values(), run.present, strict=True)
        return [JsonText(encode_json(value)) if is_present else None for value, is_present in pairs]
