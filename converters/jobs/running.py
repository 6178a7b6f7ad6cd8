"""Runs calls on workers, and tells how far they are."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...format import ShardsetError
from .workers import Workers

Progress = Callable[[int, int], None]
"""Is called with the source bytes done and their total: once before work starts, and then after each task."""


class Call(NamedTuple):
    """Some work, with its share of the job's bytes."""

    size: int
    run: Callable[[], object]


def run_calls(calls: Sequence[Call], workers: Workers, progress: Progress | None, done_before: int = 0) -> None:
    """The first error to occur stops the rest."""
    meter = _Meter(progress, done_before, calls)
    workers.run([call.run for call in calls], lambda number, _: meter.advance(calls[number].size))


def run_in_order(
    calls: Sequence[Call], done: Callable[[Any], None], workers: Workers, progress: Progress | None, before: int = 0
) -> None:
    """Hands the results to `done` in the calls' order, whichever worker was quickest."""
    meter, waiting, handed = _Meter(progress, before, calls), dict[int, object](), 0

    def ended(number: int, result: object) -> None:
        nonlocal handed
        waiting[number] = result
        meter.advance(calls[number].size)
        while handed in waiting:
            done(waiting.pop(handed))
            handed += 1

    workers.run([call.run for call in calls], ended)


def run_checks(calls: Sequence[Call], workers: Workers, progress: Progress | None) -> None:
    """Raises the earliest call's error."""

    def done(error: ShardsetError | None) -> None:
        if error:
            raise error

    run_in_order([Call(call.size, functools.partial(_outcome, call.run)) for call in calls], done, workers, progress)


def _outcome(run: Callable[[], object]) -> ShardsetError | None:
    try:
        run()
    except ShardsetError as error:
        return error
    return None


class _Meter:
    def __init__(self, progress: Progress | None, done: int, calls: Sequence[Call]) -> None:
        self._progress, self._done, self._total = progress, done, done + sum(call.size for call in calls)
        self.advance(0)

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(self._done, self._total)
