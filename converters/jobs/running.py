"""Runs calls on workers, and tells how far they are."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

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


def run_checks(calls: Sequence[Call], workers: Workers, progress: Progress | None) -> None:
    """Raises the earliest call's error, whichever worker was quickest."""
    meter, outcomes, reported = _Meter(progress, 0, calls), dict[int, ShardsetError | None](), 0

    def done(number: int, outcome: ShardsetError | None) -> None:
        nonlocal reported
        outcomes[number] = outcome
        meter.advance(calls[number].size)
        while reported in outcomes:
            if error := outcomes.pop(reported):
                raise error
            reported += 1

    workers.run([functools.partial(_outcome, call.run) for call in calls], done)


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
