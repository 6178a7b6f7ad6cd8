"""A run's course: what each of its epochs is drawn by. A state saves that with a cursor, and loading one sets it."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import msgspec

from ...format import ShardsetError
from ..kinds.mix import Mix
from ..sampling.blend import Blend
from ..sampling.position import Cursor
from .identity import described, differences
from .sources import Reunion, SavedBlend, SavedSource
from .version1 import upgraded

VERSION = 2
Natural = Annotated[int, msgspec.Meta(ge=0)]
_OF_BLEND = ("samples", "weights", "sources")  # what `allow_changes` lets differ in a Mix's identity


class Rules(NamedTuple):
    """What an epoch is drawn by, besides the seed and the batch sizes."""

    size: int
    order: str
    jitter: float
    blend: Blend | None


class State(msgspec.Struct, omit_defaults=True):
    """`order` and `jitter` are the `Rules` of its epoch, and `since` is the `Course`'s."""

    version: int
    epoch: Natural
    position: Natural
    step: Natural
    fingerprint: dict[str, Any]
    order: str
    jitter: float
    blend: SavedBlend | None = None
    since: list[Natural] = []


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
        if isinstance(self._reader, Mix) and rules.blend:
            state.fingerprint = {name: value for name, value in identity.items() if name not in ("weights", "sources")}
            state.blend = SavedBlend.of(rules.blend, cursor, self._reader, identity)
            state.blend.sources += self._retired
        plain: dict[str, Any] = msgspec.to_builtins(state)
        return plain

    def load(self, given: Any, identity: dict[str, Any], allow_changes: bool) -> Cursor:
        """Changes nothing if it raises."""
        state = self._parse(given)
        if isinstance(self._reader, Mix) and state.blend:
            reunion = Reunion(state.blend, self._reader, identity)
            return self._load_mix(reunion, state, _cursor_of(state, state.blend.length), identity, allow_changes)
        _require_same(state.fingerprint, identity)
        cursor = _cursor_of(state, self.usual.size)
        self._resumed = {cursor.epoch: self.usual._replace(jitter=state.jitter)} if cursor.position else {}
        self.since = Cursor(*state.since[:2])
        return cursor

    def _load_mix(
        self, reunion: Reunion, state: State, cursor: Cursor, identity: dict[str, Any], allow_changes: bool
    ) -> Cursor:
        saved, length, changes = state.fingerprint, self.usual.size, [*reunion.changes()]
        changes += [f"the length was {saved.get('samples')} and is {length}"] * (saved.get("samples") != length)
        free = (*_OF_BLEND, "padding") if changes and reunion.has_other_readers else _OF_BLEND  # it is listed by reader
        _require_same(
            *({name: value for name, value in side.items() if name not in free} for side in (saved, identity))
        )
        if changes and not allow_changes:
            raise ShardsetError(
                f"The saved state is of another blend: {'; '.join(changes[:8])}. "
                "Undo that, or pass allow_changes=True to have every source carry on where it was."
            )
        old = reunion.old_blend(cursor)
        # Only where positions are taken in turn do the sources' cursors say all that was read.
        in_turn = state.order == "sequential" and "max_rows" not in saved
        if cursor.position and not (changes and in_turn):
            blend, retired = reunion.new_blend(old.cursors(cursor.epoch + 1), Cursor(cursor.epoch + 1))
            finishing = reunion.finishing_blend(cursor)
            self._resumed = {cursor.epoch: Rules(old.length, state.order, state.jitter, finishing)}
            changed_at = Cursor(cursor.epoch + 1)
        else:
            reached = old.cursors(cursor.epoch, cursor.position)
            cursor = cursor if cursor.position < length else Cursor(cursor.epoch + 1)
            blend, retired = reunion.new_blend(reached, cursor)
            self._resumed, changed_at = {}, cursor._replace(step=0)
        self.since = changed_at if changes else Cursor(*state.since[:2])
        self.usual, self._retired = self.usual._replace(blend=blend), retired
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


def _require_same(saved: dict[str, Any], ours: dict[str, Any]) -> None:
    if found := described(differences(saved, ours)):
        raise ShardsetError(f"The saved state is of another run: {found}. Undo that, or choose a place with seek().")


def _cursor_of(state: State, size: int) -> Cursor:
    if state.position > size:
        raise ShardsetError(f"The saved state is at position {state.position:,}, but its epoch has {size:,} samples.")
    return Cursor(state.epoch, state.position, state.step)
