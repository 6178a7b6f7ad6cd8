"""A reader and a Sampler in torchdata's StatefulDataLoader, with worker processes. Run it again to resume.

torchrun --standalone --nproc-per-node 2 stateful_dataloader.py FOLDER
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import toy
from torchdata.stateful_dataloader import StatefulDataLoader

from shardset.readers import Items, Sampler


def main(folder: Path) -> None:
    model = torch.nn.parallel.DistributedDataParallel(toy.Classifier())
    optimizer = torch.optim.SGD(model.parameters(), toy.LEARNING_RATE)
    reader = Items(folder / "data", **toy.KEYS)
    sampler = Sampler(reader, toy.BATCH_SIZE, seed=0, even=False)
    loader = StatefulDataLoader(reader, sampler=sampler, batch_size=None, num_workers=2)

    checkpoint, first_epoch = folder / "stateful.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        first_epoch = saved["epoch"]

    for epoch in range(first_epoch, toy.EPOCHS):
        with model.join():  # with even=False, a rank may have one step fewer
            for batch in loader:
                loss = model(batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                toy.report(batch["index"], loss)
                toy.save({"model": model.state_dict(), "loader": loader.state_dict(), "epoch": epoch}, checkpoint)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(Path(sys.argv[1]))
    dist.destroy_process_group()
