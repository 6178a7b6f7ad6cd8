"""Errors say where they arose in attributes, so that no caller has to read a message."""

import pickle

import numpy as np
import pytest
from support.datasets import write
from support.legacy_files import hdf5_items, pkl_segment

from shardset.converters import convert, verify
from shardset.format import ShardsetError, Store, Violation
from shardset.readers import Items


def place_of(call):
    """It must also survive the way back from a worker process."""
    with pytest.raises(ShardsetError) as caught:
        call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (type(caught.value), str(caught.value))
    return error.path, error.item, error.field


def test_a_refused_value(tmp_path):
    assert place_of(lambda: write(tmp_path, [{"x": 1}, {"x": "one"}])) == (tmp_path, 1, "x")


def test_an_absent_value(tmp_path):
    reader = Items(write(tmp_path, [{"x": 1, "y": 2}, {"y": 3}]))
    assert place_of(lambda: reader[:]) == (tmp_path, 1, "x")


def test_a_damaged_index(tmp_path):
    write(tmp_path, [{"x": [1]}, {"x": [2, 3]}, {"x": [4]}])
    [offsets] = tmp_path.glob("index/offsets-*")
    offsets.write_bytes(offsets.read_bytes()[:-2] + bytes([0, 4]))
    assert place_of(lambda: Store(tmp_path)[1]) == (offsets, 1, "x")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_conversion_names_the_source_file_and_its_own_item(old, new, workers):
    path = hdf5_items(old, [{"x": np.ones(99)}] * 11 + [{"x": np.ones((2, 2))}])
    assert place_of(lambda: convert(old, new, task_size=15_000, workers=workers)) == (path, 11, "x")


def test_damage_that_verify_finds_in_the_dataset_is_not_blamed_on_the_source(old, tmp_path_factory):
    pkl_segment(old, np.arange(9))
    convert(old, new := tmp_path_factory.mktemp("elsewhere"))
    [shard] = new.glob("shards/*")
    shard.unlink()
    with pytest.raises(Violation) as caught:
        verify(new)
    assert (caught.value.path, caught.value.rule) == (shard, "file-present")
