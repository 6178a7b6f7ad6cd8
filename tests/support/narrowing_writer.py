"""A writer made from SPEC.md with the standard library alone. It narrows each shard, and cuts at the hinted size.

It takes the steps that a writer in a compiled language would, so that planted_bugs.py has places for their mistakes.
"""

import hashlib
import json
import math
import os
import sys
from pathlib import Path

WIDTHS = {"BOOL": 1, "F16": 2, "BF16": 2, "F32": 4, "F64": 8, "C64": 8}
WIDTHS |= {f"F8_{name}": 1 for name in ("E4M3", "E5M2", "E4M3FNUZ", "E5M2FNUZ", "E8M0")}
WIDTHS |= {f"{sign}{8 * width}": width for sign in "UI" for width in (1, 2, 4, 8)}
RUNGS = [
    ("U8", 0, 255),
    ("I8", -128, 127),
    ("U16", 0, 65535),
    ("I16", -32768, 32767),
    ("U32", 0, 4294967295),
    ("I32", -2147483648, 2147483647),
]


def narrowed(dtype, elements):
    if dtype[0] not in "UI" or not elements:
        return dtype
    low, high = min(elements), max(elements)
    for rung, least, most in RUNGS:
        allowed = WIDTHS[rung] < WIDTHS[dtype] and (dtype[0] == "I" or rung[0] == "U")
        if allowed and least <= low and high <= most:
            return rung
    return dtype


def pack(dtype, elements):
    """Keeps the low bytes of each element, as a cast does."""
    width = WIDTHS[dtype]
    return b"".join((element % 256**width).to_bytes(width, "little") for element in elements)


def shard_bytes(dtype, elements):
    data = pack(dtype, elements)
    header = f'{{"t":{{"dtype":"{dtype}","shape":[{len(elements)}],"data_offsets":[0,{len(data)}]}}}}'.encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


def to_json(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{quoted(key)}:{to_json(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def leading_axes(shape):
    """How many axes are not part of the row."""
    return max((axis + 1 for axis, size in enumerate(shape) if size is None), default=1)


def unpack(field, value):
    """The shape and elements of a case's value."""
    if field["kind"] == "array":
        return value["shape"], [int(text, 0) for text in value["elements"]]
    if field["kind"] == "bytes":
        data = bytes.fromhex(value)
    else:
        data = value.encode() if field["kind"] == "text" else to_json(value).encode()
    return [len(data)], list(data)


def gather(field, items):
    """A field's four columns, and the length of each item."""
    name, rank, leading = field["name"], len(field["shape"]), leading_axes(field["shape"])
    values, offsets, shapes, presence, lengths = [], [0], [], [], []
    for item in items:
        present = name in item
        shape, elements = unpack(field, item[name]) if present else ([0] * rank, [])
        length = math.prod(shape[:leading]) if present else 0
        values.extend(elements)
        offsets.append(offsets[-1] + length)
        shapes.extend(shape)
        presence.append(int(present))
        lengths.append(length)
    return values, offsets, shapes, presence, lengths


class Folder:
    def __init__(self, root, shard_size):
        self.root, self.shard_size = root, shard_size

    def file(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content)
        return {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}

    def column(self, stem, dtype, elements, row_size=1):
        row_size = max(1, row_size)
        step = max(1, self.shard_size // (row_size * WIDTHS[dtype])) * row_size
        shards = []
        for start in range(0, len(elements), step):
            run = elements[start : start + step]
            stored = narrowed(dtype, run)
            listed = self.file(f"{stem}-{len(shards)}.safetensors", shard_bytes(stored, run))
            shards.append({"dtype": stored, "count": len(run), **listed})
        return shards

    def field(self, number, field, items):
        values, offsets, shapes, presence, lengths = gather(field, items)
        row_size = math.prod(field["shape"][leading_axes(field["shape"]) :])
        least, most = min(lengths, default=0), max(lengths, default=0)
        entry = {**field, "min_length": least, "max_length": most}
        entry["values"] = self.column(f"shards/{number}", field["dtype"], values, row_size)
        if least < most:
            entry["offsets"] = self.column(f"index/{number}-offsets", "I64", offsets)
        if None in field["shape"][1:]:
            entry["shapes"] = self.column(f"index/{number}-shapes", "I64", shapes)
        if not all(presence):
            entry["presence"] = self.column(f"index/{number}-presence", "BOOL", presence)
        return entry

    def attachment(self, number, attachment):
        return {"name": attachment["name"], **self.file(f"attachments/{number}", bytes.fromhex(attachment["hex"]))}


def write(case_file, root, shard_size):
    case, folder = json.loads(case_file.read_bytes()), Folder(root, shard_size)
    manifest = {"format": "shardset", "version": 1, "items": len(case["items"])}
    manifest["fields"] = [folder.field(number, field, case["items"]) for number, field in enumerate(case["fields"])]
    manifest["attachments"] = [folder.attachment(number, file) for number, file in enumerate(case["attachments"])]
    manifest |= {"parts": case["parts"], "metadata": case["metadata"]}
    (root / "manifest.tmp").write_bytes(to_json(manifest).encode())
    (root / "manifest.tmp").replace(root / "manifest.json")


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]), int(os.environ.get("SHARDSET_SHARD_SIZE", 2**30)))
