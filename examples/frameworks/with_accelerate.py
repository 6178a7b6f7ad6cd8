"""A Loader under accelerate. Run it again to resume.

torchrun --standalone --nproc-per-node 2 with_accelerate.py FOLDER
"""

import sys
from pathlib import Path

import torch
import toy
from accelerate import Accelerator

from shardset.readers import Items, Loader

folder = Path(sys.argv[1])
accelerator = Accelerator(cpu=True)
model = toy.Classifier()
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), toy.LEARNING_RATE))

# prepare() would return a Loader as it is, so name the device here, and register the state.
loader = Loader(Items(folder / "data", **toy.KEYS), toy.BATCH_SIZE, seed=0, device=accelerator.device)
accelerator.register_for_checkpointing(loader)

checkpoint = folder / "accelerate"
if checkpoint.exists():
    accelerator.load_state(checkpoint)

while loader.epoch < toy.EPOCHS:
    for batch in loader:
        loss = model(batch) * (not loader.filler)  # filler only keeps this rank in step with the others
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        toy.report(batch["index"], loss, loader.filler)
        accelerator.save_state(checkpoint)

accelerator.end_training()
