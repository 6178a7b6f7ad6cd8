"""Collating samples that their caller has changed."""

import numpy as np
import pytest
import torch
from support.datasets import write

from shardset.format import UsageError
from shardset.readers import Crops, Items, Packs


@pytest.fixture
def store(tmp_path):
    return write(tmp_path, [{"x": np.ones((t, 3), np.int16)} for t in (10, 6)])


def collated(reader, change, indices=(0, 1)):
    samples = [reader[index] for index in indices]
    for sample in samples:
        sample.update(change(sample))
    return reader.collate(samples)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize(
    ("change", "shape", "lengths"),
    [
        (lambda x: x[::2], (8, 3), [5, 3]),
        (lambda x: x.repeat(2, 1) / 1, (20, 3), [20, 12]),
        (lambda x: x.T, (3, 12), [10, 6]),
        (lambda x: x[:, 0].numpy(), (12,), [10, 6]),
        (lambda x: x[None, 1:].double().requires_grad_(), (1, 12, 3), [9, 5]),
        (lambda x: x[:4].T, (3, 4), [4, 4]),
    ],
)
def test_values_are_padded_as_they_now_are_and_masks_and_lengths_follow(store, change, shape, lengths, left):
    reader = Items(store, extras=["mask", "length"], multiple=4, side="left" if left else "right", pad=-1)
    batch = collated(reader, lambda sample: {"x": change(sample["x"])})
    masks = torch.arange(time := max(shape)) < torch.tensor(lengths)[:, None]
    assert batch["x"].shape == (2, *shape) and batch["x.length"].tolist() == lengths
    assert torch.equal(batch["x.mask"], masks.flip(1) if left else masks)
    assert (
        batch["x"].movedim(1 + shape.index(time), -1).reshape(2, -1, time) == 2 * batch["x.mask"][:, None] - 1
    ).all()


def test_a_mask_that_the_caller_has_set_is_kept(store):
    batch = collated(Items(store, extras="mask"), lambda sample: {"x.mask": torch.arange(len(sample["x"])) % 2 > 0})
    assert batch["x.mask"].sum(1).tolist() == [5, 3]


def test_new_keys_are_padded_too(store):
    batch = collated(
        Items(store), lambda sample: {"labels": sample["x"][4:, 0], "w": np.ones(len(sample["x"]) - 5), "s": "a"}
    )
    assert batch["labels"][1].tolist() == [1, 1] + [-100] * 4 and batch["w"][1].tolist() == [1, 0, 0, 0, 0]
    assert batch["s"] == ["a", "a"]


def test_a_sample_that_holds_padding_needs_its_mask_changed_with_it(store):
    reader = Crops(store, 8, short="pad", extras=["mask", "length"])
    assert collated(reader, lambda s: {"x": s["x"][::2]}, [0])["x.length"].tolist() == [4]
    assert collated(reader, lambda s: {"x": s["x"][::2], "x.mask": s["x.mask"][::2]})["x.length"].tolist() == [4, 3]
    with pytest.raises(UsageError, match="held padding"):
        collated(reader, lambda s: {"x": s["x"][::2]})


@pytest.mark.parametrize("cut", [0, 1])
def test_an_added_key_is_padded_on_the_readers_side(tmp_path, cut):
    store = write(tmp_path, [{"t": [1, 2, 3]}, {"t": [1, 2, 3, 4, 5, 6]}])
    batch = collated(Items(store, side="left", multiple=8), lambda s: {"labels": s["t"][cut:].clone()})
    assert batch["labels"][0].tolist() == [-100] * (5 + cut) + [1, 2, 3][cut:]


@pytest.mark.parametrize("change", [lambda x: x[None], lambda x: x[:, :2].T], ids=["new axis", "cut and turned"])
@pytest.mark.parametrize("indices", [(0, 0), (0,)])
def test_time_is_found_by_its_length_where_samples_are_equally_long(store, change, indices):
    batch = collated(Items(store, extras="x.length"), lambda s: {"x": change(s["x"])}, indices)
    assert batch["x.length"].tolist() == [10] * len(indices)


def test_a_cut_pack_with_its_old_boundaries_is_refused(tmp_path):
    packs = Packs(write(tmp_path, [{"t": [1, 2, 3]}] * 8), 8, extras="cu_seqlens")
    with pytest.raises(UsageError, match="cu_seqlens"):
        collated(packs, lambda s: {"t": s["t"][:5]})
