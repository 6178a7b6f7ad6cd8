import importlib

import numpy as np
import pytest
from support.datasets import write

from shardset.readers import Items


@pytest.fixture
def reader(tmp_path):
    return Items(write(tmp_path / "items", [{"x": np.arange(1 + n)} for n in range(11)]), extras="index")


@pytest.fixture
def fit():
    return importlib.import_module("frameworks.lightning_runs").fit
