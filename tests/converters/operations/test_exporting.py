import json

import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.conversions import converted, snapshot
from support.datasets import assert_same, random_items, write

from shardset.converters import export
from shardset.converters.operations import arrow_tables, exporting
from shardset.format import ShardsetError, UsageError, Writer

ITEMS = [
    {
        "meta/id": 2**60 + 1,
        "frames": np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16),
        "mel": np.ones((2, 3), "f2"),
        "ids": np.array([7], "u2"),
        "text": "é",
        "raw": b"\xff",
        "tags": ["a", {"b": None}],
        "ok": True,
    },
    {"frames": np.zeros((0, 2), ml_dtypes.bfloat16), "mel": np.ones((2, 1), "f2"), "tags": []},
]
ROWS = [
    {name: value.tolist() if hasattr(value, "tolist") else value for name, value in ITEMS[0].items()}
    | {"tags": '["a",{"b":null}]'},
    dict.fromkeys(ITEMS[0]) | {"frames": [], "mel": [[1], [1]], "tags": "[]"},
]


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A few items make several row groups and tasks."""
    monkeypatch.setattr(exporting, "GROUP_BYTES", 300)
    return tmp_path / "out/x.parquet"


def widened(value):
    if (
        not isinstance(value, np.ndarray)
        or value.dtype.kind in "iub"
        or value.dtype.name in ("float16", "float32", "float64")
    ):
        return value
    with np.errstate(invalid="ignore"):
        return np.stack([value.real, value.imag], -1) if value.dtype.kind == "c" else value.astype(np.float32)


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 200))])
def test_converting_back_gives_the_same_values(new, file, tmp_path, seed, monkeypatch):
    monkeypatch.setattr(arrow_tables, "MOST_SMALL", 2**31 if seed % 2 else 0)
    store = write(new, [item | {"n": n} for n, item in enumerate(random_items(np.random.default_rng(seed), 20))])
    export(new, file)
    for found, item in zip(converted(file, tmp_path / "back"), store, strict=True):
        assert found.keys() == item.keys()
        for name, value in item.items():
            if getattr(value, "size", 1):
                assert_same(found[name], widened(value))
            else:  # Lists keep no axes after an empty one.
                assert found[name].tolist() == value.tolist()


def test_types_metadata_and_the_summary(new, file, shardset):
    with Writer(new, metadata={"rate": 50}) as writer:
        writer.part("day 1")
        for item in ITEMS:
            writer.add(item)
        writer.attach(b"", "vocab")
    status, printed = shardset("export", new, file)
    assert status == 0 and "no bfloat16, so frames is widened to float32" in printed and "exported: vocab" in printed
    table = pq.read_table(file)
    assert table.to_pylist() == ROWS
    about = json.loads(table.schema.metadata[b"shardset"])
    assert (about["metadata"], about["parts"][0]["name"], about["fields"]["frames"]) == (
        {"rate": 50},
        "day 1",
        "bfloat16[*, 2]",
    )
    assert shardset("export", new, "-o", file, "--fields", "text,ids", "--overwrite")[0] == 0
    assert pq.read_schema(file).names == ["text", "ids"]


def test_nothing_is_overwritten_unasked(new, file):
    write(new, ITEMS)
    with pytest.raises(ShardsetError, match="exists already"):
        export(new, file, progress=lambda *_: file.write_text("mine"))
    with pytest.raises(ShardsetError, match="exists already"):
        export(new, file)
    assert file.read_text() == "mine"
    export(new, file, overwrite=True)
    assert list(file.parent.iterdir()) == [file]
    with pytest.raises(UsageError, match=r"ends in \.parquet"):
        export(new, file.with_suffix(".csv"))


def test_a_second_run_does_what_is_left(new, file, tmp_path):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    write(new, [{"n": n} for n in range(400)])
    with pytest.raises(KeyboardInterrupt):
        export(new, file, workers=0, progress=interrupt)
    assert not file.exists()
    seen = []
    export(new, file, progress=lambda *pair: seen.append(pair))
    export(new, tmp_path / "unbroken/x.parquet")
    assert seen[0][0] > 3200 and snapshot(file.parent) == snapshot(tmp_path / "unbroken")
    assert pq.read_table(file)["n"].to_pylist() == list(range(400)) and pq.read_metadata(file).num_row_groups > 15


def test_no_items(new, file):
    write(new, [], fields={"x": "int8"})
    export(new, file)
    assert pq.read_table(file).to_pydict() == {"x": []}


@pytest.mark.slow
def test_datasets_and_pandas_read_it(new, file, tmp_path):
    import datasets
    import pandas as pd

    write(new, ITEMS * 9)
    export(new, file)
    theirs = datasets.Dataset.from_parquet(str(file), cache_dir=tmp_path / "cache")
    assert theirs.to_list() == ROWS * 9
    assert theirs.features["frames"] == datasets.List(datasets.List(datasets.Value("float32"), 2))
    frame = pd.read_parquet(file)
    assert (frame["meta/id"][0], frame["meta/id"].dtype, frame["ok"].dtype) == (2**60 + 1, "Int64", "boolean")
    assert (frame["ids"][0].dtype, frame["text"][0], frame["raw"][0]) == (np.uint16, "é", b"\xff")
