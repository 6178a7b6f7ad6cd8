"""The values that belong to no item keep their types, and `verify` sees it when they don't."""

import pickle

import h5py
import numpy as np
import pytest
import torch
from support.conversions import assert_items, converted

from shardset.converters import convert, verify
from shardset.converters.items import metadata
from shardset.format import ShardsetError

X = np.ones((3, 2), "f4")


def save_beside_columns(old, value):
    (old / "a.pkl").write_bytes(pickle.dumps({"x": X, "v": value}))


def save_as_hdf5_attribute(old, value):
    with h5py.File(old / "a.h5", "w") as file:
        file["x"], file.attrs["v"] = X, value


def save_in_sidecar(old, value):
    save_as_hdf5_attribute(old, 0)
    (old / "a.meta").write_bytes(pickle.dumps({"stats": {"v": value}}))


def save_as_tensor_attribute(old, value):
    tensor = torch.from_numpy(X)
    tensor.v = torch.from_numpy(np.array(value))
    torch.save(tensor, old / "a.pt")


PLACES = {
    save_beside_columns: lambda nest: nest["values"]["v"],
    save_as_hdf5_attribute: lambda nest: nest["v"],
    save_in_sidecar: lambda nest: nest["stats"]["v"],
    save_as_tensor_attribute: lambda nest: nest["v"],
}


@pytest.mark.parametrize("save", PLACES)
def test_a_number_keeps_its_type(old, new, save, monkeypatch):
    save(old, np.float16(1.5))
    found = converted(old, new).parts[0].metadata
    assert (PLACES[save](found), PLACES[save](found["dtypes"])) == (1.5, "float16[]")
    save(old, np.float32(1.5))
    with pytest.raises(ShardsetError, match=r"float32.*float16"):
        verify(new)
    monkeypatch.setattr(metadata, "dtypes_in", lambda *_: None)
    convert(old, new, overwrite=True, workers=1)
    with pytest.raises(ShardsetError, match="another value or type"):
        verify(new, workers=1)


@pytest.mark.parametrize(
    ("value", "stored", "dtypes"),
    [
        (np.int64(3), 3, None),
        ("NaN", "NaN", None),
        (np.nan, "NaN", "float64[]"),
        (np.complex64(1j), {"real": 0, "imag": 1}, "complex64[]"),
        ([1, np.uint8(2)], [1, 2], [None, "uint8[]"]),
        ([{"a": np.zeros((0, 5), "i2"), "b": 1}], [{"a": [], "b": 1}], [{"a": "int16[0, 5]"}]),
        ([{"$bytes": np.float32([np.inf])}], [{"$dict": {"$bytes": ["Infinity"]}}], [{"$bytes": "float32[1]"}]),
    ],
)
def test_only_what_json_does_not_show_is_recorded(old, new, value, stored, dtypes):
    save_beside_columns(old, value)
    expected = {"values": {"v": stored}} | ({"dtypes": {"values": {"v": dtypes}}} if dtypes else {})
    assert converted(old, new).parts[0].metadata == expected


def test_attributes_with_names_that_are_taken_or_without_a_value(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file["x"], file["none"] = X, h5py.Empty("f4")
        file.create_group("group")
        file.attrs.update({"dtypes": np.int8([1]), "values": 2, "x@unit": 3})
        file["x"].attrs["unit"] = 4
        file.attrs.create("pet", 1, dtype=h5py.enum_dtype({"cat": 0, "dog": 1}, basetype="i8"))
    assert converted(old, new).parts[0].metadata == {
        "values": {"none": None, "group": {}},
        "@values": 2,
        "dtypes": {"dtypes": "int8[1]"},
        "@dtypes": [1],
        "x@unit": 3,
        "@x@unit": 4,
        "pet": 1,
        "pet@enum": {"cat": 0, "dog": 1},
    }


def test_a_reference_keeps_its_target(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file["x"], file["axes/t"] = X, np.arange(3)
        file["axes/t"].make_scale()
        file["x"].dims[0].attach_scale(file["axes/t"])
        file.attrs.update(top=file.ref, none=h5py.Reference(), rows=file["x"].regionref[1:3])
    found = converted(old, new).parts[0].metadata
    assert (found["top"], found["none"], found["x@DIMENSION_LIST"]) == ("/", None, [["/axes/t"], []])
    assert found["rows"] == {"dataset": "/x", "blocks": [[[1, 0], [2, 1]]]}
    with h5py.File(old / "a.h5", "a") as file:
        file.attrs["top"] = file["axes"].ref
    with pytest.raises(ShardsetError, match="'top'"):
        verify(new)


def test_items_that_refer_to_each_other(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file["0/a"], file["1/a"] = 5, 6
        file["0"].attrs["next"], file["1"].attrs["next"] = file["1/a"].ref, file["0"].ref
    assert_items(converted(old, new), [{"a": 5, "meta/@next": "/1/a"}, {"a": 6, "meta/@next": "/0"}])
