"""The options that choose an order."""

from collections.abc import Sized

from ...format import UsageError
from ..options import flag, one_of, whole_number
from ..sampling.lanes import LANES, block_size_for
from ..sampling.orders import ORDERS, Orders
from ..store_reader import StoreReader

_BLOCK_SIZE = 1024


def order_name(order: str | None, shuffle: bool | None) -> str:
    shuffle = None if shuffle is None else flag("shuffle", shuffle)
    chosen = ("sequential" if shuffle is False else "shuffle") if order is None else order
    one_of("order", chosen, ORDERS)
    if shuffle == (chosen == "sequential"):
        raise UsageError(f"shuffle={shuffle} contradicts order={order!r}.")
    return chosen


def orders_for(reader: Sized, order: str, seed: int, block_size: int | None, lanes: int | None) -> Orders:
    if lanes is not None and order != "lanes":
        raise UsageError(f'lanes= is for order="lanes", not {order!r}.')
    lanes = LANES if lanes is None else whole_number("lanes", lanes)
    if block_size is not None:
        return Orders(seed, whole_number("block_size", block_size), lanes)
    if order != "lanes":
        return Orders(seed, _BLOCK_SIZE, lanes)
    if not isinstance(reader, StoreReader):
        raise UsageError(f'order="lanes" needs block_size=, since the bytes of {reader!r:.80} are unknown.')
    return Orders(seed, block_size_for(len(reader), _bytes_read(reader), lanes), lanes)


def _bytes_read(reader: StoreReader) -> int:
    """About how many of the stored bytes the reader's items have in its fields."""
    stored = sum(shard.size for field in reader.fields.values() for shard in field.values.shards)
    return stored * len(reader.selection) // max(1, len(reader.store))
