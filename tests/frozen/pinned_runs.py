"""The readers, splits and runs that a release is pinned with, in documented calls that any release can run."""

import itertools
import json
from pathlib import Path

from shardset.readers import Crops, Items, Mix, Packs, Rows, Windows, presets

ROOT = Path(__file__).with_name("0.1.0")
DATA = ROOT / "datasets"
KINDS = ["pt-chunks", "hdf5-items", "zst-pickle", "pkl-segments", "npy-len"]


def pinned(name):
    return json.loads((ROOT / f"{name}.json").read_bytes())


def mix(data):
    """No share is whole, the first source runs out within an epoch, and the last lasts for several."""
    readers = [Items(data / "merged", fields="x", items=items) for items in (range(5), range(5, 25), range(25, 60))]
    return Mix(readers, [5, 3, 2.5], 47)


def nested_mix(data):
    windows = [Windows(data / "merged", 3, parts=part) for part in "abc"]
    return Mix([Mix(windows[:2], [1, 2], 20), windows[2]], [3, 1], 50)


# Each reader, and the key whose first element tells its samples apart.
READERS = {
    "items": (lambda data: Items(data / "merged"), "n"),
    "rows": (lambda data: Rows(data / "merged", parts="b"), "x"),
    "windows": (lambda data: Windows(data / "merged", 6, step=5, shift=1, tail="pad"), "x"),
    "crops": (lambda data: Crops(data / "merged", 3), "n"),
    "packs": (lambda data: Packs(data / "merged", 9, seed=2), "x"),
    "mix": (mix, "x"),
    "nested-mix": (nested_mix, "x"),
    "split": (lambda data: Items(data / "merged").split(0.25, seed=1)[0], "n"),
    "padded": (lambda data: Items(data / "merged", multiple=4), "n"),
    "many-rows": (lambda data: Rows(data / "many-rows", extras="index"), "index"),
    "activations": (lambda data: presets.activations(data / "pt-chunks", bare=False), "activations"),
    "indexed": (lambda data: presets.indexed(data / "hdf5-items"), "spk"),
    "seq2seq": (lambda data: presets.seq2seq(data / "zst-pickle", 0), "src"),
    "sft": (lambda data: presets.sft(data / "pkl-segments", 8), "input_ids"),
    "repr-crops": (lambda data: presets.repr_crops(data / "npy-len", 2, extras="index"), "index"),
}

ORDERS = {order: {"order": order} for order in ("shuffle", "sequential", "randperm")}
ORDERS["blocks"] = {"order": "blocks", "block_size": 2}
BATCHINGS = {
    "equal": {"batch_size": 4},
    "drop-last": {"batch_size": 4, "drop_last": True},
    "multiple": {"batch_size": 4, "steps_multiple_of": 3},
    "uneven": {"batch_size": 4, "even": False},
    "budget": {"max_rows": {"x": 24}},
    "capped-budget": {"max_rows": {"x": 24}, "batch_size": 4, "steps_multiple_of": 2},
    "by-part": {"batch_size": 4, "by_part": True},
    "sizes-by-part": {"batch_size": {"a": 2, "b": 5, "c": 3}},
}
RUNS = [
    *itertools.product(["items"], ORDERS, BATCHINGS),
    *itertools.product(["rows", "windows", "crops"], ORDERS, ["equal", "by-part"]),
    *itertools.product(["packs", "nested-mix"], ORDERS, ["equal"]),
    *itertools.product(["mix", "split", "padded"], ORDERS, ["equal", "budget"]),
    *itertools.product(["activations", "indexed", "sft", "repr-crops"], ["shuffle"], ["equal"]),
    ("mix", "shuffle", "drop-last"),
    ("seq2seq", "shuffle", "by-part"),
]

SPLITS = {
    "items": lambda data: Items(data / "merged", extras="index").split(0.2),
    "seeded": lambda data: Items(data / "merged", extras="index").split(0.5, seed=7),
    "parts": lambda data: Items(data / "merged", parts=["c", "a"], extras="index").split(0.3),
    "listed": lambda data: Items(data / "merged", items=range(59, 0, -2), extras="index").split(0.3),
    "twice": lambda data: Items(data / "merged", extras="index").split(0.2)[0].split(0.25, seed=1),
    "crops": lambda data: Crops(data / "merged", 4, extras="index").split(0.2),
    "rows": lambda data: Rows(data / "merged", extras="index").split(0.1),
    "converted": lambda data: Items(data / "zst-pickle", extras="index").split(0.2),
}


def samples_of(batches, key):
    """Each batch as a list of the numbers that tell its samples apart. Filler has none."""
    for batch in batches:
        values = batch[key].reshape(len(batch[key]), -1)[:, 0]
        yield [] if batches.filler else values.long().tolist()
