"""What `convert` and `verify` return."""

from dataclasses import dataclass, field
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
    """`skipped` are the files under the sources that are in no dataset, and `unselected` the datasets left out.

    `ignored` are the files and folders that `ignore` set aside.
    """

    kind: str
    datasets: list[Summary]
    skipped: list[Path]
    unselected: list[str]
    ignored: list[Path] = field(default_factory=list)
