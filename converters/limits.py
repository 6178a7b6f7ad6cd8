"""How much a source file may ask for. Each limit is far above real use, and is checked before the cost is paid."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..format import ShardsetError, UsageError

EXPANSION_RATIO = 2000


@dataclass(frozen=True)
class Limit:
    """An environment variable raises it, which reaches every worker and `verify` without being passed along."""

    variable: str
    default: int

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text is not None and not text.isdecimal():
            raise UsageError(f"{self.variable} must be a whole number, not {text!r}.")
        return self.default if text is None else int(text)

    def error(self, found: str) -> ShardsetError:
        return ShardsetError(
            f"{found} That is past the limit; to raise it, set the environment variable {self.variable} "
            f"above {self.value}."
        )

    def check(self, amount: int, found: str) -> None:
        """`found` has a place for the limit. Most amounts are small, and don't pay for reading the environment."""
        if amount > self.default and amount > self.value:
            raise self.error(found.format(self.value))


DEPTH = Limit("SHARDSET_MAX_DEPTH", 32)
FIELDS = Limit("SHARDSET_MAX_FIELDS", 4096)
REPEATS = Limit("SHARDSET_MAX_REPEATS", 1_000_000)
EXPANDED_BYTES = Limit("SHARDSET_MAX_EXPANDED_BYTES", 4 << 30)
HDF5_SECONDS = Limit("SHARDSET_MAX_HDF5_SECONDS", 10)


def check_depth(depth: int) -> None:
    DEPTH.check(depth, "values are nested more than {} deep, or contain themselves.")


def check_fields(count: int) -> None:
    FIELDS.check(
        count,
        "there are more than {:,} fields. Many items belong in a list, not under named keys; "
        "a dict in an item whose keys vary stays one field with --cast NAME=json.",
    )


def check_repeats(count: int) -> None:
    REPEATS.check(count, "a value repeats more than {:,} entries that the file stores once, or not at all.")


def check_expansion(what: str, size: int, stored: int) -> None:
    if size > EXPANSION_RATIO * stored and size > EXPANDED_BYTES.value:
        raise EXPANDED_BYTES.error(f"{what} would take {size:,} bytes or more, from {stored:,} that are stored.")


def check_shape(what: str, shape: Sequence[int], itemsize: int, stored: int) -> None:
    # An empty array still costs an index entry for each place along its other axes.
    check_expansion(what, math.prod(size or 1 for size in shape) * itemsize, stored)
