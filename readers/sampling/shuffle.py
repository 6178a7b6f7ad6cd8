"""The keyed shuffle: a permutation computed per index, with no table. SPEC.md gives the same arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...format.dtypes import Ints
from ...format.jit import compiled, subroutine

Hashes = NDArray[np.uint64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 8
_LEAST_BITS = 8  # Feistel networks on fewer bits are far from uniform
_LANES = 256


def hashed(key: int, *values: int) -> int:
    """Hash numbers into a key, one after another."""
    for value in values:
        key = _hash_one(np.uint64(key), np.uint64(value % 2**64))
    return key


def derive(key: int, *values: int | Ints) -> Hashes:
    """The same, where arrays give a key for each entry."""
    numbers = next((count for count, value in enumerate(values) if isinstance(value, np.ndarray)), len(values))
    keys = np.array([hashed(key, *map(int, values[:numbers]))], np.uint64)
    for words in map(_words, values[numbers:]):
        _derive(keys, words, out := np.empty(len(words) if len(keys) == 1 else len(keys), np.uint64))
        keys = out
    return keys


def permute(positions: Ints, size: int, keys: Hashes) -> Ints:
    """What stands at `positions` of the keyed permutation of range(size). There is one key, or one a position."""
    values = positions.astype(np.uint64)
    if len(values) and int(values.max()) >= size:
        raise IndexError(f"Positions {positions.min():,} to {positions.max():,} are outside an order of {size:,}.")
    bits = max(_LEAST_BITS, (size - 1).bit_length())
    _permute(values, np.uint64(size), keys, bits)
    return values.view(np.int64)


def _words(value: int | Ints | Hashes) -> Hashes:
    return value.astype(np.uint64) if isinstance(value, np.ndarray) else np.array([int(value) % 2**64], np.uint64)


@subroutine
def _mix(x: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@subroutine
def hash_step(key: Any, value: Any) -> Any:
    return _mix(key ^ _mix(value + _GOLDEN))


@compiled
def _hash_one(key: np.uint64, value: np.uint64) -> int:
    return hash_step(key, value)  # type: ignore[no-any-return]


@compiled
def _derive(keys: Hashes, values: Hashes, out: Hashes) -> None:
    for i in range(len(out)):
        out[i] = hash_step(keys[min(i, len(keys) - 1)], values[min(i, len(values) - 1)])


@compiled
def _permute(values: Hashes, size: np.uint64, keys: Hashes, bits: int) -> None:
    """A Feistel network on `bits` bits, applied again to whatever lands outside range(size).

    Many values take each round together, so that the CPU overlaps their multiplications.
    """
    x, key, where = np.empty(_LANES, np.uint64), np.empty(_LANES, np.uint64), np.empty(_LANES, np.int64)
    active = taken = 0
    while active or taken < len(values):
        while active < _LANES and taken < len(values):
            x[active], key[active], where[active] = values[taken], keys[min(taken, len(keys) - 1)], taken
            active, taken = active + 1, taken + 1
        low_bits = np.uint64(bits // 2)
        for turn in range(_ROUNDS):
            high_bits, tag = np.uint64(bits) - low_bits, np.uint64(turn) << np.uint64(32)
            low_mask, high_mask = (np.uint64(1) << low_bits) - np.uint64(1), (np.uint64(1) << high_bits) - np.uint64(1)
            for i in range(active):
                low = x[i] & low_mask
                x[i] = (low << high_bits) | (((x[i] >> low_bits) ^ _mix(key[i] + (tag | low) * _GOLDEN)) & high_mask)
            low_bits = high_bits
        walking = 0
        for i in range(active):
            values[where[i]] = x[i]
            x[walking], key[walking], where[walking] = x[i], key[i], where[i]
            walking += x[walking] >= size
        active = walking
