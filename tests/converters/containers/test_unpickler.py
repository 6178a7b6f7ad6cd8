"""The unpickler agrees with the standard one on data, and refuses everything else."""

import array
import collections
import datetime
import decimal
import os
import pathlib
import pickle
import pickletools

import numpy as np
import pytest
import torch
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.conversions import assert_items, converted, refused

from shardset.converters.containers.pickle.standins import NAMES
from shardset.converters.containers.pickle.unpickler import Unpickler

DTYPES = arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.boolean_dtypes() | arrays.unicode_string_dtypes()
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    LEAVES | ARRAYS | ARRAYS.map(lambda array: np.moveaxis(array, 0, -1) if array.ndim else array[()]),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def comparable(value):
    if isinstance(value, np.ndarray | np.generic):
        native = np.asarray(value).astype(value.dtype.newbyteorder("="))
        return value.item() if isinstance(value, np.str_) else (native.dtype, native.shape, native.tobytes())
    if isinstance(value, list | tuple):
        return type(value), [comparable(entry) for entry in value]
    if isinstance(value, dict):
        return {key: comparable(entry) for key, entry in value.items()}
    return bytes(value) if isinstance(value, bytes | memoryview) else (type(value), value)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(VALUES, st.integers(0, 5), st.booleans())
def test_agrees_with_the_standard_unpickler(value, protocol, optimized):
    data = pickle.dumps([value, value], protocol)
    data = pickletools.optimize(data) if optimized else data
    assert comparable(Unpickler(memoryview(data), NAMES).load()) == comparable(pickle.loads(data))


def test_ordered_and_default_dicts_are_dicts():
    data = pickle.dumps([collections.OrderedDict(a=1), collections.defaultdict(list, b=[2]), torch.Size([3])])
    assert Unpickler(memoryview(data), NAMES).load() == [{"a": 1}, {"b": [2]}, (3,)]


@pytest.mark.parametrize("protocol", range(6))
def test_pythons_own_containers_keys_and_times(old, new, protocol):
    pairs = {
        "set": ({7}, [7]),
        "frozen": (frozenset("a"), ["a"]),
        "deque": (collections.deque([1.5], 3), [1.5]),
        "range": (range(1, 3), [1, 2]),
        "bytes": (bytearray(b"\xff"), b"\xff"),
        "array": (array.array("h", [1, -2]), np.int16([1, -2])),
        "when": (datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone.utc), "2020-01-02 03:00:00+00:00"),
        "price": (decimal.Decimal("1.50"), "1.50"),
        "path": (pathlib.PurePosixPath("/a/b.wav"), "/a/b.wav"),
        "wait": (np.timedelta64(5, "ms"), "5ms"),
        "days": (np.array(["12000-01-01"], "M8[D]"), ["12000-01-01"]),
        "halves": ([np.float16(1), np.float16(2)], np.float16([1, 2])),
    }
    keyed = {
        "k": {(1, "a"): 1, None: 2, b"b": 3, 0.5: 4, 1j: 5},
        "c": collections.Counter("xx"),
        "r": np.ones(2, "i2,f4"),
    }
    (old / "a.pkl").write_bytes(pickle.dumps([{key: given for key, (given, _) in pairs.items()} | keyed], protocol))
    expected = {key: stored for key, (_, stored) in pairs.items()} | {
        "r/f0": np.ones(2, "i2"),
        "r/f1": np.ones(2, "f4"),
    }
    assert_items(
        converted(old, new), [expected | {"k/(1, 'a')": 1, "k/None": 2, "k/b": 3, "k/0.5": 4, "k/1j": 5, "c/x": 2}]
    )


@pytest.mark.parametrize(
    "data",
    [
        b"(lp0\n(dp1\nS'text'\np2\nS'caf\\xc3\\xa9'\np3\nsS'raw'\nS'\\xff'\nsS'n'\nL5L\nsa.",
        b"\x80\x02]q\x00}q\x01(U\x04textU\x05caf\xc3\xa9U\x03rawU\x01\xffU\x01nK\x05ua.",
    ],
)
def test_python_2_strings_are_text_where_they_can_be(old, new, data):
    (old / "a.pkl").write_bytes(data)
    assert_items(converted(old, new), [{"text": "café", "raw": b"\xff", "n": 5}])


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def in_storage(value):
    preamble = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    return pickle.dumps(Calls(torch.storage._load_from_bytes, preamble + pickle.dumps(value, 2)))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a_0.pkl", lambda value, path: path.write_bytes(pickle.dumps(value))),
        ("a_0.pkl", lambda value, path: path.write_bytes(pickle.dumps(value, 0))),
        ("a_0.pkl", lambda value, path: path.write_bytes(in_storage(value))),
        ("a.pkl.zst", lambda value, path: path.write_bytes(zstandard.compress(pickle.dumps([value])))),
        ("a.pt", torch.save),
        ("a.pt", lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False)),
    ],
)
def test_no_container_runs_code(old, new, name, write):
    write(Calls(os.mkdir, str(old / "ran")), old / name)
    refused(old, new, rf"{name}: the pickle uses '\w+.mkdir', which was not run")
    assert not (old / "ran").exists()


def test_an_empty_list_whose_memo_index_looks_like_appends(old, new):
    (old / "a.pkl").write_bytes(b"\x80\x02]qe.")
    assert len(converted(old, new)) == 0


@pytest.mark.parametrize("name", ["a.pkl", "a.npy"])
def test_object_arrays_are_refused(old, new, name):
    objects = np.array([Calls(os.mkdir, str(old / "ran"))])
    with (old / name).open("wb") as file:
        pickle.dump(objects, file) if name == "a.pkl" else np.save(file, objects)
    refused(old, new, "Python objects")
    assert not (old / "ran").exists()


def nested(depth, width, make=list):
    value = 1
    for _ in range(depth):
        value = make([value] * width)
    return {"a": value}


def view(offset, shape, strides, count=4):
    storage = torch.zeros(count)._typed_storage()
    return Calls(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(nested(40, 1)), "nested more than 32 deep"),
        (pickle.dumps(nested(20, 9)), "more than 1,000,000 entries"),
        (pickle.dumps(nested(20, 9, lambda values: dict(enumerate(values)))), "more than 4,096 fields"),
        (b"\x80\x04}\x94\x8c\x01ah\x00s.", "contain themselves"),
        (b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.", "nested more than 32 deep"),
        (b"\x80\x02](Ne\x85qe.", "ends as something else"),
        (pickle.dumps({1: 0, "1": 0}), "two keys with the same name"),
        (pickle.dumps({"a/b": 0, "a": {"b": 0}}), "both become the field 'a/b'"),
        (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little") + b".", "cut short"),
        (b"\x80\x04Nr\xff\xff\xff\xffh\x07.", "damaged"),
        (pickle.dumps(view(1, (4,), (1,))), "needs 20 bytes, but its storage has 16"),
        (pickle.dumps(view(0, (4,), (1,), count=0)), "needs 16 bytes, but its storage has 0"),
        (pickle.dumps(view(3, (4,), (-9,))), "damaged"),
        (pickle.dumps(view(0, (2**40,), (0,))), "past the limit"),
        (pickle.dumps(view(0, (2**40, 0), (1, 1))), "past the limit"),
        (pickle.dumps(torch.ones(1, dtype=torch.complex64).conj()), "conjugated"),
        (pickle.dumps(Calls(np.zeros(1).__reduce_ex__(5)[0], bytes(8), "O", (1,), "C")), "damaged"),
        (pickle.dumps({"a": Calls(np.ndarray, (1,), "O", bytes(8))}), "damaged"),
        (pickle.dumps({"a": np.dtype}), "type function"),
        (pickle.dumps({"a": range(10**12)}), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hostile_pickles_are_refused(old, new, data, message):
    (old / "a.pkl").write_bytes(data)
    refused(old, new, f"a.pkl: .*{message}")
