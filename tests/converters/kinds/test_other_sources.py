"""raw-tokens, megatron and arrays, and a source of the user's own."""

import struct

import numpy as np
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


@pytest.mark.parametrize(
    "header",
    [struct.pack("<3i", 20240520, 1, 100).ljust(1024, b"\0"), struct.pack("<7sQBQ", b"LITPKDS", 1, 8, 100), "npy"],
    ids=["llm.c", "lit-gpt", "npy"],
)
def test_a_header_outranks_the_dtype(old, new, header):
    with (old / "a.bin").open("wb") as file:
        np.save(file, TOKENS) if header == "npy" else file.write(header + TOKENS.tobytes())
    refused(old, new, "a.bin: its header says 100 tokens of uint16, not int16", dtype="int16")
    for dtype in (None, "uint16"):
        assert_items(converted(old, new, dtype=dtype, overwrite=True), [{"sequence": TOKENS}])


@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.save(torch.arange(4), path),
        lambda path: safetensors.torch.save_file({"a": torch.arange(4)}, path),
        lambda path: path.write_bytes(struct.pack("<3I4H", 1, 12, 20, 1, 2, 3, 4)),
        lambda path: path.write_bytes(struct.pack("<2i", 20240326, 3) + bytes(1016)),
    ],
    ids=["torch", "safetensors", "table of samples", "weights"],
)
def test_another_container_is_never_tokens(old, new, write):
    write(old / "a.bin")
    refused(old, new, "a.bin: it (is|starts with) ", dtype="uint8")


def test_fairseqs_index_and_its_own_types(old, new):
    (old / "a.idx").write_bytes(struct.pack("<9sQBQ2i2q", b"MMIDIDX", 1, 9, 2, 1, 2, 0, 4))
    np.uint32([70_000, 5, 2]).tofile(old / "a.bin")
    for kind in (None, "raw-tokens"):
        refused(old, new, "a.bin: its .idx says uint32, not uint16", dtype="uint16", kind=kind)
    expected = [{"sequence": np.uint32([70_000])}, {"sequence": np.uint32([5, 2])}]
    assert_items(converted(old, new, dtype="uint32"), expected)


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
