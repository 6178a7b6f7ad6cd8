"""`python -m frozen.pin FOLDER`, run in tests/, stores data and states with the installed shardset, in a new folder."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from frozen.pinned_runs import BATCHINGS, KINDS, ORDERS, READERS, RUNS, SPLITS, samples_of
from support import legacy_files
from torchdata.stateful_dataloader import StatefulDataLoader

from shardset.converters import convert
from shardset.format import Store, Writer, merge
from shardset.format.conformance.cases import to_case
from shardset.readers import Loader, Sampler


def write_sources(root):
    for number in range(2):
        chunk = torch.arange(36.0).view(3, 6, 2) + 36 * number
        legacy_files.pt_chunk(root / "pt-chunks", chunk.bfloat16(), first=3 * number)
        (root / f"pt-chunks/metadata_{3 * number}_{3 * number + 2}.json").write_text('["a", "b", "c"]')
        starts = range(100 * number, 100 * number + 14)
        pairs = [{key: np.arange(n, n + 1 + n % 4, dtype="i2") for key in ("src", "tgt", "label")} for n in starts]
        legacy_files.zst_pickle(root / "zst-pickle", pairs, (4 * number, 4 + 4 * number), (0, 4))
        tokens = torch.arange(120, dtype=torch.int32) + 120 * number
        legacy_files.pkl_segment(root / "pkl-segments", {"sequence": tokens, "loss_mask": tokens % 3 > 0}, number)
        utterances = [np.full((n % 5, 2), n + number / 2, "f4") for n in range(22)]
        legacy_files.npy_len(root / "npy-len", utterances, number, 2)
    (root / "zst-pickle/buckets_meta.json").write_text('{"batch_size": 4}')
    items = [{"mel": np.full((1 + n % 3, 2), n / 4, "f4"), "spk": n} for n in range(26)]
    legacy_files.hdf5_items(root / "hdf5-items", items, meta={"names": [f"song {n}" for n in range(26)]})
    (root / "hdf5-items/spk_map.json").write_text('{"ann": 0}')


def write_datasets(root, scratch):
    for kind in KINDS:
        convert(root / "sources" / kind, root / "datasets" / kind, workers=1)
    lengths = np.random.default_rng(0).integers(1, 9, 60)
    for name, first, stop in (("a", 0, 15), ("b", 15, 40), ("c", 40, 60)):
        with Writer(scratch / name, metadata={"rate": 16_000, "from": name}) as writer:
            writer.part(name, {"first": first})
            writer.attach(name.encode(), "notes.txt")
            for n in range(first, stop):
                writer.add({"x": 10 * n + np.arange(lengths[n]), "n": n})
    merge([scratch / name for name in "abc"], root / "datasets/merged")
    with Writer(root / "datasets/many-rows") as writer:  # enough for batches by part to be sorted in two blocks
        for name in "ab":
            writer.part(name)
            writer.extend({"x": np.zeros((300, 500, 0), "f4")})


def content(store):
    return {
        "items": [{name: to_case(value) for name, value in item.items()} for item in store],
        "types": {name: field.describe() for name, field in store.fields.items()},
        "parts": [[part.name, part.start, part.stop, part.metadata] for part in store.parts],
        "attachments": {name: path.read_bytes().hex() for name, path in store.attachments.items()},
        "metadata": store.metadata,
    }


def stopped(data, name, options, steps=2):
    """Two ranks, stopped in their second epoch: the state, and each rank's batches before and after it."""
    make, key = READERS[name]
    ranks = [Loader(make(data), seed=5, rank=rank, world_size=2, **options) for rank in range(2)]
    seen, rest = [], []
    for loader in ranks:
        list(loader)
        batches = samples_of(loader, key)
        seen.append(list(itertools.islice(batches, steps if steps > 0 else len(loader) + steps)))
        state = loader.state_dict()
        rest.append(list(batches))
    assert state["epoch"] == 1 and state["position"] and rest[0]
    return {"reader": name, "options": options, "state": state, "seen": seen if steps > 0 else None, "rest": rest}


def stopped_stateful_dataloader(data):
    reader = READERS["items"][0](data)
    loader = StatefulDataLoader(reader, sampler=Sampler(reader, 4, seed=5), batch_size=None)
    batches = iter(loader)
    next(batches), next(batches)
    return {"state": loader.state_dict(), "rest": [batch["n"].tolist() for batch in batches]}


def save(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(entry, separators=(',', ':'))}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(root, scratch):
    root.mkdir()
    write_sources(root / "sources")
    write_datasets(root, scratch)
    data = root / "datasets"
    save(root / "contents.json", {name: content(Store(data / name)) for name in [*KINDS, "merged"]})
    save(root / "splits.json", {name: [r[:]["index"].tolist() for r in split(data)] for name, split in SPLITS.items()})
    runs = {"/".join(run): stopped(data, run[0], ORDERS[run[1]] | BATCHINGS[run[2]]) for run in RUNS}
    runs["many-rows/shuffle/by-part"] = stopped(data, "many-rows", {"batch_size": 50, "by_part": True}, steps=-3)
    save(root / "states.json", runs)
    save(root / "stateful-dataloader.json", stopped_stateful_dataloader(data))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).absolute(), Path(folder))
