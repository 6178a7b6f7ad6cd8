"""Lays a case out as files. Unlike Writer, it can take every liberty that SPEC.md allows, and can be made to err."""

import hashlib
import itertools
import json
import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..dtypes import CODES, DTYPES, Array, is_integer, narrowest
from ..spec.manifest import FORMAT, MANIFEST, MAX_COUNT, VERSION, row_shape
from ..spec.pages import PAGE
from .cases import Case, CaseField, from_case

# plain: one file a column, and no table that could be left out.
# cut:   two rows a file, or a seventh of a long column, narrowed integers, empty files, and page sums.
# loose: tables that could be left out, unknown keys, nulls, flat tensors, deep paths, a stray file, and page
#        sums for only some shards, in two files, with unused elements and keys.
Layout = Literal["plain", "cut", "loose"]
Entry = dict[str, Any]
_LONG_COLUMN = 512  # rows


def shard_bytes(header: str, data: bytes, alignment: int = 8) -> bytes:
    text = header.encode()
    text += b" " * (-(8 + len(text)) % alignment)
    return len(text).to_bytes(8, "little") + text + data


def page_sums(content: bytes) -> list[int]:
    return [zlib.crc32(content[start : start + PAGE]) for start in range(0, len(content), PAGE)]


class Blueprint:
    """A dataset in memory. In `files`, a Path stands for a link to it, and None for a file that is left out."""

    def __init__(self, case: Case, layout: Layout = "plain") -> None:
        self._layout = layout
        self._unknown: Entry = {"x-unknown": {"items": [None]}} if layout == "loose" else {}
        self.files: dict[str, bytes | Path | None] = {"shards/stray.safetensors": b"stray"} if self._unknown else {}
        self.fields = {field.name: self._field(field, case.items) for field in case.fields}
        attached = [{"name": a["name"], **self.add("attachments", bytes.fromhex(a["hex"]))} for a in case.attachments]
        parts = [part | self._unknown for part in case.parts]
        optional = {"parts": parts, "attachments": attached, "metadata": case.metadata}
        self.manifest: Entry = {"format": FORMAT, "version": VERSION, "items": len(case.items), **self._unknown}
        self.manifest["fields"] = list(self.fields.values())
        self.manifest |= {key: value for key, value in optional.items() if value or layout == "loose"}
        if layout == "cut":
            self.add_sums(self.shards())
        elif layout == "loose":
            self.add_sums(self.shards()[::-2], spare=3)["starts"][hashlib.sha256(b"gone").hexdigest()] = MAX_COUNT
            self.add_sums(self.shards()[:1])

    def shards(self) -> list[Entry]:
        roles = ("values", "offsets", "shapes", "presence")
        return [shard for field in self.fields.values() for role in roles for shard in field.get(role) or ()]

    def add_sums(
        self, shards: Sequence[Entry], sums_of: Callable[[Any], list[int]] = page_sums, spare: int = 0
    ) -> Entry:
        """List one more file of page sums, which has `spare` unused elements before each shard's."""
        sums, starts = list[int](), {}
        for sha256, path in {shard["sha256"]: shard["path"] for shard in shards}.items():
            starts[sha256] = len(sums) + spare
            sums += [0] * spare + sums_of(self.files[path])
        entry = {"file": self.shard("index", np.array(sums, np.uint32)), "starts": starts, **self._unknown}
        self.manifest.setdefault("page_sums", []).append(entry)
        return entry

    def add(self, folder: str, content: bytes) -> Entry:
        """Equal content gets one path, so tables are shared, and a column may list a file twice."""
        sha256 = hashlib.sha256(content).hexdigest()
        path = f"{folder}/{'a/b.c/' * (self._layout == 'loose')}{sha256[:16]}"
        path += ".safetensors" * (folder != "attachments")
        self.files[path] = content
        return {"path": path, "size": len(content), "sha256": sha256, **self._unknown}

    def shard(self, folder: str, rows: Array) -> Entry:
        code, loose = CODES[rows.dtype], self._layout == "loose"
        tensor = {"dtype": code, "shape": [rows.size] if loose else rows.shape, "data_offsets": [0, rows.nbytes]}
        header = {"__metadata__": {"by": "the kit"}, "any name": tensor} if loose else {"data": tensor}
        content = shard_bytes(json.dumps(header), rows.tobytes(), 256 if loose else 8)
        return {"dtype": code, "count": rows.size, **self.add(folder, content)}

    def download(self, repository: str, shared: str = "blobs") -> None:
        """Move every file into a Hugging Face cache, two folders up, with the shards in its `shared` store."""
        files, self.files = {MANIFEST: json.dumps(self.manifest).encode(), **self.files}, {}
        for name, content in files.items():
            assert isinstance(content, bytes)
            digest = hashlib.sha256(content).hexdigest()
            blob, onward = f"../../cache/{repository}/blobs/{digest}", f"{shared}/{digest[:2]}/{digest}"
            self.files |= {name: Path("../" * name.count("/"), blob), blob: content}
            if name.endswith(".safetensors"):
                self.files |= {blob: Path("../..", onward), f"../../cache/{onward}": content}

    def save(self, root: Path) -> None:
        for name, content in {MANIFEST: json.dumps(self.manifest, indent=1).encode(), **self.files}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                (root / name).symlink_to(content)
            elif content is not None:
                (root / name).write_bytes(content)

    def _field(self, field: CaseField, items: list[dict[str, Any]]) -> Entry:
        loose = self._layout == "loose"
        columns = columns_of(field, items, empty_list="" if loose else "[]")
        lengths = np.diff(columns["offsets"]).tolist()
        entry: Entry = {"name": field.name, "dtype": field.dtype, "shape": field.shape, **self._unknown}
        entry |= {"kind": field.kind} if field.kind != "array" or loose else {}
        entry |= {"min_length": min(lengths, default=0), "max_length": max(lengths, default=0)}
        entry["values"] = self._column("shards", columns["values"])
        for role, needed in (
            ("offsets", loose or len(set(lengths)) > 1),
            ("shapes", None in field.shape[1:]),
            ("presence", loose or not columns["presence"].all()),
        ):
            if needed or loose:
                entry[role] = self._column("index", columns[role]) if needed else None
        return entry

    def _column(self, folder: str, rows: Array) -> list[Entry]:
        if self._layout != "cut":
            return [self.shard(folder, rows)] if rows.size else []
        step = 2 if len(rows) <= _LONG_COLUMN else len(rows) // 7
        runs = [rows[start : start + step] for start in range(0, len(rows), step)]
        return [self.shard(folder, _narrowed(run)) for run in (rows[:0], *runs[:1], rows[:0], *runs[1:], rows[:0])]


def columns_of(field: CaseField, items: list[dict[str, Any]], empty_list: str = "[]") -> dict[str, Array]:
    """All four columns of a field, by role, with the values as rows. `empty_list` spells that JSON value."""
    row = row_shape(field.shape)
    arrays = [_array(field, item[field.name], empty_list) if field.name in item else None for item in items]
    lengths = [0 if a is None else math.prod(a.shape[: a.ndim - len(row)]) for a in arrays]
    values = np.frombuffer(b"".join(a.tobytes() for a in arrays if a is not None), DTYPES[field.dtype])
    return {
        "values": values.reshape(sum(lengths), *row),
        "offsets": np.array([0, *itertools.accumulate(lengths)], np.int64),
        "shapes": np.array([(0,) * len(field.shape) if a is None else a.shape for a in arrays], np.int64).reshape(-1),
        "presence": np.array([a is not None for a in arrays], bool),
    }


def _array(field: CaseField, spelled: Any, empty_list: str) -> Array:
    value = from_case(field, spelled)
    if field.kind == "json":
        value = empty_list if value == [] else json.dumps(value)
    if field.kind == "array":
        return np.asarray(value)
    return np.frombuffer(value if field.kind == "bytes" else value.encode(), np.uint8)


def _narrowed(run: Array) -> Array:
    if not is_integer(run.dtype):
        return run
    return run.astype(narrowest(int(run.min(initial=0)), int(run.max(initial=0)), run.dtype))
