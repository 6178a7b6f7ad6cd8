"""Says, once, when an order makes reading from a bucket costly: with what it costs, and the remedy."""

import logging
import math

from ...format.read.remote_column import Extent, RemoteColumn
from ..gather.holdings import Wanted

_DOLLARS = 0.40e-6  # what S3 charges for a request
_SAMPLES = 256  # from which an epoch is estimated
_RATIO, _EXCESS = 2, 2**24  # bytes fetched for each one delivered, and beyond those in an epoch
_MANY, _TINY = 10**6, 2**16  # requests in an epoch, and the bytes in each
_log = logging.getLogger("shardset")


class Waste:
    """For all loops of one Loader."""

    def __init__(self, order: str, lanes: int) -> None:
        self.order, self.lanes, self.is_said = order, lanes, False

    def of(self, world: int, samples: int) -> "Tally":
        return Tally(self, world, samples)


class Tally:
    """Counts what one loop fetches and delivers. An epoch has `samples` on all ranks together."""

    def __init__(self, waste: Waste, world: int, samples: int) -> None:
        self._waste, self._world, self._epoch = waste, world, samples
        self._sharers = world // math.gcd(world, waste.lanes) if waste.order == "lanes" else 1  # ranks in each lane
        self._samples = self._requests = self._fetched = self._block_bytes = 0
        self._delivered = 0.0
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
        """Blocks come long before their samples, so what they cost is worked out instead of counted."""
        scale = self._epoch / self._samples
        delivered, fetched, requests = self._delivered * scale, self._fetched * scale, self._requests * scale
        if self._block_bytes:
            fetched += delivered * self._sharers
        is_bulky = fetched >= _RATIO * delivered and fetched - delivered > _EXCESS
        if is_bulky or (requests > _MANY and self._fetched < _TINY * self._requests):
            self._waste.is_said = True
            cost = f"an epoch will fetch about {fetched / 1e9:,.2f} GB to deliver {delivered / 1e9:,.2f} GB"
            if requests:
                cost += f", in {requests:,.0f} requests (${requests * _DOLLARS:,.2f} at S3's price)"
            _log.warning("%s: with order=%r, %s. %s", column.root, self._waste.order, cost, self._remedy())

    def _remedy(self) -> str:
        if self._sharers > 1:
            lanes = -(-self._waste.lanes // self._world) * self._world
            return f"{self._sharers} ranks fetch each block. Give lanes= a multiple of the world size, such as {lanes}."
        cache = "a cache= that holds the data"
        if self._waste.order == "lanes":
            return f"These samples don't lie together, so give the reader {cache}."
        return f'Pass order="lanes", or give the reader {cache}.'
