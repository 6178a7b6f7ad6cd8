"""The keys of windows and packs, among them those that tell a model where each item begins."""

import numpy as np

from ...format import UsageError
from ..batch.keys import INT32, INT64, Key
from ..batch.spans import Output, Spans
from ..gather.kernel import COUNTING
from ..ragged import spread
from ..store_reader import StoreReader

POSITIONS, SEGMENTS, CU_SEQLENS = Key(extra="position_ids"), Key(extra="segment_ids"), Key(extra="cu_seqlens")
SEGMENT_KEYS = frozenset({POSITIONS, SEGMENTS, CU_SEQLENS})


def sequence_outputs(reader: StoreReader, length: int, shift: int) -> dict[Key, Output]:
    """The keys of a reader whose samples are `length` rows, of any number of items."""
    offered: dict[Key, Output] = {}
    for name, view in reader.views.items():
        if not view.is_sequence:
            raise UsageError(f"{type(reader).__name__} can't cut {view.field!r}, which is not a sequence of like rows.")
        offered |= {Key(name, suffix): view.window(length) for suffix in ("", ".next")[: 1 + bool(shift)]}
    ids = Output(INT64, INT64, fixed=(length,))
    return offered | {POSITIONS: ids, SEGMENTS: ids, CU_SEQLENS: Output(INT32, INT32, "cu_seqlens", fixed=(length,))}


def segment_spans(items: Spans, samples: int, length: int) -> dict[Key, Spans]:
    """`items` has a span for each item of a sample, from its row 0 on.

    Padding has segment id 0, and otherwise counts as one more item, so `cu_seqlens` covers the whole flattened batch.
    """
    assert items.owner is not None
    used = spread(items.totals(samples), samples)
    padded = np.flatnonzero(used < length)
    owner = np.concatenate([items.owner, padded])
    order = owner.argsort(kind="stable")
    offset = np.concatenate([spread(items.offset, len(items.owner)), used[padded]])[order]
    count = np.concatenate([spread(items.count, len(items.owner)), length - used[padded]])[order]
    owner = owner[order]
    numbers = np.arange(1, len(items.owner) + 1) - items.owner.searchsorted(items.owner)
    return {
        POSITIONS: Spans(0, count, (length,), owner, offset, COUNTING),
        SEGMENTS: Spans(numbers, items.count, (length,), items.owner, items.offset),
        CU_SEQLENS: Spans(count, 1, (), owner),
    }
