"""The converter is broken on purpose, and stays broken while `verify` runs. Each time `verify` notices."""

import json
import pickle
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from shardset.converters import Batch, convert, verify
from shardset.converters.batch import dicts_of
from shardset.converters.items import rule
from shardset.converters.items.tree_source import TreeSource
from shardset.format import ShardsetError


def columns(seed):
    return {"x": np.arange(36, dtype="f4").reshape(4, 3, 3) + seed, "y": np.arange(4), "z": np.arange(4)[::-1].copy()}


def rows(seed):
    return [{name: column[n].tolist() for name, column in columns(seed).items()} for n in range(4)]


def write_hdf5(path, seed, numbered=False):
    with h5py.File(f"{path}.h5", "w") as file:
        file.attrs["rate"] = 16_000
        for name, column in columns(seed).items():
            file.update({f"{n}/{name}": row for n, row in enumerate(column)} if numbered else {name: column})


WRITERS = {
    "npz": lambda path, seed: np.savez(path, **columns(seed), rate=16_000),
    "torch": lambda path, seed: torch.save(
        {k: torch.tensor(v) for k, v in columns(seed).items()} | {"rate": 1}, f"{path}.pt"
    ),
    "pickle": lambda path, seed: path.with_suffix(".pkl").write_bytes(pickle.dumps(rows(seed))),
    "hdf5": write_hdf5,
    "hdf5-groups": lambda path, seed: write_hdf5(path, seed, numbered=True),
    "parquet": lambda path, seed: pq.write_table(
        pa.Table.from_pylist(rows(seed), metadata={"a": "b"}), f"{path}.parquet"
    ),
    "jsonl": lambda path, seed: path.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, rows(seed)))),
}


def each(change):
    return lambda items: [item | change({name: np.asarray(value) for name, value in item.items()}) for item in items]


ITEM_FAULTS = {
    "drop a key": each(lambda item: {"y": None}),
    "drop one value": lambda items: [*items[:-1], items[-1] | {"y": None}],
    "drop a row": lambda items: items[:-1],
    "repeat a row": lambda items: [*items, items[0]],
    "reorder rows": lambda items: items[::-1],
    "reshape": each(lambda item: {"x": item["x"].reshape(-1)}),
    "transpose": each(lambda item: {"x": item["x"].T}),
    "change a type": each(lambda item: {"x": item["x"].astype("i4")}),
    "swap two names": each(lambda item: {"y": item["z"], "z": item["y"]}),
    "invent a field": each(lambda item: {"w": 1}),
    "change a number": lambda items: [*items[:-1], items[-1] | {"z": 5}],
}


@pytest.fixture(params=WRITERS)
def container(request, old):
    for seed in range(2):
        WRITERS[request.param](old / f"shard_{seed}", seed)
    return request.param


def break_items(monkeypatch, fault):
    def items_in(*arguments, sound=rule.items_in):
        chunks = sound(*arguments)
        return fault([item for chunk in chunks for item in (dicts_of(chunk) if type(chunk) is Batch else [chunk])])

    monkeypatch.setattr(rule, "items_in", items_in)


def assert_caught(old, new):
    convert(old, new, workers=1)
    with pytest.raises(ShardsetError, match="shard_"):
        verify(new, workers=1)


def test_the_harness_alone_breaks_nothing(old, new, container, monkeypatch):
    break_items(monkeypatch, list)
    convert(old, new, workers=1)
    assert verify(new, workers=1).datasets[0].items == 8


@pytest.mark.parametrize("fault", ITEM_FAULTS)
def test_a_fault_in_the_items(old, new, container, fault, monkeypatch):
    break_items(monkeypatch, ITEM_FAULTS[fault])
    assert_caught(old, new)


def test_a_dropped_file(old, new, container, monkeypatch):
    monkeypatch.setattr("shardset.converters.steps.grouping._by_roles", lambda source, files: {(): files[:1]})
    assert_caught(old, new)


@pytest.mark.parametrize("container", ["npz", "torch", "hdf5", "hdf5-groups", "parquet"], indirect=True)
def test_a_dropped_attribute(old, new, container, monkeypatch):
    describe = TreeSource.describe
    monkeypatch.setattr(TreeSource, "describe", lambda *arguments: replace(describe(*arguments), metadata={}))
    assert_caught(old, new)


@pytest.mark.parametrize("axes", [(0, 2, 1, 3), (0, 1, 3, 2)])
def test_a_chunk_whose_axes_are_mixed_up(old, new, monkeypatch, axes):
    torch.save(torch.arange(16.0).reshape(2, 2, 2, 2), old / "shard_0_1.pt")
    monkeypatch.setattr(rule, "_prompts", lambda root, layout: root.transpose(axes))
    assert_caught(old, new)
