"""Writes all five legacy formats, converts them, and trains on each: once unbroken, once stopped and resumed."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from shardset.converters import convert, verify
from shardset.readers import Loader, presets

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import legacy_files

STEPS, STOP, WIDTH = 60, 23, 16


def write_legacy_data(root):
    rng = np.random.default_rng(0)

    def frames(*shape):
        return (rng.standard_normal((*shape, 2)) @ np.arange(2 * WIDTH).reshape(2, WIDTH) / 20).astype(np.float32)

    def counting(length, dtype):
        return ((rng.integers(WIDTH) + np.arange(length)) % WIDTH).astype(dtype)

    for n in range(3):
        legacy_files.pt_chunk(root / "pt-chunks", torch.from_numpy(frames(8, 7)).bfloat16(), first=8 * n)
        pairs = [counting(length, np.int16) for length in rng.integers(3, 16, 30)]
        legacy_files.zst_pickle(
            root / "zst-pickle", [{"src": x, "tgt": x[:-1], "label": x[1:]} for x in pairs], shard=n
        )
        legacy_files.pkl_segment(root / "pkl-segments", {"sequence": torch.from_numpy(counting(500, np.int32))}, n)
        legacy_files.npy_len(root / "npy-len", [frames(length) for length in rng.integers(12, 40, 20)], n, 3)
    legacy_files.hdf5_items(root / "hdf5-items", [{"mel": frames(n), "spk_id": n % 4} for n in range(5, 65)])


def reconstruction(model, x):
    return torch.nn.functional.mse_loss(model(x.float()), x.float())


def prediction(model, inputs, targets):
    logits = model(torch.nn.functional.one_hot(inputs, WIDTH).float())
    return torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets)


TASKS = {
    "pt-chunks": (presets.activations, reconstruction),
    "hdf5-items": (presets.indexed, lambda model, batch: reconstruction(model, batch["mel"])),
    "zst-pickle": (lambda path: presets.seq2seq(path, 0), lambda model, b: prediction(model, b["tgt"], b["label"])),
    "pkl-segments": (lambda path: presets.seq(path, 12), lambda m, b: prediction(m, b["input_ids"], b["target_ids"])),
    "npy-len": (lambda path: presets.repr_crops(path, 8), reconstruction),
}


def train(reader, loss_of, steps, checkpoint=None):
    """Starts from nothing but the checkpoint, as a new process would. Returns the losses and a new checkpoint."""
    torch.manual_seed(0)
    model = torch.nn.Linear(WIDTH, WIDTH)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    loader = Loader(reader, batch_size=8, seed=0, epochs=None)
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        loader.load_state_dict(json.loads(checkpoint["loader"]))
    losses = []
    for _, batch in zip(range(steps), loader, strict=False):
        loss = loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    state = json.dumps(loader.state_dict())
    return losses, {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": state}


def main(root):
    write_legacy_data(root / "old")
    for kind, (preset, loss_of) in TASKS.items():
        path = root / "new" / kind
        [summary] = convert(root / "old" / kind, path).datasets
        verify(path)
        unbroken, _ = train(preset(path), loss_of, STEPS)
        before, checkpoint = train(preset(path), loss_of, STOP)
        after, _ = train(preset(path), loss_of, STEPS - STOP, checkpoint)
        if before + after != unbroken:
            sys.exit(f"{kind}: the resumed run's losses differ from the unbroken run's")
        print(
            f"{kind:>12}: {summary.items:>2} items converted and verified; loss {unbroken[0]:.3f} -> "
            f"{unbroken[-1]:.3f}; resumed at step {STOP}, all {STEPS} losses match the unbroken run"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
