"""A Loader under DDP. Kill it at any time and run it again, with any number of ranks: no sample is lost or repeated.

torchrun --standalone --nproc-per-node 2 torchrun_ddp.py FOLDER
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import toy

from shardset.readers import Items, Loader

folder = Path(sys.argv[1])
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(toy.Classifier())
optimizer = torch.optim.SGD(model.parameters(), toy.LEARNING_RATE)
loader = Loader(Items(folder / "data", **toy.KEYS), toy.BATCH_SIZE, seed=0)

checkpoint = folder / "ddp.pt"
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])

while loader.epoch < toy.EPOCHS:
    for batch in loader:
        loss = model(batch) * (not loader.filler)  # filler only keeps this rank in step with the others
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        toy.report(batch["index"], loss, loader.filler)
        toy.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)

dist.destroy_process_group()
