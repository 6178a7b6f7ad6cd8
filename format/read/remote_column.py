"""A column in a bucket. Its shards that are in the cache are open, as a local column's are; others are fetched."""

import bisect
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from ..dtypes import DTYPES, Array, DType, Ints
from ..errors import Violation
from ..remote.files import CHUNK, LARGEST, RemoteShard
from ..remote.folder import RemoteFolder
from ..remote.pending import Patience, forever
from ..spec.manifest import Manifest, PageSums, Shards
from ..spec.pages import PAGE, BadPage
from .column import FIRST, WIDTH, Column, signed_width
from .files import Folder
from .remote import RemoteResidency
from .residency import Residency

T = TypeVar("T")

_AT_ONCE = 2**24  # bytes that one read has under way
_STREAK = 2**16  # bytes that are read in order before any are read ahead
_AHEAD, _STEP = 2**22, 2**19  # the most bytes that are read ahead, and how many are worth a request
_NEXT_SHARDS = 2  # that a loop in order starts to download


class Extent:
    """Elements `start` to `stop` of a column, in one shard, on their way into memory. They take `size` bytes."""

    def __init__(self, start: int, stop: int, size: int, wait: Callable[[Patience], Array]) -> None:
        self.start, self.stop, self.size, self._wait = start, stop, size, wait
        self._place: tuple[int, int, Array] | None = None

    def place(self, patience: Patience) -> tuple[int, int]:
        """The WIDTH and PLACE of a `Column.table`, which hold for as long as this lives."""
        if self._place is None:
            elements = self._wait(patience)
            self._place = signed_width(elements.dtype), elements.ctypes.data, elements
        return self._place[:2]


class RemoteColumn(Column):
    _residency: RemoteResidency

    def __init__(self, residency: RemoteResidency, dtype: DType, shards: Shards) -> None:
        super().__init__(residency, dtype, shards)
        self.all_open, self.remote = not len(self), residency.remote
        self._run = self._asked = range(0)  # the elements that were last read in order, and those read ahead

    @functools.cached_property
    def size(self) -> int:
        return sum(shard.size for shard in self.shards)

    @functools.cached_property
    def width(self) -> float:
        """The bytes of an element, on average."""
        return sum(shard.count * DTYPES[shard.dtype].itemsize for shard in self.shards) / max(1, len(self))

    def prepare(self, starts: Ints, counts: Ints | int, row: int) -> None:
        """Planning fetches nothing: `keep` and `request` do, when their batches come near."""

    def ask_for_ends(self) -> None:
        """Of offsets, whose first and last are checked before any other is used."""
        if self.remote.cache is None:
            for element in (0, len(self) - 1):
                self._remembered(*next(self._cut(element, element + 1, LARGEST)))

    def is_on_disk(self) -> bool:
        return self.all_open or self._residency.is_on_disk(shard for shard in self.shards if shard.count)

    def to_download(self, starts: Ints, stops: Ints) -> int:
        """The bytes that `keep` would wait for."""
        shards = [self.shards[number] for number in self._to_keep(starts, stops)]
        return sum(file.size for file in self._residency.to_download(shards))

    def keep(self, starts: Ints, stops: Ints, patience: Patience = forever, in_order: bool = False) -> None:
        """Bring the shards under some ranges into the cache, as far as it has room. `in_order` starts on the next."""
        self._keep(self._to_keep(starts, stops), patience, _NEXT_SHARDS if in_order else 0)

    def are_open(self, starts: Ints, stops: Ints) -> Array:
        """Whether each of some ranges lies in open shards alone, so that `table` serves it."""
        firsts = self.table[1:, FIRST]
        closed = np.concatenate([[0], np.cumsum((self.table[1:-1, WIDTH] == 0) & (np.diff(firsts) > 0))])
        first, end = firsts[1:].searchsorted(starts, "right"), firsts[:-1].searchsorted(stops)
        found: Array = closed[end] <= closed[first]
        return found

    def request(self, start: int, stop: int) -> list[Extent]:
        """Start to fetch some elements. The extents may hold more."""
        return [self._request(*part) for part in self._cut(start, stop, LARGEST)]

    def borrow(self, start: int, stop: int) -> Array:
        if self.all_open or not 0 <= start < stop <= len(self):
            return super().borrow(start, stop)
        if self.remote.cache is not None:
            numbers = dict.fromkeys(number for number, _, _ in self._cut(start, stop, _AT_ONCE))
            self._keep([number for number in numbers if not self._is_open(number)], forever, 0)
        out, step = np.empty(stop - start, self.dtype), _AT_ONCE // self.dtype.itemsize
        for first in range(start, stop, step):
            parts = [(part, self._remembered(*part)) for part in self._cut(first, min(stop, first + step), _AT_ONCE)]
            self._read_ahead(first, min(stop, first + step))
            for (number, begin, end), wait in parts:
                out[begin - start : end - start] = self._checking(number, begin, wait)
        return out

    def take(self, positions: Ints, width: int) -> Array:
        """`width` elements at each position, as an array [positions, width], with all requests under way together."""
        wanted = (positions[:, None] + np.arange(width)).ravel()
        start, stop = (int(wanted.min()), int(wanted.max()) + 1) if len(wanted) else (0, 0)
        if stop - start <= 8 * len(wanted) or start < 0 or stop > len(self):
            return self.read(start, stop)[wanted - start].reshape(len(positions), width)
        order, out = wanted.argsort(), np.empty(len(wanted), self.dtype)
        for some in _few_chunks(order, wanted[order] * self.dtype.itemsize // CHUNK):
            numbers = self.table[2:, FIRST].searchsorted(wanted[some], "right")
            parts = np.split(some, np.flatnonzero(np.diff(numbers)) + 1)
            waits = [self._picked(n, wanted[part]) for n, part in zip(np.unique(numbers).tolist(), parts, strict=True)]
            for part, wait in zip(parts, waits, strict=True):
                out[part] = wait()
        return out.reshape(len(positions), width)

    def damage_at(self, element: int) -> Violation:
        """In a cached copy, which was sound when it came."""
        number = bisect.bisect_right(self._firsts, element) - 1
        self._residency.discard(self.shards[number])
        found = f"the cached copy of {self.file_at(element)} is damaged, and has been deleted. "
        return Violation("sums-match", self._open[number].file.path, f"{found}Open the dataset again to fetch it anew.")

    def _is_open(self, number: int) -> bool:
        return bool(self.table.item(1 + number, WIDTH))

    def _to_keep(self, starts: Ints, stops: Ints) -> list[int]:
        if self.all_open or self.remote.cache is None:
            return []
        return [number for number in self._unopened(starts, stops - starts, 1) if self.shards[number].count]

    def _keep(self, numbers: list[int], patience: Patience, following: int) -> None:
        """Those shards. So many `following` ones are only begun."""
        if not numbers:
            return
        shards, after = [self.shards[number] for number in numbers], numbers[-1] + 1
        self._residency.announce(shards)
        self._residency.start_keeping([*shards, *self.shards[after : after + following]])
        waits = {n: functools.partial(self._residency.keep, self.shards[n], patience) for n in numbers}
        if kept := [number for number, wait in waits.items() if self._checking(number, 0, wait)]:
            self._open_all(kept)

    def _cut(self, start: int, stop: int, most: int) -> Iterator[tuple[int, int, int]]:
        """Some elements as runs of at `most` so many bytes, each with the number of its shard."""
        while start < stop:
            number = bisect.bisect_right(self._firsts, start) - 1
            end = min(stop, self._firsts[number + 1], start + most // DTYPES[self.shards[number].dtype].itemsize)
            yield number, start, end
            start = end

    def _located(self, number: int) -> tuple[RemoteShard, DType, int]:
        """A shard's file, its dtype, and the byte at which the column's element 0 would be."""
        file, dtype = self._residency.file(self.shards[number]), DTYPES[self.shards[number].dtype]
        return file, dtype, file.start - self._firsts[number] * dtype.itemsize

    def _request(self, number: int, start: int, stop: int) -> Extent:
        if self._is_open(number):
            return Extent(start, stop, 0, lambda _: self._slice(number, start, stop))
        file, dtype, origin = self._located(number)
        fetch = file.request(origin + start * dtype.itemsize, origin + stop * dtype.itemsize)
        begin = max(fetch.start, file.start)

        def wait(patience: Patience) -> Array:
            data = self._checking(number, start, functools.partial(fetch.pending.result, patience))
            return data[begin - fetch.start :].view(dtype)

        first, end = ((byte - origin) // dtype.itemsize for byte in (begin, fetch.stop))
        return Extent(first, end, fetch.stop - fetch.start, wait)

    def _remembered(self, number: int, start: int, stop: int) -> Callable[[], Array]:
        if self._is_open(number):
            return functools.partial(self._slice, number, start, stop)
        file, dtype, origin = self._located(number)
        wait = file.remembered(origin + start * dtype.itemsize, origin + stop * dtype.itemsize)
        return lambda: wait().view(dtype)

    def _picked(self, number: int, elements: Ints) -> Callable[[], Array]:
        """Some elements of one shard, in rising order."""
        first = int(elements[0])
        if self._is_open(number):
            return lambda: self._slice(number, first, int(elements[-1]) + 1)[elements - first]
        file, dtype, origin = self._located(number)
        chunk, within = np.divmod(origin + elements * dtype.itemsize, CHUNK)
        numbers, slot = np.unique(chunk, return_inverse=True)
        wait = file.chunks(numbers.tolist())
        return lambda: self._checking(number, first, wait).view(dtype)[(slot * CHUNK + within) // dtype.itemsize]

    def _read_ahead(self, start: int, stop: int) -> None:
        """A scan would otherwise wait for each of its reads. The longer it has gone on, the further this looks."""
        run, width = self._run, self.dtype.itemsize
        follows = run.start <= start <= run.stop + CHUNK // width
        self._run = run = range(run.start, max(stop, run.stop)) if follows else range(start, stop)
        if follows and len(run) * width >= _STREAK:
            begin = self._asked.stop if run.stop in self._asked else run.stop
            end = min(len(self), run.stop + min(2 * len(run), _AHEAD // width))
            if (end - begin) * width >= min(_STEP, len(run) * width) or end == len(self):
                self._asked = range(run.start, max(begin, end))
                for part in self._cut(begin, end, _AT_ONCE):
                    self._remembered(*part)

    def _checking(self, number: int, start: int, wait: Callable[[], T]) -> T:
        """Wait for elements of a shard, from `start` on."""
        try:
            return wait()
        except BadPage as bad:
            file, dtype, origin = self._located(number)
            assert file.sums is not None
            element = max(start, self._firsts[number], (bad.page * PAGE - origin) // dtype.itemsize)
            raise self._damage(number, file, file.sums, element) from None


def column_maker(
    folder: Folder | RemoteFolder, manifest: Manifest, page_sums: tuple[PageSums, ...]
) -> Callable[[DType, Shards], Column]:
    if isinstance(folder, RemoteFolder):
        return functools.partial(RemoteColumn, RemoteResidency(folder, manifest, page_sums))
    return functools.partial(Column, Residency(folder, page_sums))


def _few_chunks(order: Ints, chunks: Ints) -> list[Ints]:
    """Cut a list of places, whose chunks rise, so that each part's chunks fit in memory."""
    new_chunks = np.flatnonzero(np.diff(chunks)) + 1
    return np.split(order, new_chunks[_AT_ONCE // CHUNK :: _AT_ONCE // CHUNK])
