"""raw-tokens, megatron, arrays and arrow, and a source of the user's own."""

import datetime
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from support.conversions import assert_items, converted, refused

from shardset.converters import Batch, Piece, Source, convert
from shardset.format import Store, UsageError

TOKENS = np.arange(50_000, 50_100, dtype=np.uint16)
SMALL_TASKS = pytest.mark.parametrize("tasks", [{}, {"task_size": 60, "workers": 1}])


@SMALL_TASKS
def test_raw_tokens(old, new, tasks):
    TOKENS.tofile(old / "train.bin")
    TOKENS[:9].tofile(old / "val.bin")
    (old / "meta.pkl").write_bytes(b"vocabulary")
    refused(old, new, "train.bin: .*--dtype", UsageError)
    refused(old, new, "val.bin: its 18 bytes are no whole number of int32", dtype="int32")
    store = converted(old, new, dtype="uint16", select="train", **tasks)
    assert_items(store, [{"sequence": TOKENS}])
    assert list(store.attachments) == ["meta.pkl"]


def test_raw_tokens_after_a_header_and_split(old, new):
    for number in (1, 2):
        (old / f"web_train_00{number}.bin").write_bytes(
            struct.pack("<3i", 20240520, 1, 100).ljust(1024, b"\0") + TOKENS.tobytes()
        )
    refused(old, new, "header says 100 tokens", dtype="uint32")
    documents = TOKENS[:10], np.roll(TOKENS, -10), TOKENS[10:]
    assert_items(converted(old, new, dtype="uint16", split_after=50_009), [{"sequence": x} for x in documents])


def write_megatron(folder, sequences, documents, modes=b""):
    lengths = np.int32([len(sequence) for sequence in sequences])
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(lengths), len(documents))
    tables = lengths, 2 * (lengths.cumsum(dtype=np.int64) - lengths), np.int64(documents)
    (folder / "text.idx").write_bytes(header + b"".join(table.tobytes() for table in tables) + modes)
    np.concatenate(sequences).tofile(folder / "text.bin")


SEQUENCES = [TOKENS[:30], TOKENS[:0], TOKENS[30:]]


@SMALL_TASKS
def test_megatron(old, new, tasks):
    write_megatron(old, SEQUENCES, [0, 1, 2, 3])
    assert_items(converted(old, new, **tasks), [{"sequence": sequence} for sequence in SEQUENCES])
    write_megatron(old, SEQUENCES, [0, 2, 3], modes=b"\0\1\2")
    expected = [{"sequence": x, "meta/document": n // 2, "meta/mode": np.int8(n)} for n, x in enumerate(SEQUENCES)]
    assert_items(converted(old, new, overwrite=True, **tasks), expected)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("text.bin", lambda data: data[:-2], "198 bytes, but its index describes 200"),
        ("text.idx", lambda data: data[:-8], "3 sequences need"),
        ("text.idx", lambda data: data[:9], "not a Megatron index"),
        ("text.idx", lambda data: data.replace(struct.pack("<q", 60), struct.pack("<q", 62), 1), "end to end"),
    ],
)
def test_damaged_megatron_files(old, new, name, change, message):
    write_megatron(old, SEQUENCES, [0, 3])
    (old / name).write_bytes(change((old / name).read_bytes()))
    refused(old, new, message)


@SMALL_TASKS
def test_npy_arrays(old, new, tasks):
    matrix = np.arange(24.0).reshape(6, 4)
    np.save(old / "train_10.npy", matrix[2:])
    np.save(old / "train_9.npy", matrix[:2])
    np.save(old / "ids.npy", TOKENS)
    convert(old, new, **tasks)
    assert_items(Store(new / "train"), [{"values": row} for row in matrix])
    assert_items(Store(new / "ids"), [{"values": TOKENS}])
    (old / "ids.npy").unlink()
    store = converted(old, new.with_name("files"), kind="array-files", **tasks)
    assert_items(store, [{"values": matrix[:2]}, {"values": matrix[2:]}])


@SMALL_TASKS
def test_safetensors_arrays(old, new, tasks):
    tensors, path = {"x": torch.rand(5, 3).bfloat16(), "y": torch.arange(5)}, old / "a.safetensors"
    safetensors.torch.save_file(tensors, path, {"model": "m"})
    store = converted(old, new, **tasks)
    assert_items(store, [{"x": x, "y": y} for x, y in zip(*tensors.values(), strict=True)])
    assert store.parts[0].metadata == {"model": "m"}
    path.write_bytes(path.read_bytes()[:-1])
    refused(old, new.with_name("cut"), "a.safetensors: it is damaged or cut short")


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


@pytest.mark.parametrize("workers", [1, 2])
def test_a_source_of_the_users_own(old, new, workers):
    class Lines(Source):
        suffixes = (".txt",)

        def inspect(self, path):
            return Piece(path, len(path.read_text().split()), {"language": "en"})

        def read(self, piece):
            words = piece.path.read_text().split()[piece.start : piece.stop]
            yield Batch({"word": words, "size": torch.tensor([len(word) for word in words])})

    (old / "a.txt").write_text("one three five seven")
    store = converted(old, new, kind=Lines(), task_size=8, workers=workers)
    assert_items(store, [{"word": word, "size": len(word)} for word in ("one", "three", "five", "seven")])
    assert [(part.name, part.stop, part.metadata) for part in store.parts] == [("a.txt", 4, {"language": "en"})]
