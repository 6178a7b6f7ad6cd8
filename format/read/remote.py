"""The residency step for a dataset in a bucket: which of its shards are in the cache, and how to get the others."""

import atexit
import functools
import logging
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any

from ..errors import StrPath, UsageError, os_errors
from ..remote.cache import Cache
from ..remote.files import RemoteFile, RemoteShard
from ..remote.folder import RemoteFolder
from ..remote.pending import DOWNLOADS, Patience, Pending
from ..remote.services import StorageOptions
from ..spec.manifest import Attachment, Manifest, PageSums, Shard
from ..spec.pages import about_sums, first_sum
from ..urls import is_url
from .files import Folder, ShardFile
from .residency import Residency

_WORTH_SAYING = 2**30  # bytes that a read waits for
_copies: dict[Attachment, Path] = {}
_log = logging.getLogger("shardset")


def remote_folder(
    path: StrPath, storage_options: StorageOptions | None, cache: StrPath | None, cache_size: float | None
) -> RemoteFolder | None:
    """None for a local dataset, to which the options don't apply."""
    if cache is None and cache_size is not None:
        raise UsageError("cache_size= needs cache=, the folder that it limits.")
    if is_url(path):
        return RemoteFolder(path, storage_options, None if cache is None else Cache(cache, cache_size))
    if storage_options or cache is not None:
        raise UsageError("is a folder, which is read in place. storage_options= and cache= are for URLs.", path)
    return None


@dataclass(frozen=True)
class _CachedFolder(Folder):
    """The files that this process has taken from the cache. A file's map holds its lock, and so keeps it there."""

    files: dict[Shard, ShardFile] = field(default_factory=dict)

    def open(self, entry: Shard) -> ShardFile:
        return self.files[entry]

    def expect(self, entry: Shard) -> None:
        """It is open already."""


class RemoteResidency(Residency):
    """`open` is for shards that `keep` has brought into the cache."""

    folder: _CachedFolder

    def __init__(self, remote: RemoteFolder, manifest: Manifest, page_sums: tuple[PageSums, ...]) -> None:
        super().__init__(_CachedFolder(remote.root, "mmap"), page_sums)
        self.remote, self._manifest = remote, manifest
        self._shards: dict[Shard, RemoteShard] = {}
        self._downloads: dict[Shard, Pending[None]] = {}
        self._has_said = False

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteResidency, (self.remote, self._manifest, self.page_sums)

    def file(self, shard: Shard) -> RemoteShard:
        if shard not in self._shards:
            entry = self.sums_entry(shard)
            with about_sums():
                sums = () if entry is None else (self._sums(entry.file), first_sum(self.remote.root, entry, shard))
            self._shards.setdefault(shard, RemoteShard(self.remote, shard, *sums))
        return self._shards[shard]

    def to_download(self, shards: Iterable[Shard]) -> list[Shard]:
        """The files, sums included, that `keep` would wait for."""
        cache, files = self.remote.cache, self._with_sums(shards)
        return [f for f in files if cache and f not in self.folder.files and cache.might_hold(f) and not cache.has(f)]

    def is_on_disk(self, shards: Iterable[Shard]) -> bool:
        cache = self.remote.cache
        return cache is not None and all(f in self.folder.files or cache.has(f) for f in self._with_sums(shards))

    def start_keeping(self, shards: Iterable[Shard]) -> None:
        """Open those that the cache has, and start to download those that it has room for."""
        if (cache := self.remote.cache) is None:
            return
        for entry in self._with_sums(shards):
            if entry in self.folder.files or (entry in self._downloads and not self._downloads[entry].error):
                continue
            # Page sums catch what a file's time can't show. A file of sums can only cause a false alarm.
            is_vouched_for = entry in self._sums_files or self.sums_entry(entry) is not None
            if not self._adopt(cache.open(entry, is_vouched_for), entry) and cache.might_hold(entry):
                download = functools.partial(self._download, cache, entry)
                self._downloads[entry] = DOWNLOADS.submit(self.remote.bucket, download)

    def announce(self, shards: list[Shard]) -> None:
        """A long wait is not to look like a hang."""
        if self._has_said or (cache := self.remote.cache) is None:
            return
        if (size := min(sum(file.size for file in self.to_download(shards)), cache.size or 2**63)) > _WORTH_SAYING:
            self._has_said = True
            _log.warning("%s: filling the cache, starting with %.1f GB.", self.remote.root, size / 1e9)

    def keep(self, shard: Shard, patience: Patience) -> bool:
        """Wait for what `start_keeping` began, and say whether the shard is in the cache."""
        for file in (files := self._with_sums([shard])):
            if file in self._downloads and file not in self.folder.files:
                self._downloads[file].result(patience)
        return all(file in self.folder.files for file in files)

    def discard(self, shard: Shard) -> None:
        assert self.remote.cache is not None
        for file in self._with_sums([shard]):
            self.remote.cache.discard(file)

    def _with_sums(self, shards: Iterable[Shard]) -> list[Shard]:
        """The sums come first, since no shard is of use without them."""
        shards = list(shards)
        return list(dict.fromkeys([*(entry.file for entry in map(self.sums_entry, shards) if entry), *shards]))

    def _sums(self, file: Shard) -> RemoteShard:
        return self._shards.get(file) or self._shards.setdefault(file, RemoteShard(self.remote, file))

    def _download(self, cache: Cache, entry: Shard) -> None:
        self._adopt(cache.add(entry, self.file(entry).download, self._checksums), entry)

    def _adopt(self, file: FileIO | None, entry: Shard) -> bool:
        if file is not None:
            with file:
                if (shard := self.folder.adopt(file, entry)).mapped is not None:
                    self.folder.files.setdefault(entry, shard)
        return file is not None

    @functools.cached_property
    def _sums_files(self) -> set[Shard]:
        return {entry.file for entry in self.page_sums}

    @functools.cached_property
    def _checksums(self) -> set[str]:
        return {file.sha256 for file in self._manifest.files().values()}


def fetch_attachments(remote: RemoteFolder, attachments: Iterable[Attachment]) -> dict[str, Path]:
    """Checked copies, which last as long as the process."""

    def fetch(entry: Attachment) -> Path:
        file = RemoteFile(remote, entry)
        if entry not in _copies:
            with os_errors(scratch, "write there"):
                path = Path(tempfile.mkdtemp(dir=scratch), Path(entry.path).name)
                with path.open("wb") as target:
                    file.download(target)
            _copies[entry] = path
        return _copies[entry]

    scratch = _scratch()
    copies = {entry.name: DOWNLOADS.submit(remote.bucket, functools.partial(fetch, entry)) for entry in attachments}
    return {name: copy.result() for name, copy in copies.items()}


@functools.cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="shardset-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
