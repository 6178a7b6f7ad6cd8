import pytest

from shardset.readers.batch import buffers


@pytest.fixture(autouse=True)
def tiny_batches_are_pooled_too(monkeypatch):
    """Used buffers hold stale values, so this also shows that the gather writes every byte."""
    monkeypatch.setattr(buffers, "_POOLED_BYTES", 8)
