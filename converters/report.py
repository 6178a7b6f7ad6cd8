"""What `convert` and `verify` return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..format import Store
from .steps.planning import Inventory

Progress = Callable[[int, int], None]
"""Is called with the source bytes done and their total: once before work starts, and then after each task."""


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


def summarize(
    plan: Inventory, path: Path, store: Store, items: int | None, size: int, notes: Sequence[str] = ()
) -> Summary:
    files, fields = [each.name for each in plan.inputs], {name: f.describe() for name, f in store.fields.items()}
    return Summary(plan.name, path, files, items, fields, plan.size, size, [*plan.notes, *notes])


class Meter:
    def __init__(self, progress: Progress | None, done: int, total: int) -> None:
        self._progress, self._done, self._total = progress, done, total
        self.advance(0)

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(self._done, self._total)
