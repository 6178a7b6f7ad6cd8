import pickle

import h5py
import hdf5plugin
import numpy as np
import pytest
from support.conversions import assert_items, converted, refused
from support.legacy_files import hdf5_items

from shardset.converters import convert, verify
from shardset.converters.containers.hdf5 import process
from shardset.converters.containers.hdf5.files import open_hdf5
from shardset.format import ShardsetError, Store

ITEMS = [
    {"mel": np.full((n + 1, 3), n, np.float32), "tokens": np.arange(n % 4), "uv": np.arange(n) > 2, "speed": n / 2}
    for n in range(12)
]


@pytest.mark.parametrize("task_size", [None, 9000])
def test_splits_with_their_sidecars(old, new, task_size):
    hdf5_items(old, ITEMS, meta={"lengths": list(range(12))})
    hdf5_items(old, ITEMS[:2], "valid", meta={"names": ["a", "歌"], "version": 2})
    (old / "spk_map.json").write_text("{}")
    assert convert(old, new, task_size=task_size, workers=1).skipped == []
    verify(new)
    assert_items(Store(new / "train"), [item | {"meta/lengths": n} for n, item in enumerate(ITEMS)])
    assert_items(Store(new / "valid"), [ITEMS[0] | {"meta/names": "a"}, ITEMS[1] | {"meta/names": "歌"}])
    assert Store(new / "valid").parts[0].metadata == {"version": 2}
    assert list(Store(new / "valid").attachments) == ["spk_map.json"]


def test_the_older_lengths_sidecar(old, new):
    hdf5_items(old, ITEMS[:2])
    with (old / "train.lengths").open("wb") as file:
        np.save(file, [1, 2])
    assert_items(converted(old, new), [ITEMS[0] | {"meta/lengths": 1}, ITEMS[1] | {"meta/lengths": 2}])


def test_absent_keys_and_gaps_keep_their_places(old, new):
    hdf5_items(old, [{"a": 1, "b": None}, {"a": None}, {"b": 2.5}])
    assert "1 of 3 item numbers are unused" in convert(old, new).datasets[0].notes[0]
    assert_items(Store(new), [{"a": 1}, {}, {"b": 2.5}])


def test_every_value_that_the_builder_can_write(old, new):
    item = {"s": "hé", "l": ["a", "b"], "x/y": np.arange(3, dtype=">i4"), "e": np.zeros((0, 2), "f2"), "t": True}
    hdf5_items(old, [item | {"raw": b"\xff", "fixed": np.array([b"ab"])}])
    assert_items(converted(old, new), [item | {"raw": b"\xff", "fixed": ["ab"]}])


def test_an_empty_list_among_lists_of_text(old, new):
    items = [{"words": []}, {"words": ["a"]}, {"words": []}]
    hdf5_items(old, items)
    assert_items(converted(old, new), items)


def test_compressed_datasets_and_a_user_block(old, new):
    with h5py.File(old / "train.data", "w", userblock_size=512) as file:
        file.create_dataset("0/a", data=np.arange(99), compression="gzip", shuffle=True)
        file.update({"0/b": np.arange(5.0), "0/s": "text"})
        file.create_dataset("0/unwritten", (2,), "f4", fillvalue=7)
    expected = {"a": np.arange(99), "b": np.arange(5.0), "s": "text", "unwritten": np.float32([7, 7])}
    assert_items(converted(old, new), [expected])


def test_attributes_are_kept(old, new):
    with h5py.File(hdf5_items(old, [{"a": 1}]), "a") as file:
        file.attrs["rate"], file["0"].attrs["name"], file["0/a"].attrs["unit"] = 44100, "song", "Hz"
    store = converted(old, new)
    assert_items(store, [{"a": 1, "meta/@name": "song", "meta/a@unit": "Hz"}])
    assert store.parts[0].metadata == {"rate": 44100}


def test_a_file_with_half_its_items_is_refused(old, new):
    hdf5_items(old, ITEMS[:6], meta={"lengths": [1] * 12})
    refused(old, new, "train.meta: 'lengths' lists 12 items, but train.data has 6")


def test_the_pickled_format_is_refused_by_name(old, new):
    (old / "train.data").write_bytes(pickle.dumps(ITEMS[0]) * 2)
    (old / "train.idx").write_bytes(b"")
    refused(old, new, r"train.data: .*v1\.7")


def test_a_change_of_rank_names_the_item_in_its_file(old, new):
    hdf5_items(old, [*ITEMS[:11], {"mel": np.float32([1])}])
    refused(old, new, "train.data: item 11, field 'mel': .*rank", task_size=15_000, workers=1)


@pytest.mark.parametrize("place", [8, 24])
def test_a_damaged_heap_of_strings_does_not_hang(old, new, place):
    path = hdf5_items(old, [{"text": "la" * 20}])
    data = bytearray(path.read_bytes())
    data[data.index(b"GCOL") + place] ^= 0x40
    path.write_bytes(data)
    refused(old, new, "item 0: the text of 'text' is damaged")


def test_a_file_that_hangs_libhdf5_is_named(old, new, monkeypatch):
    with h5py.File(path := hdf5_items(old, [{"a": 1}]), "a") as file:
        file.attrs["note"] = "la" * 20
    data = bytearray(path.read_bytes())
    data[data.index(b"GCOL") + 24] ^= 0x40
    path.write_bytes(data)
    monkeypatch.setenv("SHARDSET_MAX_HDF5_SECONDS", "1")
    refused(old, new, "train.data: libhdf5 hung on it", workers=1)
    hdf5_items(old, [{"a": 1}])
    assert_items(converted(old, new), [{"a": 1}])


def test_an_attribute_and_a_sidecar_key_of_one_name_are_both_kept(old, new):
    with h5py.File(hdf5_items(old, [{"a": 1}], meta={"version": 2, "lengths": [5]}), "a") as file:
        file.attrs["version"] = 7
    with (old / "train.lengths").open("wb") as file:
        np.save(file, [6])
    store = converted(old, new)
    assert store.parts[0].metadata == {"version": 2, "@version": 7}
    assert_items(store, [{"a": 1, "meta/lengths": 5, "meta/lengths.lengths": 6}])


def test_columns_of_enums_records_text_and_uneven_rows(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file.create_dataset("pet", data=[1, 0], dtype=h5py.enum_dtype({"cat": 0, "dog": 1}, basetype="i1"))
        file.create_dataset("ids", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]
        file.update({"name": ["é", ""], "box": np.array([(1, b"a"), (2, b"b")], "i2,S1"), "rate": 8, "all": ["x"]})
        file["ids"].attrs["unit"] = "token"
    store = converted(old, new)
    first = {"pet": np.int8(1), "ids": np.int32([1, 2]), "name": "é", "box/f0": np.int16(1), "box/f1": "a"}
    second = {"pet": np.int8(0), "ids": np.int32([]), "name": "", "box/f0": np.int16(2), "box/f1": "b"}
    assert_items(store, [first, second])
    described = {"values": {"rate": 8, "all": ["x"]}, "ids@unit": "token", "pet@enum": {"cat": 0, "dog": 1}}
    assert store.parts[0].metadata == described


@pytest.mark.parametrize("chunk_rows", [1000, 50_000])
def test_long_compressed_columns_are_read_in_slabs(old, new, chunk_rows):
    x = np.arange(5_000_000.0).reshape(-1, 100) % 997
    with h5py.File(old / "a.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(chunk_rows, 10), **hdf5plugin.Blosc())
        file["name"] = list(map(str, range(len(x))))
    store = converted(old, new, task_size=(old / "a.h5").stat().st_size // 2)
    assert np.array_equal(store.rows("x"), x.ravel()) and store[-1]["name"] == "49999"


@pytest.mark.parametrize(("version", "swmr"), [("earliest", False), ("latest", False), ("latest", True)])
def test_a_file_that_is_open_for_writing(old, new, version, swmr):
    with h5py.File(old / "a.h5", "w", libver=version) as file:
        file["x"] = np.eye(2)
        file.flush()
        if swmr:
            file.swmr_mode = True
        assert_items(converted(old, new), [{"x": row} for row in np.eye(2)])


def add_virtual(file, other):
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource(other, "0/a", (3,))
    file.create_virtual_dataset("0/b", layout)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file, other: file.update({"0/b": h5py.ExternalLink(other, "0/a")}), "'b' is a link to .*other.data"),
        (lambda file, other: file.update({"1": h5py.ExternalLink(other, "0")}), "'1' is a link to .*other.data"),
        (lambda file, other: file.update({"0/b": h5py.SoftLink("/0/a")}), "'b' is a link to .*/0/a"),
        (lambda file, other: file.create_dataset("0/b", (3,), "u1", external=other), "external file .*other.data"),
        (add_virtual, "'b' is a virtual dataset"),
        (lambda file, other: file.update({"0/b": file["0"]}), "nested more than 32 deep"),
        (lambda file, other: file.create_dataset("0/b", (2**40,), "f4", chunks=(9,)), "'b' would take .* limit"),
        (lambda file, other: file.create_group(str(10**12)), "an index up to item 1,000,000,000,000"),
        (lambda file, other: file.create_group("007"), "top level holds '007'"),
        (lambda file, other: file.update({"0/b": file["0/a"].ref}), "only numbers, text and records"),
    ],
)
def test_links_to_other_files_and_foreign_layouts_are_refused(old, new, change, message):
    other = hdf5_items(old.parent, [{"a": np.arange(3)}], "other")
    with h5py.File(hdf5_items(old, [{"a": np.arange(3)}]), "a") as file:
        change(file, str(other))
    refused(old, new, f"train.data: .*{message}")


def test_a_helper_that_did_not_open_the_file_loads_its_filter_too(old):
    x = np.arange(500_000.0).reshape(-1, 100)
    with h5py.File(old / "a.h5", "w") as file:
        file.create_dataset("x", data=x, **hdf5plugin.Blosc())
    tree = open_hdf5(old / "a.h5")
    process._close_all()
    assert np.array_equal(tree.root["x"][:5], x[:5])


def test_many_class_names_beside_the_columns_are_metadata(old, new):
    names = [f"class {number}" for number in range(1000)]
    with h5py.File(old / "a.h5", "w") as file:
        file.update(x=np.eye(2), names=names)
    assert converted(old, new).parts[0].metadata == {"values": {"names": names}}


def test_numbered_datasets_are_items(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file.update({"0": np.ones((2, 3)), "1": np.ones((1, 3))})
        file["1"].attrs["label"] = "cat"
    items = [{"values": np.ones((2, 3))}, {"values": np.ones((1, 3)), "meta/values@label": "cat"}]
    assert_items(converted(old, new), items)


@pytest.mark.parametrize("name", ["x", "0/x"])
def test_what_a_user_block_holds_is_kept(old, new, name):
    with h5py.File(old / "a.h5", "w", userblock_size=512) as file:
        file[name] = np.ones((2, 3))
    with (old / "a.h5").open("r+b") as file:
        file.write(b"calibrated")
    assert converted(old, new).parts[0].metadata == {"user_block": "calibrated"}


@pytest.mark.parametrize("count", [2, pytest.param(140_000, marks=pytest.mark.slow)])
def test_times_keep_their_units(old, new, count):
    waits, day = np.arange(count).astype("m8[ms]"), np.array("12000-01-02", "M8[D]")
    with h5py.File(old / "a.h5", "w") as file:
        file["wait"] = waits.astype(h5py.opaque_dtype(waits.dtype))
        file.attrs["day"] = day.astype(h5py.opaque_dtype(day.dtype))
    store = converted(old, new)
    assert (len(store), store[1], store.parts[0].metadata) == (count, {"wait": "1ms"}, {"day": "12000-01-02"})


def test_fields_can_name_a_group(old, new):
    with h5py.File(old / "a.h5", "w") as file:
        file.update({"train/x": np.eye(2), "train/y": [3, 4], "trainer/x": np.eye(3)})
    items = [{"train/x": row, "train/y": y} for row, y in zip(np.eye(2), (3, 4), strict=True)]
    assert_items(converted(old, new, fields="train"), items)
    with h5py.File(old / "a.h5", "a") as file:
        file["train/y"][1] = 5
    with pytest.raises(ShardsetError, match="item 1, field 'train/y'"):
        verify(new)
