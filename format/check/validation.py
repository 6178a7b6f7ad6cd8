"""validate: every rule of SPEC.md that files can show, through the checks that Store itself runs."""

import copy
import functools
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from .. import system
from ..errors import ShardsetError, StrPath, Violation, os_errors
from ..read.column import Column
from ..read.field import Field
from ..read.files import Folder
from ..read.residency import Residency
from ..spec.header import data_start, open_listed
from ..spec.manifest import Attachment, Manifest, Shard, read_manifest
from ..spec.rules import check_field, check_manifest
from ..write.staging import checksum
from .contents import check_index, check_values

_THREADED_BYTES = 2**20  # a smaller file is hashed sooner than a thread takes it over
_MAX_THREADS = 8

Listed = Shard | Attachment
_Outcome = Violation | Future[str] | str | None  # why a file is unusable, or else its checksum if that was wanted


def validate(
    path: StrPath, *, quick: bool = False, progress: Callable[[int, int], object] = lambda done, total: None
) -> list[Violation]:
    """The rules that a dataset breaks: an empty list if it is valid. Memory does not grow with the data.

    Every bad file and manifest entry is listed; of bad items, the first for each field, rule and file. A check is left
    out if it rests on something already reported. `quick` reads the manifest, the headers and the index, but no values
    or attachments. `progress` is told how many bytes of files are done, and of how many.
    """
    root = Path(path)
    try:
        manifest = read_manifest(root, strict=True)
    except Violation as violation:
        return [violation]
    found, listed = list(check_manifest(root, manifest)), _listed(manifest, quick)
    done, total = 0, sum(entry.size for entry in listed)
    pool = ThreadPoolExecutor(min(_MAX_THREADS, system.usable_cpus()), "shardset-validate")
    try:
        outcomes = {entry: _check_file(root, entry, hashed, pool) for entry, hashed in listed.items()}
        unusable = {entry for entry, outcome in outcomes.items() if isinstance(outcome, Violation)}
        contents = list(_check_fields(root, manifest, unusable, quick))
        for entry, outcome in outcomes.items():
            found += _file_violations(root, entry, outcome)
            progress(done := done + entry.size, total)
        return found + contents
    finally:
        pool.shutdown(cancel_futures=True)


def _listed(manifest: Manifest, quick: bool) -> dict[Listed, bool]:
    """Each distinct entry, and whether to hash its file. Two that disagree about one path are both checked."""
    hashed: dict[Listed, bool] = dict.fromkeys(manifest.attachments, not quick)
    for field in manifest.fields:
        for role, _, shards in field.columns():
            for shard in shards:
                hashed[shard] = hashed.get(shard, not quick) or role != "values"
    return hashed


def _check_file(root: Path, entry: Listed, hashed: bool, pool: ThreadPoolExecutor) -> _Outcome:
    """Large files are hashed in the background, while the index is scanned."""
    try:
        with open_listed(root, entry) as file:
            if isinstance(entry, Shard):
                data_start(file, entry)
            if hashed and entry.size >= _THREADED_BYTES:
                return pool.submit(checksum, Path(file.name))
            file.seek(0)
            return hashlib.sha256(file.readall()).hexdigest() if hashed else None
    except Violation as violation:
        return copy.copy(violation)  # without its traceback, which holds the header
    except ShardsetError as error:
        return Violation("file-present", root / entry.path, f"can't be read: {error.__cause__}.")


def _file_violations(root: Path, entry: Listed, outcome: _Outcome) -> Iterator[Violation]:
    if isinstance(outcome, Future):
        with os_errors(root / entry.path, "read it"):
            outcome = outcome.result()
    if isinstance(outcome, Violation):
        yield outcome
    elif outcome not in (None, entry.sha256):
        found = f"has the SHA-256 {outcome}, but the manifest says {entry.sha256}."
        yield Violation("file-checksum", root / entry.path, found)


def _check_fields(root: Path, manifest: Manifest, unusable: set[Listed], quick: bool) -> Iterator[Violation]:
    for entry in manifest.fields:
        lacking = {role for role, _, shards in entry.columns() if unusable and not unusable.isdisjoint(shards)}
        if any(check_field(root, entry, manifest.items)) or lacking - {"values"}:
            continue
        # Nothing is mapped: mapped pages would count as memory, and a file cut short would be a signal.
        field = Field(root, entry, manifest.items, functools.partial(Column, Residency(Folder(root, "pread"))))
        found = check_index(field)
        yield from found if found or quick or lacking else check_values(field)
