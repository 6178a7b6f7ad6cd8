"""The commit protocol: files are staged out of sight, and one rename of the manifest makes them the dataset."""

import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from .. import system
from ..errors import ShardsetError, StrPath, UsageError, Violation, os_errors, raise_first, require_bool
from ..spec.manifest import MANIFEST, Attachment, Manifest, encode_manifest, read_manifest
from ..spec.pages import digest
from ..spec.rules import check_manifest, locate
from .locking import lock
from .sum_log import SumLog

WORK = ".shardset-work"
RETIRED = ".shardset-retired"
SUFFIX = ".safetensors"
FOLDERS = ("shards", "index", "attachments")
_AnyStage = TypeVar("_AnyStage", bound="Stage")


def require_folder(path: StrPath) -> None:
    """A URL would become a folder called "s3:". As a Path it has lost a slash already."""
    if url := re.match(r"(s3|gs|az|https?|hf):/", os.fspath(path)):
        advice = "Work in a folder, and move datasets with `shardset copy`."
        raise UsageError(f"A dataset can't be written, changed or linked under {url[1]}://. {advice}")


def check_destination(path: StrPath, overwrite: bool) -> None:
    """Refuse to replace a dataset unasked, and ever to replace what is not a dataset."""
    require_bool("overwrite", overwrite)
    require_folder(path)
    root = Path(path)
    if root.exists() and not root.is_dir():
        raise ShardsetError("is a file, but a dataset is a folder. Choose another destination.", root)
    if not os.path.lexists(root / MANIFEST):
        return
    try:
        read_manifest(root)
    except Violation as error:
        advice = "shardset won't replace it: remove it, or choose another destination."
        raise ShardsetError(f"{error.found} [{error.rule}] {advice}", error.path) from None
    if not overwrite:
        raise ShardsetError("is already a dataset. Pass --overwrite (overwrite=True) to replace it.", root)


def shard_label(name: str, number: int) -> str:
    return f"{name[:48]}-{number:05}"


def stored_name(folder: str, label: str, sha256: str, suffix: str) -> str:
    """A safe path that other content never gets, so an open reader can't be handed new data under an old name."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", f"{label[-64:]}-{sha256[:16]}")
    return f"{folder}/{stem}{suffix if re.fullmatch(r'[.][A-Za-z0-9]{1,16}', suffix) else ''}"


def read_retired(root: Path) -> list[str]:
    """The files that changes in place have left for older readers. The dataset may list some of them again."""
    with suppress(FileNotFoundError):
        return (root / RETIRED).read_bytes().decode(errors="replace").splitlines()
    return []


def delete(root: Path, paths: Iterable[str]) -> None:
    """Delete some of a dataset's files, and those of its folders that are then empty."""
    for path in paths:
        with suppress(Violation, FileNotFoundError, IsADirectoryError):
            os.unlink(locate(root, path))
    for folder in FOLDERS:
        with suppress(OSError):
            (root / folder).rmdir()


class Stage:
    """The right to write one dataset. Until `commit`, whatever was at `root` is untouched."""

    def __init__(self, root: StrPath, overwrite: bool) -> None:
        require_folder(root)
        self.root, self._overwrite = Path(root).absolute(), overwrite
        self._files = self.root / WORK / "files"
        self._journal = self.root / WORK / "journal.json"
        self._numbers = itertools.count()
        self.sums = SumLog(self.scratch())
        self._pid = os.getpid()
        self._writeback: Future[None] | None = None
        with ExitStack() as stack, os_errors(self.root, "write there"):
            self._check_place()
            self._made_root = not self.root.exists()
            stack.callback(self._remove_empty_root)
            stack.enter_context(lock(self.root / WORK))
            self._take_place()
            self._sweep()
            stack.callback(self._tidy)
            self._files.mkdir()
            self._disk = ThreadPoolExecutor(2, "shardset-sync")  # waits for the disk, so that copying and hashing don't
            stack.callback(self._disk.shutdown, cancel_futures=True)
            self.background = ThreadPoolExecutor(2, "shardset-seal")
            stack.callback(self.background.shutdown, cancel_futures=True)
            self._cleanup = stack.pop_all()

    def __enter__(self: _AnyStage) -> _AnyStage:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop whatever was not committed, and release the lock."""
        if os.getpid() == self._pid:
            self._cleanup.close()

    def scratch(self) -> Path:
        """An unused name for a file in the making."""
        return self._files / f"{next(self._numbers)}.tmp"

    def start_writeback(self, scratch: Path) -> None:
        """Give the disk a head start on a growing file, unless it is busy. Any failure shows again in `seal`."""
        if self._writeback is None or self._writeback.done():
            self._writeback = self._disk.submit(system.start_writeback, scratch)

    def seal(self, scratch: Path, folder: str, label: str, suffix: str) -> tuple[str, int, str]:
        """Make a finished file durable, log its page sums and name it. Returns its path, size and checksum."""
        synced = self._disk.submit(system.sync_file, scratch)
        with FileIO(scratch) as file:
            (sha256, sums), size = digest(file), file.tell()
        self.sums.add(sha256, sums)
        synced.result()
        path = stored_name(folder, label, sha256, suffix)
        os.replace(scratch, self._staged(path))
        return path, size, sha256

    def link(self, source: Path, path: str) -> None:
        """Take over a file of another dataset: by hard link, or else by copy."""
        if (staged := self._staged(path)).exists():
            return
        try:
            os.link(source.resolve(), staged)
        except OSError:
            shutil.copyfile(source, staged)
            system.sync_file(staged)

    def attach(self, source: StrPath | bytes, name: str) -> Attachment:
        scratch, parsed = self.scratch(), PurePosixPath(name)
        if isinstance(source, bytes):
            scratch.write_bytes(source)
        else:
            shutil.copyfile(source, scratch)
        return Attachment(name, *self.seal(scratch, "attachments", parsed.stem, parsed.suffix))

    def commit(self, manifest: Manifest, document: dict[str, Any] | None = None) -> None:
        """`document` is the same manifest as plain data, where it has further keys.

        Each file is staged, or else is one that the dataset has already.
        """
        raise_first(check_manifest(self.root, manifest))
        text, old = encode_manifest(document or manifest, self.root), self._listed()
        paths = [path for path in manifest.files() if path not in old or self._staged(path).exists()]
        self._install(text, paths, outdated=[*old, *read_retired(self.root)])
        (self.root / RETIRED).unlink(missing_ok=True)

    def _check_place(self) -> None:
        check_destination(self.root, self._overwrite)

    def _take_place(self) -> None:
        """Called under the lock, before which another job may have committed."""
        self._check_place()

    def _retire(self, paths: set[str]) -> None:
        """Note files that the next manifest no longer lists. They stay for open readers, until `clean`."""
        if paths:
            self._replace(self.root / RETIRED, "\n".join(sorted({*read_retired(self.root), *paths})).encode())

    def _install(self, text: bytes, paths: Sequence[str], outdated: Iterable[str] = ()) -> None:
        """Move staged files into place, and then the manifest. Outdated files go when the stage closes."""
        new = [path for path in paths if not os.path.lexists(self.root / path)]
        # Whichever side of the rename a crash falls on, the journal tells the next job which files are left over.
        self._replace(self._journal, json.dumps([*outdated, *new]).encode())
        folders = {self.root / PurePosixPath(path).parent for path in paths}
        for folder in folders:
            folder.mkdir(exist_ok=True)
        for path in paths:
            os.replace(self._staged(path), locate(self.root, path))
        for folder in (*folders, self.root, *[self.root.parent] * self._made_root):
            system.sync_folder(folder)
        self._replace(self.root / MANIFEST, text)

    def _staged(self, path: str) -> Path:
        return self._files / path.replace("/", "-")

    def _replace(self, path: Path, content: bytes) -> None:
        scratch = self.scratch()
        scratch.write_bytes(content)
        system.sync_file(scratch)
        os.replace(scratch, path)
        system.sync_folder(path.parent)

    def _listed(self) -> set[str]:
        return set(read_manifest(self.root).files()) if (self.root / MANIFEST).exists() else set()

    def _sweep(self) -> None:
        """Delete the journal's files that the dataset does not list, and the staging area."""
        if self._journal.exists():
            delete(self.root, set(json.loads(self._journal.read_bytes())) - self._listed())
            self._journal.unlink()
        shutil.rmtree(self._files, ignore_errors=True)

    def _tidy(self) -> None:
        with suppress(OSError):  # the next job sweeps again
            self._sweep()

    def _remove_empty_root(self) -> None:
        if self._made_root:
            with suppress(OSError):
                self.root.rmdir()
