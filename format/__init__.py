"""The layout on disk: writing, merging, reading and validating datasets. Never imports torch."""

from .change.cleaning import clean
from .change.editing import edit
from .change.joining import join
from .change.upgrading import upgrade
from .check.validation import validate
from .errors import ShardsetError, UsageError, Violation
from .read.field import Field
from .read.store import Store
from .spec.manifest import Part
from .transfer.copying import copy
from .write.merging import merge, resplit
from .write.writer import Writer

__all__ = [
    "Field",
    "Part",
    "ShardsetError",
    "Store",
    "UsageError",
    "Violation",
    "Writer",
    "clean",
    "copy",
    "edit",
    "join",
    "merge",
    "resplit",
    "upgrade",
    "validate",
]
