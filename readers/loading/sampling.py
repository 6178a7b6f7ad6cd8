"""What Sampler and Loader share: the sampling options, and the place that the loop has reached."""

import functools
import logging
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sized
from contextlib import closing
from typing import Any, TypeVar, cast

from torch.utils.data import get_worker_info

from ...format import UsageError
from ...format.dtypes import Array, Ints
from ..kinds.mix import Mix
from ..options import flag, refuse_unknown, whole_number
from ..reader import Reader
from ..sampling.batching import EqualBatches, SortedBatches
from ..sampling.epoch import Epoch
from ..sampling.position import Cursor, Loop, Position
from ..sampling.ranks import first_announced, rank_and_world
from ..sampling.schedule import Batching, Schedule, Steps
from ..state.course import Course, Outgrown, Rules
from ..state.identity import described, differences
from .limits import BatchSize, Limits, limits
from .ordering import order_name, orders_for
from .weights import Weighting, weighting

T = TypeVar("T")
Produce = Callable[[Iterator[Steps]], Generator[tuple[T, Cursor, bool], None, None]]

_JITTER = 0.025  # which is about the padding that it adds
_log = logging.getLogger("shardset")


class Sampling:
    """The options are:

    batch_size: samples in each rank's batch; with `max_rows` a cap; a mapping or function of parts implies `by_part`.
    order: "shuffle", "sequential" (or `shuffle=False`), "blocks" (of `block_size` samples), "randperm",
        or "lanes": that many `lanes` each read blocks, by default of about 512 KiB, which suits object storage.
    max_rows: a budget of padded rows by field. Samples of like length then share a batch.
    by_part: keep each batch inside one part.
    weights: a number for each of the store's items, by which an epoch of `samples` draws them. For Items and Crops.
    balance: a field whose values, such as speakers, all get the same share. `weights` then hold within each.
    epochs: how many epochs one `for` loop runs; None is endless.
    rank, world_size: by default those of torch.distributed, when iteration begins.
    steps_multiple_of: make an epoch's steps a multiple of this, for gradient accumulation.
    drop_last: drop the last samples instead of sharing them among the ranks.
    even: give a rank that would get nothing a repeated sample, and set `filler`, so all ranks take the same steps.
    allow_changes: let a state be loaded after the weights, sources or length of a Mix have changed, or after
        a dataset has grown. Its epoch is then finished on the old items.
    """

    def __init__(
        self,
        reader: Sized,
        batch_size: BatchSize | None = None,
        *,
        seed: int = 0,
        shuffle: bool | None = None,
        order: str | None = None,
        block_size: int | None = None,
        lanes: int | None = None,
        max_rows: Mapping[str, int] | None = None,
        by_part: bool = False,
        weights: Any = None,
        balance: str | None = None,
        samples: int | None = None,
        epochs: int | None = 1,
        rank: int | None = None,
        world_size: int | None = None,
        steps_multiple_of: int = 1,
        drop_last: bool = False,
        even: bool = True,
        allow_changes: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        self.order = order_name(order, shuffle)
        if (rank, world_size) != (None, None):
            rank, world_size = whole_number("rank", rank, 0), whole_number("world_size", world_size)
            if rank >= world_size:
                raise UsageError(f"There is no rank {rank} in a world of {world_size}.")
        self.reader, self.seed = reader, whole_number("seed", seed, 0)
        self.epochs = None if epochs is None else whole_number("epochs", epochs)
        self._weighting, self._weighed_by = weighting(reader, weights, balance, samples, self.seed), (weights, balance)
        by_part = flag("by_part", by_part) or isinstance(batch_size, Mapping) or callable(batch_size)
        is_sorted = by_part or max_rows not in (None, {})
        self._batching = (
            limits(reader, batch_size, max_rows, by_part) if is_sorted else whole_number("batch_size", batch_size)
        )
        if self.order == "lanes" and (is_sorted or isinstance(reader, Mix) or self._weighting):
            raise UsageError(
                'order="lanes" keeps each rank to whole blocks, which a Mix, weights, max_rows and by_part would break '
                "up. Leave it out, and give a Store in a bucket a cache=."
            )
        self._orders = orders_for(reader, self.order, self.seed, block_size, lanes)
        self._given_ranks, self._allow_changes = (rank, world_size), flag("allow_changes", allow_changes)
        self._dealing = (
            whole_number("steps_multiple_of", steps_multiple_of),
            flag("drop_last", drop_last),
            flag("even", even),
        )
        size, quotas = (self._weighting.size, self._weighting.quotas) if self._weighting else (len(reader), None)
        jitter = _JITTER if max_rows and self.order != "sequential" else 0
        rules = Rules(size, self.order, jitter, self._orders, quotas)
        if isinstance(reader, Mix):  # it shuffles each source, and another shuffle would undo their taking turns
            rules = rules._replace(order="sequential", blend=reader.blend)
        self._course, self._position = Course(reader, rules), Position(restarts=self.order == "sequential")
        self._lengths: dict[tuple[int, int, int], int] = {}
        self._has_warned, self._entered = False, Cursor()
        if not len(reader):
            _log.warning("There is nothing to sample from %r.", reader)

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
        if isinstance(self._batching, int):  # only a resumed epoch can be unlike the next
            return self.steps_in(self.epoch) + (self.epochs - 1) * self.steps_in(self.epoch + 1)
        return sum(map(self.steps_in, range(first, first + self.epochs)))

    def __bool__(self) -> bool:
        return self.epochs is None or len(self) > 0

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._position.shown.epoch

    @property
    def position(self) -> int:
        """How many of that epoch's samples all ranks together have received."""
        return self._position.shown.position

    @property
    def filler(self) -> bool:
        """Whether the last batch is a repeated sample that only keeps this rank in step. Give it no weight."""
        return self._position.filler

    @property
    def placed(self) -> Cursor | None:
        """Where `seek` or a state has put this, until a loop moves on from there."""
        return self._position.placed

    def seek(self, epoch: int, position: int = 0) -> None:
        """Make the next batch begin at a position of an epoch's order."""
        self.place(self._cursor(epoch, position))

    def place(self, cursor: Cursor, restored: bool = False, follow: bool = True) -> None:
        """`seek` without its checks. A loop that is running will `follow`, or else keep to its own course."""
        self._position.place(cursor, "state" if restored else "seek", follow)
        self._entered = cursor

    def state_dict(self) -> dict[str, Any]:
        """Small JSON, the same on all ranks. It counts the batches that the loop has received."""
        saved = self._position.saved
        if (rival := self._position.rival) and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "This state is that of an unfinished iterator, at epoch %d, position %d, as suits an outer loop. "
                "A later loop has reached epoch %d, position %d: to save that place, first `del` the iterator.",
                *saved[:2],
                *rival[:2],
            )
        return self._course.save(saved, self._identity)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from a saved state, at any world size. A state of other data, seed or order is refused."""
        self.place(self._course.load(state, self._identity, self._allow_changes, self._recall), restored=True)
        self._lengths = {}

    def steps_in(self, epoch: int) -> int:
        """This rank's steps in a whole epoch."""
        schedule = self._schedule()
        deciding = self._course.rules(epoch).size if isinstance(self._batching, int) else epoch
        if (key := (deciding, schedule.rank, schedule.world)) not in self._lengths:
            self._lengths[key] = schedule.length(epoch)
        return self._lengths[key]

    def steps_left(self, cursor: Cursor) -> int:
        return self._schedule().steps_left(cursor)

    def _begin(self) -> Loop | None:
        if get_worker_info() is not None and self._given_ranks == (None, None):
            name = type(self).__name__
            raise UsageError(f"Every DataLoader worker would run this whole {name}. Loop over it directly.")
        schedule, loop = self._schedule(), self._position.begin()
        # With even=False, a rank's share of an epoch can end a step before the epoch does.
        may_be_over = loop and loop.start.position and not schedule.even and not self.placed
        if loop and may_be_over and next(schedule.steps(loop.start, loop.start.epoch + 1), None) is None:
            loop.start = loop.cursor = Cursor(loop.start.epoch + 1)
        return loop

    def _run(self, loop: Loop, produce: Produce[T]) -> Generator[T, None, None]:
        """A loop's batches. Its cursor moves as each is handed over, and whatever was read ahead is disposable."""
        while True:
            end, process = self._end_of(loop), os.getpid()
            with closing(produce(self._steps(loop.cursor, end))) as stream:
                for value, cursor, filler in stream:
                    self._position.hand_over(loop, cursor, filler)
                    yield value
                    if loop.moved or os.getpid() != process:  # a forked child has none of the threads
                        break
                else:
                    loop.cursor = Cursor(end or 0)
                    return
            if loop.moved:
                self._position.follow(loop)

    def _commit(self, loop: Loop) -> None:
        """Only a loop that is more than a look is compared, so that one rank may look at whatever it likes."""
        if self._given_ranks == (None, None) and self._schedule().world > 1:
            wording = "{} is {!r:.200} on another rank and {!r:.200} on this one"
            if found := described(differences(*first_announced(self._identity)), wording):
                raise UsageError(
                    f"The ranks would not divide one order among them: {found}. Give all ranks the same reader and "
                    "seed, or pass rank=0, world_size=1 for data that is this rank's own."
                )
        self._position.commit(loop)

    def _steps(self, cursor: Cursor, end: int | None) -> Iterator[Steps]:
        for steps in self._schedule().steps(cursor, end):
            samples, epoch = self._samples_of(steps.samples, steps.epoch)
            yield steps._replace(samples=samples, epoch=epoch)

    def _step_at(self, epoch: int, position: int) -> Steps:
        """This rank's one step that begins at a position."""
        cursor, since = self._cursor(epoch, position), self._course.since
        if not self._course.knows(cursor):
            raise UsageError(
                f"This run drew its samples in another way before epoch {since.epoch}, position {since.position:,}. "
                "To see an earlier step, make the loader as it was then, and load a state of that time."
            )
        for steps in self._steps(self._schedule().cursor_at(*cursor[:2], self._entered), cursor.epoch + 1):
            return steps.cut(1)[0]
        raise UsageError(f"This rank has no step from position {position:,} of epoch {epoch}.")

    def _cursor(self, epoch: int, position: int) -> Cursor:
        epoch, position = whole_number("epoch", epoch, 0), whole_number("position", position, 0)
        if position > (size := self._course.rules(epoch).size):
            raise UsageError(f"There is no position {position:,} in an epoch of {size:,} samples.")
        return Cursor(epoch + 1) if position == size > 0 else Cursor(epoch, position)

    def _samples_of(self, draws: Ints, epoch: Epoch) -> tuple[Ints, Epoch]:
        """Without weights, each sample is drawn once, and has its draw's number."""
        quotas = self._course.rules(int(epoch.number)).quotas
        return quotas.samples(draws, epoch) if quotas else (draws, epoch)

    def _end_of(self, loop: Loop) -> int | None:
        return None if self.epochs is None else (loop.start.epoch // self.epochs + 1) * self.epochs

    def _schedule(self) -> Schedule:
        rank, world = rank_and_world(*self._given_ranks)
        return Schedule(self._batches_of, rank, world, *self._dealing, interleaved=self.order == "lanes")

    def _batches_of(self, number: int) -> Batching:
        rules = self._course.rules(number)
        order = rules.orders.of(rules.order, rules.size, number)
        epoch = Epoch(self.seed, number, rules.blend, items=rules.items)
        if isinstance(self._batching, int):
            return EqualBatches(rules.size, self._batching, order, epoch)
        unlike, shuffled = rules.size, self.order != "sequential"
        if isinstance(self.reader, Mix) and rules.blend and rules.jitter:
            unlike = rules.blend.shortest_lap(list(map(len, self.reader.readers)), number)
        elif rules.quotas and shuffled:
            unlike = rules.quotas.shortest_lap
        measure = functools.partial(self._measure, self._batching.as_of(rules.items))
        return SortedBatches(rules.size, measure, order, epoch, shuffled, rules.jitter, unlike)

    def _measure(self, budget: Limits, draws: Ints, epoch: Epoch) -> tuple[Ints, Ints, Array]:
        return budget.measure(*self._samples_of(draws, epoch))

    def _recall(self, then: Outgrown) -> tuple[Rules, dict[str, Any]]:
        """The rules and the identity that these options gave before the dataset grew."""
        reader = cast(Reader, self.reader).as_of(then.items)
        weighed = self._weighting and weighting(reader, *self._weighed_by, then.size, self.seed)
        size, quotas = (weighed.size, weighed.quotas) if weighed else (len(reader), None)
        orders = self._orders.with_blocks(then.block_size)
        rules = self._course.usual._replace(size=size, orders=orders, quotas=quotas, items=then.items)
        return rules, self._identity_of(reader, rules, weighed)

    @functools.cached_property
    def _identity(self) -> dict[str, Any]:
        return self._identity_of(self.reader, self._course.usual, self._weighting)

    def _identity_of(self, reader: Sized, rules: Rules, weighed: Weighting | None) -> dict[str, Any]:
        return {
            **(reader.identity() if isinstance(reader, Reader) else {}),
            "samples": rules.size,
            **({"item weights": weighed.digest} if weighed else {}),
            "seed": self.seed,
            "order": rules.orders.describe(self.order),
            **({} if isinstance(self._batching, int) else self._batching.as_of(rules.items).identity()),
        }
