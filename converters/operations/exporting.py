"""`export`: a dataset as one Parquet file. Each task encodes some row groups, and the job joins them."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from ...format import ShardsetError, Store, UsageError, Writer
from ...format.commit.staging import require_folder
from ...format.errors import Names, StrPath, os_errors, require_bool
from ...format.system import sync_file, sync_folder
from ..containers.stored import bytes_of, narrowed, runs_of
from ..extras import extra
from ..jobs.cutting import default_task_size, grouped
from ..jobs.fingerprint import digest_of, file_stamp
from ..jobs.resuming import WorkFolder
from ..jobs.running import Progress
from ..jobs.workers import Workers
from ..report import Summary
from .arrow_tables import changes_of_type, schema_of, table_of
from .parquet_footer import join_files

GROUP_BYTES = 32 << 20
MOST_METADATA = 16 << 20  # Readers refuse a footer of over 100 MB.
_PIECE = "row-groups"


def export(
    path: StrPath | Store,
    dest: StrPath,
    *,
    fields: Names | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Write a dataset, or some of its `fields`, as a Parquet file with a row for each item.

    Types that Parquet lacks are widened, and the summary's notes say so. The file appears whole or not at all, and
    after an interruption the same call does only what is left.
    """
    require_bool("overwrite", overwrite)
    require_folder(dest)
    whole, dest = path if isinstance(path, Store) else Store(path), Path(dest).absolute()
    store, pool = narrowed(whole, fields), Workers(workers, executor, scheduler)
    if dest.suffix not in (".parquet", ".pq") or dest.is_dir():
        raise UsageError("export writes one Parquet file. Give it a name that ends in .parquet.", dest)
    if not store.fields:
        raise UsageError("has no fields, and Parquet needs a column.", store.path)
    (schema, left_out), tasks = _described(whole, store), _tasks(store)
    size, work = sum(task.size for task in tasks), WorkFolder(dest.parent, f".{dest.stem[:60]}.shardset-export")
    with work.held():
        _check_destination(dest, overwrite, work)
        work.keep_only(tasks, [_mark_of(dest)])
        work.complete(tasks, pool.for_copying(size), progress)
        _commit(tasks, schema, work, dest, overwrite)
    types = {name: str(kind) for name, kind in zip(schema.names, schema.types, strict=True)}
    notes = [*changes_of_type(store.fields.values()), *left_out]
    return Summary(dest.stem, dest, [str(store.path)], len(store), types, size, dest.stat().st_size, notes)


@dataclass(frozen=True)
class ExportTask:
    """Its result is a dataset of no items, which vouches for the Parquet file beside its manifest."""

    store: Store
    fingerprint: str
    groups: Sequence[range]
    size: int

    @cached_property
    def key(self) -> str:
        return digest_of((self.fingerprint, self.groups))[:32]

    def accepts(self, result: Store) -> bool:
        return file_stamp(result.path / _PIECE)[:1] == [result.metadata["size"]]

    def write(self, path: Path) -> None:
        fields = copy.copy(self.store).fields.values()  # The copy's maps go when the task ends.
        schema = schema_of(fields)
        with Writer(path) as result, os_errors(path, "write there"):
            with _parquet_writer(path / _PIECE, schema) as writer:
                for items in self.groups:
                    with _blaming(self.store, items):
                        writer.write_table(table_of(fields, schema, items), len(items))
            sync_file(path / _PIECE)
            result.metadata["size"] = (path / _PIECE).stat().st_size


def _tasks(store: Store) -> list[ExportTask]:
    fields, everything = store.fields.values(), range(len(store))
    contents = [(name, field.digest) for name, field in store.fields.items()]
    fingerprint = digest_of((contents, extra("pyarrow", "arrow").__version__))
    sizes = {run: bytes_of(fields, run) for run in runs_of(fields, everything, GROUP_BYTES)}
    shares = grouped(sizes, sizes.__getitem__, default_task_size(sum(sizes.values()), GROUP_BYTES, 0))
    return [ExportTask(store, fingerprint, groups, sum(map(sizes.__getitem__, groups))) for groups in shares]


def _parquet_writer(path: Path, schema: Any) -> Any:
    # A dictionary is tried anew in each row group, which takes long, and gains little once zstd has run.
    module = extra("pyarrow.parquet", "arrow")
    return module.ParquetWriter(path, schema, compression="zstd", use_dictionary=False, write_page_checksum=True)


@contextmanager
def _blaming(store: Store, items: range) -> Iterator[None]:
    try:
        yield
    except extra("pyarrow", "arrow").ArrowException as error:
        raise ShardsetError(
            f"Parquet can't hold the items {items[0]:,} to {items[-1]:,} ({error}). Choose other fields with --fields.",
            store.path,
        ) from error


def _described(whole: Store, store: Store) -> tuple[Any, list[str]]:
    """The schema, with all that the dataset says about itself as its metadata; and notes on what it can't hold."""
    schema, notes = schema_of(store.fields.values()), []
    about = {"fields": {name: field.describe() for name, field in store.fields.items()}}
    for key, value in {"metadata": whole.metadata, "parts": msgspec.to_builtins(whole.parts)}.items():
        if len(json.dumps(value)) <= MOST_METADATA:
            about[key] = value
        else:
            notes.append(f"Left out, as too large for a Parquet footer: the dataset's {key}.")
    if whole.attachments:
        notes.append(f"Attached files are not exported: {', '.join(whole.attachments)}.")
    return schema.with_metadata({**(schema.metadata or {}), "shardset": json.dumps(about)}), notes


def _mark_of(file: Path) -> str:
    """Names a file by what a rename leaves as it is."""
    return digest_of(file_stamp(file)[:2])[:32]


def _check_destination(dest: Path, overwrite: bool, work: WorkFolder) -> None:
    """A marked file is this job's own, from just before an interruption."""
    if os.path.lexists(dest) and not overwrite and not work.has_mark(_mark_of(dest)):
        raise ShardsetError("exists already. Pass --overwrite (overwrite=True) to replace it.", dest)


def _commit(tasks: Sequence[ExportTask], schema: Any, work: WorkFolder, dest: Path, overwrite: bool) -> None:
    empty, joined = work.scratch(), work.scratch()
    _parquet_writer(empty, schema).close()
    join_files((work.result(task).path / _PIECE for task in tasks), empty, joined)
    sync_file(joined)
    _check_destination(dest, overwrite, work)
    work.mark(_mark_of(joined))
    joined.replace(dest)
    sync_folder(dest.parent)
