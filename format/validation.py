"""validate: every rule of SPEC.md that files can show, through the checks that Store itself runs."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import safetensors

from . import system
from .column import Column
from .contents import check_index, check_values
from .errors import ShardsetError, StrPath, Violation
from .field import Field
from .header import data_start, open_listed
from .manifest import Attachment, Manifest, Shard, read_manifest
from .rules import check_field, check_manifest
from .staging import checksum

_THREADED_BYTES = 2**20  # a smaller file is hashed sooner than a thread takes it over
_MAX_THREADS = 8

Listed = Shard | Attachment


def validate(
    path: StrPath, *, quick: bool = False, progress: Callable[[int, int], object] = lambda done, total: None
) -> list[Violation]:
    """The rules that a dataset breaks: an empty list if it is valid. Memory does not grow with the data.

    Every bad file and manifest entry is listed; of bad items, the first for each field, rule and file. A check is left
    out if it rests on something already reported. `quick` reads the manifest, the headers and the index, but no values
    or attachments. `progress` is told how many bytes are checksummed, and of how many.
    """
    root = Path(path)
    try:
        manifest = read_manifest(root, strict=True)
    except Violation as violation:
        return [violation]
    hashed = _listed(manifest, quick)
    pool = ThreadPoolExecutor(min(_MAX_THREADS, system.usable_cpus()), "shardset-validate")
    try:
        files = _Files(root, pool, sum(entry.size for entry in hashed if hashed[entry]), progress)
        for entry, wanted in hashed.items():
            files.check(entry, wanted)
        contents = list(_check_fields(root, manifest, set(files.unusable), quick))
        return [*check_manifest(root, manifest), *files.violations(), *contents]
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


class _Files:
    """The checks of single files. Large ones are hashed in the background, while the index is scanned."""

    def __init__(self, root: Path, pool: ThreadPoolExecutor, total: int, progress: Callable[[int, int], object]):
        self._root, self._pool, self._total, self._progress = root, pool, total, progress
        self.unusable: dict[Listed, Violation] = {}
        self._mismatches: list[Violation | None] = []
        self._pending: list[tuple[int, Future[Violation | None]]] = []
        self._done = 0

    def check(self, entry: Listed, hashed: bool) -> None:
        try:
            with open_listed(self._root, entry) as file:
                path = str(file.name)
                if isinstance(entry, Shard):
                    data_start(file, entry)
                    _ask_safetensors(path)
        except Violation as violation:
            self.unusable[entry] = violation
        except ShardsetError as error:
            self.unusable[entry] = _unreadable(self._root / entry.path, error.__cause__)
        else:
            if hashed and entry.size >= _THREADED_BYTES:
                self._pending.append((entry.size, self._pool.submit(_compare_checksum, path, entry)))
            elif hashed:
                self._note(entry.size, _compare_checksum(path, entry))

    def violations(self) -> list[Violation]:
        for size, future in self._pending:
            self._note(size, future.result())
        return [*self.unusable.values(), *filter(None, self._mismatches)]

    def _note(self, size: int, mismatch: Violation | None) -> None:
        self._mismatches.append(mismatch)
        self._done += size
        self._progress(self._done, self._total)


def _ask_safetensors(path: str) -> None:
    """The official package is the judge of what is a safetensors file. Opening one reads its header alone."""
    try:
        with safetensors.safe_open(path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        raise Violation("shard-header", path, f"is refused by the safetensors package: {error}.") from None


def _compare_checksum(path: str, entry: Listed) -> Violation | None:
    try:
        found = checksum(Path(path))
    except OSError as error:
        return _unreadable(path, error)
    if found == entry.sha256:
        return None
    return Violation("file-checksum", path, f"has the SHA-256 {found}, but the manifest says {entry.sha256}.")


def _unreadable(path: StrPath, cause: BaseException | None) -> Violation:
    return Violation("file-present", path, f"can't be read: {cause}.")


def _check_fields(root: Path, manifest: Manifest, unusable: set[Listed], quick: bool) -> Iterator[Violation]:
    for entry in manifest.fields:
        lacking = {role for role, _, shards in entry.columns() if unusable and not unusable.isdisjoint(shards)}
        if any(check_field(root, entry, manifest.items)) or lacking - {"values"}:
            continue
        # Nothing is mapped: mapped pages would count as memory, and a file cut short would be a signal.
        field = Field(root, entry, manifest.items, lambda dtype, shards: Column(root, dtype, shards, "pread"))
        found = check_index(field)
        yield from found if found or quick or lacking else check_values(field)
