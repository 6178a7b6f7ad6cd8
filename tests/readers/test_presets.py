"""Legacy files through `convert` and a preset: what the old readers gave, and each fault that is not reproduced."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from support import legacy_files
from support.batches import assert_reads, padded, plain, run
from support.datasets import assert_same

from shardset.converters import convert
from shardset.format import ShardsetError
from shardset.readers import Loader, Sampler, presets


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


@pytest.fixture
def converted(tmp_path, old):
    def make(**options):
        convert(old, tmp_path / "new", workers=1, **options)
        return tmp_path / "new"

    return make


def segments(old, *streams):
    for number, stream in enumerate(streams):
        legacy_files.pkl_segment(old, {key: torch.tensor(values) for key, values in stream.items()}, number)


def tokens(start, stop):
    return np.arange(start, stop, dtype=np.int32)


def test_activations_are_the_rows_of_the_chunks_in_numeric_order(old, converted):
    chunks = [torch.randn(2, 3, 4).bfloat16() for _ in range(3)]
    for first, chunk in zip((2, 10, 100), chunks, strict=True):
        legacy_files.pt_chunk(old, chunk, first=first)
    reader, rows = presets.activations(converted()), plain(torch.cat(chunks).view(-1, 4))
    assert_same([plain(sample) for sample in reader], list(rows))
    assert_reads(reader, [17, 0, 5], rows[[17, 0, 5]])


def test_a_block_does_not_match_longer_names(old, converted):
    for value, block in enumerate(["layers.1", "layers.10", "layers.10.28"]):
        legacy_files.pt_chunk(old, torch.full((1, 1, 1), float(value)), block)
    assert presets.activations(converted(select="layers.1"))[:].tolist() == [[0]]


@pytest.fixture
def indexed(old, converted):
    items = [
        {"mel": np.ones((3, 2), "f4"), "uv": np.array([True, False]), "spk": 4, "rate": 0.5},
        {"mel": np.zeros((1, 2), "f4"), "uv": None, "spk": 5, "rate": 1.5},
    ]
    legacy_files.hdf5_items(old, items, meta={"names": ["a", "b"]})
    return converted(), items


def test_indexed_samples_have_python_scalars_and_only_their_own_keys(indexed):
    path, items = indexed
    assert_same(
        [plain(s) for s in presets.indexed(path)], [{k: v for k, v in i.items() if v is not None} for i in items]
    )
    wanted = {"mel": padded([i["mel"] for i in items], (3, 2)), "uv": np.array([[True, False], [True, True]])}
    wanted |= {"spk": np.array([4, 5]), "rate": np.array([0.5, 1.5])}
    assert_reads(presets.indexed(path, pad={"uv": True}), [0, 1], wanted)
    reader = presets.indexed(path)
    with pytest.raises(ShardsetError, match="no value for 'uv'"):
        reader.collate([reader[1], reader[0]])


def test_indexed_can_be_pickled_after_use(indexed):
    reader = presets.indexed(indexed[0])
    assert len(reader) == 2 and reader[1]["spk"] == 5
    assert pickle.loads(pickle.dumps(reader))[1]["spk"] == 5


def test_editing_an_indexed_sample_changes_no_later_read(indexed):
    reader = presets.indexed(indexed[0])
    reader[0]["mel"].zero_()
    assert reader[0]["mel"].sum() == 6


@pytest.fixture
def buckets(old, converted):
    pairs = [
        {"src": np.arange(a, dtype="i2"), "tgt": np.full(b, 7, "i2"), "label": np.full(b, 8, "i2")}
        for a, b in [(1, 2), (3, 1), (6, 5), (5, 9)]
    ]
    legacy_files.zst_pickle(old, pairs[:2], (0, 4), (0, 3))
    legacy_files.zst_pickle(old, pairs[2:], (4, 8), (3, 12))
    return converted(), [{key: value.astype(np.int64) for key, value in pair.items()} for pair in pairs]


@pytest.mark.parametrize(
    ("given", "indices", "src", "tgt"), [((9, 9), [3, 0], 9, 9), ((), [1, 0], 4, 3), ((), [2], 8, 12)]
)
def test_seq2seq_pads_to_the_given_lengths_or_the_bucket(buckets, given, indices, src, tgt):
    path, pairs = buckets
    reader = presets.seq2seq(path, -1, *given)
    assert_same([plain(sample) for sample in reader], pairs)
    lengths = {"src": src, "tgt": tgt, "label": tgt}
    assert_reads(
        reader, indices, {key: padded([pairs[i][key] for i in indices], [n], -1) for key, n in lengths.items()}
    )


def test_seq2seq_trains_one_bucket_at_a_time(buckets):
    loader = Loader(presets.seq2seq(buckets[0], 0), lambda part: 8 // part.metadata["src_range"][1])
    assert sorted(tuple(batch["src"].shape) for batch in loader) == [(1, 8), (1, 8), (2, 4)]


def test_a_long_sequence_never_silently_loses_its_end(buckets):
    with pytest.raises(ShardsetError, match="item 2 has a length of 6 in 'src'"):
        presets.seq2seq(buckets[0], 0, 5, 12)


@pytest.mark.parametrize("mask", ["loss_mask", "mask"])
@pytest.mark.parametrize(("total", "starts"), [(13, [0, 4, 8]), (12, [0, 4, 7]), (5, [0])])
def test_seq_and_sft_windows(old, converted, mask, total, starts):
    stream, flags = tokens(0, total), tokens(0, total) % 3
    segments(old, {"sequence": stream[:3], mask: flags[:3]}, {"sequence": stream[3:], mask: flags[3:]})
    path, inputs = converted(), np.array(starts)[:, None] + np.arange(4)
    wanted = {"input_ids": inputs, "target_ids": inputs + 1}
    assert len(presets.seq(path, 4)) == len(starts)
    assert_reads(presets.seq(path, 4), list(range(len(starts))), wanted)
    assert_reads(presets.sft(path, 4), list(range(len(starts))), wanted | {"loss_mask": (inputs + 1) % 3 != 0})


def test_starts_follow_step_size(old, converted):
    segments(old, {"sequence": tokens(0, 20)})
    assert presets.seq(converted(), 4, 2)[:]["input_ids"][:, 0].tolist() == [0, 2, 4, 6, 8, 10, 12, 14, 15]


def test_an_index_past_the_end_is_an_index_error(old, converted):
    segments(old, {"sequence": tokens(0, 9)})
    with pytest.raises(IndexError):
        presets.seq(converted(), 4)[2]


def test_a_stream_too_short_to_read_is_empty(old, converted):
    segments(old, {"sequence": tokens(0, 4)})
    assert len(presets.seq(converted(), 4)) == 0


PPO = {
    "input_ids": tokens(0, 8),
    "actions": tokens(8, 16),
    "logprobs": -np.arange(8, dtype="f4"),
    "rewards": np.ones(8),
}
DPO = {
    "chosen": tokens(0, 8),
    "rejected": tokens(8, 16),
    "chosen_mask": tokens(0, 8) % 2,
    "rejected_mask": tokens(0, 8) > 2,
}


def test_ppo_values_are_tensors_not_tuples(old, converted):
    segments(old, PPO)
    assert_same(plain(presets.ppo(converted(), 4)[0]), {key: values[:4] for key, values in PPO.items()})


def test_the_last_dpo_and_ppo_windows_are_not_moved_back(old, converted):
    segments(old, PPO | DPO)
    path = converted()
    assert presets.ppo(path, 4)[1]["input_ids"].tolist() == [4, 5, 6, 7]
    wanted = {key: values[4:].astype(bool if "mask" in key else np.int64) for key, values in DPO.items()}
    assert_same(plain(presets.dpo(path, 4)[1]), wanted)


def test_a_key_missing_from_one_file_does_not_slide(old, converted):
    segments(old, {"sequence": tokens(0, 6)}, {"sequence": tokens(6, 12), "loss_mask": np.ones(6, bool)})
    with pytest.raises(ShardsetError, match="item 0 has 6 rows of 'sequence' but 0 of 'loss_mask'"):
        presets.sft(converted(), 4)


def test_dpo_streams_of_different_lengths_are_refused_until_split_into_pairs(old, converted):
    chosen, rejected = np.array([1, 2, 9, 3, 9], "i4"), np.array([4, 9, 5, 6, 7, 9], "i4")
    segments(old, {"chosen": chosen, "rejected": rejected, "chosen_mask": chosen > 1, "rejected_mask": rejected > 4})
    with pytest.raises(ShardsetError, match="--split-after"):
        presets.dpo(converted(), 4)
    batch = presets.dpo(converted(split_after=9, overwrite=True), 4)[:]
    assert batch["chosen"].tolist() == [[1, 2, 9, 0], [3, 9, 0, 0]]
    assert batch["rejected"].tolist() == [[4, 9, 0, 0], [5, 6, 7, 9]]
    assert batch["rejected_mask"].tolist() == [[False, True, False, False], [True] * 4]


def test_position_ids_of_an_unsplit_stream_are_refused(old, converted):
    segments(old, {"sequence": tokens(0, 9)})
    with pytest.raises(ShardsetError, match="--split-after"):
        presets.seq(converted(), 4, extras="position_ids")


def legacy_order(seed=42):
    return Sampler(range(10), 2, order="randperm", seed=seed)


def test_a_resume_does_not_skip_what_was_prefetched(old, converted):
    segments(old, {"sequence": tokens(0, 200)})
    reader = presets.seq(converted(), 4)
    first, second, unbroken = (Loader(reader, 2, order="randperm", seed=42, prefetch=8) for _ in range(3))
    batches = iter(first)
    taken = [plain(next(batches)) for _ in range(7)]
    second.load_state_dict(first.state_dict())
    assert_same(taken + run(second, 5), run(unbroken, 12))


def test_a_resume_at_an_epochs_end_does_not_replay_it():
    first, second = legacy_order(), legacy_order()
    batches = iter(first)
    epoch = [next(batches).tolist() for _ in range(5)]
    second.load_state_dict(first.state_dict())
    assert epoch != [batch.tolist() for batch in second] == [batch.tolist() for batch in first]


def test_a_break_does_not_restart_the_epoch():
    sampler = legacy_order()
    first = [batch.tolist() for batch in itertools.islice(sampler, 2)]
    assert [*first, *(batch.tolist() for batch in sampler)] == [batch.tolist() for batch in legacy_order()]


def test_every_crop_can_be_drawn_the_last_too(old, converted):
    frames = np.arange(12, dtype="f4").reshape(6, 2)
    legacy_files.npy_len(old, [frames] * 60)
    [batch] = Loader(presets.repr_crops(converted(), 4), 60)
    starts = (batch[:, 0, 0] // 2).long().tolist()
    assert set(starts) == {0, 1, 2}
    assert_same(plain(batch), np.stack([frames[start : start + 4] for start in starts]))


def test_short_items_are_skipped_and_counted(old, converted):
    legacy_files.npy_len(old, [np.full((n, 2), n, "f4") for n in (3, 4, 1)])
    reader = presets.repr_crops(converted(), 4)
    assert (reader.skipped, [sample.tolist() for sample in reader]) == (2, [[[4, 4]] * 4])
