"""What Sampler and Loader share: the sampling options, and the place that the loop has reached."""

import copy
import logging
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sized
from contextlib import closing
from typing import Any, TypeVar

from torch.utils.data import get_worker_info

from ...format import ShardsetError, UsageError
from ..options import one_of, refuse_unknown, whole_number
from ..reader import Reader
from ..sampling.batching import EqualBatches, SortedBatches
from ..sampling.epoch import Epoch
from ..sampling.orders import ORDERS, Orders
from ..sampling.ranks import first_announced, rank_and_world
from ..sampling.schedule import Batching, Cursor, Schedule, Steps
from .limits import BatchSize, limits

T = TypeVar("T")
Produce = Callable[[Iterator[Steps]], Generator[tuple[T, Cursor, bool], None, None]]

STATE_VERSION = 1


class Sampling:
    """The options are:

    batch_size: samples in each rank's batch; with `max_rows` a cap; a mapping or function of parts implies `by_part`.
    order: "shuffle", "sequential" (or `shuffle=False`), "blocks" (of `block_size` samples) or "randperm".
    max_rows: a budget of padded rows by field. Samples of like length then share a batch.
    by_part: keep each batch inside one part.
    epochs: how many epochs one `for` loop runs; None is endless.
    rank, world_size: by default those of torch.distributed, when iteration begins.
    steps_multiple_of: make an epoch's steps a multiple of this, for gradient accumulation.
    drop_last: drop the last samples instead of sharing them among the ranks.
    even: give a rank that would get nothing a repeated sample, and set `filler`, so all ranks take the same steps.
    """

    def __init__(
        self,
        reader: Sized,
        batch_size: BatchSize | None = None,
        *,
        seed: int = 0,
        shuffle: bool | None = None,
        order: str | None = None,
        block_size: int = 1024,
        max_rows: Mapping[str, int] | None = None,
        by_part: bool = False,
        epochs: int | None = 1,
        rank: int | None = None,
        world_size: int | None = None,
        steps_multiple_of: int = 1,
        drop_last: bool = False,
        even: bool = True,
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        self.order = order or ("sequential" if shuffle is False else "shuffle")
        one_of("order", self.order, ORDERS)
        if shuffle is not None and shuffle == (self.order == "sequential"):
            raise UsageError(f"shuffle={shuffle} contradicts order={order!r}.")
        if (rank, world_size) != (None, None) and whole_number("rank", rank, 0) >= whole_number(
            "world_size", world_size
        ):
            raise UsageError(f"There is no rank {rank} in a world of {world_size}.")
        self.reader, self.seed, self._filler = reader, whole_number("seed", seed, 0), False
        self.epochs = None if epochs is None else whole_number("epochs", epochs)
        self._orders = Orders(self.order, len(reader), self.seed, whole_number("block_size", block_size))
        planned = max_rows or by_part or isinstance(batch_size, Mapping) or callable(batch_size)
        self._batching = (
            limits(reader, batch_size, max_rows, by_part) if planned else whole_number("batch_size", batch_size)
        )
        if not len(reader):
            logging.getLogger("shardset").warning("There is nothing to sample from %r.", reader)
        self._place = rank, world_size
        self._dealing = whole_number("steps_multiple_of", steps_multiple_of), drop_last, even
        self._lengths: dict[tuple[int, int, int], int] = {}
        self._told_length: int | None = None  # what len() last gave
        self._identity: dict[str, Any] | None = None
        self._cursor = Cursor()
        self._placed = False  # the cursor was set by hand, and no batch has been taken since
        self._restored = False  # and it came from a saved state
        self._skip = False  # set_epoch has asked for an epoch that the saved state had finished

    def __repr__(self) -> str:
        batching = {"batch_size": self._batching} if isinstance(self._batching, int) else self._batching.options()
        shown = {**batching, "order": self.order, "seed": self.seed, "epochs": self.epochs}
        options = ", ".join(f"{name}={value!r}" for name, value in shown.items())
        return f"{type(self).__name__}({options}) at epoch {self.epoch}, position {self.position:,}, of {self.reader!r}"

    def __len__(self) -> int:
        """The steps of a whole `for` loop, from its start."""
        if self.epochs is None:
            raise TypeError(f"An endless {type(self).__name__} has no length.")
        first = self.epoch // self.epochs * self.epochs
        if isinstance(self._batching, int):
            self._told_length = self.epochs * self._length(first)
        else:
            self._told_length = sum(map(self._length, range(first, first + self.epochs)))
        return self._told_length

    def __bool__(self) -> bool:
        return self.epochs is None or len(self) > 0

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.epoch

    @property
    def position(self) -> int:
        """How many of that epoch's samples all ranks together have received."""
        return self._cursor.position

    @property
    def filler(self) -> bool:
        """Whether the last batch is a repeated sample that only keeps this rank in step. Give it no weight."""
        return self._filler

    def seek(self, epoch: int, position: int = 0) -> None:
        """Make the next batch begin at a position of an epoch's order."""
        epoch, position = whole_number("epoch", epoch, 0), whole_number("position", position, 0)
        if position > self._orders.size:
            raise UsageError(f"There is no position {position:,} in an epoch of {self._orders.size:,} samples.")
        cursor = Cursor(epoch + 1) if position == self._orders.size > 0 else Cursor(epoch, position)
        self._move(cursor, restored=self._restored and cursor == self._cursor)

    def set_epoch(self, epoch: int) -> None:
        """Start an epoch, unless it is under way. After a resume, epochs that were already finished are empty."""
        self._skip = self._restored and epoch < self.epoch
        if epoch != self.epoch and not self._skip:
            self.seek(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on all ranks. It counts the batches that the loop has received."""
        return self._state(self._cursor)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a saved state, at any world size. A state of other data, seed or order is refused."""
        is_ours = isinstance(state, Mapping) and state.get("version") == STATE_VERSION
        if not is_ours or not isinstance(state.get("fingerprint"), Mapping):
            raise ShardsetError(f"This is not a version {STATE_VERSION} state of a shardset loader: {state!r:.200}.")
        if changes := _changes(state["fingerprint"], self._fingerprint(), "{} was {!r} and is {!r}"):
            raise ShardsetError(
                f"The saved state is of another run: {changes}. Undo that, or choose a place with seek()."
            )
        cursor = Cursor(*(whole_number(name, state.get(name), 0) for name in Cursor._fields))
        self.seek(cursor.epoch, cursor.position)  # for its checks
        self._move(cursor, restored=True)

    def _move(self, cursor: Cursor, restored: bool = False) -> None:
        self._cursor, self._placed, self._restored, self._skip = cursor, True, restored, False

    def _run(self, produce: Produce[T]) -> Generator[T, None, None]:
        """One `for` loop. The cursor moves as each batch is handed over, and whatever was read ahead is disposable."""
        if get_worker_info() is not None and self._place == (None, None):
            raise UsageError(
                f"Every DataLoader worker would run this whole {type(self).__name__}. Loop over it directly."
            )
        if self._place == (None, None):
            self._check_ranks_agree()
        if self._skip:
            self._skip = False
            return
        if self.order == "sequential" and not self._placed:
            self._cursor = Cursor(self._cursor.epoch)
        if not self._placed and self._cursor.position and self._has_no_step_left():
            self._cursor = Cursor(self._cursor.epoch + 1)
        end = self._end()
        while end is None or self._cursor.epoch < end:
            process = os.getpid()
            with closing(produce(self._schedule().steps(self._cursor, end))) as stream:
                for value, cursor, self._filler in stream:
                    self._cursor, self._placed, self._restored = cursor, False, False
                    yield value
                    if self._cursor is not cursor or os.getpid() != process:  # a seek, another loop, or a fork
                        end = self._end() if self._placed else end
                        break
                else:
                    self._cursor, self._placed, self._restored = Cursor(end or 0), False, False

    def _has_no_step_left(self) -> bool:
        """With even=False, a rank's share of an epoch can end a step before the epoch does."""
        schedule = self._schedule()
        return not schedule.even and next(schedule.steps(self._cursor, self._cursor.epoch + 1), None) is None

    def _check_ranks_agree(self) -> None:
        if self._schedule().world == 1:
            return
        if changes := _changes(
            *first_announced(self._fingerprint()), "{} is {!r} on another rank and {!r} on this one"
        ):
            raise UsageError(
                f"The ranks would not divide one order among them: {changes}. Give all ranks the same reader and "
                "seed, or pass rank=0, world_size=1 for data that is this rank's own."
            )

    def _end(self) -> int | None:
        return None if self.epochs is None else (self._cursor.epoch // self.epochs + 1) * self.epochs

    def _length(self, epoch: int) -> int:
        schedule = self._schedule()
        key = 0 if isinstance(self._batching, int) else epoch, schedule.rank, schedule.world
        if key not in self._lengths:
            self._lengths[key] = schedule.length(key[0])
        return self._lengths[key]

    def _schedule(self) -> Schedule:
        rank, world = rank_and_world(*self._place)
        return Schedule(self._batches_of, rank, world, *self._dealing)

    def _batches_of(self, epoch: int) -> Batching:
        size, order = self._orders.size, self._orders.of(epoch)
        if isinstance(self._batching, int):
            return EqualBatches(size, self._batching, order)
        return SortedBatches(size, self._batching.measure, order, Epoch(self.seed, epoch), self.order != "sequential")

    def _state(self, cursor: Cursor) -> dict[str, Any]:
        return {"version": STATE_VERSION, **cursor._asdict(), "fingerprint": copy.deepcopy(self._fingerprint())}

    def _fingerprint(self) -> dict[str, Any]:
        if self._identity is None:
            self._identity = {
                **(self.reader.identity() if isinstance(self.reader, Reader) else {}),
                "samples": self._orders.size,
                "seed": self.seed,
                "order": f"blocks of {self._orders.block_size}" if self.order == "blocks" else self.order,
                **({} if isinstance(self._batching, int) else self._batching.identity()),
            }
        return self._identity


def _changes(theirs: Mapping[str, Any], ours: Mapping[str, Any], wording: str) -> str:
    differing = (name for name in {**ours, **theirs} if theirs.get(name) != ours.get(name))
    return "; ".join(wording.format(name, theirs.get(name), ours.get(name)) for name in differing)
