import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.legacy_files import hdf5_items, npy_len, pkl_segment, zst_pickle

from shardset.converters import Source, convert, verify
from shardset.format import ShardsetError, Store, UsageError, Writer, merge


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


@pytest.mark.parametrize("name", ["notes.txt", ".env", ".git/config", "deep/.hidden/a_1.pkl", "it's [1].txt"])
def test_a_file_in_no_dataset_fails_until_it_is_ignored_or_attached(old, new, name):
    pkl_segment(old, np.arange(3))
    (old / ".DS_Store").touch()
    (old / name).parent.mkdir(parents=True, exist_ok=True)
    (old / name).write_text("secret")
    assert convert(old, new).skipped == [old / name] and not Store(new).attachments
    with pytest.raises(ShardsetError, match=r"is in no dataset.*--attach .*--ignore ") as caught:
        verify(new)
    assert caught.value.path == old / name
    assert verify(new, ignore=name).ignored == verify(new, ignore="*").ignored == [old / name]
    convert(old, new, ignore=[name.partition("/")[0]], overwrite=True)
    assert verify(new).skipped == []
    convert(old, new, attach=[name], overwrite=True)
    assert verify(new).skipped == [] and Store(new).attachments[name].read_text() == "secret"
    (old / name).write_text("other")
    with pytest.raises(ShardsetError, match="its copy"):
        verify(new)


@pytest.mark.parametrize(
    "glob", ["*.log", "logs", "logs/", "./logs/a.log", "**/a.log", "old/logs/*.log", "{}/logs/a.*"]
)
def test_globs_as_people_type_them(old, new, glob):
    pkl_segment(old, np.arange(3))
    (old / "logs").mkdir()
    for name in ("logs/a.log", "notes.txt"):
        (old / name).touch()
    assert convert(old, new, ignore=glob.format(old)).skipped == [old / "notes.txt"]


def test_a_wildcard_attaches_neither_data_nor_hidden_files(old, new):
    pkl_segment(old, np.arange(3))
    for name in ("notes.txt", ".env"):
        (old / name).touch()
    assert convert(old, new, attach="*").skipped == [old / ".env"]
    assert list(Store(new).attachments) == ["notes.txt"]
    with pytest.raises(UsageError, match=r"--attach: no file .* matches '\*.yml'"):
        convert(old, new, attach="*.yml", overwrite=True)


def test_an_ignored_file_is_not_converted_and_a_later_one_can_be_ignored(old, new):
    for number in range(2):
        pkl_segment(old, np.arange(3), number)
    assert convert(old, new, ignore="*_1.pkl").datasets[0].files == ["tokens_0.pkl"]
    pkl_segment(old, np.arange(3), 2)
    assert verify(new, ignore="*_2.pkl").datasets[0].items == 1


def test_one_of_several_datasets_needs_the_others_to_exist(old, new):
    for split in ("train", "valid"):
        hdf5_items(old, items(), split)
    convert(old, new)
    assert verify(new / "train").unselected == ["valid"]
    shutil.rmtree(new / "valid")
    with pytest.raises(ShardsetError, match="lacks the dataset 'valid'"):
        verify(new / "train")


def test_a_source_of_the_users_own_is_asked_for_by_name(old, new):
    class Words(Source):
        suffixes = (".txt",)

        def read(self, piece):
            yield {"word": piece.path.read_text(), "about": {"score": float("nan")}}

    (old / "a.txt").write_text("one")
    convert(old, new, kind=Words())
    with pytest.raises(UsageError, match=r"kind=Words\("):
        verify(new)
    assert verify(new, kind=Words()).datasets[0].items == 1


def test_a_dataset_that_the_release_flattened_says_so(old, new):
    torch.save([{"image": torch.ones(2, 3, 4)}], old / "a.pt")
    with Writer(new, metadata={"conversion": {"kind": "pt-chunks", "sources": ["../old"], "dataset": "a"}}) as writer:
        writer.part("a.pt")
        writer.add({"image": torch.ones(6, 4)})
    with pytest.raises(ShardsetError, match=r"shape \[2, 3, 4\].* Release 0.1.0 .* since changed"):
        verify(new)


def test_a_changed_number_is_not_blamed_on_the_release(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "frozen/0.1.0", copy := tmp_path / "copy")
    np.save(path := copy / "sources/npy-len/0_2.npy", np.load(path) + 1)
    with pytest.raises(ShardsetError, match=r"the dataset [-0-9.e]+\.$"):
        verify(copy / "datasets/npy-len")


def test_a_file_is_checked_in_ranges(old, new, kind, monkeypatch):
    monkeypatch.setattr("shardset.converters.steps.planning.default_task_size", lambda *sizes: 150)
    convert(old, new, task_size=10**6)
    calls = []
    report = verify(new, workers=1, progress=lambda done, total: calls.append(done))
    assert len(calls) > 3 and calls[-1] == report.datasets[0].source_size
