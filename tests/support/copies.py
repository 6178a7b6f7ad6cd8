"""Datasets to copy, and the plain oracle of what a copy holds."""

import json

import numpy as np

from shardset.format import Writer

from .datasets import files_of


def make(path, seed=0, count=40, **options):
    """Has values, offsets, presence, page sums and an attachment. All seeds give files of the same sizes."""
    rng = np.random.default_rng(seed)
    with Writer(path, **{"shard_size": 4096, **options}) as writer:
        for number in range(count):
            writer.add({"x": rng.random(20 + number % 7), **({"text": f"item {number}"} if number % 3 else {})})
        writer.attach(b"kept byte for byte", "notes.txt")
    return path


def entries(node):
    """Each object of a manifest that stands for a file."""
    if isinstance(node, dict) and "sha256" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from entries(child)


def listed(path):
    """The manifest and the files that it lists, with their bytes."""
    names = {"manifest.json", *(entry["path"] for entry in entries(json.loads((path / "manifest.json").read_bytes())))}
    return {name: content for name, content in files_of(path).items() if name in names}


def renumber(path, name="{folder}/deep/{number}.bin"):
    """As another writer might leave it: with numbered files, and keys of its own."""
    document, names = json.loads((path / "manifest.json").read_bytes()), {}
    for entry in entries(document):
        if (old := entry["path"]) not in names:
            names[old] = name.format(folder=old.partition("/")[0], number=len(names))
            (path / names[old]).parent.mkdir(exist_ok=True)
            (path / old).rename(path / names[old])
        entry |= {"path": names[old], "x-note": 1}
    (path / "manifest.json").write_text(json.dumps(document | {"x-writer": "other"}))
    return path
