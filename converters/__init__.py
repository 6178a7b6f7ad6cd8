"""Converts other formats into datasets, and verifies the result. Never imports torch, and runs no code from a file."""

from .batch import Batch
from .containers.values import from_json
from .conversion import convert
from .operations.adding import add_fields
from .operations.exporting import export
from .operations.statistics import Stats, stats
from .report import Report, Summary
from .source import Piece, Source
from .verification import verify

__all__ = [
    "Batch",
    "Piece",
    "Report",
    "Source",
    "Stats",
    "Summary",
    "add_fields",
    "convert",
    "export",
    "from_json",
    "stats",
    "verify",
]
