"""Plain oracles for batches, and the helper that stops and resumes a run at every step."""

import itertools
import json

import numpy as np
import torch
from support.datasets import assert_same

from shardset.format.dtypes import as_dtype


def plain(value):
    """Tensors as numpy arrays, having checked that they are ordinary, contiguous and alone in their storage."""
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if not isinstance(value, torch.Tensor):
        return value
    assert type(value) is torch.Tensor and value.is_contiguous()
    assert value.untyped_storage().nbytes() == value.nbytes or not value.numel()
    data = bytes(value.reshape(-1).view(torch.uint8).numpy()) if value.numel() else b""
    return np.frombuffer(data, as_dtype(value.dtype)).reshape(value.shape)


def padded(arrays, shape, pad=0, left=False):
    out = np.full((len(arrays), *shape), pad, arrays[0].dtype)
    for number, array in enumerate(arrays):
        corner = [slice(size) for size in array.shape]
        if left and corner:
            corner[0] = slice(shape[0] - len(array), None)
        out[(number, *corner)] = array
    return out


def assert_reads(reader, indices, wanted):
    """Every way to a batch gives the wanted one."""
    assert_same(plain(reader[indices]), wanted)
    assert_same(plain(reader.collate([reader[index] for index in indices])), wanted)
    assert_same(plain(torch.utils.data.default_collate(reader.__getitems__(indices))), wanted)


def endless(loader):
    while True:
        yield from loader


def run(loader, steps):
    """The next batches, over as many loops as that takes."""
    return [plain(batch) for batch in itertools.islice(endless(loader), steps)]


def assert_resumes_anywhere(make, steps):
    """Stop after each number of steps and resume; then stop and resume again. The batches are the unbroken run's."""
    unbroken = run(make(), steps)
    for first in range(steps):
        loader, batches = make(), []
        for stop in (first, min(steps, first + 1 + first % 3), steps):
            running = endless(loader)  # kept, since one that is dropped after a batch was only a look
            batches += map(plain, itertools.islice(running, stop - len(batches)))
            state = json.loads(json.dumps(loader.state_dict()))
            loader = make()
            loader.load_state_dict(state)
            assert loader.state_dict() == state
        assert_same(batches, unbroken)
