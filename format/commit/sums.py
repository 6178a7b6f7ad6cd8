"""Gives every shard of a new manifest its page sums. Shards that are linked bring theirs along, in linked files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from .. import system
from ..dtypes import DTYPES
from ..errors import Violation
from ..read.store import Store
from ..spec.header import data_start, encode_header, open_listed
from ..spec.manifest import Attachment, PageSums, Shard
from ..spec.pages import about_sums, digest, first_sum, page_count
from .staging import SUFFIX, Stage, stored_name

_FILE_SUMS = 2**24  # a file is closed once it has this many, which stand for 64 GiB
_HEADER_BYTES = 128
_MAX_THREADS = 8


def sums_for(stage: Stage, listed: Iterable[Shard], sources: Sequence[Store]) -> tuple[PageSums, ...]:
    """Each shard was sealed by the stage, or is from one of `sources`. It is read only if that has no sums for it."""
    shards = {shard.sha256: shard for shard in listed}
    lacking = {sha256: shard for sha256, shard in shards.items() if sha256 not in stage.sums}
    carried = [entry for source in sources for entry in _carry(stage, source, lacking)]
    homes = {shard.sha256: (source.path, shard) for source in sources for shard in source.manifest.shards()}
    sum_files(stage, [homes[sha256] for sha256 in lacking])
    written = write_sums(stage, (shard for sha256, shard in shards.items() if sha256 in stage.sums))
    return *carried, *written


def sum_files(
    stage: Stage,
    files: Sequence[tuple[Path, Shard | Attachment]],
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> None:
    """Log the sums of some datasets' files. Each must have its SHA-256, or damage would pass for data ever after."""
    done, total = 0, sum(entry.size for _, entry in files)
    pool = ThreadPoolExecutor(min(_MAX_THREADS, system.usable_cpus()), "shardset-sums")
    try:
        for size in pool.map(lambda file: _sum_file(stage, *file), files):
            progress(done := done + size, total)
    finally:
        pool.shutdown(cancel_futures=True)


def write_sums(stage: Stage, shards: Iterable[Shard]) -> Iterator[PageSums]:
    """Put the logged sums of some shards into files, in the order given, whichever was logged first."""
    starts, count = dict[str, int](), 0
    for sha256, size in {shard.sha256: shard.size for shard in shards}.items():
        starts[sha256], count = count, count + page_count(size)
        if count >= _FILE_SUMS:
            yield _write_file(stage, starts, count)
            starts, count = {}, 0
    if starts:
        yield _write_file(stage, starts, count)


def _write_file(stage: Stage, starts: dict[str, int], count: int) -> PageSums:
    with open(scratch := stage.scratch(), "wb") as file:
        file.write(encode_header(DTYPES["U32"], (count,), _HEADER_BYTES))
        file.writelines(map(stage.sums.read, starts))
    path, size, sha256 = stage.seal(scratch, "index", "sums", SUFFIX)
    return PageSums(Shard(path, "U32", count, size, sha256), starts)


def _sum_file(stage: Stage, root: Path, entry: Shard | Attachment) -> int:
    with open_listed(root, entry) as file:
        sha256, sums = digest(file)
    if sha256 != entry.sha256:
        found = f"is damaged: it has the SHA-256 {sha256}, but the manifest says {entry.sha256}. Copy it again."
        raise Violation("file-checksum", str(file.name), found)
    stage.sums.add(sha256, sums)
    return entry.size


def _carry(stage: Stage, source: Store, lacking: dict[str, Shard]) -> Iterator[PageSums]:
    """Link the source's files that have sums for `lacking` shards, which then lack them no more."""
    for entry in source.manifest.page_sums:
        if served := [lacking.pop(sha256) for sha256 in entry.starts if sha256 in lacking]:
            with about_sums(), open_listed(source.path, entry.file) as file:
                data_start(file, entry.file)
                starts = {shard.sha256: first_sum(source.path, entry, shard) for shard in served}
            path = stored_name("index", "sums", entry.file.sha256, SUFFIX)
            stage.link(Path(file.name), path)
            yield PageSums(msgspec.structs.replace(entry.file, path=path), starts)
