"""The keys that say where each row of a batch came from: its item, and its place in that item."""

from msgspec.structs import replace

from ..batch.keys import INT64, Key
from ..batch.spans import Output, Spans
from ..gather.kernel import COUNTING
from ..ragged import Sizes

ITEM_IDS, ROW_IDS = Key(extra="item_ids"), Key(extra="row_ids")
ORIGIN_KEYS = frozenset({ITEM_IDS, ROW_IDS})


def origin_outputs(*length: int) -> dict[Key, Output]:
    return dict.fromkeys((ITEM_IDS, ROW_IDS), Output(INT64, INT64, fixed=length, pad=-1))


def origin_spans(spans: Spans, items: Sizes, rows: Sizes) -> dict[Key, Spans]:
    """For spans that each lie in one of these items, from one of these rows on."""
    return {ITEM_IDS: replace(spans, start=items), ROW_IDS: replace(spans, start=rows, source=COUNTING)}
