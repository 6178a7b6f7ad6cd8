"""How the validator reads a dataset's files: in a folder, or under a URL."""

import functools
import io
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..dtypes import Array
from ..errors import ShardsetError, Violation, os_errors
from ..read.files import Folder, Readable
from ..read.remote import RemoteResidency
from ..read.remote_column import column_maker
from ..remote.files import RemoteFile, RemoteShard
from ..remote.folder import RemoteFolder
from ..spec.header import data_start, open_listed
from ..spec.manifest import Listed, Manifest, PageSums, Shard
from ..spec.pages import digest


class LocalFiles:
    def __init__(self, root: Path, manifest: Manifest) -> None:
        # Nothing is mapped: mapped pages would count as memory, and a file cut short would be a signal.
        self._folder = Folder(root, "pread")
        self.column = column_maker(self._folder, manifest, ())

    def require_usable(self, entry: Listed) -> None:
        """That it is there, with its size and header."""
        try:
            with open_listed(self._folder.root, entry) as file:
                if isinstance(entry, Shard):
                    data_start(file, entry)
        except Violation:
            raise
        except ShardsetError as error:
            raise Violation(
                "file-present", self._folder.root / entry.path, f"can't be read: {error.__cause__}."
            ) from None

    def rely_on(self, page_sums: tuple[PageSums, ...]) -> None:
        """A disk needs no sums to tell damage from a bad read."""

    def open(self, entry: Shard) -> Readable:
        return self._folder.open(entry)

    def digest(self, entry: Listed) -> tuple[str, "array[int]"]:
        with os_errors(path := self._folder.root / entry.path, "read it"), io.FileIO(path) as file:
            return digest(file)


class RemoteFiles:
    """A request that fails is an error, and not a fault of the dataset."""

    def __init__(self, folder: RemoteFolder, manifest: Manifest, listed: list[Listed]) -> None:
        self._folder, self._manifest, folder.is_forgiving = folder, manifest, True
        self._checks = {entry: folder.submit(functools.partial(self._check, entry)) for entry in listed}
        self.rely_on(())

    def require_usable(self, entry: Listed) -> None:
        self._checks[entry].result()

    def rely_on(self, page_sums: tuple[PageSums, ...]) -> None:
        """Only to fetch again what went wrong on its way."""
        self._residency = RemoteResidency(self._folder, self._manifest, page_sums)
        self.column = column_maker(self._folder, self._manifest, page_sums)

    def open(self, entry: Shard) -> Readable:
        return RemoteShard(self._folder, entry)

    def digest(self, entry: Listed) -> tuple[str, "array[int]"]:
        file = self._residency.file(entry) if isinstance(entry, Shard) else RemoteFile(self._folder, entry)
        found: list[tuple[str, array[int]]] = []

        def attempt() -> None:
            found[:] = [digest(_Joined(file.blocks()))]
            file.require_checksum(found[0][0])

        with suppress(Violation):
            file.persist(attempt)
        return found[0] if found else digest(_Joined(file.blocks()))

    def _check(self, entry: Listed) -> None:
        if isinstance(entry, Shard):
            RemoteShard(self._folder, entry).check_header()
        else:
            RemoteFile(self._folder, entry).require_present()


class _Joined(io.RawIOBase):
    """Some blocks as a file that is read once, from its start."""

    def __init__(self, blocks: Iterator[Array]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def seek(self, *_: int) -> int:
        return 0

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._blocks, b""))  # type: ignore[arg-type]
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
