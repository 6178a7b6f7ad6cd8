"""Where a copy writes. A file appears whole or not at all, and only once its last chunk has passed the check.

So what a killed copy leaves is of use to the next. It means nothing until a manifest lists it. Nothing is deleted.
"""

import os
import uuid
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Protocol

from .. import system
from ..commit.revision import require_own_folder
from ..commit.staging import FOLDERS, Stage
from ..errors import ShardsetError, StrPath, UsageError, Violation, os_errors
from ..remote.bucket import Bucket
from ..remote.failures import Conflict, NoSuchObject
from ..remote.folder import RemoteFolder
from ..remote.services import TIMEOUT, StorageOptions
from ..spec.manifest import MANIFEST, Listed, manifest_text
from ..spec.pages import digest
from ..spec.rules import locate
from ..urls import split_url
from .edition import Edition
from .origins import AHEAD, CHUNK, IN_FLIGHT, Chunks

_MOST_PARTS = 10_000  # of one upload, on S3 and GCS
_SLOWEST_LINK = 500_000  # bytes a second
_YES = ("1", "true", "on", "yes", "y")  # as obstore reads them
_CONTENT, _CLAIM = "sha256", "claim"  # keys of an object's metadata, which goes when anyone writes the object again


class Destination(Protocol):
    root: Path
    old: Edition | None

    def holds(self, path: str, file: Listed) -> bool:
        """Whether the content at `path` is known to be that of `file`."""

    def claim(self, path: str, file: Listed) -> bool:
        """Keep a path for this content, unless other content has it."""

    def put(self, path: str, file: Listed, chunks: Chunks) -> None: ...

    def publish(self, new: Edition) -> None:
        """Make `new` the dataset, provided that this is still `old`."""

    def close(self) -> None: ...


class FolderDestination(Stage):
    """The dataset's lock keeps all rivals out."""

    old: Edition | None

    def __init__(self, path: StrPath) -> None:
        super().__init__(path, overwrite=True)

    def holds(self, path: str, file: Listed) -> bool:
        with os_errors(target := locate(self.root, path), "read it"):
            if not os.path.isfile(target) or os.path.getsize(target) != file.size:
                return False
            with FileIO(target) as stream:
                return digest(stream)[0] == file.sha256

    def claim(self, path: str, file: Listed) -> bool:
        return not os.path.lexists(self.root / path)

    def put(self, path: str, file: Listed, chunks: Chunks) -> None:
        # A job that outlives Ctrl-C must not meet the next copy's file under its own name.
        scratch, target = self.scratch().with_stem(uuid.uuid4().hex), locate(self.root, path)
        with os_errors(target, "write it"):
            try:
                self._write(scratch, chunks, is_long=file.size > CHUNK)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(scratch, target)
            except BaseException:
                scratch.unlink(missing_ok=True)
                raise

    def publish(self, new: Edition) -> None:
        with os_errors(self.root, "write the dataset"):
            for folder in {path.rpartition("/")[0] for path in new.files}:
                system.sync_folder(self.root / folder)
            if self.old:
                self._retire(self.old.files.keys() - new.files.keys())
            if not (self.old and self.old.text == new.text):
                self._install(new.text, [])

    def _write(self, scratch: Path, chunks: Chunks, is_long: bool) -> None:
        with open(scratch, "wb") as stream:
            for chunk in chunks:
                stream.write(chunk)
                if is_long:
                    self.start_writeback(scratch)
        system.sync_file(scratch)

    def _check_place(self) -> None:
        super()._check_place()
        require_own_folder(self.root)

    def _take_place(self) -> None:
        super()._take_place()
        self.old = Edition(self.root, manifest_text(self.root)) if (self.root / MANIFEST).exists() else None


class BucketDestination:
    """There is no lock. Rivals write one path only with the same content, and the manifest only on a condition."""

    def __init__(self, url: StrPath, options: StorageOptions | None, nbytes: int) -> None:
        self._folder = RemoteFolder(url, options, cache=None)
        self._bucket, self.root = self._folder.bucket, self._folder.root
        _require_writable(url, options or {})
        # An upload's wait for an answer includes its sending, and all uploads share the link.
        self._uploads = Bucket(url, {"timeout": TIMEOUT + min(nbytes, IN_FLIGHT) / _SLOWEST_LINK, **(options or {})})
        # The version comes first, so that a rival's commit between the two makes ours fail.
        self._condition = self._version() or "create"
        self.old = None if self._condition == "create" else self._edition()
        with self._bucket.calling("", "list it") as store:
            pages = (page for folder in FOLDERS for page in store.list(folder, chunk_size=1000))
            self._sizes = {meta["path"]: meta["size"] for page in pages for meta in page}

    def holds(self, path: str, file: Listed) -> bool:
        return self._sizes.get(path) == file.size and self._notes(path).get(_CONTENT) == file.sha256

    def claim(self, path: str, file: Listed) -> bool:
        """An upload in parts can have no condition, so an empty object takes the place first."""
        if path not in self._sizes:
            with suppress(Conflict), self._bucket.calling(path, "write it") as store:
                store.put(path, b"", mode="create", attributes={_CLAIM: file.sha256})
                return True
        notes = self._notes(path)
        return file.sha256 in (notes.get(_CLAIM), notes.get(_CONTENT))

    def put(self, path: str, file: Listed, chunks: Chunks) -> None:
        in_parts, part = file.size > CHUNK, max(CHUNK, -(-file.size // _MOST_PARTS))
        options = {"use_multipart": in_parts, "chunk_size": part, "max_concurrency": AHEAD}
        content = chunks if in_parts else b"".join(chunks)
        with self._uploads.calling(path, "write it") as store:
            store.put(path, content, attributes={_CONTENT: file.sha256}, **options)

    def publish(self, new: Edition) -> None:
        if self.old and self.old.text == new.text:
            return
        if (self._version() or "create") == self._condition:  # since some servers ignore conditions
            with suppress(Conflict), self._uploads.calling(MANIFEST, "write it") as store:
                store.put(MANIFEST, new.text, mode=self._condition)
                return
        if self._edition().text != new.text:  # it is ours if the answer to our own request was lost
            problem = "another job committed a dataset there meanwhile, which stays as it is."
            raise Conflict(f"{problem} Look at it, and then copy again if need be.", self.root)

    def close(self) -> None:
        pass

    def _version(self) -> dict[str, str] | None:
        """What the server calls the manifest that is there. GCS goes by the version, and the others by the ETag."""
        try:
            meta = self._bucket.get(MANIFEST, {"head": True}, lambda result: result.meta)
        except NoSuchObject:
            return None
        if not meta["e_tag"]:
            problem = "the server gives no ETag, so the dataset there can't be replaced safely."
            raise ShardsetError(f"{problem} Choose another destination.", self.root)
        return {key: meta[key] for key in ("e_tag", "version") if meta[key]}

    def _edition(self) -> Edition:
        try:
            return self._folder.from_manifest(lambda text: Edition(self.root, text))
        except Violation as error:
            raise ShardsetError(
                f"{error.found} A copy replaces only a dataset: choose another place.", error.path
            ) from None

    def _notes(self, path: str) -> dict[str, str]:
        with suppress(NoSuchObject):
            return self._bucket.get(path, {"head": True}, lambda result: dict(result.attributes))
        return {}


def _require_writable(url: StrPath, options: StorageOptions) -> None:
    scheme = split_url(url).scheme
    if scheme in ("http", "https", "hf"):
        raise UsageError("can only be read. Copy to a folder, or to s3://, gs:// or az://.", url)
    given = {name.lower().removeprefix("google_"): value for name, value in options.items()}
    is_unsigned = str(given.get("skip_signature", os.environ.get("GOOGLE_SKIP_SIGNATURE"))).lower() in _YES
    if scheme == "gs" and is_unsigned:  # obstore would write with whatever credentials the machine has
        raise UsageError("can't be written with skip_signature. Give that only to the source, in source_options.", url)
