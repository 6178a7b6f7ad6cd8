"""Memory for batches. Page faults on a fresh buffer cost more than filling it, so buffers are used again.

A buffer returns to the pool only when the last tensor or array over it has gone, so a batch is the caller's to keep.
Nothing here takes a lock, since threads and forks share it. And no Python runs at a return, where Ctrl-C would be lost.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from ...format.dtypes import DTYPES, Array, DType, bits

Allocate = Callable[[tuple[int, ...], DType], torch.Tensor]

TORCH_DTYPES: dict[DType, torch.dtype] = {d: getattr(torch, d.name) for d in DTYPES.values() if hasattr(torch, d.name)}
_FOREIGN = {dtype for dtype in DTYPES.values() if dtype.type.__module__ != "numpy"}  # bf16 and fp8
_POOLED_BYTES = 2**16
_IDLE_BYTES, _LENT_BYTES = 2**26, 2**29
_MOST_LENT = 2**10
_LINE = 64

_idle: dict[int, deque[memoryview]] = {}
_lent: dict[int, tuple["weakref.ref[Array]", memoryview]] = {}  # by the id of the reference, oldest first
_returned: deque["weakref.ref[Array]"] = deque()


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype in _FOREIGN:
        return torch.from_numpy(array.view(bits(array.dtype))).view(TORCH_DTYPES[array.dtype])
    return torch.from_numpy(array)


def as_numpy(tensor: torch.Tensor, dtype: DType) -> Array:
    return tensor.view(TORCH_DTYPES[bits(dtype)]).numpy().view(dtype) if dtype in _FOREIGN else tensor.numpy()


def pooled(shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
    """An uninitialized tensor whose storage is its own, and exactly its size."""
    size = math.prod(shape) * dtype.itemsize
    if size < _POOLED_BYTES:
        return to_tensor(np.empty(shape, dtype))
    grain = 1 << size.bit_length() - 2  # two sizes an octave, so that ragged batches find one that fits
    size = -(-size // grain) * grain
    if _returned:
        _take_back()
    try:
        memory = _idle[size].pop()
    except (KeyError, IndexError):
        memory = _allocate(size)
    # torch must be handed this very array: a numpy view of it would keep only the memory's owner alive.
    array: Array = np.ndarray(shape, bits(dtype) if dtype in _FOREIGN else dtype, memory)
    reference = weakref.ref(array, _returned.append)
    _lent[id(reference)] = reference, memory
    tensor = torch.from_numpy(array)
    return tensor.view(TORCH_DTYPES[dtype]) if dtype in _FOREIGN else tensor


def copied(array: Array, dtype: DType) -> torch.Tensor:
    """A tensor of its own with these values."""
    if array.nbytes < _POOLED_BYTES:
        return to_tensor(array.astype(dtype, "C"))
    tensor = pooled(array.shape, dtype)
    as_numpy(tensor, dtype)[...] = array
    return tensor


def pinned(shape: tuple[int, ...], dtype: DType) -> torch.Tensor:
    """torch's allocator knows when a copy to the device has finished with pinned memory, and ours would not."""
    return torch.empty(shape, dtype=TORCH_DTYPES[dtype], device="cpu", pin_memory=True)


def _allocate(size: int) -> memoryview:
    if _idle_bytes() > _IDLE_BYTES // 2:  # the pool is full of sizes that are no longer asked for
        _idle.clear()
    # Batches that a caller collects are forgotten, oldest first, so that their memory goes when they do.
    lent = 0
    for key, (_, buffer) in reversed(_lent.copy().items()):
        if (lent := lent + max(len(buffer), _LENT_BYTES // _MOST_LENT)) > _LENT_BYTES:
            _lent.pop(key, None)
    memory = np.empty(size + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:size].data


def _idle_bytes() -> int:
    return sum([size * len(buffers) for size, buffers in list(_idle.items())])


def _take_back() -> None:
    idle = _idle_bytes()
    while _returned:
        try:
            _, memory = _lent.pop(id(_returned.popleft()))
        except (IndexError, KeyError):  # another thread was quicker, or the buffer was forgotten
            continue
        if len(memory) <= 4 * _IDLE_BYTES and idle < _IDLE_BYTES:
            _idle.setdefault(len(memory), deque()).append(memory)
            idle += len(memory)
