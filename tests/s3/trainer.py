"""Trains for two epochs, carries on from its checkpoint if there is one, and dies on request."""

import argparse
import os
import signal
from pathlib import Path

import torch

from shardset.format import Store
from shardset.readers import Loader, Windows

parser = argparse.ArgumentParser()
for name in ("dataset", "checkpoint", "order", "--cache"):
    parser.add_argument(name)
parser.add_argument("--die-at", type=int)
arguments = parser.parse_args()

torch.manual_seed(0)
torch.set_num_threads(1)
model, losses = torch.nn.Embedding(1000, 4), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
store = Store(arguments.dataset, **({"cache": arguments.cache, "cache_size": 2**26} if arguments.cache else {}))
loader = Loader(Windows(store, 2048), 16, order=arguments.order)
if Path(arguments.checkpoint).exists():
    saved = torch.load(arguments.checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
    losses = saved["losses"]


def save():
    torch.save({"model": model.state_dict(), "loader": loader.state_dict(), "losses": losses}, arguments.checkpoint)


for _ in range(loader.epoch, 2):
    for batch in loader:
        optimizer.zero_grad()
        loss = model(batch["tokens"]).diff(dim=1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % 10 == 0:
            save()
        if len(losses) == arguments.die_at:
            os.kill(os.getpid(), signal.SIGKILL)
save()
