"""Where a loader stands. Each loop has a cursor of its own, and these transitions say when it becomes the loader's."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...format import UsageError

_MOST_LOOKS = 16  # in a row, before they are taken for a training loop that would never get another batch
_MOST_EMPTY = 2  # loops over a finished epoch: the loop itself, and a look
_MOST_INNER = 2  # loops in a row that an outer one waits for. After more, it is an iterator which somebody has kept.


class Cursor(NamedTuple):
    """The samples and the steps that all ranks together have taken in an epoch."""

    epoch: int = 0
    position: int = 0
    step: int = 0


# What put the loader where it stands: a loop, a call of `seek`, or a saved state.
Origin = Literal["loop", "seek", "state"]


@dataclass(eq=False)
class Loop:
    """One `for` loop. It is a look until it asks for a second batch, and a look leaves no trace."""

    start: Cursor
    cursor: Cursor
    by_hand: bool = False  # whether `next()` is known to have begun it
    filler: bool = False  # whether its last batch was
    is_look: bool = True
    overtaken: int = 0  # by how many loops that have ended since its last batch
    moved: bool = False  # by `place`, so it must begin again


class Position:
    """`restarts` says that a loop starts its epoch again after a `break`, as it should for evaluation."""

    def __init__(self, restarts: bool) -> None:
        self._restarts = restarts
        self._rest = Cursor()  # where the loader stands between loops
        self._origin: Origin = "loop"
        self._open: list[Loop] = []  # the one that handed over the latest batch comes last
        self.filler = False
        self._empty_loops: int | None = None  # how many have run, while the epoch that was set is a finished one
        self._looks = self._batches_since_look = 0

    def __getstate__(self) -> dict[str, object]:
        """A copy has no loops."""
        return vars(self) | {"_rest": self.saved, "_origin": "loop" if self._open else self._origin, "_open": []}

    @property
    def saved(self) -> Cursor:
        """What a state holds: the running loop's cursor. A look inside a `for` statement leaves it that loop's."""
        is_inner_look = len(self._open) > 1 and self._open[-1].is_look and not self._open[-2].by_hand
        return self._open[-2].cursor if is_inner_look else self._latest

    @property
    def _latest(self) -> Cursor:
        """The cursor of the loop that had the last batch. Once an inner loop has ended, that is the outer loop."""
        return self._open[-1].cursor if self._open else self._rest

    @property
    def shown(self) -> Cursor:
        """The same, unless loops have ended beside an iterator that may be a kept one: counting epochs must end."""
        is_left_behind = self._open and self._open[-1].overtaken >= (1 if self._open[-1].is_look else _MOST_INNER)
        return self._rest if is_left_behind else self._latest

    @property
    def rival(self) -> Cursor | None:
        """Where a later loop has ended, if `saved` is that of an iterator which its caller may have forgotten."""
        return self._rest if self._open and self._open[-1].by_hand and self._open[-1].overtaken else None

    @property
    def placed(self) -> Cursor | None:
        """Where `place` has put the loader, until a loop moves on from there."""
        return None if self._origin == "loop" else self._rest

    @property
    def is_idle(self) -> bool:
        return not self._open

    def place(self, cursor: Cursor, origin: Origin = "seek", follow: bool = True) -> None:
        """Move the loader. The loop that is running will `follow`, or else keep to its own course."""
        if self._open and follow:
            self._open[-1].moved = True
        self._rest, self._origin, self._open, self._empty_loops, self._looks = cursor, origin, [], None, 0

    def set_epoch(self, epoch: int, follow: bool = True) -> None:
        """Start an epoch unless it is under way. One that a saved state had finished is empty."""
        if self._open and self._latest == Cursor(epoch):  # a loop of one batch has ended the epoch before
            self.commit(self._open[-1])
        current = next((loop.cursor for loop in reversed(self._open) if not loop.is_look), self._rest)
        is_finished = self._origin == "state" and epoch < current.epoch
        self._empty_loops, self._looks = 0 if is_finished else None, 0
        if epoch != current.epoch and not is_finished:
            self.place(Cursor(epoch), follow=follow)

    def begin(self) -> Loop | None:
        """A new loop, or None if it is to be empty. Inside another loop, it is a whole epoch."""
        if self._empty_loops is not None:
            self._count_empty_loop(self._empty_loops + 1)
            return None
        self._refuse_endless_looks()
        if self._open and not (outer := self._open[-1]).overtaken:
            start = outer.start if outer.is_look else Cursor(outer.cursor.epoch)
        elif (self._restarts and self._origin == "loop") or (self._open and not self._open[-1].is_look):
            start = Cursor(self._rest.epoch)
        else:
            start = self._rest
        return Loop(start, start)

    def follow(self, loop: Loop) -> None:
        """A loop that was moved carries on from the new place."""
        loop.start, loop.cursor, loop.moved = self._latest, self._latest, False

    def hand_over(self, loop: Loop, after: Cursor, filler: bool) -> None:
        """A loop receives a batch."""
        loop.cursor, loop.filler, loop.overtaken = after, filler, 0
        if not self._open or self._open[-1] is not loop:
            self._open = [*(other for other in self._open if other is not loop), loop]
        self.filler = filler
        if not loop.is_look:
            self._origin, self._batches_since_look = "loop", self._batches_since_look + 1

    def commit(self, loop: Loop) -> None:
        """A loop asks for a second batch, so its first one counts."""
        loop.is_look = False
        if loop in self._open:
            self._origin = "loop"

    def finish(self, loop: Loop) -> None:
        """A loop has run out."""
        loop.is_look = False
        self.hand_over(loop, loop.cursor, loop.filler)
        self.end(loop)

    def end(self, loop: Loop) -> None:
        """A loop is over, or was abandoned."""
        others = [other for other in self._open if other is not loop]
        is_current, self._open = len(others) < len(self._open), others
        if is_current and loop.is_look:
            self._looks, self._batches_since_look = self._looks + 1, 0
        elif is_current:
            self._rest, self._looks = loop.cursor, 0
            for other in others:
                other.overtaken += 1
            self._open = [other for other in others if not _was_kept(other, loop)]
        if self._open:
            self.filler = self._open[-1].filler

    def _count_empty_loop(self, count: int) -> None:
        self._empty_loops = count
        if count > _MOST_EMPTY:
            raise UsageError(
                f"The loaded state is in epoch {self._rest.epoch}, but set_epoch() last named an earlier one, so every "
                "loop is empty. Call set_epoch() before each epoch, or not at all."
            )

    def _refuse_endless_looks(self) -> None:
        if self._batches_since_look > 1:
            self._looks = 0
        if self._looks >= _MOST_LOOKS:
            self._looks = 0
            raise UsageError(
                f"The last {_MOST_LOOKS} loops each took one batch and stopped, as next(iter(loader)) does. That only "
                "looks, so they all got the same batch. To move on, keep one iterator: batches = iter(loader), then "
                "next(batches). To have that batch again, keep it, or call seek() before each look."
            )


def _was_kept(waiting: Loop, ended: Loop) -> bool:
    """Whether a loop that still waits is no outer loop. One with a single batch is more often a kept look."""
    if waiting.is_look:
        return waiting.by_hand or waiting.overtaken > 1 or ended.cursor > Cursor(waiting.start.epoch + 1)
    return waiting.overtaken > _MOST_INNER
