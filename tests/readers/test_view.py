"""Time on any axis, against the same data with time first."""

import numpy as np
import pytest
from support.batches import assert_reads, plain, run
from support.datasets import assert_same, random_array, write

from shardset.format import Store, UsageError
from shardset.readers import Crops, Items, Loader, Mix, presets

EXTRAS = {"extras": ["mask", "length"], "pad": 9}


def twins(path, rng, lengths):
    """A dataset whose "x" has time first, one with it moved, and where to."""
    others = [(3,), (2, 3), (1, 4, 2)][rng.integers(3)]
    time, arrays = int(rng.integers(1, len(others) + 1)), [random_array(rng, "int32", (n, *others)) for n in lengths]
    for name, axis in (("first", 0), ("moved", time)):
        items = [{"x": np.moveaxis(array, 0, axis), "f0": np.arange(len(array))} for array in arrays]
        write(path / name, items, shard_size=int(rng.choice([30, 2**30])))
    return Store(path / "first"), Store(path / "moved", io=str(rng.choice(["mmap", "pread"]))), time


def moved(batch, time):
    return batch | {"x": np.moveaxis(batch["x"], 1, 1 + time)}


READERS = [
    lambda store, **axis: Items(store, multiple=4, side="left", **axis, **EXTRAS),
    lambda store, **axis: Items(store, length=5, truncate=True, **axis, **EXTRAS),
    lambda store, **axis: Crops(store, 4, center=True, **axis, **EXTRAS),
    lambda store, **axis: Crops(store, 8, center=True, short="pad", **axis, **EXTRAS),
]


@pytest.mark.parametrize("seed", range(32))
def test_options_and_extras_concern_time(tmp_path, seed):
    rng, make, is_fixed = np.random.default_rng(seed), READERS[seed % 4], seed % 8 >= 4
    first, other, time = twins(tmp_path, rng, [7] * 6 if is_fixed else [9, 4, *rng.integers(0, 12, 4)])
    plain_reader, reader = make(first, axis=0), make(other, **{"axis": time} if is_fixed else {})
    indices = list(range(len(plain_reader)))
    assert_reads(reader, indices, moved(plain(plain_reader[indices]), time))
    mixes = (run(Loader(Mix([each, each], [1, 2], 9), 4), 3) for each in (plain_reader, reader))
    assert_same([moved(batch, time) for batch in next(mixes)], next(mixes))


@pytest.mark.parametrize("seed", range(4))
def test_budgets_and_random_crops_do_too(tmp_path, seed):
    first, other, time = twins(tmp_path, np.random.default_rng(seed), range(2, 20))
    for make in (lambda store: Loader(Items(store), max_rows={"x": 40}), lambda store: Loader(Crops(store, 3), 4)):
        assert_same(run(make(other), 9), [moved(batch, time) for batch in run(make(first), 9)])


@pytest.mark.parametrize("shapes", [[(80, 50)] * 2, [(3, 4), (5, 6)]])
def test_crops_never_guess_the_axis(tmp_path, shapes):
    store = write(tmp_path, [{"x": np.zeros(shape)} for shape in shapes])
    with pytest.raises(UsageError, match=r"axis=.*whole="):
        Crops(store, 2)
    assert Crops(store, 2, axis=-1)[:]["x"].shape == (2, shapes[1][0], 2)


@pytest.mark.parametrize(
    ("axis", "message"), [(2, "no axis 2"), (0, "not the one that varies"), ({"y": 0}, "'y'"), (True, "whole number")]
)
def test_a_bad_axis(tmp_path, axis, message):
    with pytest.raises(UsageError, match=message):
        Crops(write(tmp_path, [{"x": np.zeros((3, t))} for t in (4, 5)]), 2, axis=axis)


@pytest.mark.parametrize("shape", [(6, 4), (6, 5, 4), (3, 2, 5, 4)])
def test_activations_are_vectors_whatever_shape_the_items_have(tmp_path, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    store, rows = write(tmp_path, [{"hidden": value} for value in values], shard_size=50), values.reshape(-1, 4)
    assert_reads(presets.activations(store), list(range(len(rows))), rows)
    batch = presets.activations(store, items=[2, 0], extras="index")[:]
    assert_same(plain(batch["hidden"]), values[[2, 0]].reshape(-1, 4))
    assert batch["index"].tolist() == np.repeat([2, 0], len(rows) // len(values)).tolist()
