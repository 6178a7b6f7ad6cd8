"""Dump distilgpt2's hidden states as bf16 `.pt` chunks, convert them, and train a sparse autoencoder on them.

    python examples/sparse_autoencoder.py FOLDER

It needs `transformers`, and downloads the model (350 MB) on first use. The model writes its own text.
"""

import sys
from pathlib import Path

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from shardset.converters import convert
from shardset.readers import Loader, presets

MODEL, BLOCK = "distilbert/distilgpt2", 3
OPENINGS = [
    "The river rose overnight, and",
    "To bake good bread, first",
    "In the final minute of the match,",
    "The new telescope has found",
    "She opened the letter and",
    "Prices fell sharply on Monday after",
    "The function returns an error when",
    "Long before the railway came,",
]
TEXTS_PER_OPENING, NEW_TOKENS = 32, 32
FEATURES, ACTIVE, BATCH_SIZE, EPOCHS = 1536, 32, 256, 8


@torch.no_grad()
def dump(folder: Path) -> None:
    """One chunk of [texts, tokens, width] for each opening, named `<block>_<first text>_<last text>.pt`."""
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    for number, opening in enumerate(OPENINGS):
        output = model.generate(
            **tokenizer(opening, return_tensors="pt"),
            do_sample=True,
            num_return_sequences=TEXTS_PER_OPENING,
            min_new_tokens=NEW_TOKENS + 1,
            max_new_tokens=NEW_TOKENS + 1,
            pad_token_id=tokenizer.eos_token_id,
            output_hidden_states=True,
            return_dict_in_generate=True,
        )
        # The first step holds the opening, which all these texts share. Entry 0 of a step is the embedding.
        states = torch.cat([step[BLOCK + 1] for step in output.hidden_states[1:]], dim=1)
        first = number * TEXTS_PER_OPENING
        torch.save(states.bfloat16(), folder / f"h.{BLOCK}_{first}_{first + TEXTS_PER_OPENING - 1}.pt")


class SparseAutoencoder(nn.Module):
    """Rebuilds a vector from its `ACTIVE` strongest features."""

    def __init__(self, mean: torch.Tensor) -> None:
        super().__init__()
        directions = nn.functional.normalize(torch.randn(FEATURES, len(mean)))
        self.encoder, self.decoder = nn.Parameter(directions.clone()), nn.Parameter(directions)
        self.centre = nn.Parameter(mean.clone())

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        strengths, features = ((states - self.centre) @ self.encoder.T).relu().topk(ACTIVE)
        rebuilt = nn.functional.embedding_bag(features, self.decoder, per_sample_weights=strengths, mode="sum")
        return rebuilt + self.centre


def train(data: Path) -> list[float]:
    """Returns the share of the held-out texts' variance that is left unexplained, at the start and after each epoch."""
    training, held_out = presets.activations(data, dtype=torch.float32).split(0.1)
    loader, unseen = Loader(training, BATCH_SIZE, seed=0), held_out[:]
    model = SparseAutoencoder(training[:].mean(0))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)

    @torch.no_grad()
    def unexplained() -> float:
        share = float(nn.functional.mse_loss(model(unseen), unseen) / unseen.var(0).mean())
        print(f"after {loader.epoch} epochs: {share:.3f} of the held-out variance is unexplained")
        return share

    shares = [unexplained()]
    for _ in range(EPOCHS):
        for states in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(states), states).backward()
            optimizer.step()
        shares.append(unexplained())
    return shares


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    dump(folder / "chunks")
    convert(folder / "chunks", folder / "data", overwrite=True)
    print(presets.activations(folder / "data"))
    train(folder / "data")
