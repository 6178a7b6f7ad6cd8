"""The one step under every read: make some bytes of a shard present, and check the pages that they lie in.

The gather does the same in compiled code, on the same files, sums and marks, which `OpenShard.places` shows it.
"""

import numpy as np

from ..dtypes import Array
from ..spec.manifest import PageSums, Shard
from ..spec.pages import PAGE, PAGE_BITS, SUM_BYTES, about_sums, by_checksum, first_sum, page_count, require_sums
from .files import Folder, ShardFile
from .marks import MarkBytes

_RUN = 256  # pages that are summed at a time


class OpenShard:
    """A file, with where its sums start in theirs, and where its marks start in their memory. Either may be None.

    The pages from `pending` on need no check. It is 0 once none does, and reads then skip the marks.
    """

    def __init__(
        self, file: ShardFile, sums: tuple[ShardFile | None, int], marks: tuple[MarkBytes | None, int]
    ) -> None:
        self.file, (self.sums, self._first_sum), (self.marks, self.first_mark) = file, sums, marks
        self.pending = 0 if self.sums is None else page_count(file.entry.size)

    def fetch(self, start: int, stop: int) -> Array:
        """Some of the file's bytes, present and checked. Those that are checked now are the very ones returned."""
        first, end = start >> PAGE_BITS, (stop + PAGE - 1) >> PAGE_BITS
        if self.sums is None or self._are_marked(first, end):
            return self.file.read(start, stop)
        origin = first * PAGE
        pages = self.file.read(origin, min(end * PAGE, self.file.entry.size))
        for page in range(first, end, _RUN):
            if page == first or not self._are_marked(page, min(end, page + _RUN)):
                self._check(self.sums, page, pages.data[page * PAGE - origin :][: _RUN * PAGE])
        wanted = pages[start - origin : stop - origin]
        return wanted.copy() if len(wanted) < PAGE else wanted  # a few bytes are not to keep whole pages in memory

    def places(self) -> tuple[int, ...]:
        """For compiled code: the words of a `Column.table` from PLACE on."""
        sums = (0, 0) if self.sums is None else self.sums.place(self._first_sum)
        marks = 0 if self.marks is None else np.frombuffer(self.marks, np.uint8).ctypes.data + self.first_mark
        return *self.file.place(self.file.start), self.file.start, *sums, marks, self.pending

    def _are_marked(self, first: int, end: int) -> bool:
        return self.marks is not None and 0 not in self.marks[self.first_mark + first : self.first_mark + end]

    def _check(self, sums: ShardFile, first: int, data: memoryview) -> None:
        count, at = page_count(len(data)), self._first_sum + first * SUM_BYTES
        require_sums(data, first, sums.read(at, at + count * SUM_BYTES).tobytes())
        if self.marks is not None:
            self._mark(self.marks, self.first_mark + first, count)

    def _mark(self, marks: MarkBytes, first: int, count: int) -> None:
        marks[first : first + count] = b"\1" * count
        own = self.first_mark
        self.pending = max(0, 1 + marks.rfind(b"\0", own + (self.file.start >> PAGE_BITS), own + self.pending) - own)


class Residency:
    """Opens a dataset's shards, each with its page sums if it has any. A file of sums is opened once for all."""

    def __init__(self, folder: Folder, page_sums: tuple[PageSums, ...] = ()) -> None:
        self.folder, self.page_sums = folder, page_sums
        self._entries: dict[str, PageSums] | None = None
        self._files: dict[Shard, ShardFile] = {}

    def __reduce__(self) -> tuple[type["Residency"], tuple[Folder, tuple[PageSums, ...]]]:
        return Residency, (self.folder, self.page_sums)

    def open(self, shard: Shard, marks: tuple[MarkBytes | None, int]) -> OpenShard:
        return OpenShard(self.folder.open(shard), self._sums_of(shard), marks)

    def expect(self, shards: list[Shard]) -> None:
        """Say that these shards, and so their sums, are about to be opened."""
        sums = {entry.file for entry in map(self.sums_entry, shards) if entry and entry.file not in self._files}
        for file in (*shards, *sums):
            self.folder.expect(file)

    def sums_entry(self, shard: Shard) -> PageSums | None:
        if self._entries is None:
            self._entries = by_checksum(self.page_sums)
        return self._entries.get(shard.sha256)

    def _sums_of(self, shard: Shard) -> tuple[ShardFile | None, int]:
        if (entry := self.sums_entry(shard)) is None:
            return None, 0
        with about_sums():
            first = first_sum(self.folder.root, entry, shard)
            file = self._files.get(entry.file) or self._files.setdefault(entry.file, self.folder.open(entry.file))
        return file, file.start + first * SUM_BYTES
