"""A reader and a Sampler in torch's DataLoader, with worker processes. Run it again to resume.

torchrun --standalone --nproc-per-node 2 stock_dataloader.py FOLDER
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import toy
from torch.utils.data import DataLoader

from shardset.readers import Items, Sampler


def main(folder: Path) -> None:
    model = torch.nn.parallel.DistributedDataParallel(toy.Classifier())
    optimizer = torch.optim.SGD(model.parameters(), toy.LEARNING_RATE)
    reader = Items(folder / "data", **toy.KEYS)
    sampler = Sampler(reader, toy.BATCH_SIZE, seed=0, even=False)
    loader = DataLoader(reader, sampler=sampler, batch_size=None, num_workers=2)

    checkpoint = folder / "stock.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        sampler.load_state_dict(saved["sampler"])

    while sampler.epoch < toy.EPOCHS:
        with model.join():  # with even=False, a rank may have one step fewer
            for step, batch in enumerate(loader, 1):
                loss = model(batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                toy.report(batch["index"], loss)
                state = sampler.state_dict(batches_consumed=step)  # the workers have run further
                toy.save({"model": model.state_dict(), "sampler": state}, checkpoint)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(Path(sys.argv[1]))
    dist.destroy_process_group()
