"""Neither converting nor verifying holds a source in memory."""

import tracemalloc

import numpy as np
import pytest
import torch
from support import legacy_files

from shardset.converters import convert, verify

BYTES = 48 << 20


def many_items(folder):
    legacy_files.zst_pickle(folder, [{"src": row} for row in np.ones((12_000, BYTES // 24_000), np.int16)])


@pytest.mark.parametrize(
    "write",
    [
        lambda old: legacy_files.pt_chunk(old, torch.ones(12, 1024, 1024).transpose(1, 2)),
        lambda old: legacy_files.pkl_segment(old, {"sequence": torch.ones(BYTES // 4, dtype=torch.int32)}),
        lambda old: legacy_files.npy_len(old, [np.ones((BYTES // 64, 8))]),
        lambda old: legacy_files.hdf5_items(old, [{"mel": np.ones(BYTES // 8)}]),
        lambda old: np.save(old / "a.npy", np.ones((BYTES // 8, 2), np.float32)),
        many_items,
    ],
    ids=["pt", "pkl", "npy", "hdf5", "arrays", "zst"],
)
def test_peak_memory_is_well_below_the_size_of_the_data(old, new, write):
    write(old)
    tracemalloc.start()
    try:
        convert(old, new, workers=1)
        verify(new, workers=1)
        assert tracemalloc.get_traced_memory()[1] < BYTES / 2
    finally:
        tracemalloc.stop()
