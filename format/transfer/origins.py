"""Where a copy reads. An origin hands a file to a sink in chunks, and may hand it over again from the start."""

from collections.abc import Callable, Iterator

from ..errors import StrPath
from ..remote.files import RemoteFile
from ..remote.folder import RemoteFolder
from ..remote.services import StorageOptions
from ..spec.header import open_listed
from ..spec.manifest import Listed, manifest_text
from ..urls import as_path
from .edition import Edition

Chunks = Iterator[bytes | memoryview]
Sink = Callable[[Chunks], None]

CHUNK = 8 * 2**20
AHEAD = 4  # the chunks of one file that are on their way at once
IN_FLIGHT = 4 * AHEAD * CHUNK  # of all files


class FolderOrigin:
    attempts = 1  # a damaged file reads the same again

    def __init__(self, path: StrPath) -> None:
        self.root = as_path(path)

    def edition(self) -> Edition:
        return Edition(self.root, manifest_text(self.root)).checked()

    def pour(self, file: Listed, sink: Sink) -> None:
        sink(self._chunks(file))

    def _chunks(self, file: Listed) -> Chunks:
        with open_listed(self.root, file) as stream:
            yield from iter(lambda: stream.read(min(CHUNK, file.size)), b"")


class BucketOrigin:
    attempts = 3  # the damage may have happened on the way

    def __init__(self, url: StrPath, options: StorageOptions | None) -> None:
        self._folder = RemoteFolder(url, options, cache=None)
        self.root = self._folder.root

    def edition(self) -> Edition:
        return self._folder.from_manifest(lambda text: Edition(self.root, text)).checked()

    def pour(self, file: Listed, sink: Sink) -> None:
        RemoteFile(self._folder, file).pour(lambda blocks: sink(block.data for block in blocks))
