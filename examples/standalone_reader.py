"""A shardset reader that needs only numpy and safetensors. It prints a dataset as a conformance case spells it.

    python examples/standalone_reader.py DATASET

It loads whole columns, and checks paths and checksums alone: run `shardset validate` for the other rules.
"""

import hashlib
import json
import math
import re
import sys
from pathlib import Path

import numpy as np
from safetensors import deserialize

WIDTHS = {"BOOL": 1, "BF16": 2, "F16": 2, "F32": 4, "F64": 8, "C64": 8}  # the other floats take one byte


def carrier(dtype):
    """The numpy type of an integer dtype; for any other, the unsigned type that holds its bits."""
    return np.dtype(f"<{dtype[0].lower()}{int(dtype[1:]) // 8}" if dtype[0] in "UI" else f"<u{WIDTHS.get(dtype, 1)}")


def is_cached(manifest, file, end):
    blobs, via = (link.is_symlink() and (link.parent / link.readlink()).parent.resolve() for link in (manifest, file))
    shared = blobs and via == blobs and blobs.name == "blobs" and re.fullmatch("[0-9a-f]{64}", end.name)
    store = shared and (blobs / "../../blobs" / end.name[:2]).resolve()
    return blobs and end.parent in (blobs, manifest.resolve().parent, store)


def read_file(root, entry):
    if not re.fullmatch(r"(shards|index|attachments)(/[\w-][\w.-]{0,254}){1,8}", entry["path"], re.ASCII):
        raise ValueError(f"{entry['path']!r} is not a safe path")
    path = (root / entry["path"]).resolve()
    if not path.is_relative_to(root.resolve()) and not is_cached(root / "manifest.json", root / entry["path"], path):
        raise ValueError(f"{path} is outside the dataset")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise ValueError(f"{path} has the wrong checksum")
    return content


def read_column(root, shards, dtype):
    runs = [np.zeros(0, carrier(dtype))]
    for shard in shards:
        [(_, tensor)] = deserialize(read_file(root, shard))
        runs.append(np.frombuffer(tensor["data"], carrier(tensor["dtype"])).astype(carrier(dtype)))
    return np.concatenate(runs)


def spell(field, shape, elements):
    data = elements.tobytes()
    if field["kind"] == "json":
        return json.loads(data or "[]")
    if field["kind"] != "array":
        return data.decode() if field["kind"] == "text" else data.hex()
    pattern = "{}" if field["dtype"][0] in "UI" or field["dtype"] == "BOOL" else f"0x{{:0{2 * elements.itemsize}x}}"
    return {"shape": shape, "elements": [pattern.format(element) for element in elements.tolist()]}


def read_field(root, field, count):
    """The number and value of each item that has the field."""
    dtypes = {"values": field["dtype"], "offsets": "I64", "shapes": "I64", "presence": "BOOL"}
    columns = {role: read_column(root, field[role], dtypes[role]) for role in dtypes if field.get(role) is not None}
    offsets = columns.get("offsets", np.arange(count + 1) * field["max_length"]).tolist()
    leading = max((axis + 1 for axis, size in enumerate(field["shape"]) if size is None), default=1)
    rank, row = len(field["shape"]), math.prod(field["shape"][leading:])
    for item in np.flatnonzero(columns.get("presence", np.ones(count))):
        start, stop = offsets[item : item + 2]
        shape = [stop - start if size is None else size for size in field["shape"]]
        if "shapes" in columns:
            shape = columns["shapes"][item * rank : (item + 1) * rank].tolist()
        yield item, spell(field, shape, columns["values"][start * row : stop * row])


def read_dataset(root):
    manifest = json.loads((root / "manifest.json").read_bytes())
    if (manifest["format"], manifest["version"]) != ("shardset", 1):
        raise ValueError(f"{root} is not a shardset dataset of version 1")
    fields = [{"kind": "array"} | field for field in manifest["fields"]]
    items = [{} for _ in range(manifest["items"])]
    for field in fields:
        for item, value in read_field(root, field, len(items)):
            items[item][field["name"]] = value
    parts = [{"metadata": {}} | part for part in manifest.get("parts", [])]
    return {
        "fields": [{key: field[key] for key in ("name", "kind", "dtype", "shape")} for field in fields],
        "items": items,
        "parts": [{key: part[key] for key in ("name", "start", "stop", "metadata")} for part in parts],
        "attachments": [{"name": a["name"], "hex": read_file(root, a).hex()} for a in manifest.get("attachments", [])],
        "metadata": manifest.get("metadata", {}),
    }


if __name__ == "__main__":
    print(json.dumps(read_dataset(Path(sys.argv[1]))))
