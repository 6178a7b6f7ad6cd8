"""`loader.sampler`: the only place where Lightning tells a loader which epoch it is."""

from ...format import UsageError
from .sampling import Sampling


class EpochHook:
    """Lightning loads no state from a checkpoint made between epochs. Without this, such a run would start again."""

    def __init__(self, loader: Sampling) -> None:
        self._loader = loader
        self._offset = 0  # the loader's epoch minus Lightning's
        self._first, self._resumed = True, False

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader
        if loader.epochs != 1:
            raise UsageError(
                f"Lightning counts the epochs itself, and would resume epochs={loader.epochs} at a wrong place. "
                "Leave epochs out, and set the Trainer's max_epochs or max_steps."
            )
        told, placed, restored = loader._told_length, loader._placed, loader._restored
        if placed or self._resumed:
            # Lightning may end a resumed epoch early, as it does on more ranks. Its next then takes what is left.
            self._offset = loader.epoch - epoch
            loader._move(loader._cursor, restored)
        else:
            loader.seek(epoch + self._offset)
        if told is not None:
            self._check_length(told, loader.epoch)
            if self._first and not placed:  # better to be refused now than after an epoch of training
                self._check_length(told, loader.epoch + 1)
        self._first, self._resumed = False, restored

    def _check_length(self, told: int, epoch: int) -> None:
        if (length := self._loader._length(epoch)) != told:
            raise UsageError(
                f"Epoch {epoch} has {length:,} steps, but Lightning would count on {told:,}. Give the Trainer "
                "reload_dataloaders_every_n_epochs=1, and have train_dataloader() return this same loader each time, "
                "after `if loader.position == 0: loader.seek(self.current_epoch)`."
            )
