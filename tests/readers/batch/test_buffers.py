"""Batches that are large enough to come from the pool."""

import numpy as np
import pytest
from support.batches import plain
from support.datasets import assert_same, random_array, write

from shardset.readers import Loader, Rows
from shardset.readers.batch.buffers import TORCH_DTYPES


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_batches_that_are_kept_stay_as_they_were(tmp_path, dtype):
    rows = random_array(np.random.default_rng(0), dtype, (4 * 64, 1024))
    loader = Loader(Rows(write(tmp_path, [{"x": rows}]), bare=True), 64, shuffle=False)
    assert_same([plain(batch) for batch in list(loader)], np.split(rows, 4))
