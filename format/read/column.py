"""A column: one long array cut into files. This class finds the shards that hold some elements."""

import bisect
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from .. import system
from ..dtypes import DTYPES, Array, DType, Ints
from ..errors import Violation
from ..spec.manifest import Shards
from ..spec.pages import PAGE, PAGE_BITS, BadPage
from .damage import ColumnUse, page_error
from .files import Readable
from .marks import MarkBytes, Marks
from .residency import OpenShard, Residency

# The layout of Column.table. Row 0 is (shards, elements). Row 1 + s describes shard s, and a last row closes the list.
FIRST = 0  # the number of the shard's first element
WIDTH = 1  # bytes an element, negative for signed integers; 0 until the shard is open
PLACE = 2  # where its data starts: an address if it is mapped, else a position in the file
PATH = 3  # the address of its path as a C string, or 0 if it is mapped
START = 4  # the position of its data in the file
SUMS, SUMS_PATH = 5, 6  # like PLACE and PATH, for the sum of its first page
MARKS = 7  # the address of the mark of its first page, or 0 if it has no marks
PENDING = 8  # the pages from this one on need no check; 0 once none does
ENTRY = 9

# A mapped shard as `borrow` needs it: its elements, the number of the first, and the marks, or None if all are good.
# Then three numbers, with which elements `start` to `stop` have marks `start + low >> shift` to `stop + high >> shift`.
_Mapped = tuple[Array, int, MarkBytes | None, int, int, int]


class Column:
    """Opens each shard on first use, and keeps no descriptor. Threads may share it; it takes no lock, so forks may."""

    def __init__(self, residency: Residency, dtype: DType, shards: Shards) -> None:
        self._residency, self.root, self.dtype, self.shards = residency, residency.folder.root, dtype, shards
        self.uses: list[ColumnUse] = []
        self._firsts = [0, *itertools.accumulate([shard.count for shard in shards])]
        self._open: dict[int, OpenShard] = {}
        self._mapped: list[_Mapped | None] = [None] * len(shards)
        self._marks: Marks | None = None
        self.all_open = False
        self.table = np.zeros((len(shards) + 2, ENTRY), np.int64)
        self.table[0, :2] = len(shards), len(self)
        self.table[1:, FIRST] = self._firsts
        self.address: int = self.table.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._residency, self.dtype, self.shards), {"uses": self.uses}

    def __len__(self) -> int:
        return self._firsts[-1]

    def file_at(self, position: int) -> Path:
        """The file that holds an element, for messages."""
        return self.root / self.shards[min(bisect.bisect_right(self._firsts, position), len(self.shards)) - 1].path

    def read(self, start: int, stop: int) -> Array:
        """A copy of elements `start` to `stop`, in the column's dtype."""
        elements = self.borrow(start, stop)
        return elements.astype(self.dtype, copy=not elements.flags.writeable)

    def borrow(self, start: int, stop: int) -> Array:
        """The same elements with no needless copy: in any dtype that holds them, and perhaps a view of a map."""
        firsts = self._firsts
        if not 0 <= start <= stop <= firsts[-1]:
            raise IndexError(f"{self.root}: elements {start:,} to {stop:,} are outside a column of {len(self):,}.")
        if start == stop:
            return np.empty(0, self.dtype)
        first = bisect.bisect_right(firsts, start) - 1
        if stop <= firsts[first + 1]:
            if mapped := self._mapped[first]:
                view, origin, marks, low, high, shift = mapped
                if marks is None or 0 not in marks[start + low >> shift : stop + high >> shift]:
                    return view[start - origin : stop - origin]
            return self._slice(first, start, stop)
        # The manifest's counts are believed, and memory is taken for them, only once the files have confirmed them.
        numbers = [n for n in range(first, bisect.bisect_left(firsts, stop)) if self.shards[n].count and self._shard(n)]
        out = np.empty(stop - start, self.dtype)
        for number in numbers:
            begin, end = max(start, firsts[number]), min(stop, firsts[number + 1])
            out[begin - start : end - start] = self._slice(number, begin, end)
        return out

    def prepare(self, starts: Ints, counts: Ints | int, row: int) -> None:
        """Open the shards under spans of rows, so that `table` describes them to compiled code."""
        if not self.all_open and len(self):
            self._open_all(self._unopened(starts, counts, row))

    def _unopened(self, starts: Ints, counts: Ints | int, row: int) -> list[int]:
        firsts, size = self.table[1:, FIRST], len(self.shards)
        real = np.broadcast_to(counts, starts.shape) > 0
        begins = np.searchsorted(firsts, starts[real] * row, "right").clip(1, size) - 1
        ends = np.searchsorted(firsts, (starts + counts)[real] * row, "left").clip(1, size)
        depth = np.cumsum(np.bincount(begins, minlength=size + 1) - np.bincount(ends, minlength=size + 1))
        numbers: list[int] = np.flatnonzero((depth[:-1] > 0) & (self.table[1:-1, WIDTH] == 0)).tolist()
        return numbers

    def _open_all(self, numbers: list[int]) -> None:
        before = system.bytes_from_disk()
        for number in numbers[:1]:
            self._shard(number)
        if system.bytes_from_disk() > before:  # so that the disk need not fetch the other headers one by one
            self._residency.expect([self.shards[number] for number in numbers[1:]])
        for number in numbers[1:]:
            self._shard(number)
        self.all_open = bool(self.table[1:-1, WIDTH][np.diff(self.table[1:, FIRST]) > 0].all())

    def make_marks(self) -> Marks | None:
        """Make the marks now, and not at the first read: forks share only those that were made before them."""
        if self._marks is None and self._residency.page_sums:
            self._marks = Marks(self.shards)
        return self._marks

    def damage_at(self, element: int) -> Violation:
        """The error for a read that needs an element whose page does not have its sum."""
        number = bisect.bisect_right(self._firsts, element) - 1
        shard = self._open[number]
        assert shard.sums is not None
        return self._damage(number, shard.file, shard.sums, element)

    def _damage(self, number: int, file: Readable, sums: Readable, element: int) -> Violation:
        width = DTYPES[self.shards[number].dtype].itemsize
        lead = file.start // width - self._firsts[number]  # turns an element's number into its place in the file
        start = (element + lead) * width // PAGE * PAGE
        page = range(start, min(start + PAGE, file.entry.size))
        elements = range(max(self._firsts[number], page.start // width - lead), page.stop // width - lead)
        return page_error(file, sums, page, elements, element, self.uses)

    def _slice(self, number: int, start: int, stop: int) -> Array:
        """Some of the column's elements that lie in one shard."""
        shard, dtype = self._shard(number), DTYPES[self.shards[number].dtype]
        origin = shard.file.start - self._firsts[number] * dtype.itemsize
        try:
            data = shard.fetch(origin + start * dtype.itemsize, origin + stop * dtype.itemsize)
        except BadPage as bad:
            raise self.damage_at(max(start, (bad.page * PAGE - origin) // dtype.itemsize)) from None
        if not shard.pending and shard.file.mapped is not None:
            self._mapped[number] = _as_mapped(shard, dtype, self._firsts[number])
        return data.view(dtype)

    def _shard(self, number: int) -> OpenShard:
        if self.table.item(1 + number, WIDTH):
            return self._open[number]
        marks, dtype = self.make_marks(), DTYPES[self.shards[number].dtype]
        opened = self._residency.open(self.shards[number], marks.of(number) if marks else (None, 0))
        shard = self._open.setdefault(number, opened)  # of two threads that get here together, the first one's stands
        self._mapped[number] = _as_mapped(shard, dtype, self._firsts[number])
        row = self.table[1 + number]
        row[PLACE:] = shard.places()
        row[WIDTH] = signed_width(dtype)
        return shard


def signed_width(dtype: DType) -> int:
    return -dtype.itemsize if dtype.kind == "i" else dtype.itemsize


def _as_mapped(shard: OpenShard, dtype: DType, origin: int) -> _Mapped | None:
    file = shard.file
    if file.mapped is None or (shard.pending and shard.marks is None):
        return None
    shift = PAGE_BITS + 1 - dtype.itemsize.bit_length()  # a page has 2**shift elements
    low = (shard.first_mark << shift) + file.start // dtype.itemsize - origin
    marks = shard.marks if shard.pending else None
    return file.mapped[file.start :].view(dtype), origin, marks, low, low + (1 << shift) - 1, shift
