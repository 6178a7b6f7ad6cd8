"""Keeps a Loader or Sampler in step with a Lightning Trainer, which counts epochs and batches by itself.

All that Lightning tells a loader is `set_epoch`. It loads no state from a checkpoint made between epochs, may enter an
epoch and take nothing, and ends a resumed epoch by its old count. So this looks at the Trainer that is calling.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ...format import UsageError
from ..sampling.position import Cursor
from .callers import caller
from .sampling import Sampling


class _Told(NamedTuple):
    """Lightning's last call: its epoch and the batches that it had trained on, and where the loader was put."""

    epoch: int
    batches: int
    cursor: Cursor


_last: "weakref.WeakKeyDictionary[Sampling, tuple[Callable[[], Any], _Told]]" = weakref.WeakKeyDictionary()


def sets_epoch(sampling: Sampling, epoch: int) -> bool:
    """If this call of `set_epoch` is a Trainer's, put the loader where that needs it, and return True."""
    frame = caller(("lightning", "pytorch_lightning", "lightning_fabric"), "_set_sampler_epoch")
    loop = frame and frame.f_back and frame.f_back.f_locals.get("self")
    if frame is None or (trainer := getattr(loop, "trainer", None)) is None:
        return False
    if sampling.epochs != 1:
        raise UsageError(
            f"Lightning counts the epochs itself, and would resume epochs={sampling.epochs} at a wrong place. "
            "Leave epochs out, and set the Trainer's max_epochs or max_steps."
        )
    loader = frame.f_locals["dataloader"]
    if loop is trainer.fit_loop:
        _begin_training_epoch(sampling, loader, trainer, epoch)
    elif loader is not trainer.train_dataloader or trainer.sanity_checking:
        sampling.place(Cursor(epoch), follow=False)  # whatever the sanity check or a limit has left of the last loop
    return True


def _begin_training_epoch(sampling: Sampling, loader: Any, trainer: Any, epoch: int) -> None:
    owner, last = _last.get(sampling, (lambda: None, None))
    last, placed = last if owner() is trainer else None, sampling.placed
    batches = trainer.fit_loop.epoch_loop.batch_progress.total.processed
    is_new_place = placed is not None and (last is None or placed != last.cursor)
    if trainer.ckpt_path is not None and trainer.fit_loop.is_resuming and (last is None or is_new_place):
        cursor = _resume(sampling, loader, trainer, epoch)
    else:
        if placed is not None and is_new_place:
            cursor = placed
        elif last is None:
            cursor = Cursor(epoch)
        else:
            cursor = last.cursor if batches == last.batches else Cursor(last.cursor.epoch + epoch - last.epoch)
        sampling.place(cursor, follow=False)
    _last[sampling] = weakref.ref(trainer), _Told(epoch, batches, cursor)
    if last is None and cursor == Cursor() and not trainer.reload_dataloaders_every_n_epochs:
        _require_count(sampling, loader, trainer, 1)  # better to be refused now than after an epoch of training
    if not _is_reentered(trainer, epoch):
        _require_count(sampling, loader, trainer, cursor.epoch)


def _resume(sampling: Sampling, loader: Any, trainer: Any, epoch: int) -> Cursor:
    loop, placed = trainer.fit_loop, sampling.placed
    progress = loop.epoch_loop.batch_progress
    if loop.restarting and progress.current.processed and not progress.is_last_batch:
        if placed is None:
            raise UsageError(
                "This checkpoint was made within an epoch, and holds no state of the loader, so Lightning would repeat "
                "the epoch's first batches and skip its last. Train with a shardset Loader or a StatefulDataLoader, "
                "and resume this run from a checkpoint made between epochs."
            )
        _set_count(trainer, loader, sampling.steps_in(placed.epoch) - sampling.steps_left(placed))
        return placed
    if loop.restarting and progress.is_last_batch:
        # With limit_train_batches, Lightning has finished an epoch that the loader has not.
        cursor = Cursor(loop.epoch_progress.current.started if placed is None else placed.epoch + bool(placed.position))
        if loop.epoch_loop.restarted_on_last and not _is_reentered(trainer, epoch):
            progress.reset_on_run()  # or Lightning would end its new epoch after one batch
        else:
            _set_count(trainer, loader, trainer.num_training_batches)
    else:
        cursor = placed or Cursor(epoch)
    sampling.place(cursor, follow=False)
    if loader is not sampling:
        iter(loop._data_fetcher)  # a DataLoader's workers have started already, at the wrong place
    return cursor


def _is_reentered(trainer: Any, epoch: int) -> bool:
    """Whether Lightning resumes an epoch that has no batch left, only to validate and end it."""
    loop = trainer.fit_loop
    return bool(loop.epoch_loop.batch_progress.is_last_batch and epoch < loop.epoch_progress.current.started)


def _set_count(trainer: Any, loader: Any, done: int) -> None:
    """Restate the batches done in this epoch in today's size, or Lightning would end it with samples still to come."""
    current = trainer.fit_loop.epoch_loop.batch_progress.current
    shift = done - current.processed
    if loader is trainer.train_dataloader:
        for name in ("ready", "started", "processed", "completed"):
            setattr(current, name, getattr(current, name) + shift)
    elif shift < 0:
        raise UsageError(
            "With several training loaders, Lightning would end the resumed epoch early, since it now has fewer steps. "
            "Finish it with the old batch size and ranks, or resume from a checkpoint made between epochs."
        )


def _require_count(sampling: Sampling, loader: Any, trainer: Any, epoch: int) -> None:
    combined = trainer.fit_loop._combined_loader
    told = next(limit for each, limit in zip(combined.flattened, combined.limits, strict=True) if each is loader)
    is_unlimited = isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
    if is_unlimited and (steps := sampling.steps_in(epoch)) != told:
        raise UsageError(
            f"Epoch {epoch} has {steps:,} steps, but Lightning would count on {told:,}. Give the Trainer "
            "reload_dataloaders_every_n_epochs=1, and have train_dataloader() return this same loader each time, "
            "after `if loader.position == 0: loader.seek(self.current_epoch)`."
        )
