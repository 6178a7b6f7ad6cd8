"""What `convert` and `verify` return."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Summary:
    """One dataset. After a dry run, `fields` and `size` come from a sample, and `items` is None where unknown."""

    name: str
    path: Path
    files: list[str]
    items: int | None
    fields: dict[str, str]
    source_size: int
    size: int
    notes: list[str]


@dataclass(frozen=True)
class Report:
    """`skipped` are the files under the sources that no dataset uses, and `unselected` the datasets left out."""

    kind: str
    datasets: list[Summary]
    skipped: list[Path]
    unselected: list[str]
