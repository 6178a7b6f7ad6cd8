"""The layout on disk: writing, merging, reading and validating datasets. Never imports torch."""

from .errors import ShardsetError, UsageError, Violation
from .field import Field
from .manifest import Part
from .merging import merge, resplit
from .store import Store
from .validation import validate
from .writer import Writer

__all__ = [
    "Field",
    "Part",
    "ShardsetError",
    "Store",
    "UsageError",
    "Violation",
    "Writer",
    "merge",
    "resplit",
    "validate",
]
