import numpy as np
import pytest
from support.legacy_files import hdf5_items, npy_len, pkl_segment, zst_pickle

from shardset.converters import convert, verify
from shardset.format import ShardsetError, Store, merge


def test_a_flipped_bit_in_any_shard_is_found(old, new, kind):
    convert(old, new, task_size=1500, workers=1)
    for name, field in Store(new).fields.items():
        path = new / field.values.shards[-1].path
        data = path.read_bytes()
        path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        with pytest.raises(ShardsetError, match=f"at item {len(Store(new)) - 1}, field '{name}'"):
            verify(new)
        path.write_bytes(data)
    verify(new)


def items(**changes):
    result = [{"a": np.arange(n + 1, dtype=np.float32), "b": np.full(2, n)} for n in range(5)]
    result[3] = {key: value for key, value in (result[3] | changes).items() if value is not None}
    return result


@pytest.mark.parametrize("write", [zst_pickle, hdf5_items])
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (items(b=np.array([3, 4])), "item 3, field 'b': the source has 4, the dataset 3"),
        (items(a=np.float32([-0.0, 1, 2, 3])), "item 3, field 'a': the source has -0.0, the dataset 0.0"),
        (items(a=np.arange(4.0)), "item 3, field 'a': the source has float64"),
        (items(a=np.float32([0])), r"item 3, field 'a': the source has the shape \[1\], not \[4\]"),
        (items(a="text"), "item 3, field 'a': the source has 'text'"),
        (items(b=None), "item 3, field 'b': only the dataset has a value"),
        (items(c=1), "item 3, field 'c': the dataset has no such field"),
        (items()[:4], "no item to match item 4"),
        (items() * 2, "more items than"),
    ],
)
def test_a_changed_source_is_named_by_item_and_field(old, new, write, changed, message):
    write(old, items())
    convert(old, new)
    path = write(old, changed)
    with pytest.raises(ShardsetError, match=f"{path.name}: .*{message}"):
        verify(new)


def test_the_earliest_difference_is_named(old, new):
    def write(value):
        npy_len(old, [np.full(3_000_000, 1, np.uint8), np.full(9, value, np.uint8)], 0, 2)
        npy_len(old, [np.full(9, value, np.uint8)], 1, 2)

    write(1)
    convert(old, new)
    write(2)
    with pytest.raises(ShardsetError, match=r"0_2.npy: .* item 1,"):
        verify(new)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([1, 0, 5, 0], "item 1, field 'sequence'"), ([1, 0, 2], "more rows"), ([1, 0, 2, 0, 3], "more rows")],
)
def test_documents(old, new, tokens, message):
    pkl_segment(old, np.array([1, 0, 2, 0]))
    convert(old, new, split_after=0)
    pkl_segment(old, np.array(tokens))
    with pytest.raises(ShardsetError, match=message):
        verify(new)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: zst_pickle(old, items(), shard=2), "shard_2.pkl.zst: comes next in the sources"),
        (lambda old: next(old.glob("*shard_1*")).unlink(), "the sources have no such file"),
        (lambda old: (old / "buckets_meta.json").write_text("[]"), "buckets_meta.json: its copy"),
        (lambda old: old.rename(old.with_name("moved")), "no longer at"),
    ],
)
def test_files_that_came_went_or_changed(old, new, change, message):
    for shard in range(2):
        zst_pickle(old, items(), shard=shard)
    (old / "buckets_meta.json").write_text("{}")
    convert(old, new)
    change(old)
    with pytest.raises(ShardsetError, match=message):
        verify(new)


def test_moved_sources_and_one_of_several_datasets(old, new):
    for split in ("train", "valid"):
        hdf5_items(old, items(), split)
    convert(old, new / "train", select="train")
    moved = old.rename(old.with_name("moved"))
    assert verify(new / "train", moved).unselected == ["valid"]
    with pytest.raises(ShardsetError, match="lacks the dataset 'valid'"):
        verify(new, moved)


def test_a_merged_dataset_has_no_sources(old, new):
    for split in ("train", "valid"):
        hdf5_items(old, items(), split)
    convert(old, new)
    merge([new / "train", new / "valid"], new / "all")
    with pytest.raises(ShardsetError, match="not the result of one conversion"):
        verify(new / "all")
