"""Says, once, when an order makes reading from a bucket costly: with what it costs, and the remedy."""

import logging
import math

from ...format.read.remote_column import Extent, RemoteColumn
from ..gather.holdings import Wanted
from ..kinds.mix import Mix
from ..kinds.packs import Packs
from ..reader import Reader

_DOLLARS = 0.40e-6  # what S3 charges for a request
_SAMPLES = 256  # from which an epoch is estimated
_RATIO, _EXCESS = 2, 2**24  # bytes fetched for each one delivered, and beyond those in an epoch
_MANY, _TINY = 10**6, 2**16  # requests in an epoch, and the bytes in each
_log = logging.getLogger("shardset")


class Waste:
    """For all loops of one Loader. `is_regrouped` is whether options such as `max_rows` rule out the order "lanes"."""

    def __init__(self, reader: Reader, order: str, lanes: int, is_regrouped: bool) -> None:
        self.reader, self.order, self.lanes, self.is_said = reader, order, lanes, False
        self.suits_lanes = not is_regrouped and _lies_together(reader)


class Tally:
    """Counts what one loop fetches and delivers. `has_overflowed` is whether a block was too much to hold."""

    def __init__(self, waste: Waste, world: int) -> None:
        self._waste, self._world, self._epoch = waste, world, len(waste.reader)
        self._sharers = world // math.gcd(world, waste.lanes) if waste.order == "lanes" else 1  # ranks in each lane
        self._samples = self._requests = self._fetched = self._block_bytes = 0
        self._delivered, self.has_overflowed = 0.0, False
        self._where: RemoteColumn | None = None

    def add(self, column: RemoteColumn, extents: list[Extent], is_block: bool = False) -> None:
        if size := sum(extent.size for extent in extents):
            self._where = column
            if is_block:
                self._block_bytes += size
            else:
                self._requests, self._fetched = self._requests + len(extents), self._fetched + size

    def deliver(self, samples: int, wanted: Wanted) -> None:
        if self._waste.is_said:
            return
        self._samples += samples
        self._delivered += sum(column.width * int((stops - starts).sum()) for column, (starts, stops) in wanted.items())
        if self._where is not None and self._samples >= min(_SAMPLES, self._epoch // self._world // 2):
            self._judge(self._where)

    def _judge(self, column: RemoteColumn) -> None:
        scale = self._epoch / self._samples
        delivered, requests = self._delivered * scale, self._requests * scale
        fetched = (self._fetched + self._cost_of_blocks()) * scale
        is_bulky = fetched >= _RATIO * delivered and fetched - delivered > _EXCESS
        if is_bulky or (requests > _MANY and self._fetched < _TINY * self._requests):
            self._waste.is_said = True
            cost = f"an epoch will fetch about {fetched / 1e9:,.2f} GB to deliver {delivered / 1e9:,.2f} GB"
            if requests:
                cost += f", in {requests:,.0f} requests (${requests * _DOLLARS:,.2f} at S3's price)"
            _log.warning("%s: with order=%r, %s. %s", column.root, self._waste.order, cost, self._remedy())

    def _cost_of_blocks(self) -> float:
        """They come long before their samples, so it is worked out. Only a Mix leaves blocks unfinished."""
        if isinstance(self._waste.reader, Mix) and self._samples >= self._epoch // self._world:
            return self._block_bytes
        return self._delivered * self._sharers if self._block_bytes else 0

    def _remedy(self) -> str:
        cache = "give the reader a cache= that holds the data."
        if not self._waste.suits_lanes:
            return f"No order brings these samples together, so {cache}"
        if self._waste.order != "lanes":
            return f'Pass order="lanes" to the Loader, or {cache}'
        if self._sharers > 1:
            lanes = -(-self._waste.lanes // self._world) * self._world
            return f"{self._sharers} ranks fetch each block. Give lanes= a multiple of the world size, such as {lanes}."
        if self.has_overflowed:
            return "The blocks of this rank's lanes don't fit in memory. Lower lanes= or block_size=."
        if isinstance(self._waste.reader, Mix) and self._block_bytes > self._fetched:
            return "Each epoch of a Mix fetches its open blocks anew. Raise its length, or lower lanes=."
        return f"These samples don't lie together, so {cache}"


def _lies_together(reader: Reader) -> bool:
    """Whether neighbouring samples may be neighbours in their files. A pack's items come from anywhere."""
    return all(map(_lies_together, reader.readers)) if isinstance(reader, Mix) else not isinstance(reader, Packs)
