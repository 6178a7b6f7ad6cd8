"""The data and the model that these examples share. `python toy.py FOLDER` writes the data."""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from shardset.format import Writer

ITEMS, VOCABULARY = 97, 16
BATCH_SIZE, EPOCHS, LEARNING_RATE = 8, 2, 0.5
KEYS = {"fields": ["tokens", "label"], "extras": ["tokens.mask", "index"]}


def write(path: Path, items: int = ITEMS) -> None:
    """Token sequences of many lengths. The label says whether they come from the vocabulary's upper half."""
    rng = np.random.default_rng(0)
    with Writer(path, overwrite=True) as writer:
        for label in rng.integers(2, size=items):
            tokens = rng.integers(VOCABULARY // 2, size=rng.integers(3, 20)) + label * VOCABULARY // 2
            writer.add({"tokens": tokens, "label": label})


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.votes = nn.Parameter(torch.zeros(VOCABULARY, 2))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The loss. It is divided by a full batch's size, so that a sample weighs the same in a short batch."""
        mask = batch["tokens.mask"].unsqueeze(-1)
        logits = (self.votes[batch["tokens"]] * mask).sum(1) / mask.sum(1)
        return nn.functional.cross_entropy(logits, batch["label"], reduction="sum") / BATCH_SIZE


def save(checkpoint: dict[str, object], path: Path) -> None:
    """Rank 0 saves for all. The rename leaves a whole checkpoint whenever the job is killed."""
    if dist.get_rank() == 0:
        torch.save(checkpoint, path.with_suffix(".new"))
        path.with_suffix(".new").replace(path)


def report(items: torch.Tensor, loss: torch.Tensor, filler: bool = False) -> None:
    rank = dist.get_rank() if dist.is_initialized() else 0
    print(f"rank {rank}: loss {loss.item():.3f} on {'filler' if filler else items.tolist()}\n", end="")


if __name__ == "__main__":
    write(Path(sys.argv[1], "data"))
