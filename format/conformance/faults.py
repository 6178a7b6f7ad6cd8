"""The invalid datasets: each is the case "mixed" with one fault, and breaks one rule."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import DTYPES
from ..spec.header import MAX_HEADER_BYTES
from ..spec.jsontext import MAX_DEPTH
from ..spec.manifest import MANIFEST, MAX_COUNT, MAX_RANK
from ..spec.pages import PAGE
from .building import Blueprint, Entry, page_sums, shard_bytes

BASE_CASE = "mixed"
OUTSIDE = "outside.txt"  # a file in the folder above the dataset, with the content of its attachment
Fault = Callable[[Blueprint], object]

_LABELS = np.array([-1, 0, 1], "<i2").tobytes()
_HEADER = '{"data":{"dtype":"I16","shape":[3],"data_offsets":[0,6]}}'


def _top(**keys: Any) -> Fault:
    return lambda dataset: dataset.manifest.update(keys)


def _text(old: bytes, new: bytes) -> Fault:
    return lambda dataset: dataset.files.update({MANIFEST: json.dumps(dataset.manifest).encode().replace(old, new, 1)})


def _field(field: str, /, **keys: Any) -> Fault:
    return lambda dataset: dataset.fields[field].update(keys)


def _empty_field(shape: list[int | None], length: int) -> Fault:
    return _field("label", shape=shape, min_length=length, max_length=length, values=[])


def _column(field: str, role: str, code: str, *runs: Any) -> Fault:
    """Replace a column with one file for each run."""
    dtype, folder = DTYPES[code], "shards" if role == "values" else "index"
    arrays = [np.frombuffer(run, dtype) if isinstance(run, bytes) else np.array(run, dtype) for run in runs]
    return lambda dataset: _field(field, **{role: [dataset.shard(folder, array) for array in arrays]})(dataset)


def _label(dataset: Blueprint) -> Entry:
    entry: Entry = dataset.fields["label"]["values"][0]
    return entry


def _path(path: str) -> Fault:
    return lambda dataset: _label(dataset).update(path=path)


def _folder(dataset: Blueprint) -> None:
    _label(dataset)["path"], dataset.files["shards/folder/file"] = "shards/folder", b""


def _damage(change: Callable[[Any], bytes | None]) -> Fault:
    """Change a shard behind the manifest's back."""
    return lambda dataset: _change_file(dataset, _label(dataset), change)


def _change_file(dataset: Blueprint, entry: Entry, change: Callable[[Any], bytes | None]) -> None:
    dataset.files[entry["path"]] = change(dataset.files[entry["path"]])


def _shard(content: bytes) -> Fault:
    """Replace a shard, and keep its size and checksum right."""
    return lambda dataset: _label(dataset).update(dataset.add("shards", content))


def _header(before: str = "", data: bytes = _LABELS, alignment: int = 8, **keys: Any) -> Fault:
    tensor = json.dumps({"dtype": "I16", "shape": [3], "data_offsets": [0, 6]} | keys)
    return _shard(shard_bytes(f'{{{before}"data": {tensor}}}', data, alignment))


def _attachment(content: bytes | Path) -> Fault:
    return lambda dataset: dataset.files.update({dataset.manifest["attachments"][0]["path"]: content})


def _manifest_not_linked(dataset: Blueprint) -> None:
    dataset.download("copied")
    del dataset.files[MANIFEST]


def _sums(change: Callable[[Blueprint, Entry], object]) -> Fault:
    """Add the right page sums, and then change their entry or their file."""
    return lambda dataset: change(dataset, dataset.add_sums(dataset.shards()))


def _sums_start(start: int) -> Fault:
    return _sums(lambda dataset, entry: entry["starts"].update({_label(dataset)["sha256"]: start}))


def _sums_file(change: Callable[[Any], bytes | None]) -> Fault:
    return _sums(lambda dataset, entry: _change_file(dataset, entry["file"], change))


def _wrong_sums(sums_of: Callable[[bytes], list[int]]) -> Fault:
    return lambda dataset: dataset.add_sums([_label(dataset)], sums_of)


def _parts(*runs: tuple[int, int]) -> Fault:
    return _top(parts=[{"name": "part", "start": start, "stop": stop} for start, stop in runs])


FAULTS: dict[str, dict[str, Fault]] = {
    "manifest-present": {"missing": lambda dataset: dataset.files.update({MANIFEST: None})},
    "manifest-file": {"folder": lambda dataset: dataset.files.update({MANIFEST: None, f"{MANIFEST}/file": b""})},
    "manifest-json": {
        "empty": lambda dataset: dataset.files.update({MANIFEST: b""}),
        "array": lambda dataset: dataset.files.update({MANIFEST: b"[]"}),
        "byte-order-mark": _text(b"{", b"\xef\xbb\xbf{"),
        "latin-1": _text(b'"kit"', b'"\xe9"'),
        "lone-surrogate": _text(b'"kit"', b'"\\ud800"'),
        "nan": _text(b'"kit"', b"NaN"),
        "repeated-key": _text(b'"items": 3', b'"items": 2, "items": 3'),
    },
    "manifest-format": {"other": _top(format="other")},
    "manifest-version": {"later": _top(version=2)},
    "manifest-schema": {
        "missing-key": lambda dataset: dataset.fields["label"].pop("max_length"),
        "string-for-number": _top(version="1"),
        "fraction": _top(items=3.0),
        "negative": _top(items=-1),
        "minus-zero": _text(b'"start": 0', b'"start": -0'),
        "key-in-other-case": _text(b'"items"', b'"Items"'),
        "too-large": _top(items=MAX_COUNT + 1),
        "unknown-dtype": _field("label", dtype="int16"),
        "unknown-kind": _field("note", kind="image"),
        "rank": _field("label", shape=[1] * (MAX_RANK + 1)),
        "short-checksum": lambda dataset: _label(dataset).update(sha256="00"),
        "negative-sums-start": _sums_start(-1),
    },
    "path-safe": {
        "parent": _path(f"shards/../../{OUTSIDE}"),
        "absolute": _path("/shards/label.safetensors"),
        "backslash": _path("shards\\label.safetensors"),
        "other-folder": _path("data/label.safetensors"),
        "hidden": _path("shards/.label"),
    },
    "path-inside": {
        "link": _attachment(Path("../..", OUTSIDE)),
        "blob-links-elsewhere": lambda dataset: dataset.download("elsewhere", shared="other"),
        "manifest-not-linked": _manifest_not_linked,
    },
    "file-present": {"missing": _damage(lambda old: None), "folder": _folder, "sums": _sums_file(lambda old: None)},
    "file-size": {"cut-short": _damage(lambda old: old[:-1]), "attachment": _attachment(b"hello!")},
    "file-checksum": {
        "changed": _damage(lambda old: old[:-1] + b"\1"),
        "upper-case": lambda dataset: _label(dataset).update(sha256=_label(dataset)["sha256"].upper()),
        "attachment": _attachment(b"jello"),
        "sums": _sums_file(lambda old: old[:-4] + bytes(4)),
    },
    "shard-header": {
        "empty-file": _shard(b""),
        "length-past-end": _shard((64).to_bytes(8, "little") + b"{}"),
        "too-long": _header(" " * MAX_HEADER_BYTES),
        "not-json": _header("?"),
        "repeated-key": _header('"__metadata__": {}, "__metadata__": {}, '),
        "metadata-not-text": _header('"__metadata__": {"n": 1}, '),
        "padded-with-zeros": _shard(shard_bytes(_HEADER.ljust(64, "\0"), _LABELS)),
        "key-in-other-case": _shard(shard_bytes(_HEADER.replace("dtype", "DType"), _LABELS)),
        "minus-zero": _shard(shard_bytes(_HEADER.replace("[0,", "[-0,"), _LABELS)),
        "tensor-as-list": _shard(shard_bytes('{"data":["I16",[3],[0,6]]}', _LABELS)),
        "axes-overflow": _header(shape=[2**32, 2**32, 0]),
        "too-deep": _header(more=json.loads("[" * MAX_DEPTH + "]" * MAX_DEPTH)),
    },
    "shard-tensor": {
        "none": _shard(shard_bytes("{}", b"")),
        "two": _header('"more": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}, '),
    },
    "shard-matches": {
        "dtype": _header(dtype="U16"),
        "count": _header(shape=[2], data_offsets=[0, 4], data=_LABELS[:4]),
    },
    "shard-data": {
        "trailing-bytes": _header(data=_LABELS + bytes(2)),
        "hole": _header(data=bytes(8) + _LABELS, data_offsets=[8, 14]),
        "too-few-bytes": _header(data=_LABELS[:4]),
    },
    "shard-aligned": {"odd": _header(alignment=101)},
    "shard-rows": {"split-row": _column("mel", "values", "F32", [0] * 3, [0] * 5)},
    "sums-range": {
        "past-the-end": _sums_start(1000),
        "dtype": _sums(lambda dataset, entry: entry.update(file=dataset.shard("index", np.zeros(99, np.int32)))),
    },
    "sums-match": {
        "another-shards": _sums_start(0),
        "header-left-out": _wrong_sums(lambda content: page_sums(_LABELS)),
        "last-page-padded": _wrong_sums(lambda content: page_sums(content.ljust(PAGE, b"\0"))),
        "not-inverted": _wrong_sums(lambda content: [zlib.crc32(content) ^ 0xFFFFFFFF]),
    },
    "column-dtype": {
        "wider": _column("label", "values", "I32", [-1, 0, 1]),
        "other-sign": _column("label", "values", "U16", [1, 0, 1]),
        "narrow-float": _column("mel", "values", "F16", [0] * 8),
        "unsigned-offsets": _column("tokens", "offsets", "U64", [0, 2, 2, 5]),
        "integer-presence": _column("note", "presence", "U8", [1, 0, 1]),
    },
    "column-count": {
        "values": _column("label", "values", "I16", [-1, 0]),
        "offsets": _column("tokens", "offsets", "I64", [0, 2, 2]),
        "shapes": _column("grid", "shapes", "I64", [1, 2, 2, 1]),
        "presence": _column("note", "presence", "BOOL", [1, 0, 1, 1]),
    },
    "field-name": {"empty": _field("label", name=""), "repeated": _field("label", name="flag")},
    "field-kind": {"dtype": _field("note", dtype="I16"), "shape": _field("flag", kind="bytes", dtype="U8")},
    "field-size": {"shape": _empty_field([0, 2**30, 2**30], 0), "rows": _empty_field([None, 0], 2**52)},
    "field-lengths": {
        "exceeded": _field("tokens", max_length=2),
        "never-reached": _field("tokens", max_length=4),
        "absent-left-out": _field("note", min_length=2),
        "against-shape": _field("label", min_length=0, max_length=0),
    },
    "offsets-present": {"missing": _field("tokens", offsets=None)},
    "offsets-ends": {
        "from-one": _column("tokens", "offsets", "I64", [1, 2, 2, 5]),
        "short": _column("tokens", "offsets", "I64", [0, 2, 2, 4]),
        "in-elements": _column("mel", "offsets", "I64", [0, 2, 6, 8]),
    },
    "offsets-order": {
        "falling": _column("tokens", "offsets", "I64", [0, 3, 2, 5]),
        "negative": _column("tokens", "offsets", "I64", [0, -1, 2, 5]),
        "past-the-end": _column("tokens", "offsets", "I64", [0, 2**62, 2, 5]),
    },
    "shapes-present": {
        "missing": _field("grid", shapes=None),
        "needless": _column("tokens", "shapes", "I64", [2, 0, 3]),
    },
    "item-shape": {
        "product": _column("grid", "shapes", "I64", [1, 2, 2, 1, 2, 3]),
        "negative": _column("grid", "shapes", "I64", [1, 2, 2, 1, -2, -2]),
        "wraps-around": _column("grid", "shapes", "I64", [1, 2, 2, 1, 2**62 + 1, 4]),
        "fixed-axis": _field("grid", shape=[2, None]),
    },
    "absent-empty": {"has-rows": _column("note", "presence", "BOOL", [0, 0, 1])},
    "value-bool": {
        "values": _column("flag", "values", "BOOL", b"\1\0\2"),
        "presence": _column("note", "presence", "BOOL", b"\xff\0\1"),
    },
    "value-text": {
        "latin-1": _column("note", "values", "U8", b"\xe9aabc"),
        "split-character": _column("note", "values", "U8", "aébc".encode()),
    },
    "value-json": {
        "syntax": _column("tags", "values", "U8", b"['a']" + b"[]" + b'{"k": 1}'),
        "nan": _column("tags", "values", "U8", b"[NaN]" + b"[]" + b'{"k": 1}'),
    },
    "part-range": {"past-the-end": _parts((0, 4)), "overlap": _parts((0, 2), (1, 3)), "backwards": _parts((2, 1))},
    "addition-order": {"first": _top(additions=[0]), "falling": _top(additions=[2, 1]), "end": _top(additions=[3])},
    "attachment-name": {
        "empty": lambda dataset: dataset.manifest["attachments"][0].update(name=""),
        "repeated": lambda dataset: dataset.manifest["attachments"].append(dataset.manifest["attachments"][0]),
    },
}
