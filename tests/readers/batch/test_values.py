"""Casts and pad values."""

import numpy as np
import pytest
import torch
from support.datasets import write

from shardset.format import ShardsetError, UsageError, Writer
from shardset.readers import Items, Loader, Packs, Windows, presets


@pytest.mark.parametrize("dtype", [torch.bfloat16, {"*": "bfloat16"}])
def test_one_float_type_is_for_floats(tmp_path, dtype):
    batch = Items(write(tmp_path, [{"f0": [0.1], "tokens": [50257], "voiced": [True]}]), dtype=dtype)[:]
    assert [value.dtype for value in batch.values()] == [torch.bfloat16, torch.int64, torch.bool]


@pytest.mark.parametrize(
    ("dtype", "exact", "rounded"),
    [
        ("bfloat16", 256, 257),
        ("float16", -2048, -2049),
        ("float32", 2**24, 2**24 + 1),
        ("float64", 2**53, 2**63 - 1),
        ("float8_e4m3fn", 16, 17),
        ("complex64", 2**24, 2**24 + 1),
    ],
)
def test_no_cast_changes_an_integer(tmp_path, dtype, exact, rounded):
    reader = Items(write(tmp_path / "a", [{"x": exact}, {"x": rounded}]), dtype={"x": dtype}, bare=True)
    assert reader[0].item() == reader[[0]].item() == exact
    for read in (
        lambda: reader[1],
        lambda: reader[:],
        lambda: write(tmp_path / "b", [{"x": rounded}], fields={"x": dtype}),
    ):
        with pytest.raises(ShardsetError, match=f"can't hold the value {rounded}"):
            read()


@pytest.mark.parametrize(
    ("stored", "final", "pad"),
    [
        *((name, name, 0) for name in ("mask", "loss_mask", "masks/left", "attentionMask", "PAD_MASK", "mask2")),
        *((name, name, 7) for name in ("masked_ids", "damask", "unmasked", "label")),
        ("attn", "attention_mask", 0),
        ("mask", "weights", 0),
        ("labels", "labels", -100),
        ("labels", "targets", -100),
        ("targets", "labels", -100),
    ],
)
def test_masks_and_labels_take_a_pad_value_only_by_name(tmp_path, stored, final, pad):
    store = write(tmp_path, [{stored: [1] * n} for n in (1, 2)])
    for given, wanted in ((7, pad), (None, min(pad, 0)), ({final: 5}, 5), ({stored: 5}, 5)):
        assert Items(store, rename={stored: final}, pad=given)[:][final][0].tolist() == [1, wanted]


def test_targets_that_become_labels_do_not_inherit_the_inputs_pad(tmp_path):
    reader = Packs(write(tmp_path, [{"t": [1, 2]}]), 3, shift=1, rename={"t.next": "labels"}, pad={"t": 9})
    assert {key: value.tolist() for key, value in reader[0].items()} == {"t": [1, 2, 9], "labels": [2, -100, -100]}


def test_unsigned_labels_are_refused_only_where_they_need_padding(tmp_path):
    store = write(tmp_path, [{"labels": np.ones(n, np.uint16)} for n in (1, 2, 2)])
    reader = Items(store)
    assert reader[1:]["labels"].shape == (2, 2) and len(Windows(store, 2)[:]["labels"]) == 2
    reads = [lambda: reader[:], lambda: reader.collate(list(reader)), lambda: list(Loader(reader, 3))]
    for read in (*reads, lambda: Packs(store, 9)[0], lambda: Windows(store, 2, tail="pad")[2]):
        with pytest.raises(UsageError, match=r"dtype={'labels': torch.int64}"):
            read()
    assert Items(store, dtype={"labels": torch.int64})[:]["labels"][0].tolist() == [1, -100]


def test_only_a_named_pad_value_stands_in_for_a_scalar(tmp_path):
    store = write(tmp_path, [{"x": None, "label": None}, {"x": [1], "label": 3}])
    for pad in (0, {"*": 0}):
        with pytest.raises(ShardsetError, match="no value for 'label'"):
            Items(store, pad=pad)[:]
    assert [value.tolist() for value in Items(store, pad={"*": 0, "label": -1})[:].values()] == [[[0], [1]], [-1, 3]]


@pytest.mark.parametrize(
    "metadata", [{"unsplit": True}, {"split_after": 2}, {"unsplit": True, "conversion": "by hand"}]
)
def test_a_users_metadata_steers_no_reader(tmp_path, metadata):
    with Writer(tmp_path, metadata=metadata) as writer:
        writer.part("only")
        writer.add(dict.fromkeys(["chosen", "rejected", "chosen_mask", "rejected_mask"], (1,) * 4))
    assert len(Packs(tmp_path, 4)) == 1 and len(presets.dpo(tmp_path, 2)) == 2
