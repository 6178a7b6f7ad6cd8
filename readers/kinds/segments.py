"""The keys of windows and packs, among them those that tell a model where each item begins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...format import UsageError
from ..batch.keys import INT32, INT64, Key
from ..batch.spans import Output, Spans
from ..gather.kernel import COUNTING
from ..options import listed
from ..ragged import least, most, spread
from ..store_reader import StoreReader
from .origins import origin_outputs

POSITIONS, SEGMENTS, CU_SEQLENS = Key(extra="position_ids"), Key(extra="segment_ids"), Key(extra="cu_seqlens")
SEGMENT_KEYS = frozenset({POSITIONS, SEGMENTS, CU_SEQLENS})
ATTENTION_MASK = "attention_mask"


def sequence_outputs(reader: StoreReader, length: int, shift: int) -> dict[Key, Output]:
    """The keys of a reader whose samples are `length` rows, of any number of items."""
    offered: dict[Key, Output] = {}
    for name, view in reader.views.items():
        if not view.is_sequence:
            raise UsageError(f"{type(reader).__name__} can't cut {view.field!r}, which is not a sequence of like rows.")
        offered |= {Key(name, suffix): view.window(length) for suffix in ("", ".next")[: 1 + bool(shift)]}
    ids = Output(INT64, INT64, fixed=(length,))
    offered |= {POSITIONS: ids, SEGMENTS: ids, CU_SEQLENS: Output(INT32, INT32, "cu_seqlens", fixed=(length,))}
    return offered | origin_outputs(length)


def unwanted_fields(options: Mapping[str, Any]) -> list[str]:
    """A stored attention mask comes beside position ids only if one of a reader's options names it.

    A Hugging Face model that is given such a mask lets the items of a sample see each other.
    """
    extras, by_key = listed(options.get("extras", ())), [options.get(option) for option in ("rename", "dtype", "pad")]
    named = [*extras, *(name for given in by_key if isinstance(given, Mapping) for name in given)]
    is_named = any(str(name).partition(".")[0] == ATTENTION_MASK for name in named)
    return [ATTENTION_MASK] if str(POSITIONS) in extras and not is_named else []


def shifted(inputs: Spans, shift: int, rows_left: Any) -> Spans:
    """Spans moved on within their items, which have `rows_left` from each one's start. The rest is padding."""
    return replace(inputs, start=inputs.start + shift, count=least(most(rows_left - shift, 0), inputs.count))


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
