"""Runs calls whose results are small and add up to one, and which only read: they have no folder to work in."""

import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...format.dtypes import Array
from ...format.system import sync_file
from .running import Call, Progress, run_in_order
from .workers import Workers

SECONDS_BETWEEN_SAVES = 10.0


def fold(
    calls: Sequence[Call],
    add: Callable[[Array, Array], Array],
    start: Array,
    key: str,
    workers: Workers,
    progress: Progress | None,
) -> Array:
    """Adds up in the calls' order, whichever worker is quickest. `key` changes with anything that the results do."""
    tally = _Tally(key, start)

    def done(result: Array) -> None:
        tally.advance(add(tally.total, result))

    run_in_order(calls[tally.count :], done, workers, progress, sum(call.size for call in calls[: tally.count]))
    tally.forget()
    return tally.total


class _Tally:
    """The total of the first `count` calls. A long job keeps it in the user's cache, if it can, for a second run."""

    def __init__(self, key: str, start: Array) -> None:
        self._path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shardset", f"{key}.npz")
        self._saved_at, self.count, self.total = time.monotonic(), 0, start
        with suppress(OSError), np.load(self._path) as saved:
            self.count, self.total = int(saved["count"]), saved["total"]

    def advance(self, total: Array) -> None:
        self.count, self.total = self.count + 1, total
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            with suppress(OSError):
                self._save()
            self._saved_at = time.monotonic()

    def forget(self) -> None:
        with suppress(OSError):
            for path in self._path.parent.glob(f"{self._path.stem}.*"):
                path.unlink()

    def _save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        scratch = self._path.with_suffix(f".{uuid.uuid4().hex}.npz")
        np.savez(scratch, count=self.count, total=self.total)
        sync_file(scratch)
        scratch.replace(self._path)
