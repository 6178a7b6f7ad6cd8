import itertools
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.datasets import assert_same, files_of, random_items, write

from shardset.format import ShardsetError, Store, UsageError, Writer, clean, merge, validate

FROZEN = Path(__file__).parents[2] / "frozen"


def schema(store):
    return {name: (f.describe(), f.min_length, f.max_length) for name, f in store.fields.items()}


def check_appends(tmp_path, runs):
    """Appending runs of items gives what writing them at once does, and each earlier version can still be read."""
    versions = [pickle.dumps(write(tmp_path / "set", run, append=True)) for run in runs]
    store, whole = Store(tmp_path / "set"), write(tmp_path / "whole", itertools.chain(*runs))
    assert_same(list(store), list(whole))
    assert schema(store) == schema(whole)
    for version, count in zip(versions, itertools.accumulate(map(len, runs)), strict=True):
        assert [item.keys() for item in pickle.loads(version)] == [item.keys() for item in list(whole)[:count]]
    clean(tmp_path / "set")
    assert not validate(tmp_path / "set")
    assert files_of(tmp_path / "set").keys() == {"manifest.json", *store.manifest.files()}
    summed = {sha256 for entry in store.manifest.page_sums for sha256 in entry.starts}
    assert {shard.sha256 for shard in store.manifest.shards()} <= summed


@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(n, marks=pytest.mark.slow) for n in range(25, 300))])
def test_random_items(tmp_path, seed):
    rng = np.random.default_rng(seed)
    items = random_items(rng, 9)
    cuts = [0, *sorted(rng.integers(0, 10, 3)), 9]
    check_appends(tmp_path, [items[start:stop] for start, stop in itertools.pairwise(cuts)])


@pytest.mark.parametrize(
    "values",
    [
        [np.int8(-1), np.uint8(200), np.int64(2**40)],
        [np.ones(2), np.ones(2), np.ones(3), None, np.ones(0)],
        [np.ones((2, 3)), np.ones((1, 3)), np.ones((2, 4)), np.ones((5, 1))],
        [[], [], ["a"], []],
        [[], np.ones(2, np.float32)],
        [None, "text", None],
        [np.ones(200, np.uint8), np.ones(100, np.uint8), np.ones(2**16, np.uint8)],
    ],
    ids=["wider", "ragged then absent", "other rows", "lists", "no dtype yet", "comes late", "wider offsets"],
)
def test_a_field_that_changes_with_each_append(tmp_path, values):
    check_appends(tmp_path, [[{"x": value, "n": 1}] for value in values])


def test_the_old_files_are_neither_read_nor_changed(tmp_path):
    items = [{"x": np.arange(n), "y": -np.arange(n), "z": "a" if n else None} for n in range(3)]
    write(tmp_path / "first", items)
    merge([tmp_path / "first"], tmp_path / "set")
    old, first = Store(tmp_path / "set").manifest, files_of(tmp_path / "first")
    for shard in (*old.fields[0].values, *old.fields[2].presence):
        (tmp_path / "set" / shard.path).unlink()
    store = write(tmp_path / "set", items, append=True)
    assert old.files().keys() < store.manifest.files().keys() and files_of(tmp_path / "first") == first
    assert store.fields["x"].offsets is store.fields["y"].offsets
    assert store.manifest.additions == (3,)


def test_parts_metadata_and_attachments_carry_on(tmp_path):
    for day in ("monday", "tuesday"):
        with Writer(tmp_path, append=True, metadata={day: True, "last": day}) as writer:
            writer.part(day)
            writer.extend({"x": np.arange(2)})
            writer.attach(b"same", "notes")
    with Writer(tmp_path, append=True) as writer:
        assert len(writer) == 4
        with pytest.raises(UsageError, match="another attachment called 'notes'"):
            writer.attach(b"other", "notes")
        with pytest.raises(ShardsetError, match="item 4, field 'x': found float64"):
            writer.add({"x": 0.5})
        writer.add({"x": 9})
    store = Store(tmp_path)
    assert [(part.name, part.start, part.stop) for part in store.parts] == [("monday", 0, 2), ("tuesday", 2, 4)]
    assert store.metadata == {"monday": True, "tuesday": True, "last": "tuesday"}
    assert store.rows("x").tolist() == [0, 1, 0, 1, 9] and store.attachments["notes"].read_bytes() == b"same"


def test_appending_nothing_or_failing_changes_nothing(tmp_path):
    write(tmp_path, [{"x": [1]}, {"x": [1, 2]}])
    before = files_of(tmp_path)
    write(tmp_path, [], append=True, fields={"x": "int8"})
    with pytest.raises(KeyError), Writer(tmp_path, append=True) as writer:
        writer.add({"x": np.arange(10**5)})
        with pytest.raises(ShardsetError, match="another job"):
            Writer(tmp_path, append=True)
        raise KeyError
    with pytest.raises(UsageError, match="only one"):
        Writer(tmp_path, append=True, overwrite=True)
    assert files_of(tmp_path) == before


def test_a_field_may_be_declared_on_a_day_without_items(tmp_path):
    write(tmp_path, [{"x": 1}])
    assert write(tmp_path, [], append=True, fields={"y": "int8"}).fields["y"].describe() == "int8[*]"
    assert not validate(tmp_path)


def test_the_record_of_a_conversion_stays(tmp_path):
    write(tmp_path, [{"x": 1}], metadata={"conversion": {}})
    with pytest.raises(UsageError, match="`verify` needs"):
        Writer(tmp_path, append=True, metadata={"conversion": "mine"})
    with pytest.raises(UsageError, match="`verify` needs"), Writer(tmp_path, append=True) as writer:
        writer.metadata.clear()


@pytest.mark.parametrize("path", [FROZEN / "v1", FROZEN / "0.1.0/datasets/merged"], ids=["any writer", "release"])
def test_an_old_dataset_grows(tmp_path, path):
    shutil.copytree(path, tmp_path / "set")
    old = Store(path)
    again = [{name: value for name, value in item.items() if old.fields[name].kind != "json"} for item in old]
    assert_same(list(write(tmp_path / "set", again, append=True)), [*old, *again])
    assert not validate(tmp_path / "set")


def test_unknown_keys_stay(tmp_path):
    write(tmp_path, [{"x": [1]}, {"x": [1, 2]}])

    def places(document):
        [field] = document["fields"]
        return [document, field, field["values"][0], field["offsets"][0]]

    document = json.loads((tmp_path / "manifest.json").read_text())
    for number, place in enumerate(places(document)):
        place["x-mine"] = number
    (tmp_path / "manifest.json").write_text(json.dumps(document))
    write(tmp_path, [{"x": [3]}], append=True)
    document = json.loads((tmp_path / "manifest.json").read_text())
    assert [place["x-mine"] for place in places(document)] == [0, 1, 2, 3]
    assert "x-mine" not in document["fields"][0]["values"][1]
