"""Where a copy reads. An origin hands a file to a sink in chunks, and may hand it over again from the start."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ..errors import StrPath, Violation
from ..remote.bucket import Reply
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
_FETCHERS = 32


class FolderOrigin:
    attempts = 1  # a damaged file reads the same again

    def __init__(self, path: StrPath) -> None:
        self.root = as_path(path)

    def edition(self) -> Edition:
        return Edition(self.root, manifest_text(self.root)).checked()

    def pour(self, file: Listed, sink: Sink) -> None:
        sink(self._chunks(file))

    def close(self) -> None:
        pass

    def _chunks(self, file: Listed) -> Chunks:
        with open_listed(self.root, file) as stream:
            yield from iter(lambda: stream.read(min(CHUNK, file.size)), b"")


class BucketOrigin:
    attempts = 3  # the damage may have happened on the way

    def __init__(self, url: StrPath, options: StorageOptions | None) -> None:
        self._folder = RemoteFolder(url, options, cache=None)
        self._bucket, self.root = self._folder.bucket, self._folder.root
        # Chunks come from these threads, as an upload that asks for one is inside obstore, and can't enter it again.
        self._fetchers = ThreadPoolExecutor(_FETCHERS, "shardset-fetch")

    def edition(self) -> Edition:
        return self._folder.from_manifest(lambda text: Edition(self.root, text)).checked()

    def pour(self, file: Listed, sink: Sink) -> None:
        if file.size <= CHUNK:
            sink(iter([self._bucket.get(file.path, {}, lambda result: self._whole(file, result))]))
        elif self._folder.has_ranges:
            sink(self._ranges(file))
        else:
            self._bucket.get(file.path, {}, lambda result: sink(self._streamed(result.stream(CHUNK))))

    def close(self) -> None:
        self._fetchers.shutdown(cancel_futures=True)

    def _whole(self, file: Listed, result: Any) -> memoryview:
        self._require_size(file, result.meta["size"])
        return memoryview(result.bytes())

    def _ranges(self, file: Listed) -> Chunks:
        coming: deque[Future[Reply]] = deque()
        starts = iter(range(0, file.size, CHUNK))
        while True:
            while len(coming) < AHEAD and (start := next(starts, None)) is not None:
                coming.append(self._fetchers.submit(self._bucket.read, file.path, start, min(start + CHUNK, file.size)))
            if not coming:
                return
            reply = coming.popleft().result()
            self._require_size(file, reply.size)
            yield reply.data

    def _streamed(self, stream: Iterator[Any]) -> Chunks:
        while (chunk := self._fetchers.submit(next, stream, None).result()) is not None:
            yield memoryview(chunk)

    def _require_size(self, file: Listed, size: int) -> None:
        if size != file.size:
            found = f"has {size:,} bytes, but the manifest says {file.size:,}. Copy it there again."
            raise Violation("file-size", self.root / file.path, found)
