import json
import warnings

import numpy as np
import pytest
from support.datasets import write

from shardset.converters import stats
from shardset.converters.jobs import folding
from shardset.converters.operations import moments, statistics
from shardset.format import UsageError
from shardset.format.dtypes import DTYPES


@pytest.fixture(autouse=True)
def small_steps(monkeypatch, tmp_path):
    """So that a little data takes several tasks and runs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(statistics, "LEAST_TASK_BYTES", 3000)
    monkeypatch.setattr(statistics, "RUN_BYTES", 1000)


def assert_like_numpy(found, table, tolerance=1e-11, least=1e-13):
    """`table` has the channels as its last axes."""
    finite = np.where(np.isfinite(table), table, np.nan)
    wanted = {"count": np.isfinite(table).sum(0), "nans": np.isnan(table).sum(0), "infinities": np.isinf(table).sum(0)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        wanted |= {name: getattr(np, f"nan{name}")(finite, 0) for name in ("mean", "std", "min", "max")}
    for name, array in found.arrays().items():
        assert array.shape == table.shape[1:]
        np.testing.assert_allclose(array, wanted[name], tolerance, least, err_msg=name)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES.values() if dtype.kind != "c"], ids=str)
def test_every_type(new, dtype):
    rng = np.random.default_rng(0)
    values = [rng.integers(dtype.name == "float8_e8m0fnu", 100, (n, 3)).astype(dtype) for n in rng.integers(0, 90, 20)]
    write(new, [{"x": value} for value in values], shard_size=700)
    assert_like_numpy(stats(new, "x"), np.concatenate(values).astype(np.float64))


@pytest.mark.parametrize(
    ("shape", "axis", "pooled"),
    [
        ((), None, ()),
        ((None,), None, (0,)),
        ((40,), None, ()),
        ((40,), 0, (0,)),
        ((None, 5), None, (0,)),
        ((5, None), None, (1,)),
        ((None, 2, 3), None, (0,)),
        ((None, 2, 3), (0, -1), (0, 2)),
        ((3, None, None), None, (1, 2)),
        ((2, None, 3), None, (1,)),
        ((4, 5), None, (0,)),
        ((4, 5), -1, (1,)),
        ((4, 5), (), ()),
    ],
)
def test_channels_with_absent_and_broken_values(new, shape, axis, pooled, caplog):
    rng = np.random.default_rng(1)
    values = [np.array(rng.normal(3, 2, [rng.integers(7) if n is None else n for n in shape])) for _ in range(90)]
    for value in values[::3]:
        value[rng.random(value.shape) < 0.3] = rng.choice([np.nan, np.inf, -np.inf])
    write(new, [item for value in values for item in ({"x": value}, {})])
    kept = [size for number, size in enumerate(shape) if number not in pooled]
    found = stats(new, "x", axis=axis)
    assert_like_numpy(
        found, np.concatenate([np.moveaxis(v, pooled, range(len(pooled))).reshape(-1, *kept) for v in values])
    )
    assert found.axis == pooled
    assert ("axis=" in caplog.text) == (shape == (4, 5) and axis is None)


def test_a_large_mean_costs_no_precision_and_workers_change_no_bit(new):
    table = np.random.default_rng(2).normal(0, 1, (3000, 4)) + np.array([1e9, -1e9, 0, 0])
    table[:50, 0], table[:, 2], table[:, 3] = np.nan, 0.1, np.inf
    write(new, [{"x": rows} for rows in np.split(table, [1, 1000])])
    found = stats(new, "x")
    assert_like_numpy(found, table, 1e-8)
    assert (found.std[2], found.mean[2]) == (0, 0.1)
    np.testing.assert_equal(found.arrays(), stats(new, "x", workers=0).arrays())


@pytest.mark.parametrize("columns", [1, 80, 129, 1024, 1100])
def test_rows_that_fill_several_tiles_and_end_inside_one(columns):
    table = np.random.default_rng(columns).normal(5, 1, (30_011 // columns, columns))
    table.flat[::97], table.flat[1::101] = np.nan, -np.inf
    assert_like_numpy(statistics._as_stats(moments.moments_of(table), ()), table)


@pytest.mark.parametrize("dtype", [d for d in DTYPES.values() if "float" in d.name and d.itemsize < 4], ids=str)
def test_every_value_of_a_short_float(dtype):
    row = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)[None]
    with np.errstate(invalid="ignore"):
        assert_like_numpy(statistics._as_stats(moments.moments_of(row), ()), row.astype(np.float64), 0, 0)


def test_no_values_at_all(new):
    write(new, [{"x": np.ones((0, 2), "f4")}])
    found = stats(new, "x", axis=0)
    assert found.count.tolist() == [0, 0] and np.isnan(found.mean).all()


def test_a_second_run_goes_on_where_the_first_stopped(new, tmp_path, monkeypatch):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    write(new, [{"x": np.random.default_rng(3).random((900, 2))}])
    unbroken, seen = stats(new, "x", axis=0), []
    monkeypatch.setattr(folding, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        stats(new, "x", axis=0, workers=0, progress=interrupt)
    assert stats(new, "x", axis=(0, 1)).count == 1800
    np.testing.assert_equal(
        stats(new, "x", axis=0, progress=lambda *pair: seen.append(pair)).arrays(), unbroken.arrays()
    )
    assert seen[0] == (5760, 14400) and not list((tmp_path / "cache/shardset").iterdir())


@pytest.mark.parametrize(
    ("field", "axis", "message"),
    [
        ("t", None, "real numbers"),
        ("c", None, "complex64"),
        ("xx", None, "Did you mean"),
        ("x", 1, "must include"),
        ("x", 2, "no axis"),
    ],
)
def test_refusals(new, field, axis, message):
    write(new, [{"t": "a", "c": np.complex64(1), "x": np.ones((n, 2))} for n in (1, 2)])
    with pytest.raises(UsageError, match=message):
        stats(new, field, axis=axis)


def test_the_command(new, shardset):
    write(new, [{"x": np.array([[1, np.nan], [3, np.inf]])}, {"x": np.array([[2, np.nan]])}])
    status, printed = shardset("stats", new, "x")
    assert (status, printed.splitlines()[2].split()) == (0, ["0", "3", "2", "0.816497", "1", "3", "0", "0"])
    found = json.loads(shardset("stats", new, "x", "--json")[1])
    assert (found["mean"], found["nans"], found["infinities"]) == ([2, None], [0, 2], [0, 1])
    assert shardset("stats", new, "x", "--axis", "0,1")[1].splitlines()[2].split()[:2] == ["all", "3"]
    assert shardset("stats", new, "x", "--axis", "time")[0] == 2
