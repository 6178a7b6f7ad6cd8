import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from support.batches import assert_reads, padded, plain
from support.datasets import assert_same, random_items, write

from shardset.format import ShardsetError, Store, UsageError, Writer
from shardset.readers import Items, Loader


@pytest.mark.parametrize("seed", range(120))
def test_any_schema_and_options_match_a_list_of_arrays(tmp_path, seed):
    rng = np.random.default_rng(seed)
    items = random_items(rng, count=int(rng.integers(1, 20)))
    items[0] |= {"id": np.array(0)}
    write(tmp_path, items, shard_size=int(rng.choice([20, 200, 2**30])))
    store = Store(tmp_path, io=str(rng.choice(["mmap", "pread"])))
    length, multiple, left = [None, 2, 6][rng.integers(3)], int(rng.choice([1, 4])), rng.random() < 0.5
    subset = rng.integers(0, len(items), 9)
    pads = {name: 1 if field.kind == "array" else None for name, field in store.fields.items()}
    options = {
        "length": length,
        "multiple": multiple,
        "side": "left" if left else "right",
        "truncate": True,
        "pad": pads,
    }
    reader = Items(store, items=subset, extras=["mask", "length", "index"], **options)
    indices = rng.integers(0, 9, rng.integers(1, 8)).tolist()
    chosen = [items[subset[index]] for index in indices]

    wanted = {"index": subset[indices]}
    for name, field in store.fields.items():
        if field.kind != "array":
            wanted[name] = [item.get(name) for item in chosen]
        elif not field.shape:
            wanted[name] = np.stack([item.get(name, np.ones((), field.dtype)) for item in chosen])
            wanted[f"{name}.mask"] = np.array([name in item for item in chosen])
            wanted[f"{name}.length"] = wanted[f"{name}.mask"].astype(int)
        else:
            nothing = np.zeros((0,) * len(field.shape), field.dtype)
            time = field.shape.index(None) if None in field.shape else 0
            arrays = [item.get(name, nothing).swapaxes(0, time)[:length] for item in chosen]  # with time first
            shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
            for axis, size in enumerate(field.shape):
                shape[{0: time, time: 0}.get(axis, axis)] = size or shape[{0: time, time: 0}.get(axis, axis)]
            shape[0] = -(-(length or shape[0]) // multiple) * multiple
            axes = 1 if field.shape.count(None) < 2 else len(shape) - len(field.row_shape)
            masks = padded([np.ones(a.shape[:axes], bool) for a in arrays], shape[:axes], False, left)
            wanted[name] = padded(arrays, shape, 1, left).swapaxes(1, 1 + time)
            wanted[f"{name}.mask"] = masks.swapaxes(1, 1 + time) if axes > 1 else masks
            wanted[f"{name}.length"] = np.array([len(array) for array in arrays])
    assert_reads(reader, indices, wanted)
    assert_same(plain(pickle.loads(pickle.dumps(reader))[indices]), wanted)
    assert_same(
        [plain(b) for b in Loader(reader, 2, shuffle=False)], [plain(reader[i : i + 2]) for i in range(0, 9, 2)]
    )


@pytest.fixture
def store(tmp_path):
    with Writer(tmp_path / "set") as writer:
        for name, numbers in (("a", (0, 1)), ("b", (2,)), ("c", (3, 4))):
            writer.part(name)
            for n in numbers:
                half = np.full(n, 0.1, ml_dtypes.bfloat16)
                writer.add({"tokens": np.arange(n) * 100, "half": half, "n": n, "text": "x" * n, "odd": n % 2 or None})
    return Store(tmp_path / "set")


def test_a_sample_is_unpadded(store):
    sample = Items(store, fields=["tokens", "n", "text"], length=9)[-2]
    assert_same(plain(sample), {"tokens": np.array([0, 100, 200]), "n": np.array(3), "text": "xxx"})


@pytest.mark.parametrize(
    ("field", "dtype", "pad", "wanted"),
    [
        ("tokens", torch.int32, -100, [[0, -100], [0, 100]]),
        ("tokens", "int16", -1, [[0, -1], [0, 100]]),
        ("tokens", np.float32, 0.5, [[0, 0.5], [0, 100]]),
        ("tokens", bool, True, [[False, True], [False, True]]),
        ("half", torch.float32, -11.5129, [[0.10009765625, -11.5129], [0.10009765625] * 2]),
    ],
)
def test_casts_and_pad_values_that_the_stored_type_lacks(store, field, dtype, pad, wanted):
    reader = Items(store, fields=field, dtype={field: dtype}, pad={field: pad}, rename={field: "x"})
    assert_reads(reader, [1, 2], {"x": np.array(wanted, reader.outputs["x"].dtype)})


def test_a_cast_never_wraps(store):
    with pytest.raises(ShardsetError, match="int8 can't hold the value 200"):
        Items(store, fields="tokens", dtype="int8")[[3]]


def test_a_cast_never_overflows_a_float(tmp_path):
    reader = Items(write(tmp_path, [{"x": np.float32(x)} for x in (np.inf, 7e4)]), dtype=torch.float16, bare=True)
    assert reader[0].isinf()
    with pytest.raises(ShardsetError, match="float16 can't hold the value 70000"):
        reader[1]


def test_an_absent_value_needs_a_pad_value(store):
    for read in (lambda reader: reader[[1, 2]], lambda reader: reader[2]):
        with pytest.raises(ShardsetError, match="item 2 has no value for 'odd'"):
            read(Items(store))


def test_a_long_item_is_refused_before_the_first_batch(store):
    with pytest.raises(ShardsetError, match=r"item 4 has a length of 4 in 'tokens'.*truncate=True"):
        Items(store, length=3)
    assert len(Items(store, length=3, parts=["a", "b"])) == 3


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ({"parts": ["c", "a"]}, [3, 4, 0, 1]),
        ({"parts": 1}, [2]),
        ({"items": slice(1, None, 2)}, [1, 3]),
        ({"items": range(2, 4)}, [2, 3]),
        ({"items": [4, 2, 0], "parts": ["a", "c"]}, [4, 0]),
        ({"items": np.arange(5) > 2}, [3, 4]),
        ({"items": []}, []),
    ],
)
def test_subsets(store, options, numbers):
    batch = Items(store, fields=["n", "tokens", "text"], extras="index", **options)[:]
    assert batch["n"].tolist() == batch["index"].tolist() == numbers


def test_split_is_seeded_and_disjoint(store):
    reader = Items(store, fields="n", bare=True)
    halves = [[part[:].tolist() for part in reader.split(0.4, seed=seed)] for seed in (0, 0, 1, 2, 3)]
    assert halves[0] == halves[1] and any(other != halves[0] for other in halves)
    assert all(sorted(train + valid) == list(range(5)) and len(valid) == 2 for train, valid in halves)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": "token"}, "Did you mean 'tokens'"),
        ({"feilds": "tokens"}, "Did you mean 'fields'"),
        ({"lenght": 4}, "Did you mean 'length'"),
        ({"pad": {"token": 1}}, "Did you mean 'tokens'"),
        ({"extras": ["masks"]}, "Did you mean 'mask'"),
        ({"side": "lift"}, "Did you mean 'left'"),
        ({"rename": {"n": "tokens"}}, "Two keys"),
        ({"rename": {"n": "index"}, "extras": "index"}, "Two keys"),
        ({"pad": {"tokens": 0.5}}, "can't hold"),
        ({"dtype": {"text": "int64"}}, "can't be cast"),
        ({"parts": "d"}, "Choose from 'a'"),
        ({"items": [5]}, "there are 5"),
        ({"length": 0}, "at least 1"),
        ({"bare": True}, "single key"),
        ({"truncate": "no"}, "True or False"),
        ({"items": [0, 1, 1, 0, 1]}, "pass it as bools"),
        ({"parts": True}, "names True"),
        ({"rename": {"n": 3}}, "new names"),
        ({"rename": ["n"]}, "new names"),
        ({"fields": 3}, "no field 3"),
        ({"pad": "0"}, "must be a number"),
    ],
)
def test_bad_options_are_named(store, options, message):
    with pytest.raises(UsageError, match=message):
        Items(store, **options)


@pytest.mark.parametrize("index", [5, -6, [0, 5]])
def test_indices_past_the_end(store, index):
    with pytest.raises(IndexError):
        Items(store)[index]


def test_an_empty_dataset_has_no_batches(tmp_path):
    reader = Items(write(tmp_path, [], fields={"x": "int64"}))
    assert list(reader) == list(Loader(reader, 4)) == []


def test_sides_and_truncation_by_field(tmp_path):
    items = [
        {"prompt": np.arange(1, n), "answer": np.arange(1, n), "mel": np.tile(np.arange(1, n), (2, 1))} for n in (3, 6)
    ]
    store = write(tmp_path, items)
    reader = Items(store, length=3, side={"prompt": "left"}, truncate={"prompt": "left", "answer": True, "mel": "left"})
    wanted = {
        "prompt": [[0, 1, 2], [3, 4, 5]],
        "answer": [[1, 2, 0], [1, 2, 3]],
        "mel": [[[1, 2, 0]] * 2, [[3, 4, 5]] * 2],
    }
    assert_reads(reader, [0, 1], {key: np.array(value) for key, value in wanted.items()})
    assert Items(store, length=3, truncate="left")[1]["answer"].tolist() == [3, 4, 5]
    with pytest.raises(ShardsetError, match="length of 5 in 'answer'"):
        Items(store, length=3, truncate={"prompt": True})
    with pytest.raises(UsageError, match="'answer', which has no length="):
        Items(store, length={"prompt": 9}, truncate={"answer": True})
    with pytest.raises(UsageError, match='"left" or "right", not'):
        Items(store, truncate="no")


@pytest.mark.parametrize("name", ["attention_mask", "labels"])
def test_a_side_for_the_tokens_alone_does_not_move_them_away_from_their_mask(tmp_path, name):
    store = write(tmp_path, [{"t": [5] * n, name: [1] * n} for n in (1, 2)])
    with pytest.raises(UsageError, match=f"but not '{name}'"):
        Items(store, side={"t": "left"})
    assert Items(store, side={"t": "left", name: "left"})[:][name][0, 1] == 1
