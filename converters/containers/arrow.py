"""The columns of a Parquet or Arrow file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...format import ShardsetError
from ..batch import Batch, entries
from ..extras import extra
from ..limits import check_depth, check_fields
from .file_bytes import starts_with

PARQUET = b"PAR1"
ARROW_FILE = b"ARROW1"
ENCODED_BYTES = 2 << 20
BATCH_ROWS = 1 << 14


def count_rows(path: Path) -> int:
    if starts_with(path, PARQUET):
        with _parquet(path) as file:
            return int(file.metadata.num_rows)
    return sum(map(len, _arrow_batches(path)))


def read_rows(path: Path, first: int, stop: int) -> Iterator[Batch]:
    end = first
    for row, batch in _batches(path, first):
        for start in range(max(row, first), min(row + len(batch), stop), BATCH_ROWS):
            end = min(start + BATCH_ROWS, row + len(batch), stop)
            yield _as_batch(batch.slice(start - row, end - start))
        if end == stop:
            return
    if end != stop:
        raise ShardsetError(f"its rows end at {end:,}, but it declares {stop:,} or more.")


def _parquet(path: Path) -> Any:
    module = extra("pyarrow.parquet", "arrow")
    return module.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def _arrow_batches(path: Path) -> Iterator[Any]:
    pa = extra("pyarrow", "arrow")
    with pa.memory_map(str(path)) as file:
        if starts_with(path, ARROW_FILE):
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
            return
        yield from pa.ipc.open_stream(file)
        # A stream that is cut between two batches reads like a whole one.
        if file.read_at(8, file.size() - 8) != b"\xff" * 4 + bytes(4) or file.tell() != file.size():
            raise ShardsetError("the Arrow stream is cut short, or does not end with its end marker.")


def _batches(path: Path, first: int) -> Iterator[tuple[int, Any]]:
    """Record batches with the number of their first row. Parquet row groups before row `first` are not read."""
    row = 0
    if not starts_with(path, PARQUET):
        for batch in _arrow_batches(path):
            yield row, batch
            row += len(batch)
        return
    with _parquet(path) as file:
        for number, group in enumerate(map(file.metadata.row_group, range(file.num_row_groups))):
            if row + group.num_rows <= first:
                row += group.num_rows
                continue
            # The columns' own sizes would be more exact, but pyarrow aborts the process if one is damaged.
            rows = min(BATCH_ROWS, 1 + ENCODED_BYTES * group.num_rows // max(group.total_byte_size, 1))
            for batch in file.iter_batches(rows, [number], use_threads=False):
                yield row, batch
                row += len(batch)


def _as_batch(batch: Any) -> Batch:
    batch.validate(full=True)  # Arrow trusts the offsets in a file, and would follow bad ones.
    values, lengths = dict[str, Any](), dict[str, Any]()
    for count, (name, column) in enumerate(_columns(batch.schema.names, batch.columns, 0), 1):
        check_fields(count)
        values[name], own_lengths = _as_values(column)
        if len(values) < count:
            raise ShardsetError(f"two columns would both become the field {name!r}.")
        if own_lengths is not None:
            lengths[name] = own_lengths
    return Batch(values, lengths)


def _columns(names: Sequence[str], columns: Sequence[Any], depth: int) -> Iterator[tuple[str, Any]]:
    """The members of a struct become the fields `<column>/<member>`."""
    pa = extra("pyarrow", "arrow")
    check_depth(depth)
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        if isinstance(column, pa.StructArray):
            yield from _columns([f"{name}/{member.name}" for member in column.type], column.flatten(), depth + 1)
        else:
            yield name, column


def _as_values(column: Any) -> tuple[Any, Any]:
    """One array, with lengths if the rows are lists; or else a list of each row's value."""
    pa = extra("pyarrow", "arrow")
    if isinstance(column, pa.FixedShapeTensorArray) and not column.null_count:
        return column.to_numpy_ndarray(), None
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string()).to_pylist(), None
    if column.null_count:
        rows = entries(*_as_values(column.drop_null())) if column.null_count < len(column) else iter(())
        return [next(rows) if valid else None for valid in column.is_valid().to_pylist()], None
    if (array := _regular(column)) is not None:
        return array, None
    if not _is_list(column):
        return column.to_pylist(), None
    if (array := _regular(column.flatten())) is not None:
        return array, column.value_lengths().to_numpy()
    rows = (_regular(row.values) for row in column)
    return [row.as_py() if array is None else array for row, array in zip(column, rows, strict=True)], None


def _is_list(column: Any) -> bool:
    pa = extra("pyarrow", "arrow")
    return type(column) in (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def _regular(column: Any) -> Any:
    """The column as one array, if it is numbers in lists that are equally long at each depth."""
    pa = extra("pyarrow", "arrow")
    if column.null_count:
        return None
    if isinstance(column, pa.IntegerArray | pa.FloatingPointArray | pa.BooleanArray):
        return column.to_numpy(zero_copy_only=False)
    if not _is_list(column) or len(sizes := column.value_lengths().unique()) > 1:
        return None
    inner = _regular(column.flatten())
    return None if inner is None else inner.reshape(len(column), sum(sizes.to_pylist()), *inner.shape[1:])
