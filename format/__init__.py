"""The layout on disk: writing, merging, reading and validating datasets. Never imports torch."""

from .check.validation import validate
from .errors import ShardsetError, UsageError, Violation
from .read.field import Field
from .read.store import Store
from .spec.manifest import Part
from .write.merging import merge, resplit
from .write.upgrading import upgrade
from .write.writer import Writer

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
    "upgrade",
    "validate",
]
