"""A file of a dataset in a bucket: any range of it, fetched in the background and checked."""

import functools
import hashlib
import io
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from ..dtypes import DTYPES, Array
from ..errors import Violation
from ..spec.header import MAX_HEADER_BYTES, checked_start, missing_file, require_size
from ..spec.manifest import Listed, Shard
from ..spec.pages import PAGE, SUM_BYTES, BadPage, about_sums, page_count, require_sums
from ..spec.rules import locate
from .failures import Garbled, NoSuchObject, PastTheEnd, RemoteError
from .folder import GARBLED, REPEATS, REPLACED, RemoteFolder
from .pending import Pending

T = TypeVar("T")

CHUNK = 4 * PAGE  # the unit in which small reads are fetched and remembered
LARGEST = 2**22  # bytes in a request. One connection is several times slower than a link.
_REMEMBERED = 2**25 // CHUNK
_RUN = 32  # chunks in one request
_SMALL = 2**17  # a file that takes no longer to fetch whole
_AT_ONCE = 6  # requests for one whole file


class Fetch(NamedTuple):
    """Bytes `start` to `stop` of a file, on their way."""

    start: int
    stop: int
    pending: Pending[Array]

    def chunk(self, number: int) -> Array:
        return self.pending.result()[number * CHUNK - self.start :][:CHUNK]


class RemoteFile:
    """Any file that the manifest lists. Each reply must be of that size."""

    def __init__(self, folder: RemoteFolder, entry: Listed) -> None:
        self._folder, self._listed, self.path = folder, entry, locate(folder.root, entry.path)

    def blocks(self) -> Iterator[Array]:
        """All of the file, in order. They are fetched in other threads, so an upload, inside obstore, may ask."""
        size, ahead = self._listed.size, deque[Pending[Array]]()
        for start in range(0, size, LARGEST):
            ahead.append(self._folder.submit(self._fetcher(start, min(size, start + LARGEST))))
            if len(ahead) == _AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def pour(self, sink: Callable[[Iterator[Array]], T]) -> T:
        """Hand over the same, even from a server that sends no ranges. `sink` may be called again, from the start."""
        if self._folder.has_ranges:
            return sink(self.blocks())
        return self._receive({}, lambda result: sink(self._streamed(result.stream(LARGEST))))

    def download(self, target: BinaryIO) -> None:
        """Write all of the file, which must have its SHA-256."""
        self.persist(lambda: self.require_checksum(self.pour(functools.partial(_written, target))))

    def require_checksum(self, sha256: str) -> None:
        if sha256 != self._listed.sha256:
            found = f"is damaged: it has the SHA-256 {sha256}, but the manifest says {self._listed.sha256}."
            raise Violation("file-checksum", self.path, f"{found} Copy it again.")

    def persist(self, call: Callable[[], Any]) -> Any:
        """For a call that reads all of the file, which is too costly to repeat often if that is large."""
        return self._folder.persist(call, 2 if self._listed.size > LARGEST else REPEATS)

    def require_present(self) -> None:
        self._receive({"head": True}, lambda result: None)

    def _fetcher(self, start: int, stop: int) -> Callable[[], Array]:
        return functools.partial(self._get, start, stop)

    def _streamed(self, stream: Iterator[Any]) -> Iterator[Array]:
        while (block := self._folder.submit(functools.partial(next, stream, None)).result()) is not None:
            yield np.frombuffer(block, np.uint8)

    def _get(self, start: int, stop: int) -> Array:
        options = {} if (start, stop) == (0, self._listed.size) else {"range": (start, stop)}
        data = np.frombuffer(self._receive(options, lambda result: result.bytes()), np.uint8)
        if len(data) != stop - start:
            raise RemoteError(f"the server sent {len(data):,} bytes when asked for {stop - start:,}.", self.path)
        return data

    def _receive(self, options: dict[str, Any], receive: Callable[[Any], T]) -> T:
        def checked(result: Any) -> T:
            self._require_version(result.meta)
            return receive(result)

        try:
            return self._folder.bucket.get(self._listed.path, options, checked)
        except NoSuchObject:
            raise missing_file(self.path) from None
        except PastTheEnd:
            self.require_present()  # which names the size
            raise

    def _require_version(self, meta: dict[str, Any]) -> None:
        require_size(self.path, meta["size"], self._listed)


class RemoteShard(RemoteFile):
    """`sums` has its page sums, from element `first_sum` on.

    The manifest tells where the data starts, so no read waits for the header, which is checked alongside. All replies
    must be of one version of the file.
    """

    def __init__(
        self, folder: RemoteFolder, entry: Shard, sums: "RemoteShard | None" = None, first_sum: int = 0
    ) -> None:
        super().__init__(folder, entry)
        self.entry, self.sums, self._first_sum = entry, sums, first_sum
        self.start = entry.size - entry.count * DTYPES[entry.dtype].itemsize
        self._header: Pending[int] | None = None
        self._versions: set[str] = set()

    def request(self, start: int, stop: int) -> Fetch:
        """The whole pages under some bytes. One that lacks its sum each time is a BadPage."""
        start, stop = start // PAGE * PAGE, min(page_count(stop) * PAGE, self.entry.size)
        return Fetch(start, stop, self._folder.submit(self._fetcher(start, stop), stop - start))

    def read(self, start: int, stop: int) -> Array:
        """Bytes that no sum vouches for, but that came alike twice."""

        def twice() -> Array:
            if not np.array_equal(data := self._get(start, stop), self._get(start, stop)):
                raise Garbled(GARBLED, self.path)
            return data

        return self._folder.persist(twice)

    def remembered(self, start: int, stop: int) -> Callable[[], Array]:
        """Ask for some bytes that may well be wanted again, and give the function that waits for them."""
        chunks, skipped = self.chunks(range(start // CHUNK, -(-stop // CHUNK))), start % CHUNK
        return lambda: chunks()[skipped : skipped + stop - start]

    def chunks(self, numbers: Sequence[int]) -> Callable[[], Array]:
        """The same for some chunks, whose numbers rise. They come end to end."""
        memory = self._folder.remembered
        found = {n: fetch for n in numbers if (fetch := memory.get((self.path, n))) and not fetch.pending.error}
        missing = [number for number in numbers if number not in found]
        if missing and self.entry.size <= _SMALL:
            missing = list(range(-(-self.entry.size // CHUNK)))
        for run in _runs(missing):
            fetch = self.request(run[0] * CHUNK, (run[-1] + 1) * CHUNK)
            for number in run:
                found[number] = memory[self.path, number] = fetch
                if len(memory) > _REMEMBERED:
                    memory.popitem(last=False)
        return lambda: np.concatenate([found[number].chunk(number) for number in numbers])

    def check_header(self) -> int:
        def attempt() -> int:
            head = self._get(0, min(max(8, self.start), most)).tobytes()
            if len(head) < (end := 8 + int.from_bytes(head[:8], "little")) <= most:
                head = self._get(0, end).tobytes()
            return checked_start(self.path, io.BytesIO(head).read, self.entry)

        most = min(8 + MAX_HEADER_BYTES, self.entry.size)
        return self._folder.persist(attempt)

    def _fetcher(self, start: int, stop: int) -> Callable[[], Array]:
        """For whole pages. The requests that it will wait for are made first."""
        if self._header is None or self._header.error:
            self._header = self._folder.submit(self.check_header)
        header = self._header
        if self.start <= 8 or self.start % 8:  # no header could agree with that
            header.result()
        sums = None if self.sums is None else self.sums.remembered(*self._sums_under(start, stop))
        return functools.partial(self._checked, start, stop, header, sums)

    def _require_version(self, meta: dict[str, Any]) -> None:
        """shardset names a file by its content. Another writer may give the same name to new data."""
        super()._require_version(meta)
        if self.entry.sha256[:16] not in self.entry.path:
            if not self._versions:
                self._folder.require_listed(self.entry)
            self._versions.add(meta["e_tag"] or str(meta["last_modified"]))
            if len(self._versions) > 1:
                raise RemoteError(f"has changed. {REPLACED}", self.path)

    def _sums_under(self, start: int, stop: int) -> tuple[int, int]:
        """Where in their file the sums of some pages are."""
        assert self.sums is not None
        origin = self.sums.start + self._first_sum * SUM_BYTES
        return origin + start // PAGE * SUM_BYTES, origin + page_count(stop) * SUM_BYTES

    def _checked(self, start: int, stop: int, header: Pending[int], sums: Callable[[], Array] | None) -> Array:
        data = self._get(start, stop)
        header.result()
        if sums is None:
            return data
        with about_sums():
            wanted = sums().tobytes()
        try:
            require_sums(data.data, start // PAGE, wanted)
        except BadPage:
            return self._again(start, stop)
        return data

    def _again(self, start: int, stop: int) -> Array:
        """Either the pages or their sums may have gone wrong on the way."""

        def attempt() -> Array:
            assert self.sums is not None
            data, sums = self._get(start, stop), self.sums._get(*self._sums_under(start, stop))
            require_sums(data.data, start // PAGE, sums.tobytes())
            return data

        try:
            return self._folder.persist(attempt)
        except BadPage:
            if self._folder.is_forgiving:
                return self._get(start, stop)
            raise


def _runs(numbers: list[int]) -> Iterator[list[int]]:
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: (pair[1] - pair[0], pair[1] // _RUN)):
        yield [number for _, number in pairs]


def _written(target: BinaryIO, blocks: Iterator[Any]) -> str:
    sha256 = hashlib.sha256()
    target.seek(0)
    for block in blocks:
        sha256.update(block)
        target.write(block)
    target.flush()
    return sha256.hexdigest()
