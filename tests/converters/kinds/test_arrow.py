import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.conversions import assert_items, converted, refused

from shardset.converters import convert, from_json, verify
from shardset.converters.containers.arrow.files import BATCH_BYTES, open_arrow

ROWS = [
    {
        "ids": [1, 2],
        "text": "é",
        "tags": ["a"],
        "info": {"n": 1},
        "mel": [[1.0, 2.0]],
        "day": datetime.date(2024, 1, 2),
    },
    {"ids": [], "text": None, "tags": [], "info": None, "mel": [[3.0], [4.0]], "day": None},
    {"ids": None, "text": "", "tags": ["b", "c"], "info": {"n": 3}, "mel": [[5.0]], "day": None},
]
ROW_ITEMS = [
    {"ids": [1, 2], "text": "é", "tags": ["a"], "info/n": 1, "mel": [[1.0, 2.0]], "day": "2024-01-02"},
    {"ids": np.int64([]), "tags": [], "mel": [[3.0], [4.0]]},
    {"text": "", "tags": ["b", "c"], "info/n": 3, "mel": [[5.0]]},
]


def write_stream(path, table):
    path.parent.mkdir(exist_ok=True)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


@pytest.mark.parametrize("task_size", [None, 1000])
@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_arrow_columns(old, new, suffix, task_size):
    table, path = pa.Table.from_pylist(ROWS * 3), old / f"train{suffix}"
    pq.write_table(table, path, row_group_size=4) if suffix == ".parquet" else write_stream(path, table)
    assert_items(converted(old, new, task_size=task_size, workers=1), ROW_ITEMS * 3)


def test_arrow_keeps_narrow_types_and_tensors(old, new):
    cube = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    ids = pa.array([[1], [], [2, 3]], pa.large_list(pa.int16()))
    pq.write_table(pa.table({"t": pa.FixedShapeTensorArray.from_numpy_ndarray(cube), "ids": ids}), old / "a.parquet")
    assert_items(
        converted(old, new), [{"t": t, "ids": np.int16(x)} for t, x in zip(cube, ids.to_pylist(), strict=True)]
    )


def test_a_save_to_disk_folder(old, new):
    table = pa.table({"n": [1, 2, 3]})
    for name in (
        "train/data-00000-of-00002",
        "train/data-00001-of-00002",
        "train/cache-1f",
        "test/data-00000-of-00001",
    ):
        write_stream(old / f"{name}.arrow", table)
    report = convert(old, new)
    assert {each.name: each.items for each in report.datasets} == {"test": 3, "train": 6}
    assert report.skipped == [old / "train/cache-1f.arrow"]
    last = old / "train/data-00001-of-00002.arrow"
    last.write_bytes(last.read_bytes()[:-8])
    refused(old, new.with_name("cut"), "00002.arrow: the Arrow stream is cut short")
    last.unlink()
    refused(old, new.with_name("cut"), "rank 1 of 2 is missing")


def test_state_json_says_which_files_there_are_and_their_order(old, new):
    for name, number in (("b", 1), ("a", 2), ("stale", 3)):
        write_stream(old / f"{name}.arrow", pa.table({"n": [number]}))
    (old / "state.json").write_text(json.dumps({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]}))
    assert_items(converted(old, new, ignore="stale.arrow"), [{"n": 1}, {"n": 2}])
    (old / "a.arrow").unlink()
    refused(old, new.with_name("short"), "state.json: lists a.arrow, which is missing")


def test_a_footer_that_counts_no_rows(old, new):
    pq.write_table(pa.table({"n": range(5)}), old / "a.parquet")
    (old / "a.parquet").write_bytes((old / "a.parquet").read_bytes().replace(b"\x16\x0a\x19\x1c", b"\x16\0\x19\x1c"))
    assert pq.read_metadata(old / "a.parquet").num_rows == 0
    assert_items(converted(old, new), [{"n": n} for n in range(5)])


@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 2, 0), (2, 0, 1)])
def test_permuted_tensors_beside_a_null(old, new, axes):
    cube, kind = (
        np.arange(24, dtype="i2").reshape(2, 3, 4),
        pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=axes),
    )
    column = pa.ExtensionArray.from_storage(kind, pa.array([None, cube.ravel()], kind.storage_type))
    write_stream(old / "a.arrow", pa.table({"t": column}))
    assert_items(converted(old, new), [{}, {"t": cube.transpose(axes)}])


def test_times_keep_their_units_and_far_dates_their_years(old, new):
    columns = {
        "wait": pa.array([5], pa.duration("ms")),
        "far": pa.array([2**62], pa.timestamp("us", "UTC")),
        "day": pa.array([4_000_000], pa.date32()),
        "nanos": pa.array([[1, None]], pa.list_(pa.timestamp("ns"))),
    }
    pq.write_table(pa.table(columns), old / "a.parquet")
    store, nanos = converted(old, new), ["1970-01-01 00:00:00.000000001", None]
    assert_items(store, [{"wait": "5ms", "far": "148108-07-06T14:00:27.387904Z", "day": "12921-08-18", "nanos": nanos}])
    assert store.parts[0].metadata["types"]["wait"] == "duration[ms]"


def test_bytes_and_infinities_in_lists_of_structs(old, new):
    rows = [[{"png": b"\x89", "logp": -np.inf}], []]
    pq.write_table(pa.table({"a": rows}), old / "a.parquet")
    store = converted(old, new)
    assert store[0]["a"] == [{"png": {"$bytes": "iQ=="}, "logp": {"$float": "-inf"}}]
    assert [from_json(item["a"]) for item in store] == rows


def test_a_null_in_one_file_settles_the_column_in_all(old, new):
    for number, row in enumerate([[1, 2], [None, 3], [4]]):
        pq.write_table(pa.table({"a": [row]}), old / f"part-{number}.parquet")
    store = converted(old, new, task_size=1, workers=1)
    assert store.fields["a"].kind == "json" and [item["a"] for item in store] == [[1, 2], [None, 3], [4]]


def test_repeated_text_is_decoded_a_little_at_a_time(old):
    pq.write_table(pa.table({"text": ["a" * 100_000] * 300}), old / "a.parquet")
    sizes = [len(batch.values["text"]) for batch in open_arrow(old / "a.parquet").root.runs(0, None)]
    assert sum(sizes) == 300 and 10 < max(sizes) <= 2 * BATCH_BYTES // 100_000


class Place(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.binary(), "test.place")

    def __arrow_ext_serialize__(self):
        return b"on Earth"

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


def test_metadata_of_the_footer_of_members_and_of_a_librarys_type_is_kept(old, new):
    sizes = pa.DictionaryArray.from_arrays([1], ["S", "L"], ordered=True)
    shirts = pa.StructArray.from_arrays([sizes], fields=[pa.field("size", sizes.type, metadata={"scale": "EU"})])
    table = pa.table({"shirt": shirts, "place": Place().wrap_array(pa.array([b"x"]))})
    with pq.ParquetWriter(old / "a.parquet", table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"licence": "CC0"})
    metadata = converted(old, new).parts[0].metadata
    assert (metadata["licence"], metadata["categories"]) == ("CC0", {"shirt/size": ["S", "L"]})
    assert metadata["column_metadata"] == {
        "shirt/size": {"scale": "EU"},
        "place": {"ARROW:extension:name": "test.place", "ARROW:extension:metadata": "on Earth"},
    }
    pa.register_extension_type(Place())
    try:
        verify(new)
    finally:
        pa.unregister_extension_type("test.place")
