"""validate: every rule of SPEC.md that files can show, through the checks that Store itself runs."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import system
from ..errors import StrPath, Violation
from ..read.field import Field
from ..read.remote import remote_folder
from ..remote.services import StorageOptions
from ..spec.manifest import Listed, Manifest, read_manifest
from ..spec.rules import check_field, check_manifest
from ..urls import as_path
from .contents import check_index, check_values
from .places import LocalFiles, RemoteFiles
from .sums import Summed, check_sums, sums_by_checksum

_THREADED_BYTES = 2**20  # a smaller file is hashed sooner than a thread takes it over
_MAX_THREADS = 8

Files = LocalFiles | RemoteFiles


def validate(
    path: StrPath,
    *,
    quick: bool = False,
    progress: Callable[[int, int], object] = lambda done, total: None,
    storage_options: StorageOptions | None = None,
) -> list[Violation]:
    """The rules that a dataset breaks: an empty list if it is valid. Memory does not grow with the data.

    Every bad file and manifest entry is listed; of bad items, the first for each field, rule and file. A check is left
    out if it rests on something already reported. `quick` reads the manifest, the headers and the index, but no values,
    page sums or attachments. `progress` is told how many bytes of files are done, and of how many. A URL takes
    `storage_options`, as in `Store`.
    """
    root, remote = as_path(path), remote_folder(path, storage_options, None, None)
    try:
        manifest = remote.read_manifest(strict=True) if remote else read_manifest(root, strict=True)
    except Violation as violation:
        return [violation]
    found, listed = list(check_manifest(root, manifest)), _listed(manifest, quick)
    done, total = 0, sum(entry.size for entry in listed)
    files = RemoteFiles(remote, manifest, list(listed)) if remote else LocalFiles(root, manifest)
    pool = ThreadPoolExecutor(_MAX_THREADS if remote else min(_MAX_THREADS, system.usable_cpus()), "shardset-validate")
    try:
        unusable = {entry: fault for entry in listed if (fault := _why_unusable(files, entry))}
        sums, misplaced = sums_by_checksum(root, manifest, unusable, files.open)
        files.rely_on(() if misplaced else tuple(entry for entry in manifest.page_sums if entry.file not in unusable))
        hashed = (entry for entry, is_hashed in listed.items() if is_hashed and entry not in unusable)
        faults = {}
        for entry in hashed:
            work = functools.partial(
                _check_bytes, files, root / entry.path, entry, () if quick else sums.get(entry.sha256, ())
            )
            # Large or distant files are hashed in the background, while the index is scanned.
            faults[entry] = pool.submit(work).result if remote or entry.size >= _THREADED_BYTES else work
        contents = list(_check_fields(root, manifest, files, set(unusable), quick))
        for entry in listed:
            found += [unusable[entry]] if entry in unusable else faults[entry]() if entry in faults else []
            progress(done := done + entry.size, total)
        return _without_consequences(found) + misplaced + contents
    finally:
        pool.shutdown(cancel_futures=True)


def _listed(manifest: Manifest, quick: bool) -> dict[Listed, bool]:
    """Each distinct entry, and whether to hash its file. Two that disagree about one path are both checked."""
    hashed: dict[Listed, bool] = dict.fromkeys(manifest.attachments, not quick)
    for field in manifest.fields:
        for role, _, shards in field.columns():
            for shard in shards:
                hashed[shard] = hashed.get(shard, not quick) or role != "values"
    return dict.fromkeys((entry.file for entry in manifest.page_sums), not quick) | hashed


def _why_unusable(files: Files, entry: Listed) -> Violation | None:
    try:
        files.require_usable(entry)
    except Violation as violation:
        return copy.copy(violation)  # without its traceback, which holds the header
    return None


def _check_bytes(files: Files, path: Path, entry: Listed, sums: Sequence[Summed]) -> list[Violation]:
    sha256, found = files.digest(entry)
    if sha256 != entry.sha256:
        return [Violation("file-checksum", path, f"has the SHA-256 {sha256}, but the manifest says {entry.sha256}.")]
    return list(check_sums(entry.path, found, sums))


def _without_consequences(found: list[Violation]) -> list[Violation]:
    """A damaged file of sums is not blamed for each wrong sum too."""
    damaged = {violation.path for violation in found if violation.rule == "file-checksum"}
    return [violation for violation in found if violation.rule != "sums-match" or violation.path not in damaged]


def _check_fields(
    root: Path, manifest: Manifest, files: Files, unusable: set[Listed], quick: bool
) -> Iterator[Violation]:
    for entry in manifest.fields:
        lacking = {role for role, _, shards in entry.columns() if unusable and not unusable.isdisjoint(shards)}
        if any(check_field(root, entry, manifest.items)) or lacking - {"values"}:
            continue
        field = Field(root, entry, manifest.items, files.column)
        found = check_index(field)
        yield from found if found or quick or lacking else check_values(field)
