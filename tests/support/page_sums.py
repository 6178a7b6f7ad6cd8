"""A plain reading of a dataset's page sums, and ways to damage a dataset or make it one that has none."""

import json
import zlib

from safetensors.numpy import load_file

ROLES = ("values", "offsets", "shapes", "presence")


def document_of(root):
    return json.loads((root / "manifest.json").read_bytes())


def shards_of(document):
    return [shard for field in document["fields"] for role in ROLES for shard in field.get(role) or ()]


def assert_summed(root):
    """Every shard has the right sums, no entry is to spare, and no file is left over."""
    document = document_of(root)
    entries, shards = document.get("page_sums", []), shards_of(document)
    assert sorted(key for entry in entries for key in entry["starts"]) == sorted({shard["sha256"] for shard in shards})
    for shard in shards:
        [entry] = (entry for entry in entries if shard["sha256"] in entry["starts"])
        [sums], data = load_file(root / entry["file"]["path"]).values(), (root / shard["path"]).read_bytes()
        wanted = [zlib.crc32(data[at : at + 4096]) for at in range(0, len(data), 4096)]
        assert sums[entry["starts"][shard["sha256"]] :][: len(wanted)].tolist() == wanted
    listed = [*shards, *document.get("attachments", []), *(entry["file"] for entry in entries)]
    assert {path for path in root.glob("*/**/*") if path.is_file()} == {root / file["path"] for file in listed}


def drop_sums(root):
    document = document_of(root)
    for entry in document.pop("page_sums", []):
        (root / entry["file"]["path"]).unlink()
    (root / "manifest.json").write_text(json.dumps(document))
    return root


def flip(path, byte, bit=0):
    """In place, so that maps see it. A second call undoes it."""
    with open(path, "r+b") as file:
        file.seek(byte, 0 if byte >= 0 else 2)
        value = file.read(1)[0] ^ 1 << bit
        file.seek(-1, 1)
        file.write(bytes([value]))
