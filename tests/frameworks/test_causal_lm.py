"""Packed equals unpacked loss, under tiny Hugging Face models with their default settings."""

import numpy as np
import pytest
import torch
from support.datasets import write
from support.recipe_files import tiny_model

from shardset.readers import Loader, Mix, presets

pytestmark = pytest.mark.slow
LENGTH = 32


def documents(kind):
    rng = np.random.default_rng(len(kind))
    for size in rng.integers(4, 14, 9):
        tokens, learned = rng.integers(1, 50, size), np.arange(size) >= (size // 2 if kind != "text" else 0)
        stored = {"labels": np.where(learned, tokens, -100), "loss_mask": learned}
        item = {"input_ids": tokens, "attention_mask": np.ones(size, int)} | {
            k: v for k, v in stored.items() if k == kind
        }
        yield item, torch.tensor(tokens)[None], torch.tensor(stored["labels"])[None]


def unpacked_loss(model, kinds):
    pairs = [(tokens, labels) for kind in kinds for _, tokens, labels in documents(kind)]
    counts = [(labels[:, 1:] != -100).sum() for _, labels in pairs]
    losses = [model(input_ids=tokens, labels=labels).loss for tokens, labels in pairs]
    return (sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)).item()


def packed(path, kinds, **options):
    stores = [write(path / kind, [item for item, *_ in documents(kind)]) for kind in kinds]
    readers = [presets.causal_lm(store, LENGTH, **options) for store in stores]
    return readers[0] if len(kinds) == 1 else Mix(readers, list(map(len, readers)), sum(map(len, readers)))


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("kinds", [["text"], ["labels"], ["loss_mask"], ["text", "labels", "loss_mask"]], ids=str)
def test_under_a_loader(tmp_path, family, kinds):
    model, [batch] = tiny_model(family), Loader(packed(tmp_path, kinds, flash=len(kinds) > 1), 99)
    assert model(**batch).loss.item() == pytest.approx(unpacked_loss(model, kinds), rel=1e-5)
    assert model(**batch | {"use_cache": True}).loss.item() != pytest.approx(unpacked_loss(model, kinds), rel=1e-3)


@pytest.mark.parametrize("collating", [True, False])
def test_under_the_trainer(tmp_path, collating):
    from transformers import Trainer, TrainingArguments

    model, reader = tiny_model("llama"), packed(tmp_path, ["loss_mask"])
    wanted = unpacked_loss(model, ["loss_mask"])
    settings = {"per_device_train_batch_size": 99, "per_device_eval_batch_size": 99, "dataloader_pin_memory": False}
    arguments = TrainingArguments(tmp_path / "run", max_steps=1, use_cpu=True, report_to="none", **settings)
    trainer = Trainer(model, arguments, reader.collate if collating else None, reader, reader)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(wanted, rel=1e-5)
    assert trainer.train().training_loss == pytest.approx(wanted, rel=1e-5)
