"""The options that choose an order."""

from collections.abc import Sized

from ...format import UsageError
from ..kinds.laps import bytes_read
from ..kinds.mix import Mix
from ..options import flag, one_of, whole_number
from ..sampling.lanes import LANES, block_size_for
from ..sampling.orders import BY_SOURCE, ORDERS, Orders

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
    if isinstance(reader, Mix):
        return Orders(seed, BY_SOURCE, lanes)
    return Orders(seed, block_size_for(len(reader), bytes_read(reader), lanes), lanes)
