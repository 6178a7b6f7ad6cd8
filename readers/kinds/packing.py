"""Which pieces of which items go into each pack."""

from collections.abc import Callable

import numpy as np

from ...format.dtypes import DType, Ints
from ...format.jit import compiled
from ..ragged import Sizes, expand
from ..sampling.shuffle import derive, permute
from ..selection import Selection

_BLOCK = 2**18


class Packing:
    """First-fit decreasing, within random blocks. An item that is longer than the `room` is cut into pieces of it.

    `measure` gives the rows to pack of some items, and `dtype` is the type for a table of items.
    """

    def __init__(
        self, selection: Selection, measure: Callable[[Ints], Ints], room: int, seed: int, dtype: DType
    ) -> None:
        count, blocks, self.rows = len(selection), -(-len(selection) // _BLOCK), 0
        items, pieces, firsts = [np.zeros(0, dtype)], [np.zeros(0, np.uint8)], [np.zeros(1, np.int64)]
        for block in range(blocks):
            positions = np.arange(count * block // blocks, count * (block + 1) // blocks)
            some = selection.items(permute(positions, count, derive(0, seed)))
            lengths = measure(some)
            owner, piece = expand(-(-lengths // room))
            if len(owner):
                order, ends = np.empty(len(owner), np.int64), np.empty(len(owner), np.int64)
                packs = _pack(np.minimum(lengths[owner] - piece * room, room), room, order, ends)
                items.append(some.astype(dtype)[owner[order]])
                pieces.append(piece.astype(np.min_scalar_type(piece.max()))[order])
                firsts.append(firsts[-1][-1] + ends[:packs])
                self.rows += int(lengths.sum())
        self._items, self._firsts = np.concatenate(items), np.concatenate(firsts)
        self._pieces = np.concatenate(pieces) if any(map(np.any, pieces)) else None

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def first_items(self, packs: Sizes) -> Ints:
        return self._items[self._firsts[packs]].astype(np.int64)

    def members(self, packs: Ints) -> tuple[Ints, Ints, Ints, Sizes]:
        """For each member of some packs: which of them it is in, its place there, its item, and which piece of it."""
        owner, place = expand(self._firsts[packs + 1] - self._firsts[packs])
        members = self._firsts[packs][owner] + place
        pieces = 0 if self._pieces is None else self._pieces[members].astype(np.int64)
        return owner, place, self._items[members].astype(np.int64), pieces


@compiled
def _pack(lengths: Ints, room: int, order: Ints, ends: Ints) -> int:
    """Fill one pack after another with the longest item that still fits, and return the number of packs.

    `order` receives the items, and `ends` where each pack ends among them.
    """
    longest = lengths.max()
    head, following = np.full(longest + 1, -1), np.empty(len(lengths), np.int64)  # a stack of items for each length
    for item in range(len(lengths)):
        following[item], head[lengths[item]] = head[lengths[item]], item
    shorter = np.arange(longest + 1)  # union-find: leads to the next length, downwards, that may have items left
    placed, packs, free = 0, 0, room
    while placed < len(order):
        length = min(free, longest)
        while length and head[length] < 0:
            shorter[length] = shorter[min(shorter[length], length - 1)]
            length = shorter[length]
        if length:
            order[placed], head[length] = head[length], following[head[length]]
            placed, free = placed + 1, free - length
        if not length or placed == len(order):
            ends[packs], packs, free = placed, packs + 1, room
    return packs
