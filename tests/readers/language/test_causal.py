"""`presets.causal_lm` against documents in plain lists. tests/frameworks has it under a real model."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from support.batches import assert_reads, assert_resumes_anywhere, plain
from support.datasets import write

from shardset.format import ShardsetError, UsageError, merge
from shardset.readers import Loader, Mix, Packs, presets

KEYS = {"input_ids", "labels", "position_ids"}
MASK_TYPES = ["bool", "int64", "float32", "float16"]


def documents(rng, kind, first):
    """Items, and for each its tokens and their labels. No token occurs twice, and none is 0."""
    for number in range(first, first + 6):
        tokens = 1000 * number + np.arange(1, rng.integers(2, 12))
        learned = rng.random(len(tokens)) < 0.6 if kind != "plain" else np.ones(len(tokens), bool)
        labels, item = np.where(learned, tokens, -100), {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        if kind == "labels":
            item["labels"] = labels
        elif kind != "plain":
            item["loss_mask"] = learned.astype(kind)
        yield item, (tokens.tolist(), labels.tolist())


def unpacked(batch):
    """The tokens and labels of each document. Padding has neither."""
    flat = (batch[key].reshape(-1).tolist() for key in ("input_ids", "labels", "position_ids"))
    found = []
    for token, label, position in zip(*flat, strict=True):
        found += [([], [])] * (position == 0)
        assert position == len(found[-1][0])
        found[-1] = [*found[-1][0], token], [*found[-1][1], label]
    assert all(set(labels) == {-100} for tokens, labels in found if not any(tokens))
    return [document for document in found if any(document[0])]


def pieces(wanted, length):
    """Nothing before a piece may have to predict its first token."""
    cuts = ((tokens[at:], labels[at:]) for tokens, labels in wanted for at in range(0, len(tokens), length))
    return sorted((tokens[:length], [-100, *labels[1:length]]) for tokens, labels in cuts)


@pytest.mark.parametrize("seed", range(18))
def test_any_data_alone_merged_or_mixed(tmp_path, seed):
    rng, length = np.random.default_rng(seed), [5, 16][seed % 2]
    kinds = ["plain", "labels", MASK_TYPES[seed % 4]]
    sets = [list(documents(rng, kind, 10 * number)) for number, kind in enumerate(kinds)]
    stores = [write(tmp_path / kind, [item for item, _ in some]) for kind, some in zip(kinds, sets, strict=True)]
    readers, wanted = [presets.causal_lm(store, length) for store in stores], [d for some in sets for _, d in some]
    if seed % 3 == 0:
        merge([store.path for store in stores], tmp_path / "all")
        readers = [presets.causal_lm(tmp_path / "all", length)]
    if seed % 3 == 1:
        readers = [Mix(readers, list(map(len, readers)), sum(map(len, readers)))]
    batches = [batch for reader in readers for batch in Loader(reader, 3)]
    assert all(set(batch) == {*KEYS, "use_cache"} for batch in batches)
    assert sorted(document for batch in batches for document in unpacked(batch)) == pieces(wanted, length)
    for reader in map(pickle.loads, map(pickle.dumps, readers)):
        if isinstance(reader, Mix):
            reader.set_epoch(0)
        assert_reads(reader, list(range(len(reader))), plain(reader[:]))
        assert set(reader[0]) == set(reader.__getitems__([0, 1])[1]) == KEYS
        assert reader[:]["use_cache"] is False and reader[0]["labels"].dtype == torch.int64


def test_masks_of_several_dtypes_share_a_mix_and_resume(tmp_path):
    sets = [list(documents(np.random.default_rng(0), kind, 10 * n)) for n, kind in enumerate(MASK_TYPES)]
    readers = [presets.causal_lm(write(tmp_path / str(n), [i for i, _ in s]), 12) for n, s in enumerate(sets)]
    mix = Mix(readers, list(map(len, readers)), sum(map(len, readers)))
    assert sorted(unpacked(mix[:])) == pieces([document for some in sets for _, document in some], 12)
    assert_resumes_anywhere(lambda: Loader(mix, 3, rank=0, world_size=2), 5)


def test_stored_padding_is_neither_learned_nor_seen(tmp_path):
    items = [
        {"input_ids": [9, 9, 1, 2], "attention_mask": [0, 0, 1, 1]},
        {"input_ids": [3, 4, 9], "attention_mask": [1, 1, 0]},
    ]
    reader = presets.causal_lm(write(tmp_path, items), 8, flash=True)
    boundaries = np.array([0, 2, 4, 6, 7, 8], np.int32)
    wanted = {
        "input_ids": np.array([[9, 9, 1, 2, 3, 4, 9, 0]]),
        "labels": np.array([[-100, -100, -100, 2, -100, 4, -100, -100]]),
        "position_ids": np.array([[0, 1, 0, 1, 0, 1, 0, 0]]),
    }
    flash = {"cu_seq_lens_q": boundaries, "cu_seq_lens_k": boundaries, "max_length_q": 2, "max_length_k": 2}
    assert_reads(reader, [0], wanted | flash | {"use_cache": False})


def test_a_pad_token_is_no_label_and_other_options_reach_the_packs(tmp_path):
    store = write(tmp_path, [{"tokens": np.arange(1, 9, dtype="u2"), "title": "a", "score": [0.5]}])
    sample = presets.causal_lm(store, 8, pad=7, trim=(1, 1), extras="row_ids")[0]
    assert sample["input_ids"].tolist() == [2, 3, 4, 5, 6, 7, 7, 7] and sample["row_ids"][0] == 1
    assert sample["labels"].tolist() == [-100, 3, 4, 5, 6, 7, -100, -100]
    assert presets.causal_lm(store, 3, truncate="left")[:]["input_ids"].tolist() == [[6, 7, 8]]


@pytest.mark.parametrize(
    ("item", "options", "labels"),
    [
        ({"sequence": [1, 2, 3], "mask": [0, 0, 1]}, {}, [-100, 3]),
        ({"input_ids": [1, 2, 3], "special_tokens_mask": [1, 0, 0], "word_ids": [0, 0, 1]}, {}, [2, 3]),
        ({"a": [1, 2, 3], "b": [4, 5], "a_mask": [1, 1, 0]}, {"fields": ["a_mask", "a"]}, [2, -100]),
        ({"t": [1, 2, 3], "target_ids": [-100, -100, 3]}, {"fields": ["target_ids", "t"]}, [-100, 3]),
        ({"input_ids": [1, 2, 3], "label": 1, "position_ids": [0, 1, 2]}, {}, [2, 3]),
        ({"target": [1, 2, 3]}, {}, [2, 3]),
        ({"input_ids": [1, 2, 3], "attention_mask": [1, 2, 2]}, {"fields": ["input_ids", "attention_mask"]}, [2, 3]),
        ({"input_ids": [1, 2, 3], "labels": [2, 3, 4]}, {"fields": "input_ids"}, [2, 3]),
        ({"input_ids": [1, 2, 3], "labels": [1, -100, 3], "loss_mask": [1, 1, 0]}, {}, [-100, -100]),
    ],
)
def test_the_fields_are_found(tmp_path, item, options, labels):
    assert presets.causal_lm(write(tmp_path, [item]), 3, **options)[0]["labels"].tolist() == [-100, *labels]


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        ({"a": [1], "b": [2]}, {}, r"any of \['a', 'b'\] could be the tokens"),
        ({"text": "a"}, {}, "no field is a sequence of token ids"),
        ({"t": [1], "prompt_mask": [1]}, {}, r"fields=\['t', 'prompt_mask'\] to use one.*fields=\['t'\] for none"),
        ({"t": [1], "mask": [1], "loss_mask": [1]}, {}, "'mask' or 'loss_mask'"),
        ({"t": [1, 2, 3], "labels": [2, 3, -100]}, {}, "the model shifts labels itself"),
        ({"t": [1, 2, 3], "labels": [2]}, {}, "3 rows of 't' but 1 of 'labels'"),
        ({"input_ids": [1, 2], "target_ids": [-100, 2]}, {}, r"'target_ids'.*fields=\['input_ids'\] to do without"),
        ({"input_ids": [1, 2], "loss_weights": [0.0, 1.0]}, {}, "'loss_weights'.* which tokens to learn"),
        ({"input_ids": [1, 2], "labels": np.array([[-100, 2]])}, {}, "'labels'.* which tokens to learn"),
        ({"t": [1, 2, 3, 4, 5], "position_ids": [0, 1, 2, 0, 1]}, {}, "'position_ids', an item holds several"),
        ({"t": [1, 2, 3], "attention_mask": [1, 2, 2]}, {}, "'attention_mask', an item holds several"),
        ({"t": [1.0]}, {"fields": "t"}, "whole numbers"),
        ({"t": [1], "labels": 1}, {"fields": ["t", "labels"]}, "not a sequence"),
        ({"t": [1]}, {"shift": 1}, "no shift="),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, item, options, message):
    with pytest.raises(ShardsetError, match=message):
        presets.causal_lm(write(tmp_path, [item]), 3, **options)


def test_a_mix_refuses_packs_whose_labels_are_made_in_another_way(tmp_path):
    store = write(tmp_path, [{"input_ids": [1, 2], "labels": [1, 2]}])
    others = [Packs(store, 4, extras="position_ids"), presets.causal_lm(store, 4, flash=True)]
    for pair in itertools.product([presets.causal_lm(store, 4)], others):
        with pytest.raises(UsageError, match="same preset and options"):
            Mix(pair, [1, 1], 4)
