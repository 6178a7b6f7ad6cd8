import json
import pickle

import numpy as np
import pytest
from support.datasets import assert_same, files_of, random_items, write

from shardset.format import ShardsetError, Store, UsageError, clean, edit, validate
from shardset.format.change.editing import add_fields_of
from shardset.format.commit.history import first_lacking
from shardset.format.commit.revision import Revision

ITEMS = [{"x": np.arange(n), "y": np.array(n), "name": "ab"[: n % 3]} for n in range(5)]


def add(path, other, **options):
    with Revision(path) as revision:
        add_fields_of(revision, other, **options)
    return Store(path)


def inodes(path):
    return {file.name: file.stat().st_ino for file in (path / "shards").iterdir()}


@pytest.mark.parametrize("seed", range(12))
def test_added_fields_stand_beside_the_old_ones(tmp_path, seed):
    rng = np.random.default_rng(seed)
    old = random_items(rng, 7)
    start = int(rng.choice([0, 3]))
    new = [{f"new/{name}": value for name, value in item.items()} for item in random_items(rng, 7 - start)]
    before = pickle.dumps(write(tmp_path / "set", old))
    store = add(tmp_path / "set", write(tmp_path / "more", new), start=start)
    assert_same(list(store), [a | b for a, b in zip(old, [{}] * start + new, strict=True)])
    assert_same(list(pickle.loads(before)), old)
    assert not list(validate(tmp_path / "set"))
    assert {shard.sha256 for shard in store.manifest.shards()} <= {
        sha256 for entry in store.manifest.page_sums for sha256 in entry.starts
    }


def test_adding_links_the_new_shards_and_leaves_the_old(tmp_path):
    write(tmp_path / "set", ITEMS)
    before, other = inodes(tmp_path / "set"), write(tmp_path / "more", [{"z": -np.arange(n)} for n in range(5)])
    store = add(tmp_path / "set", other)
    assert inodes(tmp_path / "set") == before | inodes(tmp_path / "more")
    assert store.fields["z"].offsets is store.fields["x"].offsets


def test_a_field_is_replaced_only_when_asked_and_completed_where_it_is_lacking(tmp_path):
    write(tmp_path / "set", [{"x": 1, "y": 1}, {"x": 2}, {"x": 3}])
    assert [first_lacking(field) for field in Store(tmp_path / "set").fields.values()] == [3, 1]
    whole, rest = write(tmp_path / "whole", [{"y": 7}] * 3), write(tmp_path / "rest", [{"y": 300}] * 2)
    with pytest.raises(UsageError, match="has the field 'y' already"):
        add(tmp_path / "set", whole)
    with pytest.raises(ShardsetError, match="3 items to add fields to, not 2"):
        add(tmp_path / "set", rest)
    store = add(tmp_path / "set", rest, start=1)
    assert store.rows("y").tolist() == [1, 300, 300] and store.fields["y"].presence is None
    assert add(tmp_path / "set", whole, replace=True).rows("y").tolist() == [7, 7, 7]


def test_a_change_that_ignored_the_lock_is_not_undone(tmp_path):
    write(tmp_path / "set", ITEMS)
    other = write(tmp_path / "more", [{"z": n} for n in range(5)])
    with Revision(tmp_path / "set") as revision:
        with pytest.raises(ShardsetError, match="another job"):
            edit(tmp_path / "set", fields=["x"])
        manifest = tmp_path / "set/manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"metadata": {"by": "hand"}}))
        with pytest.raises(ShardsetError, match="has changed"):
            add_fields_of(revision, other)
    assert Store(tmp_path / "set").metadata == {"by": "hand"}


def test_edit_keeps_renames_and_sets_metadata_and_old_readers_last_until_clean(tmp_path):
    old = pickle.dumps(write(tmp_path, ITEMS, metadata={"a": 1, "b": 2, "none": None}))
    edit(tmp_path, fields=["x", "y"], rename={"x": "y", "y": "x"}, metadata={"b": None, "c": [3]})
    assert_same(list(Store(tmp_path)), [{"y": item["x"], "x": item["y"]} for item in ITEMS])
    assert Store(tmp_path).metadata == {"a": 1, "none": None, "c": [3]}
    assert_same(list(pickle.loads(old)), ITEMS)
    clean(tmp_path)
    assert files_of(tmp_path).keys() == {"manifest.json", *Store(tmp_path).manifest.files()}
    assert not list(validate(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["nmae"]}, "Did you mean 'name'"),
        ({"fields": []}, "drop them all"),
        ({"rename": {"x": "y"}}, "2 fields would be called 'y'"),
        ({"rename": {"x": ""}}, "not empty"),
        ({"fields": "x", "rename": {"y": "z"}}, "not among the fields to keep"),
        ({"metadata": {"conversion": None}}, "`verify` needs"),
    ],
)
def test_a_refused_edit_changes_nothing(tmp_path, options, message):
    write(tmp_path, ITEMS, metadata={"conversion": {}})
    before = files_of(tmp_path)
    with pytest.raises(UsageError, match=message):
        edit(tmp_path, **options)
    assert files_of(tmp_path) == before


def test_editing_what_is_no_dataset_makes_nothing(tmp_path):
    with pytest.raises(ShardsetError, match="does not exist"):
        edit(tmp_path / "typo", fields=["x"])
    assert not list(tmp_path.iterdir())
