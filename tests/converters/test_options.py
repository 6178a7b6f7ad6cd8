"""What is found, where it goes, and the options that change it."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.conversions import assert_items, converted, refused, snapshot
from support.legacy_files import npy_len, pkl_segment, pt_chunk, zst_pickle

from shardset.converters import convert
from shardset.format import ShardsetError, Store, UsageError

SEGMENT = {"sequence": np.array([5, 0, 300]), "score": np.array([0.1, 0.2, 1e6])}


def test_fields_rename_and_cast(old, new):
    pkl_segment(old, SEGMENT | {"junk": np.ones(1)})
    options = {"rename": {"sequence": "ids"}, "cast": {"ids": "int16", "score": torch.float32}}
    assert convert(old, new, fields=["ids", "score"], **options).datasets[0].notes == ["Left out by --fields: junk."]
    store = converted(old, new, fields=["ids", "score"], overwrite=True, **options)
    assert_items(store, [{"ids": np.int16([5, 0, 300]), "score": np.float32([0.1, 0.2, 1e6])}])


def test_a_cast_to_json_takes_any_mixture(old, new):
    zst_pickle(old, [{"a": np.arange(2)}, {"a": np.ones(1)[:0].astype(int)}])
    zst_pickle(old, [{"a": "text"}, {"a": np.float32([1.5])}], shard=1)
    assert_items(converted(old, new, cast={"a": "json"}), [{"a": value} for value in ([0, 1], [], "text", [1.5])])


def test_items_without_any_chosen_field_keep_their_places(old, new):
    zst_pickle(old, [{"a": np.ones(1)}] * 2)
    zst_pickle(old, [{"b": np.ones(1)}], shard=1)
    assert_items(converted(old, new, fields=["b"]), [{}, {}, {"b": np.ones(1)}])


@pytest.mark.parametrize("cast", [{"sequence": "uint8"}, {"score": "float16"}, {"score": "int64"}])
def test_a_cast_never_loses_a_value(old, new, cast):
    pkl_segment(old, SEGMENT)
    refused(old, new, "tokens_0.pkl: .*can't hold the value", cast=cast)


@pytest.mark.parametrize("write", [pkl_segment, lambda old, item: zst_pickle(old, [item])])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": ["sequense"]}, "--fields: .*Did you mean 'sequence'"),
        ({"rename": {"scor": "s"}}, "--rename: .*Did you mean 'score'"),
        ({"cast": {"scor": "float32"}}, "--cast: .*Did you mean 'score'"),
        ({"cast": {"score": "flaot32"}}, "Did you mean 'float32'"),
        ({"rename": {"score": "sequence"}}, "two fields the name 'sequence'"),
        ({"kind": "npy-length"}, "Did you mean 'npy-len'"),
        ({"select": "train"}, "no dataset 'train'"),
        ({"shard_size": 0}, "above 0"),
    ],
)
def test_mistaken_options(old, new, write, options, message):
    write(old, SEGMENT)
    refused(old, new, message, UsageError, **options)


def test_shard_size(old, new):
    npy_len(old, [np.ones((10, 4), np.float32)])
    assert [shard.count for shard in converted(old, new, shard_size=64).fields["features"].values.shards] == [16, 16, 8]


def documents(tokens):
    result = [[]]
    for token in tokens:
        result[-1].append(token)
        result += [[]] * (token == 0)
    return [document for document in result if document]


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.lists(st.integers(0, 3), max_size=12), min_size=1, max_size=4), st.sampled_from([None, 200]))
def test_split_after_cuts_the_whole_stream_and_its_mask(tmp_path_factory, files, task_size):
    old, files = tmp_path_factory.mktemp("old"), [[1, 0], *files]
    for number, tokens in enumerate(map(np.int32, files)):
        pkl_segment(old, {"loss_mask": tokens % 2, "sequence": tokens}, number)
    store = converted(old, tmp_path_factory.mktemp("new"), split_after=0, task_size=task_size, workers=1)
    expected = map(np.int32, documents([token for tokens in files for token in tokens]))
    assert_items(store, [{"loss_mask": tokens % 2, "sequence": tokens} for tokens in expected])
    assert (store.metadata["split_after"], len(store.parts), store.parts[0].stop) == (0, len(files), 1)


def dpo(chosen, rejected):
    chosen, rejected = np.array(chosen), np.array(rejected)
    return {"chosen": chosen, "rejected": rejected, "chosen_mask": chosen > 1, "rejected_mask": rejected > 1}


def test_split_after_pairs_chosen_with_rejected(old, new):
    pkl_segment(old, dpo([1, 2, 9, 3, 9], [4, 9, 1, 6, 9]))
    assert_items(converted(old, new, split_after=9), [dpo([1, 2, 9], [4, 9]), dpo([3, 9], [1, 6, 9])])


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        (dpo([1, 9, 3, 9], [4, 9]), "unequal numbers of documents, {'chosen': 2, 'rejected': 1}"),
        ({"sequence": np.arange(5)}, "token 9 never occurs"),
        ({"sequence": np.arange(12), "loss_mask": np.ones(5, bool)}, "'loss_mask' does not line up"),
        ({"sequence": np.ones(3)}, "needs a field of integer tokens"),
        ([np.arange(12)], "already holds items"),
    ],
)
def test_streams_that_can_not_be_split(old, new, segment, message):
    pkl_segment(old, segment)
    refused(old, new, message, split_after=9)


def test_a_dry_run_describes_and_writes_nothing(old, new):
    for rank in range(2):
        npy_len(old, [np.arange(n * 1000) % 200 for n in (4, 6)], rank, 2)
    (plan,) = convert(old, new, dry_run=True).datasets
    assert (plan.files, plan.items, plan.fields) == (["0_2.npy", "1_2.npy"], 4, {"features": "int64[*]"})
    assert 20_000 <= plan.size < 20_100
    assert not new.exists()


def test_litter_is_ignored_and_other_files_are_named(old, new, caplog):
    pkl_segment(old / "deep/er", SEGMENT)
    for name in (".DS_Store", "._tokens_0.pkl", "notes.txt"):
        (old / name).write_text("x")
    (old / "loop").symlink_to(old)
    os.mkfifo(old / "pipe.pkl")
    assert convert(old, new).skipped == [old / "loop", old / "notes.txt", old / "pipe.pkl"]
    assert "notes.txt" in caplog.text
    assert len(Store(new)) == 1


def test_linked_sources_are_followed_and_broken_links_are_errors(old, new):
    target = pkl_segment(old.with_name("elsewhere"), SEGMENT)
    (old / "tokens_7.pkl").symlink_to(target)
    assert converted(old, new).parts[0].name == "tokens_7.pkl"
    target.unlink()
    refused(old, new.with_name("other"), "tokens_7.pkl: is a link")


def test_two_kinds_need_a_choice(old, new):
    pkl_segment(old, SEGMENT)
    pt_chunk(old, torch.ones(1, 2))
    refused(old, new, "several kinds: pt-chunks .*pkl-segments .*--from", UsageError)
    assert convert(old, new, kind="pt-chunks").skipped == [old / "tokens_0.pkl"]


def test_sources_that_give_nothing(old, new):
    refused(old, new, "holds no files")
    refused(old / "absent", new, "no such file", UsageError)
    refused([old, pkl_segment(old, SEGMENT)], new, "given twice", UsageError)


def test_nothing_is_written_in_a_source(old):
    npy_len(old / "train", [np.ones(2)])
    npy_len(old / "valid", [np.ones(2)])
    refused(old, old / "new", "lies in the source", UsageError)
    refused([old / "train", old / "valid"], old, "lies in the source", UsageError)


def test_overwrite_is_needed_and_deletes_only_the_datasets_files(old, new):
    pkl_segment(old, SEGMENT)
    convert(old, new)
    (new / "shards/notes.txt").write_text("mine")
    before = snapshot(new)
    with pytest.raises(ShardsetError, match="--overwrite"):
        convert(old, new)
    assert snapshot(new) == before
    convert(old, new, fields=["score"], overwrite=True)
    assert sorted(path.name[:5] for path in (new / "shards").iterdir()) == ["notes", "score"]


def test_odd_names_stay_text(old, new):
    pkl_segment(old, {"../../x": np.ones(1)}, name=os.fsdecode(b"caf\xe9"))
    store = converted(old, new)
    assert (list(store.fields), store.parts[0].name) == (["../../x"], r"caf\xe9_0.pkl")
    assert str(new.parent) not in (new / "manifest.json").read_text()
