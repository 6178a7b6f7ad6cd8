"""The transitions of Position, as a table. Each batch is 1 sample, and an epoch has 3."""

import pytest

from shardset.readers.sampling.position import Cursor, Position


def play(script, restarts=False):
    """A letter is a batch for that loop, and "-a" abandons it. "@4" is a seek, "L4" a state and "E1" `set_epoch`."""
    position, loops, taken = Position(restarts), {}, []
    for word in script.split():
        if word[0] in "@L":
            position.place(Cursor(*divmod(int(word[1:]), 3)), "seek" if word[0] == "@" else "state")
        elif word[0] == "E":
            position.set_epoch(int(word[1:]))
        elif word[0] == "-":
            position.end(loops.pop(word[1]))
        elif loop := loops.get(word) or position.begin():
            if word in loops:
                position.commit(loop)
            if loop.moved:
                position.follow(loop)
            loops[word], at = loop, 3 * loop.cursor.epoch + loop.cursor.position
            position.hand_over(loop, Cursor(*divmod(at + 1, 3)), False)
            taken.append(at)
    return taken, 3 * position.saved.epoch + position.saved.position


@pytest.mark.parametrize(
    ("script", "restarts", "taken", "saved"),
    [
        ("a", False, [0], 1),
        ("a -a", False, [0], 0),
        ("a a -a b", False, [0, 1, 2], 3),
        ("a a -a b", True, [0, 1, 0], 1),
        ("@2 a -a b", True, [2, 2], 3),
        ("a a b b b -b", False, [0, 1, 0, 1, 2], 2),
        ("a a b b b -b a", False, [0, 1, 0, 1, 2, 2], 3),
        ("a a b b b -b -a", False, [0, 1, 0, 1, 2], 2),
        ("@1 a b b -b -a", False, [1, 1, 2], 3),
        ("a b b b -b c c -c", False, [0, 0, 1, 2, 3, 4], 5),
        ("a a @7 a", False, [0, 1, 7], 8),
        ("a a -a E0 b", False, [0, 1, 2], 3),
        ("a E0 b", False, [0, 0], 1),
        ("@2 a E1 -a b", False, [2, 3], 4),
        ("L4 E0 a", False, [], 4),
        ("L4 a -a E0 b E1 c", False, [4, 4], 5),
        ("@4 E0 a", False, [0], 1),
    ],
)
def test_transitions(script, restarts, taken, saved):
    assert play(script, restarts) == (taken, saved)
