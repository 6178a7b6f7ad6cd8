"""A job's work folder. Each task leaves a dataset there, which a second run finds instead of redoing the task."""

import functools
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from ...format import Store
from ...format.commit.locking import lock
from ...format.errors import os_errors
from ...format.spec.manifest import MANIFEST
from ...format.system import sync_folder
from .running import Call, Progress, run_calls
from .workers import Workers

_ATTEMPT, _MARK = "attempt-", "claim-"


class Task(Protocol):
    @property
    def key(self) -> str:
        """Names the result. It changes with anything that the result depends on."""

    @property
    def size(self) -> int:
        """The task's share of the job's bytes."""

    def write(self, path: Path) -> None:
        """Make the result, a dataset, at `path`."""

    def accepts(self, result: Store) -> bool:
        """Whether an earlier run's result still holds, as far as the key can't tell."""


class WorkFolder:
    """Besides results it holds marks: names by which a job remembers something for its second run."""

    def __init__(self, dest: Path, name: str = ".shardset-convert") -> None:
        self.path = dest / name

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other jobs out. Finished tasks outlive a failure. A job that has none, or succeeds, leaves nothing."""
        made = [folder for folder in self.path.parents if not folder.exists()]
        try:
            with lock(self.path), os_errors(self.path, "write there"):
                try:
                    yield
                except BaseException:
                    finished = self._finished()
                    self._sweep(keep=finished and finished | {path.name for path in self.path.glob(f"{_MARK}*")})
                    raise
                self._sweep(keep=set())
        finally:
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()

    def keep_only(self, tasks: Sequence[Task], marks: Collection[str]) -> None:
        """Delete what an earlier run left for other tasks."""
        finished = self._finished()
        reusable = {task.key for task in tasks if task.key in finished and task.accepts(self.result(task))}
        self._sweep(keep=reusable | {_MARK + name for name in marks})

    def complete(self, tasks: Sequence[Task], workers: Workers, progress: Progress | None) -> None:
        """Run the tasks that have no result yet."""
        finished = self._finished()
        calls = [Call(task.size, functools.partial(self._attempt, task)) for task in tasks if task.key not in finished]
        run_calls(calls, workers, progress, sum(task.size for task in tasks if task.key in finished))

    def result(self, task: Task) -> Store:
        return Store(self.path / task.key)

    def scratch(self) -> Path:
        """An unused place for a dataset that is no result."""
        return self.path / f"{_ATTEMPT}{uuid.uuid4().hex}"

    def mark(self, name: str) -> None:
        (self.path / (_MARK + name)).touch()

    def has_mark(self, name: str) -> bool:
        return (self.path / (_MARK + name)).exists()

    def _attempt(self, task: Task) -> None:
        """Attempts don't meet, so one may outlive its job or be repeated."""
        attempt = self.scratch()
        try:
            task.write(attempt)
            with os_errors(self.path, "write there"):
                try:
                    attempt.rename(self.path / task.key)
                except OSError:
                    if not (self.path / task.key / MANIFEST).exists():
                        raise
                sync_folder(self.path)
        finally:
            shutil.rmtree(attempt, ignore_errors=True)

    def _finished(self) -> set[str]:
        names = (path.parent.name for path in self.path.glob(f"*/{MANIFEST}"))
        return {name for name in names if not name.startswith(_ATTEMPT)}

    def _sweep(self, keep: set[str]) -> None:
        """A result's manifest goes first, so that half of one is never taken for the whole; and marks go last."""
        for path in sorted(self.path.iterdir(), key=Path.is_file):
            with suppress(OSError):
                if path.name in keep or path.name.startswith("lock"):
                    continue
                (path if path.is_file() else path / MANIFEST).unlink(missing_ok=True)
                shutil.rmtree(path, ignore_errors=True)
