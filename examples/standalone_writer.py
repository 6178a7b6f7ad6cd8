"""A shardset writer that needs only numpy and safetensors. It writes a conformance case, one file to a column.

shardset conformance writer -- python examples/standalone_writer.py
"""

import hashlib
import json
import math
import sys
from pathlib import Path

import numpy as np
from safetensors import TensorSpec, serialize

# Each dtype's name in the safetensors package, and the numpy type that carries its bits.
TYPES = {f"{c}{8 * n}": (np.dtype(f"{c.lower()}{n}").name, f"<{c.lower()}{n}") for c in "UI" for n in (1, 2, 4, 8)}
TYPES |= {f"F{8 * n}": (f"float{8 * n}", f"<u{n}") for n in (2, 4, 8)}
TYPES |= {f"F8_{name.upper()}": (f"float8_{name}", "u1") for name in ("e5m2", "e4m3fnuz", "e5m2fnuz")}
TYPES |= {"F8_E4M3": ("float8_e4m3fn", "u1"), "F8_E8M0": ("float8_e8m0fnu", "u1")}
TYPES |= {"BOOL": ("bool", "u1"), "BF16": ("bfloat16", "<u2"), "C64": ("complex64", "<u8")}


def write_file(root, path, content):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_bytes(content)
    return {"path": path, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def write_column(root, path, dtype, elements):
    array = np.array(elements, TYPES[dtype][1])
    tensor = TensorSpec(dtype=TYPES[dtype][0], shape=array.shape, data_ptr=array.ctypes.data, data_len=array.nbytes)
    content = serialize({"data": tensor})
    return [{"dtype": dtype, "count": array.size, **write_file(root, f"{path}.safetensors", content)}]


def unpack(kind, value):
    """The shape and elements of a case's value."""
    if kind == "array":
        return value["shape"], [int(element, 0) for element in value["elements"]]
    data = bytes.fromhex(value) if kind == "bytes" else (value if kind == "text" else json.dumps(value)).encode()
    return [len(data)], data


def write_field(root, number, field, items):
    name, rank = field["name"], len(field["shape"])
    leading = max((axis + 1 for axis, size in enumerate(field["shape"]) if size is None), default=1)
    values, lengths, shapes = [], [], []
    for item in items:
        shape, elements = unpack(field["kind"], item[name]) if name in item else ([0] * rank, [])
        values += elements
        shapes += shape
        lengths.append(math.prod(shape[:leading]) if name in item else 0)
    entry = field | {"min_length": min(lengths, default=0), "max_length": max(lengths, default=0)}
    entry["values"] = write_column(root, f"shards/{number}", field["dtype"], values)
    if len(set(lengths)) > 1:
        entry["offsets"] = write_column(root, f"index/{number}-offsets", "I64", np.cumsum([0, *lengths]))
    if leading > 1:
        entry["shapes"] = write_column(root, f"index/{number}-shapes", "I64", shapes)
    if not all(name in item for item in items):
        entry["presence"] = write_column(root, f"index/{number}-presence", "BOOL", [name in item for item in items])
    return entry


def write_dataset(case, root):
    items = case["items"]
    manifest = {
        "format": "shardset",
        "version": 1,
        "items": len(items),
        "fields": [write_field(root, number, field, items) for number, field in enumerate(case["fields"])],
        "parts": case["parts"],
        "attachments": [
            {"name": file["name"], **write_file(root, f"attachments/{number}", bytes.fromhex(file["hex"]))}
            for number, file in enumerate(case["attachments"])
        ],
        "metadata": case["metadata"],
    }
    write_file(root, "manifest.tmp", json.dumps(manifest, indent=1).encode())
    (root / "manifest.tmp").replace(root / "manifest.json")


if __name__ == "__main__":
    write_dataset(json.loads(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
