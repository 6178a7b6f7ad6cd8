"""Pins a batch and copies it to a device. On CUDA the copy runs on a side stream, beside the training step."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from ..batch.buffers import pinned, pooled
from .nests import map_tensors


class Transfer:
    """Made in the loop's thread, whose current device it adopts. `send` runs in any thread, `receive` in the loop's."""

    def __init__(self, device: torch.device | None, pin: bool) -> None:
        self._device, self._stream = device, None
        cuda = device is not None and device.type == "cuda"
        self._pin = cuda or (pin and torch.cuda.is_available())
        self.allocate = pinned if self._pin else pooled
        if self._pin:
            chosen = device.index if device is not None and cuda else None
            self._gpu = torch.cuda.current_device() if chosen is None else chosen
        if cuda:
            self._device, self._stream = torch.device("cuda", self._gpu), _side_stream(self._gpu)

    def context(self) -> AbstractContextManager[Any]:
        """A new thread's current device is 0, and pinning there would cost every rank a context on that GPU."""
        return torch.cuda.device(self._gpu) if self._pin else nullcontext()

    def send(self, batches: list[Any]) -> tuple[list[Any], Any]:
        """The batches on their way, and the event that marks their arrival, if there is one."""
        if self._pin:
            batches = map_tensors(batches, lambda t: t.pin_memory() if getattr(t, "is_cpu", True) else t)
        if self._stream is None:
            return batches, None
        with torch.cuda.stream(self._stream):
            return map_tensors(batches, self._start_copy), self._stream.record_event()

    def receive(self, batch: Any, event: Any) -> Any:
        """Other devices are copied to only now: calls to MPS from two threads can abort the process."""
        if self._device is None:
            return batch
        if event is not None:
            torch.cuda.current_stream(self._device).wait_event(event)
        return map_tensors(batch, self._finish_copy)

    def _start_copy(self, value: Any) -> Any:
        return value.to(self._device, non_blocking=True) if isinstance(value, torch.Tensor) else value

    def _finish_copy(self, value: Any) -> Any:
        if self._stream is None or not isinstance(value, torch.Tensor):
            return value.to(self._device) if hasattr(value, "to") else value
        value.record_stream(torch.cuda.current_stream(self._device))  # or the side stream could reuse it too soon
        return value


@functools.cache
def _side_stream(gpu: int) -> torch.cuda.Stream:
    """torch reuses freed memory only on the stream that it came from, so each new stream would reserve more."""
    return torch.cuda.Stream(gpu)  # type: ignore[no-untyped-call]
