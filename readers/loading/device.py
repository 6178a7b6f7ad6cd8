"""Pins a batch and copies it to a device. On CUDA the copy runs on a side stream, beside the training step."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..batch.buffers import pinned, pooled


class Transfer:
    """Made in the loop's thread, whose current device it adopts. `send` runs in any thread, `receive` in the loop."""

    def __init__(self, device: torch.device | None, pin: bool) -> None:
        self._device, self._stream = device, None
        cuda = device is not None and device.type == "cuda"
        self._pin = cuda or (pin and torch.cuda.is_available())
        self.allocate = pinned if self._pin else pooled
        if self._pin:
            chosen = device.index if device is not None and cuda else None
            self._gpu = torch.cuda.current_device() if chosen is None else chosen
        if cuda:
            self._device, self._stream = torch.device("cuda", self._gpu), torch.cuda.Stream(self._gpu)  # type: ignore[no-untyped-call]

    def context(self) -> AbstractContextManager[Any]:
        """A new thread's current device is 0, and pinning there would cost every rank a context on that GPU."""
        return torch.cuda.device(self._gpu) if self._pin else nullcontext()

    def send(self, batches: list[Any]) -> tuple[list[Any], Any]:
        """The batches on their way, and the event that marks their arrival, if there is one."""
        if self._pin:
            batches = _map_tensors(batches, lambda t: t.pin_memory() if t.is_cpu else t)
        if self._stream is None:
            return (batches if self._device is None else _map_tensors(batches, lambda t: t.to(self._device))), None
        with torch.cuda.stream(self._stream):
            return _map_tensors(batches, lambda t: t.to(self._device, non_blocking=True)), self._stream.record_event()

    def receive(self, batch: Any, event: Any) -> None:
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(event)
        _map_tensors(batch, lambda tensor: tensor.record_stream(stream))  # or the side stream could reuse it too soon


def _map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    return tree_map_only(torch.Tensor, function, value)
