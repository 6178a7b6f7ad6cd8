import hashlib
import json
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors
import torch
from support.datasets import ALL_DTYPES, assert_same, files_of, random_array, random_items, write

from shardset.format import ShardsetError, Store, UsageError, Writer, merge, resplit, system
from shardset.format.write import recorder, shards, writer


@pytest.fixture(params=["buffered", "direct"])
def small_buffers(request, monkeypatch):
    """Tiny thresholds take tiny data down the paths that large data takes."""
    monkeypatch.setattr(writer, "_BUFFER_BYTES", 700)
    if request.param == "direct":
        monkeypatch.setattr(recorder, "SMALL_BYTES", 16)
        monkeypatch.setattr(shards, "_PIECE_BYTES", 24)


@pytest.mark.parametrize("seed", range(60))
def test_any_items_read_back_bit_for_bit(tmp_path, seed, small_buffers):
    rng = np.random.default_rng(seed)
    items = random_items(rng)
    store = write(tmp_path, items, shard_size=int(rng.choice([20, 100, 2**30])))
    assert_same(list(store), items)
    assert_same(list(Store(tmp_path, io="pread")), items)
    for path, entry in store.manifest.files().items():
        content = (tmp_path / path).read_bytes()
        assert hashlib.sha256(content).hexdigest() == entry.sha256
        [(_, tensor)] = safetensors.deserialize(content)
        assert (tensor["dtype"], np.prod(tensor["shape"])) == (entry.dtype, entry.count)
    assert set(files_of(tmp_path)) == {"manifest.json", *store.manifest.files()}


@pytest.mark.parametrize("seed", range(40))
def test_merging_any_cut_gives_the_same_items(tmp_path, seed):
    rng = np.random.default_rng(seed)
    items = random_items(rng)
    cuts = [0, *sorted(rng.integers(0, len(items) + 1, 3)), len(items)]
    merge([write(tmp_path / str(n), items[cuts[n] : cuts[n + 1]]) for n in range(4)], tmp_path / "all")
    assert_same(list(Store(tmp_path / "all")), items)
    whole = write(tmp_path / "whole", items)
    assert {n: f.describe() for n, f in Store(tmp_path / "all").fields.items()} == {
        n: f.describe() for n, f in whole.fields.items()
    }


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_tensors_of_every_dtype_and_any_stride(tmp_path, dtype):
    array = random_array(np.random.default_rng(0), dtype, (4, 6))
    tensor = torch.frombuffer(bytearray(array.tobytes()), dtype=getattr(torch, dtype.name)).view(4, 6)
    store = write(tmp_path, [{"x": tensor.T}, {"x": array[::-1, ::2]}])
    assert_same(list(store), [{"x": array.T}, {"x": array[::-1, ::2]}])


def test_big_endian_arrays_keep_their_values(tmp_path, small_buffers):
    item = {"f": np.arange(9, dtype=">f4"), "i": np.arange(0, 9000, 1000, dtype=">i8")}
    assert_same(write(tmp_path, [item])[0], {"f": np.arange(9, dtype="f4"), "i": np.arange(9) * 1000})


def test_plain_python_values(tmp_path):
    items = [
        {"n": 3, "x": 0.5, "b": True, "ids": [], "words": [], "none": None},
        {"ids": [1, 2], "words": ["a"], "nest": [[1], [2, 3]], "map": {"k": np.int8(1)}},
    ]
    assert_same(
        list(write(tmp_path, items)),
        [
            {"n": np.array(3), "x": np.array(0.5), "b": np.array(True), "ids": np.zeros(0, int), "words": []},
            {"ids": np.array([1, 2]), "words": ["a"], "nest": [[1], [2, 3]], "map": {"k": 1}},
        ],
    )


def test_integers_start_narrow_and_widen_in_new_shards(tmp_path):
    with Writer(tmp_path) as out:
        for value in (200, 50_000, 3, -1, 2**40):
            out.extend({"x": np.array([value])})
    field = Store(tmp_path).fields["x"]
    assert [(s.dtype, s.count) for s in field.values.shards] == [("U8", 1), ("U16", 2), ("I32", 1), ("I64", 1)]
    assert_same(Store(tmp_path).rows("x"), np.array([200, 50_000, 3, -1, 2**40]))


def test_a_list_of_integers_stays_integers(tmp_path):
    item = write(tmp_path, [{"big": [np.uint64(2**63 + 1), 1], "small": [np.uint64(3), -1], "real": [1.0, 2]}])[0]
    assert_same(item, {"big": np.array([2**63 + 1, 1], "u8"), "small": np.array([3, -1]), "real": np.array([1.0, 2.0])})


def test_an_extend_of_no_items_says_nothing_about_later_rows(tmp_path):
    with Writer(tmp_path, shard_size=40) as out:
        out.extend({"x": np.zeros((0, 0)), "y": np.zeros((0, 3))}, lengths={"x": [], "y": []})
        out.add({"x": np.ones((9, 4))})
    assert [field.shape for field in Store(tmp_path).fields.values()] == [(9, 4), (None, 3)]


def test_differing_integer_types_widen(tmp_path):
    store = write(tmp_path, [{"x": np.uint8(200)}, {"x": np.int8(-3)}])
    assert_same(store.rows("x"), np.array([200, -3], np.int16))


def test_extend_equals_add(tmp_path, small_buffers):
    flat, lengths, fixed = np.arange(20.0).reshape(10, 2), [3, 0, 7], np.arange(12).reshape(3, 2, 2)
    with Writer(tmp_path / "a", shard_size=48) as out:
        out.add({"late": 1})
        out.extend({"x": flat, "fixed": fixed, "n": np.arange(3), "t": ["a", None, "c"]}, lengths={"x": lengths})
    columns = zip(np.split(flat, [3, 3]), fixed, range(3), ["a", None, "c"], strict=True)
    added = write(tmp_path / "b", [{"late": 1}, *({"x": x, "fixed": f, "n": n, "t": t} for x, f, n, t in columns)])
    assert_same(list(Store(tmp_path / "a")), list(added))
    assert Store(tmp_path / "a").lengths("x").tolist() == [0, 3, 0, 7]


def test_an_item_that_is_not_a_dict_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not ndarray"), Writer(tmp_path) as out:
        out.add(np.zeros(3))


@pytest.mark.parametrize("values", [[None, "é", "", None], [b"\0", None, b""], ["", ""]])
@pytest.mark.parametrize("declared", [False, True])
def test_extend_takes_lists_of_strings_as_add_would(tmp_path, values, declared):
    fields = {"x": "json"} if declared and str in map(type, values) else None
    with Writer(tmp_path / "a", fields=fields) as out:
        out.extend({"x": values})
        out.extend({"x": values})
    added = write(tmp_path / "b", [{"x": value} for value in values * 2], fields=fields)
    assert Store(tmp_path / "a").manifest == added.manifest


def test_a_value_is_copied_before_the_caller_reuses_its_buffer(tmp_path):
    buffer = np.zeros(3)
    with Writer(tmp_path) as out:
        for value in range(3):
            buffer[:] = value
            out.add({"x": buffer})
    assert Store(tmp_path).rows("x").tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_fields_with_the_same_lengths_share_their_offsets(tmp_path):
    store = write(tmp_path, [{"a": np.zeros((n, 2)), "b": np.arange(n), "c": np.arange(n + 1)} for n in (1, 4)])
    assert store.fields["a"].offsets is store.fields["b"].offsets is not store.fields["c"].offsets
    assert len(list(tmp_path.glob("index/offsets-*"))) == 2


def test_declared_fields_cast_and_outlive_an_empty_dataset(tmp_path):
    fields = {"x": torch.bfloat16, "any": "json"}
    store = write(tmp_path / "a", [{"x": [1.001], "any": 1}, {"x": [2], "any": "two"}], fields=fields)
    assert_same(store.rows("x"), np.array([1, 2], ml_dtypes.bfloat16))
    assert [item["any"] for item in store] == [1, "two"]
    assert write(tmp_path / "b", [], fields=fields).fields["x"].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("first", "second", "fields", "message"),
    [
        (np.zeros(2, "f4"), np.zeros(2, "f2"), None, "--cast"),
        (np.uint64(1), -1, None, "--cast"),
        (np.zeros(2), np.zeros((2, 2)), None, "one rank"),
        ("text", 3, None, "one kind"),
        (1, 300, {"x": "uint8"}, "can't hold the value 300"),
        (1, -1, {"x": "uint64"}, "can't hold the value -1"),
        (1, 0.5, {"x": "int64"}, "can't hold the value 0.5"),
        (1, 2.0**63, {"x": "int64"}, "can't hold"),
        (1, 1e9, {"x": "float16"}, "can't hold"),
        (1, 2, {"x": "bool"}, "can't hold"),
        ([0.5], [2**60 + 1, 0.5], None, "exactly"),
        ([0.5], [np.uint64(2**63 + 1), -1], None, "exactly"),
        ([[1]], [np.ma.masked_array([1], [True])], None, "mask"),
        ({"a": 1}, {1: 1}, None, "not a string"),
        ({"a": 1}, {"a": float("nan")}, None, "JSON"),
        ("a", "\ud800", None, "Unicode"),
        (1, object(), None, "type object"),
        ([1], np.ma.masked_array([1], [True]), None, "mask"),
    ],
)
def test_a_refused_item_is_named_and_leaves_no_trace(tmp_path, first, second, fields, message):
    with Writer(tmp_path, fields=fields) as out:
        out.add({"n": 0, "x": first})
        with pytest.raises(ShardsetError, match=f"item 1, field 'x'.*{message}"):
            out.add({"n": 1, "x": second})
        out.add({"n": 2, "x": first})
    assert Store(tmp_path).rows("n").tolist() == [0, 2]


@pytest.mark.parametrize(
    ("values", "lengths", "message"),
    [
        ({"x": np.zeros(5)}, {"x": [2, 2]}, "add up to 4, but there are 5"),
        ({"x": np.zeros(1)}, {"x": [2, -1]}, "counts"),
        ({"x": np.zeros(2), "y": np.zeros(3)}, {}, "different numbers of items"),
        ({"tokens": np.zeros(2)}, {"token": [2]}, "Did you mean 'tokens'"),
        ({"x": 3}, {}, "first axis"),
    ],
)
def test_extend_refuses_counts_that_disagree(tmp_path, values, lengths, message):
    with pytest.raises(ShardsetError, match=message), Writer(tmp_path) as out:
        out.extend(values, lengths=lengths)


def test_parts_attachments_and_metadata_survive_a_merge(tmp_path):
    for name in "ab":
        with Writer(tmp_path / name, metadata={"same": 1, "rank": name}) as out:
            out.part(name, {"k": (1, 2)})
            out.add({"../odd name": 1})
            out.attach(b"{}", "same.json")
            out.attach(name.encode(), "../differs")
    merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")
    store = Store(tmp_path / "all")
    assert [(p.name, p.start, p.stop, p.metadata) for p in store.parts] == [
        ("a", 0, 1, {"k": [1, 2]}),
        ("b", 1, 2, {"k": [1, 2]}),
    ]
    assert store.metadata == {"same": 1, "rank": ["a", "b"]}
    attached = {name: path.read_bytes() for name, path in store.attachments.items()}
    assert attached == {"same.json": b"{}", "../differs": b"a", "1/../differs": b"b"}
    assert all(file.stat().st_nlink == 2 for file in (tmp_path / "all/shards").iterdir())


def test_merge_names_the_dataset_that_disagrees(tmp_path):
    stores = [write(tmp_path / code, [{"x": np.zeros(1, code)}]) for code in ("f4", "f8")]
    with pytest.raises(ShardsetError, match=r"f8: field 'x'.*--cast"):
        merge(stores, tmp_path / "all")
    assert not (tmp_path / "all").exists()


def test_merge_can_append_to_one_of_its_sources(tmp_path):
    stores = [write(tmp_path / str(n), [{"x": [n] * n}]) for n in (1, 2)]
    merge(stores, tmp_path / "1", overwrite=True)
    assert Store(tmp_path / "1").rows("x").tolist() == [1, 2, 2]


def test_resplit_changes_the_index_alone(tmp_path):
    store = write(tmp_path / "a", [{"x": np.arange(4)}, {"x": np.arange(4, 6)}])
    resplit(store, tmp_path / "b", lengths={"x": [np.array([1]), np.array([4, 1])]})
    assert [item["x"].tolist() for item in Store(tmp_path / "b")] == [[0], [1, 2, 3, 4], [5]]
    assert files_of(tmp_path / "a/shards") == files_of(tmp_path / "b/shards")
    with pytest.raises(ShardsetError, match="6 rows"):
        resplit(store, tmp_path / "c", lengths={"x": [np.array([5])]})


def test_store_indexing_and_messages(tmp_path):
    store = write(tmp_path / "set", [{"tokens": [1, 2]}, {"tokens": [3]}])
    assert store[-1]["tokens"].tolist() == [3]
    assert "'tokens': int64[*]" in repr(store)
    for read in (lambda: store[2], lambda: store[-3], lambda: store.rows("tokens", 1, 4)):
        with pytest.raises(IndexError):
            read()
    with pytest.raises(UsageError, match="Did you mean 'tokens'"):
        store.lengths("token")
    with pytest.raises(ShardsetError, match="holds these: set"):
        Store(tmp_path)


def test_a_pickled_store_never_sees_an_overwrite(tmp_path):
    store = write(tmp_path, [{"x": 1}])
    frozen = pickle.dumps(store)
    assert store[0]["x"] == 1
    write(tmp_path, [{"x": 2}], overwrite=True)
    assert store[0]["x"] == 1
    with pytest.raises(ShardsetError, match="overwritten"):
        pickle.loads(frozen)[0]


def test_shards_past_the_map_budget_are_read_with_pread(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "map_budget", lambda: 0)
    monkeypatch.setattr(system, "map_file", None)
    assert write(tmp_path, [{"x": np.arange(9)}], shard_size=2).rows("x").tolist() == list(range(9))


def test_many_fields_and_shards_need_few_descriptors_and_no_torch(tmp_path):
    script = """if True:
        import json, resource, sys
        from shardset.format import Store, Writer
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        with Writer(sys.argv[1], shard_size=1) as writer:
            writer.add({f"f{n}": [n, n] for n in range(60)})
        total = sum(int(value.sum()) for value in Store(sys.argv[1])[0].values())
        print(json.dumps([total, "torch" in sys.modules, "numba" in sys.modules]))
    """
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path])) == [3540, False, False]
