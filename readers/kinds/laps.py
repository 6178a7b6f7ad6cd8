"""A Mix under the order "lanes": each lap through a source has a lanes order of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ...format import Field, UsageError
from ...format.dtypes import DTYPES, Ints
from ..reader import Reader
from ..sampling.epoch import Epoch
from ..sampling.lanes import Lanes, block_size_for
from ..store_reader import StoreReader

_MIX_DIVISOR = 2  # a lane holds a block of every source, so they are smaller


class Lap(NamedTuple):
    """Those of some samples of a Mix that one lap through a source gives.

    They stand at `places` among them, and at `positions` in the lap, which is that `epoch` of reader number `source`.
    """

    source: int
    places: Ints
    positions: Ints
    epoch: Epoch


class LapOrders:
    """They depend on no other source, so they outlast a change of blend."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers = readers
        self._bytes: dict[tuple[int, int | None], int] = {}

    def of(self, lap: Lap) -> Lanes:
        assert lap.epoch.laning is not None
        (lanes, block_size), size = lap.epoch.laning, self._readers[lap.source].size_in(lap.epoch)
        block_size = block_size or block_size_for(size, _MIX_DIVISOR * self._bytes_read(lap), lanes)
        return Lanes(size, lanes, block_size, lap.epoch)

    def _bytes_read(self, lap: Lap) -> int:
        if (key := (lap.source, lap.epoch.items)) not in self._bytes:
            self._bytes[key] = bytes_read(self._readers[lap.source], lap.epoch.items)
        return self._bytes[key]


def bytes_read(reader: object, items: int | None = None) -> int:
    """About how many stored bytes a reader reads, or did while its dataset had only so many items."""
    if not isinstance(reader, StoreReader):
        raise UsageError(f'order="lanes" needs block_size=, since the bytes of {reader!r:.80} are unknown.')
    count = len(reader.store) if items is None else items
    stored = sum(_stored_bytes(field, count) for field in reader.fields.values())
    return stored * len(reader.as_of(items).selection) // max(1, count)


def _stored_bytes(field: Field, items: int) -> int:
    """Of the first items. Growth rewrites no shard, so it doesn't change this."""
    left, size = (field.rows if items == field.items else field.span(items)[0]) * field.row_size, 0
    for shard in field.values.shards:
        size += min(left, shard.count) * DTYPES[shard.dtype].itemsize
        left -= min(left, shard.count)
    return size
