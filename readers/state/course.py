"""A run's course: what each of its epochs is drawn by. A state saves that with a cursor, and loading one sets it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, cast

import msgspec

from ...format import ShardsetError
from ..kinds.mix import Mix
from ..sampling.blend import Blend
from ..sampling.orders import Orders
from ..sampling.position import Cursor
from ..sampling.quotas import Quotas
from ..store_reader import StoreReader
from .growth import changed, grown_from, growth
from .identity import Difference, described, differences
from .reunion import Reunion
from .sources import Positive, SavedBlend, SavedSource
from .version1 import upgraded

VERSION = 2
Natural = Annotated[int, msgspec.Meta(ge=0)]
_OF_BLEND = ("samples", "weights", "sources")  # what `allow_changes` lets differ in a Mix's identity
_GROW = "Pass allow_changes=True to finish its epoch on the old items, and read the new ones from the next on."


class Rules(NamedTuple):
    """What an epoch is drawn by, besides the seed and the batch sizes."""

    size: int
    order: str
    jitter: float
    orders: Orders
    quotas: Quotas | None = None
    blend: Blend | None = None
    items: int | None = None  # that the dataset had, if it has grown since the epoch began


class Outgrown(msgspec.Struct):
    """What the `Rules` were of an epoch that began on a dataset's first `items`."""

    items: Natural
    size: Natural
    block_size: Positive


# Gives the rules and the identity that the run's options would have had then.
Recall = Callable[[Outgrown], tuple[Rules, dict[str, Any]]]


class State(msgspec.Struct, omit_defaults=True):
    """`order`, `jitter` and `outgrown` are the `Rules` of its epoch, and `since` is the `Course`'s.

    The order "lanes" chooses its `block_size` by the data, so that is kept for when the data has grown.
    """

    version: int
    epoch: Natural
    position: Natural
    step: Natural
    fingerprint: dict[str, Any]
    order: str
    jitter: float
    blend: SavedBlend | None = None
    since: list[Natural] = []
    outgrown: Outgrown | None = None
    block_size: Positive | None = None


class Course:
    """All epochs follow the `usual` rules, except that a resumed one is finished by those that it began with."""

    def __init__(self, reader: object, usual: Rules) -> None:
        self._reader, self.usual = reader, usual
        self._resumed: dict[int, Rules] = {}
        self._retired: list[SavedSource] = []  # sources that a change has removed, and another may bring back
        self.since = Cursor()  # earlier steps were drawn by rules that are no longer known

    def rules(self, epoch: int) -> Rules:
        return self._resumed.get(epoch, self.usual)

    def knows(self, cursor: Cursor) -> bool:
        """Whether the step there can be drawn again. A resumed epoch can, even if the rules change at its end."""
        return cursor >= self.since or (cursor.epoch in self._resumed and self.since == Cursor(cursor.epoch + 1))

    def save(self, cursor: Cursor, identity: dict[str, Any]) -> dict[str, Any]:
        rules = self.rules(cursor.epoch)
        state = State(VERSION, *cursor, identity, rules.order, rules.jitter)
        state.since = list(self.since[:2]) if self.since != Cursor() else []
        state.block_size = self.usual.orders.block_size if rules.order == "lanes" else None
        if rules.items is not None:
            state.outgrown = Outgrown(rules.items, rules.size, rules.orders.block_size)
        if isinstance(self._reader, Mix) and rules.blend:
            state.fingerprint = _without(identity, ("weights", "sources"))
            state.blend = SavedBlend.of(rules.blend, cursor, self._reader, identity)
            state.blend.sources += self._retired
        plain: dict[str, Any] = msgspec.to_builtins(state)
        return plain

    def load(self, given: Any, identity: dict[str, Any], allow_changes: bool, recall: Recall) -> Cursor:
        """Changes nothing if it raises."""
        state = self._parse(given)
        if isinstance(self._reader, Mix) and state.blend:
            reunion = Reunion(state.blend, self._reader, identity)
            return self._load_mix(reunion, state, _cursor_of(state, state.blend.length), identity, allow_changes)
        if (items := grown_from(self._reader, state.fingerprint)) is None:
            _require_same(changed(self._reader, state.fingerprint, identity))
            rules, since = self.usual, Cursor(*state.since[:2])
        else:
            rules = self._rules_before(items, state, allow_changes, recall)
            since = Cursor(state.epoch + bool(state.position))
        rules = recall(state.outgrown)[0] if state.outgrown else rules
        cursor = _cursor_of(state, rules.size)
        self._resumed = {cursor.epoch: rules._replace(jitter=state.jitter)} if cursor.position else {}
        self.since = since
        return cursor

    def _rules_before(self, items: int, state: State, allow_changes: bool, recall: Recall) -> Rules:
        """The rules of a state that was saved when the dataset had only so many items."""
        saved = state.fingerprint
        rules, ours = recall(Outgrown(items, saved.get("samples", 0), state.block_size or self.usual.orders.block_size))
        free = () if state.position else ("item weights",)  # no epoch is left to finish by the old ones
        _require_same(found for found in changed(self._reader, saved, ours) if found.name not in free)
        if not allow_changes:
            raise ShardsetError(f"{growth(cast(StoreReader, self._reader), items)} since the state was saved. {_GROW}")
        return rules

    def _load_mix(
        self, reunion: Reunion, state: State, cursor: Cursor, identity: dict[str, Any], allow_changes: bool
    ) -> Cursor:
        is_changed = _blend_has_changed(reunion, state.fingerprint, identity, allow_changes)
        # Only where positions are taken in turn do the sources' cursors say all that was read.
        in_turn = state.order == "sequential" and "max_rows" not in state.fingerprint
        old, resumed = reunion.old_blend(cursor), {}
        if cursor.position and not (is_changed and in_turn):
            finishing = reunion.outgrown(reunion.finishing_blend(cursor), cursor.epoch + 1)
            resumed[cursor.epoch] = Rules(old.length, state.order, state.jitter, self.usual.orders, blend=finishing)
            old_ends = new_begins = Cursor(cursor.epoch + 1)
        else:
            old_ends, cursor = cursor, cursor if cursor.position < self.usual.size else Cursor(cursor.epoch + 1)
            new_begins = cursor._replace(step=0)
        blend, self._retired = reunion.new_blend(old.cursors(old_ends.epoch, old_ends.position), new_begins)
        self.usual = self.usual._replace(blend=reunion.outgrown(blend, cursor.epoch + bool(cursor.position)))
        self._resumed, self.since = resumed, new_begins if is_changed else Cursor(*state.since[:2])
        return cursor

    def _parse(self, given: Any) -> State:
        try:
            if isinstance(given, Mapping) and given.get("version") == 1:
                given = upgraded(given, self._reader)
            if (state := msgspec.convert(given, State)).version == VERSION:
                return state
        except (msgspec.ValidationError, AttributeError, LookupError, TypeError, ValueError):
            pass
        raise ShardsetError(f"This is not a state of a shardset loader, of version {VERSION} or less: {given!r:.200}.")


def _blend_has_changed(reunion: Reunion, saved: dict[str, Any], ours: dict[str, Any], allow_changes: bool) -> bool:
    """Raises if a Mix's run differs in anything else, or in what is not allowed."""
    changes = list(reunion.changes())
    if saved.get("samples") != ours["samples"]:
        changes.append(f"the length was {saved.get('samples')} and is {ours['samples']}")
    free = (*_OF_BLEND, "padding") if changes and reunion.has_other_readers else _OF_BLEND  # it is listed by reader
    _require_same(differences(_without(saved, free), _without(ours, free)))
    if (growths := reunion.growths()) and not allow_changes:
        raise ShardsetError(f"{growths[0]} since the state was saved. {_GROW}")
    if changes and not allow_changes:
        raise ShardsetError(
            f"The saved state is of another blend: {'; '.join(changes[:8])}. "
            "Undo that, or pass allow_changes=True to have every source carry on where it was."
        )
    return bool(changes)


def _without(identity: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in identity.items() if name not in names}


def _require_same(changes: Iterator[Difference]) -> None:
    if found := described(changes):
        raise ShardsetError(f"The saved state is of another run: {found}. Undo that, or choose a place with seek().")


def _cursor_of(state: State, size: int) -> Cursor:
    if state.position > size:
        raise ShardsetError(f"The saved state is at position {state.position:,}, but its epoch has {size:,} samples.")
    return Cursor(state.epoch, state.position, state.step)
