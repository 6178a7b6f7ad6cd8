"""The rows of a Parquet or Arrow file, a bounded number of bytes at a time."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....format import ShardsetError
from ...batch import Batch
from ...extras import extra
from ..file_bytes import starts_with
from ..tree import LongList, Tree
from .columns import as_batch, decoded, has_dictionaries, pyarrow
from .schema import describe

PARQUET = b"PAR1"
ARROW_FILE = b"ARROW1"
BATCH_BYTES = 4 << 20
# Rows of text or lists can turn long without warning, so fewer are decoded at once than rows of numbers.
MOST_ROWS, MOST_VARYING_ROWS = 1 << 16, 1 << 7


def open_arrow(path: Path) -> Tree:
    if starts_with(path, PARQUET):
        with _parquet(path) as file:
            # Some writers leave the footer's own total wrong, and readers go by the row groups.
            count, schema = sum(_group_sizes(file)), file.schema_arrow
            first_rows = file.iter_batches(1, use_threads=False)
            attributes = describe(schema, lambda: next(first_rows, None), file.metadata.metadata or {})
    else:
        count = sum(map(len, _arrow_batches(path)))
        with pyarrow().memory_map(str(path)) as file:
            attributes = describe(_ipc_reader(path, file).schema, lambda: next(_arrow_batches(path), None), {})
    return Tree(LongList(functools.partial(_read_rows, path, count), count), attributes)


def _read_rows(path: Path, count: int, first: int, stop: int | None) -> Iterator[Batch]:
    end, stop = first, count if stop is None else stop
    for row, batch in _gathered((_parquet_rows if starts_with(path, PARQUET) else _arrow_rows)(path, first)):
        if row >= stop:
            break
        if row + len(batch) > first:
            end = min(row + len(batch), stop)
            yield as_batch(batch.slice(max(first - row, 0), end - max(row, first)))
    if end != stop:
        raise ShardsetError(f"its rows end at {end:,}, but it declares {stop:,} or more.")


def _gathered(batches: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Joins small batches, since each costs the same Python whatever its size."""
    for row, batch in batches:
        run, rows, size = [batch], len(batch), batch.nbytes
        while size < BATCH_BYTES // 2 and rows < MOST_ROWS // 4 and (following := next(batches, None)):
            run.append(following[1])
            rows, size = rows + len(run[-1]), size + run[-1].nbytes
        yield row, batch if len(run) == 1 else pyarrow().concat_batches(run)


def _next_size(batch: Any, size: int) -> int:
    """How many rows to decode after `batch`. Their encoded size is no guide: repeated text is stored only once."""
    pa = pyarrow()
    most = MOST_ROWS if all(map(pa.types.is_primitive, batch.schema.types)) else MOST_VARYING_ROWS
    return max(1, min(most, 4 * size, BATCH_BYTES * len(batch) // max(int(batch.nbytes), 1)))


def _parquet(path: Path) -> Any:
    module = extra("pyarrow.parquet", "arrow")
    return module.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def _group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]


def _parquet_rows(path: Path, first: int) -> Iterator[tuple[int, Any]]:
    """Record batches with the number of their first row. Row groups before row `first` are not read."""
    with _parquet(path) as file:
        size = 1
        for number, (row, end) in enumerate(itertools.pairwise(itertools.accumulate(_group_sizes(file), initial=0))):
            for batch in file.iter_batches(size, [number], use_threads=False) if end > first else ():
                batch.validate(full=True)
                batch = decoded(batch)
                yield row, batch
                row, size = row + len(batch), _next_size(batch, size)
                file.reader.set_batch_size(size)


def _arrow_rows(path: Path, first: int) -> Iterator[tuple[int, Any]]:
    row = 0
    for whole in _arrow_batches(path):
        if row + len(whole) > first:
            whole.validate(full=True)  # Arrow trusts the offsets in a file, and would follow bad ones.
            size = max(1, min(MOST_ROWS, BATCH_BYTES * len(whole) // max(whole.nbytes, 1)))
            size = min(size, MOST_VARYING_ROWS) if has_dictionaries(whole.schema) else size
            for start in range(max(first - row, 0), len(whole), size):
                yield row + start, decoded(whole.slice(start, size))
        row += len(whole)


def _ipc_reader(path: Path, file: Any) -> Any:
    ipc = pyarrow().ipc
    return ipc.open_file(file) if starts_with(path, ARROW_FILE) else ipc.open_stream(file)


def _arrow_batches(path: Path) -> Iterator[Any]:
    with pyarrow().memory_map(str(path)) as file:
        reader, is_stream = _ipc_reader(path, file), not starts_with(path, ARROW_FILE)
        yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
        # A stream that is cut between two batches reads like a whole one.
        if is_stream and (file.read_at(8, file.size() - 8) != b"\xff" * 4 + bytes(4) or file.tell() != file.size()):
            raise ShardsetError("the Arrow stream is cut short, or does not end with its end marker.")
