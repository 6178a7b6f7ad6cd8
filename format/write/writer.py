"""Writer: streams items into a dataset, in bounded memory."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..commit.history import check_record_stays
from ..commit.revision import Revision
from ..commit.staging import Stage
from ..dtypes import DTYPES, Array, DType, Ints, as_dtype, cast
from ..errors import BadValue, ShardsetError, StrPath, UsageError, located, os_errors, suggest
from ..read.store import Store
from ..spec.manifest import MANIFEST, MAX_FIELDS, MAX_RANK, Attachment, Kind, Part
from . import index
from .appending import Addition, append, check_attachment, check_mode
from .recorder import SMALL_BYTES, VALUE_OVERHEAD, FieldRecorder
from .shards import SHARD_SIZE
from .stretches import Stretch, type_of
from .value_types import ValueType, unify
from .values import elements_of, encode_json, plain_metadata, strings_of

_BUFFER_BYTES = 2**22
_ITEM_OVERHEAD = 16  # even an empty item takes room in the records of the fields that it lacks
_ENCODED: dict[str, Kind] = {"text": "text", "bytes": "bytes", "json": "json"}


class _Run(NamedTuple):
    """One field's share of an `extend`."""

    type: ValueType | None
    array: Array
    records: Ints
    row: tuple[int, ...]


class Writer:
    """Use it as a context manager: leaving the block commits, and an exception commits nothing.

    The schema is learned from the values. `fields` declares some of it, as names mapped to a dtype or to "text",
    "bytes" or "json"; values are then cast to that dtype. `shard_size` caps the bytes of data in a shard.
    An item that is refused for its types leaves the Writer as it was, so the caller may skip it and go on.
    With `append`, the items go after those that the dataset has, if there is one, and `len` counts them all.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        shard_size: int = SHARD_SIZE,
        fields: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        append: bool = False,
    ) -> None:
        check_mode(append, overwrite)
        if not isinstance(shard_size, int) or shard_size < 1:
            raise UsageError(f"shard_size is a number of bytes above 0, not {shard_size!r}.")
        self.path, self._shard_size = Path(path), shard_size
        self._declared = {name: _declaration(spec) for name, spec in (fields or {}).items()}
        self.metadata = plain_metadata(metadata)  # may be added to until the commit
        self._fields: dict[str, FieldRecorder] = {}
        self._parts: list[Part] = []
        self._attachments: dict[str, Attachment] = {}
        self._first = self._items = self._pending = 0
        self._open, self._committed = True, False
        self._stage = Revision(path) if append and (self.path / MANIFEST).exists() else Stage(path, overwrite)
        if isinstance(self._stage, Revision):
            with self._writing():
                self._carry_on(self._stage.store)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.abort()
        elif not self._committed:
            self.commit()

    def __len__(self) -> int:
        return self._items

    def add(self, item: Mapping[str, Any]) -> None:
        """Append one item. Values are arrays, tensors, numbers, text, bytes, lists or dicts; None is absent."""
        if not self._open:
            raise self._closed()
        fields, number, pending, others = self._fields, self._items, self._pending + _ITEM_OVERHEAD, []
        try:
            for name, value in item.items():
                if name in fields and (size := fields[name].offer(number, value)):
                    pending += size
                elif value is not None:
                    others.append((name, self._check(name, value)))
        except BaseException:
            for field in fields.values():
                field.withdraw(number)
            if not hasattr(item, "items"):
                raise UsageError(f"an item is a dict of values, not {type(item).__name__}.", self.path) from None
            raise
        self._pending = pending
        if others or pending > _BUFFER_BYTES:
            try:  # entering `_writing` would cost as much as a whole small item
                self._append(others)
            except BaseException:
                with self._writing():
                    raise
        else:
            self._items = number + 1

    def extend(self, values: Mapping[str, Any], *, lengths: Mapping[str, Any] | None = None) -> None:
        """Append many items at once.

        A field named in `lengths` is one array of all its items, end to end along the first axis. Any other has an
        item for each entry of its first axis, or of its list.
        """
        lengths = lengths or {}
        for name in lengths.keys() - values.keys():
            raise UsageError(f"there are lengths for {name!r}, but no values.{suggest(name, values)}", self.path)
        given = {name: value for name, value in values.items() if value is not None}
        lists = {name: v for name, v in given.items() if name not in lengths and self._is_list(name, v)}
        runs = {name: self._run(name, value, lengths.get(name)) for name, value in given.items() if name not in lists}
        counts = {name: len(lists[name] if name in lists else runs[name].records) for name in given}
        if len(set(counts.values())) > 1:
            raise ShardsetError(f"the fields have different numbers of items: {counts}.", self.path)
        with self._writing():
            self._flush()
            for name in given:
                if name in lists:
                    self._append_each(name, lists[name])
                else:
                    run = runs[name]
                    field = self._fields[name] if run.type is None else self._retype(name, run.type)
                    field.extend(self._items, run.array, run.records, run.row)
            self._items += max(counts.values(), default=0)

    def part(self, name: str, metadata: Mapping[str, Any] | None = None) -> None:
        """Start a part. It holds the items added from now until the next part or the commit."""
        part = Part(json.loads(encode_json(str(name))), self._items, self._items, plain_metadata(metadata))
        self._end_part()
        self._parts.append(part)

    def attach(self, source: StrPath | bytes, name: str | None = None) -> None:
        """Keep a copy of a file, or some bytes, with the dataset. The name defaults to the file's."""
        if name is None and not isinstance(source, bytes):
            name = Path(source).name
        if not name or name in self._attachments:
            raise UsageError(f"an attachment needs a name of its own, not {name!r}.", self.path)
        encode_json(name)
        with self._writing():
            attachment = self._stage.attach(source, name)
        if isinstance(self._stage, Revision):
            check_attachment(self._stage.store, attachment)
        self._attachments[name] = attachment

    def commit(self) -> None:
        """Write the index, and then the manifest, which makes the folder a dataset."""
        with self._writing():
            for name, (kind, dtype) in self._declared.items():
                if name not in self._fields:
                    self._retype(name, ValueType(kind, dtype, 1, False))
            self._end_part()
            self._flush()
            drafts = [field.finish(self._items) for field in self._fields.values()]
            rest = self._parts, self._attachments.values(), plain_metadata(self.metadata)
            if isinstance(self._stage, Revision):
                count = self._items - self._first
                fields = {draft.name: (Stretch.drafted(draft, count), draft.values) for draft in drafts}
                append(self._stage, Addition(count, fields, *rest))
            else:
                self._stage.commit(index.described(self._stage, self._items, drafts, *rest))
        self._committed = True
        self.abort()

    def abort(self) -> None:
        """Drop whatever is not committed."""
        self._open = False
        self._stage.close()

    def _carry_on(self, store: Store) -> None:
        """The old fields' types hold from the start, so that a value that clashes is refused when it is added."""
        self._first = self._items = len(store)
        self.metadata = plain_metadata(store.metadata) | self.metadata
        check_record_stays(store, self.metadata)
        for name, field in store.fields.items():
            if Stretch.of(field, len(store)).used:
                self._retype(name, type_of(field))

    def _check(self, name: str, value: Any, lost_axes: int = 0) -> tuple[ValueType | None, Array]:
        """A value's elements, and the field's new type if they change it. This changes nothing."""
        field, declared = self._fields.get(name), self._declared.get(name)
        try:
            kind, array = elements_of(value, declared and declared[0])
            found = (kind, array.dtype, array.ndim - lost_axes, True)
            if field is not None and found == field.type:
                return None, array
            dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
            if declared:
                if kind != declared[0]:
                    raise ShardsetError(f"found {kind}, but the field is declared as {declared[0]}.")
                dtype = declared[1]
                array = cast(array, dtype) if array.nbytes < SMALL_BYTES else array
            new = ValueType(kind, dtype, found[2], bool(declared or array.size))
            return (self._check_new(name, new) if field is None else unify(field.type, new)), array
        except ShardsetError as error:
            raise BadValue(error.problem, self.path, item=self._items, field=name) from None

    def _check_new(self, name: str, new: ValueType) -> ValueType:
        if not isinstance(name, str) or not name or not encode_json(name):
            raise ShardsetError("a field's name is text, and not empty.")
        if new.rank > MAX_RANK:
            raise ShardsetError(f"the value has {new.rank} axes; the limit is {MAX_RANK}.")
        return new

    def _retype(self, name: str, value_type: ValueType) -> FieldRecorder:
        if name not in self._fields:
            if len(self._fields) == MAX_FIELDS:
                raise ShardsetError(f"{name!r} is one field more than the limit of {MAX_FIELDS:,}.", self.path)
            self._fields[name] = FieldRecorder(self._stage, name, value_type, self._shard_size, self._first)
        self._fields[name].type = value_type
        return self._fields[name]

    def _is_list(self, name: str, value: Any) -> bool:
        """Whether `extend` has to take a field's items one by one."""
        if isinstance(value, str | bytes | Mapping):
            return False
        if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "OSUT":
            return True
        return isinstance(value, list | tuple) or self._declared.get(name, ("array",))[0] != "array"

    def _append(self, checked: list[tuple[str, tuple[ValueType | None, Array]]]) -> None:
        for name, (value_type, array) in checked:
            field = self._fields[name] if value_type is None else self._retype(name, value_type)
            field.append(self._items, array)
            self._pending += array.nbytes + VALUE_OVERHEAD
        self._items += 1
        if self._pending > _BUFFER_BYTES:
            self._flush()

    def _append_each(self, name: str, entries: Any) -> None:
        places = [place for place, entry in enumerate(entries) if entry is not None]
        first, values = self._items, [entries[place] for place in places]
        # A field that is declared as JSON takes text too, but has to put it in quotes.
        if name not in self._declared and (strings := strings_of(values)):
            self._items = first + places[0]
            value_type, _ = self._check(name, values[0])
            records = np.zeros((len(entries), 2), np.int64)
            records[places, 0], records[places, 1] = 1, strings[1]
            field = self._fields[name] if value_type is None else self._retype(name, value_type)
            field.extend(first, strings[0], records, ())
        else:
            for place, value in zip(places, values, strict=True):
                self._items = first + place
                self._append([(name, self._check(name, value))])
        self._items = first

    def _run(self, name: str, value: Any, lengths: Any) -> _Run:
        value_type, array = self._check(name, value, lost_axes=lengths is None)
        if not array.ndim or (value_type or self._fields[name].type).kind != "array":
            raise UsageError(f"extend needs an array with a first axis, or a list, for field {name!r}.", self.path)
        if lengths is None:
            return _Run(value_type, array, index.repeated([1, *array.shape[1:]], len(array)), array.shape[2:])
        with located(self.path, field=name):
            records = index.ragged(np.asarray(lengths), array.shape[1:])
            if (total := int(records[:, 1].sum(dtype=np.float64))) != len(array):
                raise BadValue(f"the lengths add up to {total:,}, but there are {len(array):,} rows.")
        return _Run(value_type, array, records, array.shape[1:])

    def _flush(self) -> None:
        for field in self._fields.values():
            field.flush()
        self._pending = 0

    def _end_part(self) -> None:
        if self._parts:
            self._parts[-1] = msgspec.structs.replace(self._parts[-1], stop=self._items)

    def _closed(self) -> UsageError:
        state = "has committed" if self._committed else "was aborted, or a write failed, so nothing is committed"
        return UsageError(f"this Writer {state}.", self.path)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A write that stops halfway leaves the fields out of step, so it ends the Writer."""
        if not self._open:
            raise self._closed()
        try:
            with os_errors(self.path, "write the dataset"):
                yield
        except BaseException:
            self.abort()
            raise


def _declaration(spec: Any) -> tuple[Kind, DType]:
    if isinstance(spec, str) and spec in _ENCODED:
        return _ENCODED[spec], DTYPES["U8"]
    return "array", as_dtype(spec)
