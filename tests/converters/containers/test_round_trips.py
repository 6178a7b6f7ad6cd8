"""Random trees, written by each format's own library, come back from the dataset as that library reads them."""

import datetime
import gzip
import json
import math
import pickle
import random

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
import safetensors.numpy
import torch
import zstandard
from support.conversions import converted

from shardset.converters import from_json

SEEDS = pytest.mark.parametrize("seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 25))])
DTYPES = ["u1", "i2", "i4", "i8", "f2", "f4", "f8", "?"]


def array(rng, dtype, shape):
    return np.array([rng.randrange(100) for _ in range(math.prod(shape))]).reshape(shape).astype(dtype)


def array_columns(rng, rows):
    """One has rows of its own, so that no container takes them for streams."""
    shapes = [(2,), *(tuple(rng.choices(range(4), k=rng.randrange(4))) for _ in range(rng.randrange(4)))]
    return {f"c{n}": array(rng, rng.choice(DTYPES), (rows, *shape)) for n, shape in enumerate(shapes)}


def maker(rng, leaves, depth=0):
    """A function that gives random values of one random type: a leaf, or lists and dicts of such, with nulls."""
    choice, nulls = rng.random() if depth < 3 else 0, rng.choice([0, 0, 0.3])
    if choice < 0.5:
        make = rng.choice(leaves)
    elif choice < 0.8:
        inner, size = maker(rng, leaves, depth + 1), rng.choice([None, 2])

        def make(rng):
            return [inner(rng) for _ in range(size or rng.randrange(4))]
    else:
        members = {key: maker(rng, leaves, depth + 1) for key in rng.sample(["a", "é", "$bytes"], rng.randint(1, 2))}

        def make(rng):
            return {key: member(rng) for key, member in members.items()}

    return lambda rng: None if rng.random() < nulls else make(rng)


def one_of(*values):
    return lambda rng: rng.choice(values)


TYPED = [one_of(0, -3, 70_000), one_of(0.5, -0.0, math.inf, math.nan), one_of(True, False), one_of("", "é\n", "x")]
MIXED = [
    one_of(1, 2.5),
    one_of(1, "a", True),
    one_of(2**53 + 1, 0.5),
    one_of(2**63, 1),
    one_of(2**70, -1),
    one_of({}, 1),
    one_of("a", "half \ud83d"),
]
BYTES = [one_of(b"", b"\xff\0")]


def records(rng, leaves):
    makers = {f"c{n}": maker(rng, leaves) for n in range(rng.randint(2, 6))}
    return [{"n": n} | {name: make(rng) for name, make in makers.items()} for n in range(rng.randint(2, 30))]


def flattened(value, prefix=""):
    """A record stays whole unless some member has a value."""
    result = {}
    for key, child in value.items():
        if isinstance(child, dict) and any(member is not None for member in child.values()):
            result |= flattened(child, f"{prefix}{key}/")
        elif child is not None:
            result[prefix + key] = child
    return result


def comparable(value):
    """Equal only for the same values, where a whole float may stand for an integer."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: comparable(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [comparable(entry) for entry in value]
    whole = isinstance(value, float) and value.is_integer() and repr(value) != "-0.0"
    return repr(int(value) if whole else value)


def assert_records(store, expected):
    assert len(store) == len(expected)
    for item, record in zip(store, expected, strict=True):
        assert comparable({name: from_json(value) for name, value in item.items()}) == comparable(flattened(record))


def assert_columns(store, expected):
    assert store.fields.keys() == expected.keys()
    for name, column in expected.items():
        found, column = np.stack([item[name] for item in store]), np.asarray(column)
        assert (found.dtype, found.shape, found.tobytes()) == (column.dtype, column.shape, column.tobytes()), name


def through_npz(rng, folder, columns):
    rng.choice([np.savez, np.savez_compressed])(
        folder / "a.npz", **{k: np.asfortranarray(v) for k, v in columns.items()}
    )
    with np.load(folder / "a.npz") as file:
        return dict(file)


def through_npy(rng, folder, columns):
    table = np.zeros(len(columns["c0"]), [(f"歌{name}", v.dtype, v.shape[1:]) for name, v in columns.items()])
    for name, column in columns.items():
        table[f"歌{name}"] = column
    with (folder / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, table, (3, 0))
    return {name: np.load(folder / "a.npy")[name] for name in table.dtype.names}


def through_safetensors(rng, folder, columns):
    safetensors.numpy.save_file(columns, folder / "a.safetensors")
    return safetensors.numpy.load_file(folder / "a.safetensors")


def through_hdf5(rng, folder, columns):
    with h5py.File(folder / "a.h5", "w", libver=rng.choice(["earliest", "latest"])) as file:
        for name, column in columns.items():
            packing = rng.choice([{}, {"compression": "gzip"}, {"compression": "lzf"}, hdf5plugin.Zstd()])
            file.create_dataset(f"group/{name}", data=column, **(packing if column.size else {}))
    with h5py.File(folder / "a.h5") as file:
        return {f"group/{name}": dataset[()] for name, dataset in file["group"].items()}


def through_torch(rng, folder, columns):
    tensors = {"x": {name: torch.from_numpy(column) for name, column in columns.items()}}
    torch.save(tensors, folder / "a.pt", _use_new_zipfile_serialization=rng.random() < 0.5)
    return flattened(torch.load(folder / "a.pt", weights_only=False))


def through_pickle(rng, folder, columns):
    (folder / "a.pkl").write_bytes(pickle.dumps(columns, rng.randrange(6)))
    return pickle.loads((folder / "a.pkl").read_bytes())


@SEEDS
@pytest.mark.parametrize(
    "through", [through_npz, through_npy, through_safetensors, through_hdf5, through_torch, through_pickle]
)
def test_columns_of_arrays(old, new, through, seed):
    rng = random.Random(seed)
    expected = through(rng, old, array_columns(rng, rng.randint(1, 9)))
    assert_columns(converted(old, new, task_size=rng.choice([None, 2000]), workers=1), expected)


@SEEDS
def test_hdf5_groups(old, new, seed):
    rng = random.Random(seed)
    types = {name: (rng.choice(DTYPES), rng.randrange(3)) for name in ("a", "b/c", "b/d")}
    with h5py.File(old / "a.h5", "w") as file:
        for number in range(6):
            file[f"{number}/text"] = rng.choice(["", "é"])
            for name in rng.sample(list(types), 2):
                file[f"{number}/{name}"] = array(rng, types[name][0], rng.choices(range(3), k=types[name][1]))
        groups = [file[str(number)] for number in range(6)]
        expected = [
            {"text": g["text"].asstr()[()]} | {name: g[name][()] for name in types if name in g} for g in groups
        ]
    assert_records(converted(old, new), expected)


@SEEDS
@pytest.mark.parametrize("as_columns", [False, True])
@pytest.mark.parametrize("name", ["a.pkl", "a.pt", "a.pkl.zst"])
def test_python_values(old, new, name, as_columns, seed):
    rng = random.Random(seed)
    rows = records(rng, TYPED + MIXED + BYTES)
    value = {key: [row[key] for row in rows] for key in rows[0]} if as_columns else rows
    if name == "a.pt":
        torch.save(value, old / name)
    else:
        data = pickle.dumps(value, rng.randrange(6))
        (old / name).write_bytes(zstandard.compress(data) if name.endswith("zst") else data)
    assert_records(converted(old, new), rows)


@SEEDS
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".zst", zstandard.compress)])
def test_json_lines(old, new, suffix, pack, seed):
    rng = random.Random(seed)
    lines = [json.dumps(row, ensure_ascii=rng.random() < 0.5) for row in records(rng, TYPED + MIXED)]
    (old / f"a.jsonl{suffix}").write_bytes(pack("\n".join(lines).encode(errors="backslashreplace")))
    task_size = (old / f"a.jsonl{suffix}").stat().st_size // rng.choice([1, 3])
    assert_records(converted(old, new, task_size=task_size, workers=1), list(map(json.loads, lines)))


@SEEDS
@pytest.mark.parametrize("form", ["parquet", "arrow"])
def test_arrow_tables(old, new, form, seed):
    rng = random.Random(seed)
    rows = [row | {"p": rng.choice([1, 2]), "q": rng.choice(["x y", "7", None])} for row in records(rng, TYPED + BYTES)]
    table = pa.Table.from_pylist([*rows, rows[0] | {"q": "z"}])
    options = {"partitioning": rng.choice([None, ["p"], ["p", "q"]]), "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, old, format=form, max_rows_per_group=4, **options)
    expected = pyarrow.dataset.dataset(old, format=form, partitioning="hive").to_table().to_pylist()
    assert_records(converted(old, new, task_size=rng.choice([None, 3000]), workers=1), expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_what_datasets_saves(old, new, seed, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets, rng = pytest.importorskip("datasets"), random.Random(seed)
    rows = [row | {"label": rng.randrange(2), "grid": [[n, 1], [2, 3]]} for n, row in enumerate(records(rng, TYPED))]
    split = datasets.Dataset.from_list(rows).cast_column("label", datasets.ClassLabel(names=["cat", "dog"]))
    split = split.cast_column("grid", datasets.Array2D((2, 2), "int16")).shuffle(seed)
    datasets.DatasetDict(train=split).save_to_disk(old, num_shards={"train": 2})
    store = converted(old, new)
    assert_records(store, list(datasets.load_from_disk(old)["train"]))
    assert store.fields["grid"].describe() == "int16[2, 2]" and "dog" in store.parts[0].metadata["huggingface"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_what_pandas_saves(old, new, seed):
    pandas, rng = pytest.importorskip("pandas"), random.Random(seed)
    count, day = rng.randint(4, 20), datetime.datetime(2024, 2, 28)
    columns = {
        "score": [rng.random() for _ in range(count)],
        "maybe": pandas.array([rng.choice([1, None]) for _ in range(count)], "Int16"),
        "size": pandas.Categorical(rng.choices(["S", "L"], k=count), ["S", "M", "L"], ordered=True),
        "when": [day + datetime.timedelta(hours=rng.randrange(99)) for _ in range(count)],
        "wait": pandas.to_timedelta([rng.randrange(99) for _ in range(count)], "ms"),
        "ids": [list(range(rng.randrange(4))) for _ in range(count)],
        "fold": rng.choices([0, 1], k=count),
    }
    frame = pandas.DataFrame(columns, pandas.Index([f"r{n}" for n in range(count)], name="row"))
    frame.to_parquet(old, partition_cols=["fold"])
    store, expected = converted(old, new), pandas.read_parquet(old).reset_index().to_dict("records")
    for item, row in zip(store, expected, strict=True):
        assert pandas.Timestamp(item.pop("when")) == row.pop("when")
        assert pandas.Timedelta(item.pop("wait")) == row.pop("wait")
        assert comparable(item) == comparable(flattened(row))
    assert store.parts[0].metadata["categories"] == {"size": ["S", "M", "L"]}
