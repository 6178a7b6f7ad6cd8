"""Writes each legacy format with the calls, names and settings of the programs that produce it."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import torch
import zstandard


def _in(folder, name):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Path(folder) / name


def pt_chunk(folder, tensor, block="layers.1", first=0, last=None, **save_options):
    """One chunk of activations. `first` and `last` count prompts, the entries of the first axis."""
    last = first + len(tensor) - 1 if last is None else last
    path = _in(folder, f"{block}_{first}_{last}.pt")
    torch.save(tensor, path, **save_options)
    return path


def hdf5_items(folder, items, split="train", meta=None, **dataset_options):
    """One split: a numbered group per item, with None left out. `meta` is a dict of per-item lists."""
    path = _in(folder, f"{split}.data")
    with h5py.File(path, "w") as file:
        for number, item in enumerate(items):
            for key in (key for key in item if item[key] is not None):
                file.create_dataset(f"{number}/{key}", data=item[key], **dataset_options)
    if meta is not None:
        path.with_suffix(".meta").write_bytes(pickle.dumps(meta))
    return path


def zst_pickle(folder, items, src_range=(0, 16), tgt_range=(0, 16), shard=0, protocol=5):
    """One shard of a bucket: a list of dicts of arrays, pickled into a zstd stream of unknown size."""
    bucket = "src_{}_{}_tgt_{}_{}".format(*src_range, *tgt_range)
    path = _in(folder, f"cached_{bucket}_shard_{shard}.pkl.zst")
    with zstandard.open(path, "wb") as stream:
        pickle.dump(items, stream, protocol=protocol)
    return path


def pkl_segment(folder, segment, number=0, name="tokens", protocol=4):
    """One segment of a token stream: a dict of 1-D torch tensors, or a bare one, in a plain pickle."""
    path = _in(folder, f"{name}_{number}.pkl")
    with path.open("wb") as file:
        pickle.dump(segment, file, protocol=protocol)
    return path


def npy_len(folder, utterances, rank=0, nshard=1, split=None):
    """One rank's features, `[frames, D]` arrays joined end to end, and their lengths as text."""
    path = _in(folder, f"{split}_{rank}_{nshard}.npy" if split else f"{rank}_{nshard}.npy")
    np.save(path, np.concatenate(utterances))
    path.with_suffix(".len").write_text("".join(f"{len(frames)}\n" for frames in utterances))
    return path


def write_kind(kind, folder):
    """A few small files of one legacy kind."""
    rng = np.random.default_rng(0)

    def tokens(count, dtype):
        return rng.integers(0, 300, count).astype(dtype)

    for number in range(3):
        if kind == "pt-chunks":
            tensor = torch.from_numpy(rng.random((4, 3, 8), np.float32))
            pt_chunk(folder, tensor, first=4 * number, _use_new_zipfile_serialization=number != 1)
        elif kind == "zst-pickle":
            items = [{key: tokens(n % 7 + 1, "i2") for key in ("src", "tgt", "label")} for n in range(40)]
            zst_pickle(folder, items, shard=number, protocol=5 if number else 4)
        elif kind == "pkl-segments":
            sequence = torch.from_numpy(tokens(200, "i4"))
            pkl_segment(folder, {"sequence": sequence, "loss_mask": sequence > 99}, number)
        elif kind == "npy-len":
            npy_len(folder, [rng.random((n, 8), np.float32) for n in (9, 0, 5, 12)], number, 3)
    if kind == "hdf5-items":
        items = [{"mel": rng.random((n + 1, 4), np.float32), "spk": n, "text": "la" * n} for n in range(6)]
        hdf5_items(folder, items, meta={"lengths": list(range(1, 7))})
