"""A Lightning run that records its batches, and can save a checkpoint at every chance."""

import lightning
import torch


class Recorder(lightning.LightningModule):
    def __init__(self, training, checkpoints):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.batches, self.epochs, self.validations, self.saved = [], {}, [], []
        self._training, self._checkpoints = training, checkpoints

    def train_dataloader(self):
        if self.trainer.reload_dataloaders_every_n_epochs and self._training.position == 0:
            self._training.seek(self.current_epoch)
        return self._training

    def training_step(self, batch):
        self.batches.append(batch["index"].tolist())
        self.epochs.setdefault(self.current_epoch, []).extend(self.batches[-1])
        return self.weight * 1

    def on_validation_start(self):
        self.validations.append([])

    def validation_step(self, batch):
        self.validations[-1] += batch["index"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_batch_end(self, *_):
        self._save()

    def on_validation_end(self):
        self._save()

    def on_train_epoch_end(self):
        self._save()

    def on_train_end(self):
        self._save()

    def _save(self):
        if self._checkpoints and not self.trainer.sanity_checking:
            path = self._checkpoints / f"{len(self.saved)}.ckpt"
            self.trainer.save_checkpoint(path)
            self.saved.append((len(self.batches), path))


def fit(training, validation=None, *, checkpoints=None, resume=None, **options):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    model = Recorder(training, checkpoints)
    trainer = lightning.Trainer(
        accelerator="cpu", limit_val_batches=0 if validation is None else 1.0, **quiet, **options
    )
    trainer.fit(model, val_dataloaders=validation, ckpt_path=resume)
    return model
