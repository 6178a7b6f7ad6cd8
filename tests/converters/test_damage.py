"""Damaged sources give one error that names a file; or, where the damage can't be seen, a whole dataset."""

import random
import shutil

import pytest

from shardset.converters import convert
from shardset.format import ShardsetError, Store


def damaged(old, new, change, rounds, seed):
    """The number of items, or None for an error, after each of some changes to one file."""
    rng, files = random.Random(seed), sorted(old.iterdir())
    for _ in range(rounds):
        path = rng.choice(files)
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(change(bytearray(data), rng))
        try:
            convert(old, new, workers=1)
        except ShardsetError as error:
            assert str(error).startswith(f"{old}/") and "\n" not in str(error), error
            assert not (new / "manifest.json").exists()
            yield None
        else:
            yield len(Store(new))
        shutil.rmtree(new, ignore_errors=True)
        path.unlink()
        path.write_bytes(data)


def truncate(data, rng):
    # The last byte of a .len file is a newline, which may go.
    return data[: rng.choice([0, len(data) - 2, *rng.choices(range(len(data) - 1), k=8)])]


def corrupt(data, rng):
    for _ in range(rng.choice([1, 1, 4])):
        data[rng.randrange(len(data))] = rng.randrange(256)
    return data


ROUNDS = [30, pytest.param(400, marks=pytest.mark.slow)]


@pytest.mark.parametrize("rounds", ROUNDS)
def test_truncation_is_always_an_error(old, new, kind, rounds):
    assert set(damaged(old, new, truncate, rounds, 0)) == {None}


@pytest.mark.parametrize("rounds", ROUNDS)
def test_corruption_never_gives_a_short_dataset(old, new, kind, rounds):
    whole = convert(old, new.with_name("whole")).datasets[0].items
    assert set(damaged(old, new, corrupt, rounds, 1)) - {whole} == {None}
