"""What an item is, what kind a field has, and the limits on both."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
import zstandard
from support.conversions import assert_items, converted, refused

from shardset.converters import Source, convert, verify
from shardset.format import ShardsetError

X, Y = np.arange(3.0), np.arange(3)


def dump(path, value):
    path.write_bytes(pickle.dumps(value))


@pytest.mark.parametrize(
    "write",
    [
        lambda old, columns: np.savez(old / "a", **columns),
        lambda old, columns: safetensors.numpy.save_file(columns, old / "a.safetensors"),
        lambda old, columns: torch.save({k: torch.tensor(v) for k, v in columns.items()}, old / "a.pt"),
        lambda old, columns: dump(old / "a.pkl", columns),
        lambda old, columns: dump(old / "a.pkl", {name: column.tolist() for name, column in columns.items()}),
    ],
    ids=["npz", "safetensors", "torch", "pickle", "lists"],
)
def test_vectors_of_one_length_are_columns_unless_documents_are_asked_for(old, new, write):
    write(old, {"x": X, "y": Y})
    assert_items(converted(old, new), [{"x": x, "y": y} for x, y in zip(X, Y, strict=True)])
    documents = [{"x": X[:2], "y": Y[:2]}, {"x": X[2:], "y": Y[2:]}]
    assert_items(converted(old, new, split_after=1, overwrite=True), documents)


def test_columns_of_several_lengths_need_a_choice(old, new):
    np.savez(old / "a", x_train=np.ones((3, 2)), y_train=Y, x_test=np.ones((1, 2)), classes=["cat", "dog"])
    refused(old, new, "'x_train': 3, 'y_train': 3, 'x_test': 1.*--fields.*--from array-files")
    store = converted(old, new, fields=["x_train", "y_train"])
    assert_items(store, [{"x_train": np.ones(2), "y_train": y} for y in Y])
    assert store.parts[0].metadata == {"values": {"classes": ["cat", "dog"]}}


class Values(Source):
    """Gives one item at a time, where the built-in kinds give columns."""

    suffixes = (".pkl",)

    def read(self, piece):
        return pickle.loads(piece.path.read_bytes())


@pytest.mark.parametrize("way", ["one file", "files", "tasks", "items"])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("values", "described"),
    [
        ([1, 0.5], "float64[]"),
        ([[1], [0.5, 2], []], "float64[*]"),
        ([2, np.float32(0.5)], "float32[]"),
        ([2, 0.5, np.float64(1.5)], "float64[]"),
        ([np.int64(2), 0.5], "float64[]"),
        ([np.int8(-1), np.uint8(200)], "int16[]"),
        ([np.uint64(2**63), 1], "uint64[]"),
        ([[[np.float16(1)], [np.float16(2)]], []], "float16[*, *]"),
        ([2**53 + 1, np.float64(1)], "json"),
        ([1, 2**63], "uint64[]"),
        ([[[1, 2]], []], "int64[*, *]"),
        ([2**53 + 1, 0.5], "json"),
        ([-1, 2**63], "json"),
        ([[1, 2], [None, 3]], "json"),
        ([[[1], [2]], [[1], [2, 3]]], "json"),
        ([[], ["a"]], "json"),
        ([1, "a", True, [2]], "json"),
    ],
    ids=str,
)
def test_a_field_has_one_kind_whatever_the_order_and_the_cuts(old, new, values, described, step, way):
    entries = [{"v": value} for value in values[::step]]
    for number, run in enumerate([entries] if way in ("one file", "items") else [[entry] for entry in entries]):
        dump(old / f"part_{number}.pkl", run)
    store = converted(
        old, new, task_size=1 if way == "tasks" else None, kind=Values() if way == "items" else None, workers=1
    )
    assert store.fields["v"].describe() == described
    assert [item["v"] if described == "json" else item["v"].tolist() for item in store] == values[::step]


@pytest.mark.parametrize("values", [[2**24 + 1, np.float32(1)], [X, [0.5, None]], [Y, X]], ids=str)
def test_types_that_can_not_be_joined_exactly_name_the_cast(old, new, values):
    dump(old / "a.pkl", [{"v": value} for value in values])
    refused(old, new, "a.pkl: .*field 'v'.*--cast")


F4, F2 = np.float32(0.1), np.float16(2)


@pytest.mark.parametrize("kind", [None, Values()])
@pytest.mark.parametrize(
    ("value", "stored", "dtypes"),
    [
        (lambda n: [{"a": n, "b": np.int64(1)}], [{"a": float(F4), "b": 1}], [{"a": "float32[]"}]),
        (lambda n: [n, None], [float(F4), None], ["float32[]", None]),
        (lambda n: [[n], [1, F2]], [[float(F4)], [1, 2.0]], [["float32[]"], [None, "float16[]"]]),
        (lambda n: [n, 0.5], [float(F4), 0.5], ["float32[]", None]),
        (lambda n: n, float(F4), "float32[]"),
    ],
    ids=["records", "nulls", "uneven", "floats", "alone"],
)
def test_the_types_of_numpys_numbers_survive_and_are_verified(old, new, value, stored, dtypes, kind):
    dump(old / "a.pkl", [{"v": value(F4)}, {"v": value(float(F4))}])
    first = converted(old, new, kind=kind)[0]
    assert np.asarray(first["v"], object).tolist() == stored and first["v@dtypes"] == dtypes
    for numbers in ([float(F4), float(F4)], [F4, F4]):
        dump(old / "a.pkl", [{"v": value(number)} for number in numbers])
        with pytest.raises(ShardsetError, match="field 'v"):
            verify(new, kind=kind)


@pytest.mark.parametrize("other", [[[2.0]], [[np.float32(2)]], 2.0], ids=str)
def test_verify_sees_another_type_in_lists_of_numbers(old, new, other):
    dump(old / "a.pkl", [{"v": [[F2]] if type(other) is list else F2}])
    assert converted(old, new).fields["v"].dtype == np.float16
    dump(old / "a.pkl", [{"v": other}])
    with pytest.raises(ShardsetError, match="other types"):
        verify(new)


@pytest.mark.parametrize("task_size", [None, 1])
def test_an_empty_list_fits_arrays_of_any_rank(old, new, task_size):
    for number, boxes in enumerate([[], np.ones((2, 4), "f4"), []]):
        dump(old / f"part_{number}.pkl", [{"boxes": boxes}])
    none = {"boxes": np.ones((0, 0), "f4")}
    assert_items(converted(old, new, task_size=task_size, workers=1), [none, {"boxes": np.ones((2, 4), "f4")}, none])


def test_lists_of_complex_numbers(old, new):
    dump(old / "a.pkl", [{"v": [np.complex64(1j)], "w": [np.complex64(2), None]}])
    item = {"v": np.complex64([1j]), "w": [{"real": 2.0, "imag": 0.0}, None], "w@dtypes": ["complex64[]", None]}
    assert_items(converted(old, new), [item])


def test_a_key_may_be_named_like_the_types_of_another(old, new):
    dump(old / "a.pkl", [{"v": [1, None], "v@dtypes": "mine"}])
    assert converted(old, new)[0]["v@dtypes"] == "mine"
    dump(old / "a.pkl", [{"v": [F4, None], "v@dtypes": "mine"}])
    refused(old, new.with_name("other"), "'v@dtypes' is needed .*--rename")


@pytest.mark.parametrize(("wrap", "prefix"), [(lambda entries: {"v": entries}, "v/"), (tuple, "")])
def test_nulls_among_arrays_keep_their_places(old, new, wrap, prefix):
    dump(old / "a.pkl", [wrap([None, X, None, X]), wrap([X, None, None])])
    items = [{f"{prefix}1": X, f"{prefix}3": X}, {f"{prefix}0": X, f"{prefix}@length": 3}]
    assert_items(converted(old, new, fields=["v"] if prefix else None), items)
    for changed in ([X], [X, None], [X, None, None, None]):
        dump(old / "a.pkl", [wrap([None, X, None, X]), wrap(changed)])
        with pytest.raises(ShardsetError, match="@length"):
            verify(new)


def test_a_pickled_list_of_numpys_integers_is_a_stream(old, new):
    dump(old / "a.pkl", list(np.int16([5, 6, 7])))
    assert_items(converted(old, new), [{"sequence": np.int16([5, 6, 7])}])


def test_ordinary_files_that_expand_greatly_are_within_the_limits(old, new):
    torch.save({"mask": torch.ones(1, dtype=torch.bool).expand(70, 1 << 20), "ids": [[0] * 20_000] * 70}, old / "a.pt")
    assert converted(old, new).fields["mask"].shape == (1 << 20,)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("variable", "low", "value"),
    [
        ("SHARDSET_MAX_DEPTH", 32, nested(40)),
        ("SHARDSET_MAX_REPEATS", 1_000_000, {"a": [[0] * 1100] * 1100}),
        ("SHARDSET_MAX_EXPANDED_BYTES", 1000, {"a": np.zeros(1 << 20)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_says_how_to_raise_it(old, new, monkeypatch, variable, low, value):
    (old / "a.pkl.zst").write_bytes(zstandard.compress(pickle.dumps([value])))
    monkeypatch.setenv(variable, str(low))
    refused(old, new, f"a.pkl.zst: (?!.*damaged).*past the limit; to raise it, set .*{variable} above {low}")
    monkeypatch.setenv(variable, str(10**8))
    assert len(converted(old, new)) == 1


RECORDS = [{"s": {"a": None}}, {"s": None}, {"s": {"a": 1}}]
SAVERS = {
    "a.pkl": dump,
    "a.jsonl": lambda path, rows: path.write_text("\n".join(map(json.dumps, rows))),
    "a.parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_record_of_nulls_is_not_a_null(old, new, name):
    SAVERS[name](old / name, RECORDS)
    assert_items(converted(old, new), [{"s": {"a": None}}, {}, {"s/a": 1}])
    for changed in ([RECORDS[1], *RECORDS[1:]], [RECORDS[0], RECORDS[0], RECORDS[2]]):
        SAVERS[name](old / name, changed)
        with pytest.raises(ShardsetError, match="field 's'"):
            verify(new)


@pytest.mark.parametrize("name", SAVERS)
def test_an_empty_key_gets_a_name(old, new, name):
    SAVERS[name](old / name, [{"": 7, "a": 1}])
    assert_items(converted(old, new), [{"unnamed": 7, "a": 1}])


def test_a_key_that_is_always_null_is_named(old, new):
    dump(old / "a.pkl", [{"note": None, "s": None}, {"s": {"a": 1}}])
    assert "No item has a value for these, so they are no fields: note." in convert(old, new).datasets[0].notes


def test_a_dict_whose_keys_vary_can_stay_whole(old, new):
    items = [{"id": number, "counts": {f"word{number}": 1}} for number in range(4100)]
    dump(old / "a.pkl", items)
    refused(old, new, "--cast NAME=json")
    assert list(converted(old, new, cast={"counts": "json"})) == items


def test_an_array_of_text_alone_has_an_item_for_each(old, new):
    np.save(old / "a.npy", ["x", "yy"])
    assert_items(converted(old, new), [{"values": "x"}, {"values": "yy"}])


def test_equally_long_splits_in_one_file_are_not_paired_unasked(old, new):
    np.savez(old / "a", x_train=X, x_test=Y)
    refused(old, new, "several splits .*x_train, x_test.*--fields")
    assert len(converted(old, new, fields=["x_train", "x_test"])) == 3
    np.savez(old / "a", x=X, train_mask=Y > 0, test_mask=Y < 1)
    assert len(converted(old, new, overwrite=True)) == 3


def test_keys_that_may_name_items_are_pointed_out(old, new):
    np.savez(old / "a", **{f"utt{number}": X for number in range(9)})
    assert "If those keys name items" in convert(old, new).datasets[0].notes[0]
