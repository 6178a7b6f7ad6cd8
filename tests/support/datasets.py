"""Seeded random datasets, and exact comparison, for the tests that use a list of numpy arrays as the oracle."""

import numpy as np
import torch

from shardset.format import Store, Writer
from shardset.format.dtypes import DTYPES

ALL_DTYPES = [dtype for dtype in DTYPES.values() if hasattr(torch, dtype.name)]  # older releases lack one


def write(path, items, **options):
    with Writer(path, **options) as writer:
        for item in items:
            writer.add(item)
    return Store(path)


def random_array(rng, dtype, shape):
    """Floats are random bits, so NaN payloads occur. Integers have a random magnitude, so shards differ in width."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.integers(0, 2, shape).astype(bool)
    if dtype.kind in "iu":
        info, reach = np.iinfo(dtype), 2 ** int(rng.choice([3, 7, 8, 15, 16, 31, 32, 64]))
        low = max(info.min, -reach) if rng.random() < 0.3 else 0
        return np.asarray(rng.integers(low, min(info.max, reach), shape, dtype, endpoint=True))
    return np.frombuffer(rng.bytes(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)


def random_shape(rng, pattern):
    return tuple(int(rng.integers(0, 6)) if size is None else size for size in pattern)


SHAPES = [(), (None,), (None,), (3,), (None, 2), (2, 3), (None, None), (2, None, 2), (None, 2, None), (None, 0)]


def random_items(rng, count=None, absent=True, encoded=True):
    count = int(rng.choice([0, 1, 2, 7, 30])) if count is None else count
    items = [{} for _ in range(count)]
    for number in range(rng.integers(1, 5)):
        dtype, pattern = ALL_DTYPES[rng.integers(len(ALL_DTYPES))], SHAPES[rng.integers(len(SHAPES))]
        kind = rng.choice(["array"] * 6 + ["text", "bytes", "json"] * encoded)
        missing = rng.choice([0, 0, 0.4]) * absent
        for item in items:
            size = int(rng.integers(0, 5))
            if rng.random() >= missing:
                item[f"f{number}"] = {
                    "array": random_array(rng, dtype, random_shape(rng, pattern)),
                    "text": "aé\0語🙂"[:size],
                    "bytes": rng.bytes(size),
                    "json": ["word", {"n": size}][: 1 + size % 2],
                }[kind]
    return items


def assert_same(found, wanted):
    """Equal in keys, types, dtypes, shapes and bits."""
    if isinstance(wanted, dict):
        assert set(found) == set(wanted)
        for key in wanted:
            assert_same(found[key], wanted[key])
    elif isinstance(wanted, list):
        assert len(found) == len(wanted)
        for a, b in zip(found, wanted, strict=True):
            assert_same(a, b)
    elif isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert found.tobytes() == wanted.tobytes(), f"{found} != {wanted}"
    else:
        assert type(found) is type(wanted)
        assert found == wanted


def files_of(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}
