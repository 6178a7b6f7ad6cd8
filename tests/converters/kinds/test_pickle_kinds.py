"""zst-pickle and pkl-segments."""

import collections
import gzip
import pickle

import numpy as np
import pytest
import torch
import zstandard
from support.conversions import assert_items, converted, refused
from support.legacy_files import pkl_segment, zst_pickle
from support.marks import SAVES_UINT16

from shardset.converters import convert
from shardset.converters.containers.pickle.files import open_pickle
from shardset.format import Store

TOKENS = torch.arange(10, dtype=torch.int32)


def pairs(count, seed=0, longest=40):
    rng = np.random.default_rng(seed)
    arrays = (rng.integers(-30000, 30000, n, np.int16) for n in rng.integers(0, longest, 3 * count))
    return [dict(zip(("src", "tgt", "label"), arrays, strict=False)) for _ in range(count)]


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_buckets_become_parts_in_numeric_order(old, new, protocol):
    zst_pickle(old, pairs(5, 2), (16, 32), (0, 16), 0, protocol)
    zst_pickle(old, pairs(3, 1), (8, 16), (0, 16), 10, protocol)
    zst_pickle(old, pairs(1200), (8, 16), (0, 16), 2, protocol)
    (old / "buckets_meta.json").write_text("{}")
    store = converted(old, new)
    assert_items(store, pairs(1200) + pairs(3, 1) + pairs(5, 2))
    assert store.parts[1].metadata == {"src_range": [8, 16], "tgt_range": [0, 16], "shard": 10}
    assert store.attachments["buckets_meta.json"].read_text() == "{}"


@pytest.mark.parametrize("protocol", [4, 5])
def test_long_lists_with_shared_and_irregular_entries(old, new, protocol):
    """Worker processes return their own copies of keys and dtypes, which the pickle then recalls by long index."""
    items = [item for seed in range(4) for item in pickle.loads(pickle.dumps(pairs(900, seed, 20 + 100 * seed)))]
    items[2500]["extra"] = "text"
    items[2600] = {"src": np.zeros(40_000, np.int16)}
    items[3000]["tgt"] = items[2000]["src"]
    items += [items[1500], items[3333]]
    zst_pickle(old, items, protocol=protocol)
    assert_items(converted(old, new), items)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        (".pkl", gzip.compress),
        (".zst", zstandard.compress),
        (".pkl", bytes),
        (".pkl.zst", lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:])),
        (".pkl", lambda data: b"P*M\x18\4\0\0\0size" + zstandard.compress(data)),  # as pzstd starts a file
    ],
)
def test_older_and_recompressed_files(old, new, suffix, compress):
    numpy_1 = pickle.dumps(pairs(9), 3).replace(b"numpy._core", b"numpy.core")
    (old / f"cached_src_0_8_tgt_0_8_shard_0{suffix}").write_bytes(compress(numpy_1))
    assert convert(old, new).kind == "zst-pickle"
    assert_items(Store(new), pairs(9))


def test_each_folder_of_buckets_is_a_dataset(old, new):
    zst_pickle(old / "train", pairs(3))
    zst_pickle(old / "valid", [])
    assert {each.name: each.items for each in convert(old, new).datasets} == {"train": 3, "valid": 0}


def test_integer_types_widen(old, new):
    zst_pickle(old, [{"src": np.array([-1], np.int16)}, {"src": np.array([70_000], np.int32)}])
    assert_items(converted(old, new), [{"src": np.int32([-1])}, {"src": np.int32([70_000])}])


@pytest.mark.parametrize("task_size", [None, 200])
@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_a_segment_is_an_item(old, new, protocol, task_size):
    segments = [{"chosen": TOKENS[n:] + n, "rejected": TOKENS[: n // 2], "mask": TOKENS[n:] > 4} for n in (0, 2, 10)]
    for number, segment in zip((0, 2, 10), segments, strict=True):
        pkl_segment(old / "nested", segment, number, protocol=protocol)
    store = converted(old, new, task_size=task_size, workers=1)
    assert_items(store, segments)
    assert [(part.name, part.start) for part in store.parts[1:]] == [("tokens_2.pkl", 1), ("tokens_10.pkl", 2)]


def test_the_order_is_shown_and_a_listed_one_is_kept(old, new):
    paths = [pkl_segment(old, TOKENS + number, number) for number in (10, 2)]
    assert "tokens_2.pkl, tokens_10.pkl" in convert(old, new).datasets[0].notes[0]
    assert_items(converted(paths, new, overwrite=True), [{"sequence": TOKENS + 10}, {"sequence": TOKENS + 2}])


def test_a_key_missing_from_one_file_is_absent_there(old, new):
    segments = [{"sequence": TOKENS}, {"sequence": TOKENS, "loss_mask": TOKENS % 2}]
    for number, segment in enumerate(segments):
        pkl_segment(old, segment, number)
    assert_items(converted(old, new, task_size=100, workers=1), segments)


@pytest.mark.parametrize(
    ("value", "items"),
    [
        pytest.param(TOKENS.to(torch.uint16), [{"sequence": TOKENS.to(torch.uint16)}], marks=SAVES_UINT16),
        ([TOKENS, TOKENS[:3]], [{"sequence": TOKENS}, {"sequence": TOKENS[:3]}]),
        ((TOKENS, TOKENS[:3]), [{"0": TOKENS, "1": TOKENS[:3]}]),
        ({"a": [TOKENS, TOKENS[:3]]}, [{"a": TOKENS}, {"a": TOKENS[:3]}]),
        ({"a": [{"x": TOKENS}, 5]}, [{"a/x": TOKENS}, {"a": 5}]),
        ([{"a": [{"x": TOKENS}, 5]}], [{"a/0/x": TOKENS, "a/1": 5}]),
        ({"sequence": [1, 2], "mask": [True, False]}, [{"sequence": [1, 2], "mask": [True, False]}]),
        (list(range(2500)), [{"sequence": np.arange(2500)}]),
        ([[1, 2], [3]], [{"sequence": [1, 2]}, {"sequence": [3]}]),
        ({"a": {7: TOKENS}, "n": 2, "s": np.str_("é"), "b": b"\0"}, [{"a/7": TOKENS, "n": 2, "s": "é", "b": b"\0"}]),
        (np.asfortranarray(np.eye(2, 3, dtype=">f4")), [{"sequence": row} for row in np.eye(2, 3, dtype="f4")]),
    ],
)
def test_other_contents_convert_by_their_natural_meaning(old, new, value, items):
    pkl_segment(old, value)
    assert_items(converted(old, new), items)


def test_torch_save_under_the_suffix_pkl(old, new):
    torch.save({"sequence": TOKENS}, old / "tokens_0.pkl")
    assert_items(converted(old, new), [{"sequence": TOKENS}])


@pytest.mark.parametrize("value", [{"sequence": TOKENS}, pairs(2)])
def test_a_second_pickle_in_the_file_is_not_dropped(old, new, value):
    (old / "a_0.pkl").write_bytes(pickle.dumps(value) * 2)
    refused(old, new, "several pickles end to end")


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("in_list", [True, False])
def test_a_long_pickle_of_unlike_arrays_reads_as_pickle_does(old, protocol, in_list):
    rng, entries = np.random.default_rng(protocol), []
    for number in range(6000):
        shape = rng.choice([0, 1, 2, 3], rng.integers(5)) if number % 50 else (300, 2)
        array = rng.integers(0, 99, shape).astype(rng.choice(["i2", ">i2", "f2", "i8", "?", "U2"]))
        array = array.T if number % 3 else array
        entries.append({f"key{number % 7}": array, "again": entries[-1]["again"] if number % 9 == 1 else array.copy()})
    data = pickle.dumps(entries if in_list else {"entries": entries}, protocol)
    (old / "a.pkl").write_bytes(data)
    root = open_pickle(old / "a.pkl").root
    found = [entry for run in root.runs(0, None) for entry in run] if in_list else root["entries"]

    def described(entries):
        return [{key: (a.dtype.name, a.shape, a.tolist()) for key, a in entry.items()} for entry in entries]

    assert described(found) == described(entries)


@pytest.mark.parametrize("protocol", [4, 5])
def test_like_dicts_that_run_on_into_a_tuple_or_lack_a_key(old, new, protocol):
    items = pairs(400)
    items[120].pop("tgt"), items[123].pop("tgt"), items[160].pop("src")
    zst_pickle(old, [*items[:200], (items[200], 7), *items[201:300], (items[300], items[301])], protocol=protocol)

    def under(place, item):
        return {f"{place}/{key}": value for key, value in item.items()}

    first, second = under(0, items[200]) | {"1": 7}, under(0, items[300]) | under(1, items[301])
    assert_items(converted(old, new), [*items[:200], first, *items[201:300], second])


def test_the_attribute_of_a_dict_is_not_dropped(old, new):
    segment = collections.OrderedDict(sequence=TOKENS)
    segment._metadata = {"version": 1}
    pkl_segment(old, segment)
    assert_items(converted(old, new), [segment])
    segment.rate = 8
    (old / "tokens_0.pkl").write_bytes(pickle.dumps(segment))
    refused(old, new.with_name("other"), "the attribute 'rate'")
