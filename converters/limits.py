"""How much a source file may ask for. Each limit is far above real use, and is checked before the cost is paid."""

import math
from collections.abc import Sequence

from ..format import ShardsetError

MAX_DEPTH = 32
MAX_FIELDS = 4096
MAX_JSON_VALUES = 1_000_000
MAX_EXPANSION = 2000
FREE_EXPANSION_BYTES = 64 << 20


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ShardsetError(f"values are nested more than {MAX_DEPTH} deep, or contain themselves.")


def check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise ShardsetError(f"there are more than {MAX_FIELDS:,} fields. Save many items as a list, not as named keys.")


def check_expansion(what: str, size: int, stored: int) -> None:
    if size > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * stored):
        raise ShardsetError(
            f"{what} would take {size:,} bytes or more, from {stored:,} that are stored. "
            f"That is past the limit of {MAX_EXPANSION:,} times; the file is probably damaged."
        )


def check_shape(what: str, shape: Sequence[int], itemsize: int, stored: int) -> None:
    # An empty array still costs an index entry for each place along its other axes.
    check_expansion(what, math.prod(size or 1 for size in shape) * itemsize, stored)
