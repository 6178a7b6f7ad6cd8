"""Plain checks that the converter tests share. Imports no torch, so that a subprocess starts quickly."""

from pathlib import Path

import numpy as np
import pytest

from shardset.converters import convert, verify
from shardset.format import ShardsetError, Store


def snapshot(folder):
    """Every file's bytes and every folder, hidden ones included."""
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def converted(source, dest, **options):
    """Converts and verifies."""
    convert(source, dest, **options)
    verify(
        dest, kind=None if isinstance(options.get("kind"), str) else options.get("kind"), workers=options.get("workers")
    )
    return Store(dest)


def refused(source, dest, match, error=ShardsetError, **options):
    with pytest.raises(error, match=match):
        convert(source, dest, **options)
    assert all(".shardset-convert" in path.parts for path in Path(dest).rglob("manifest.json"))


def as_numpy(value):
    if not hasattr(value, "detach"):
        return value
    import ml_dtypes
    import torch

    name, value = str(value.dtype).removeprefix("torch."), value.detach()
    raw = value.contiguous().reshape(-1).view(torch.uint8).numpy()
    return raw.view(getattr(ml_dtypes, name, name)).reshape(value.shape)


def assert_items(store, items):
    """The store has these items: the same keys, types, shapes and bits."""
    assert len(store) == len(items)
    for number, (found, expected) in enumerate(zip(store, items, strict=True)):
        assert found.keys() == expected.keys(), number
        for name, value in expected.items():
            if isinstance(found[name], np.ndarray):
                value = np.asarray(as_numpy(value))
                value = value.astype(value.dtype.newbyteorder("=")) if value.dtype.byteorder == ">" else value
                assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), (number, name)
                assert found[name].tobytes() == value.tobytes(), (number, name)
            else:
                assert found[name] == value, (number, name)
