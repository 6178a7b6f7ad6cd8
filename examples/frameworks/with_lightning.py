"""Loaders under Lightning, which keeps their state in its checkpoints. Run it again to resume.

python with_lightning.py FOLDER
"""

import sys
from pathlib import Path

import lightning
import torch
import toy
from lightning.pytorch.callbacks import ModelCheckpoint

from shardset.readers import Items, Loader


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.classifier = toy.Classifier()

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        filler = self.trainer.train_dataloader.filler
        loss = self.classifier(batch) * (not filler)  # filler only keeps this rank in step with the others
        toy.report(batch["index"], loss, filler)
        return loss

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        size = len(batch["label"])
        self.log("validation_loss", self.classifier(batch) * toy.BATCH_SIZE / size, batch_size=size, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), toy.LEARNING_RATE)


folder = Path(sys.argv[1])
training, validation = Items(folder / "data", **toy.KEYS).split(1 / 3)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    max_epochs=toy.EPOCHS,
    callbacks=ModelCheckpoint(folder / "lightning", every_n_train_steps=1, save_last=True),
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(
    Model(),
    Loader(training, toy.BATCH_SIZE, seed=0),
    Loader(validation, toy.BATCH_SIZE, shuffle=False, even=False),
    ckpt_path="last",
)
if trainer.is_global_zero:
    print(trainer.callback_metrics)
