import itertools
from collections import Counter

import numpy as np
import pytest

from shardset.readers import Sampler
from shardset.readers.sampling.shuffle import derive, permute


def orders(size, count):
    """The orders of `count` epochs, one a row."""
    keys = derive(0, 0, np.repeat(np.arange(count), size))
    return permute(np.tile(np.arange(size), count), size, keys).reshape(count, size)


def assert_uniform(counts):
    """Pearson's statistic lies within five standard deviations of its mean, on either side."""
    counts = np.asarray(counts, float).ravel()
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(statistic - (len(counts) - 1)) < 5 * (2 * len(counts)) ** 0.5 + 2


def test_every_size_is_a_bijection():
    for size in range(3001):
        assert np.array_equal(np.sort(permute(np.arange(size), size, derive(0, size))), np.arange(size))


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_of_a_tiny_epoch_are_equally_likely(size):
    counts = Counter(map(tuple, orders(size, 12_000).tolist()))
    assert_uniform([counts[order] for order in itertools.permutations(range(size))])


@pytest.mark.parametrize("size", [10, 100, 256, 257])
def test_positions_and_neighbours_are_uniform_in_small_epochs(size):
    table = orders(size, 4000)
    assert_uniform(np.bincount((np.arange(size) * size + table).ravel(), minlength=size**2))
    pairs = np.bincount((table[:, :-1] * size + table[:, 1:]).ravel(), minlength=size**2).reshape(size, size)
    assert_uniform(pairs[~np.eye(size, dtype=bool)])


@pytest.mark.parametrize("size", [10**7 + 19, 2**32, 10**10, 2**53 - 1])
def test_positions_and_neighbours_are_uniform_in_large_epochs(size):
    samples = permute(np.arange(200_000), size, derive(0, 5, 0))
    assert len(np.unique(samples)) == len(samples)
    for digit in ((samples / size * 32).astype(int), samples % 32):
        assert_uniform(np.bincount(np.arange(len(digit)) * 32 // len(digit) * 32 + digit))
        for gap in (1, 2, 4096):
            assert_uniform(np.bincount(digit[:-gap] * 32 + digit[gap:]))


def first_batch(size, seed, epoch, position=0, count=None, **options):
    sampler = Sampler(range(size), count or size, seed=seed, **options)
    sampler.seek(epoch, position)
    return next(iter(sampler)).tolist()


def test_seeds_and_epochs_give_unrelated_orders():
    table = np.array([first_batch(5000, seed, epoch) for seed in range(4) for epoch in range(4)])
    for a, b in itertools.combinations(table, 2):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.06 and (a == b).sum() < 9


def test_golden_vectors():
    assert first_batch(10, 0, 0) == [9, 0, 4, 3, 6, 2, 1, 5, 8, 7]
    assert first_batch(10**10, 42, 3, 9_999_999_990, 3) == [239476028, 3520213309, 9018038878]
    assert first_batch(1000, 1, 2, 0, 6, order="blocks", block_size=4) == [578, 307, 509, 404, 656, 316]


@pytest.mark.parametrize("size", [1, 3, 4, 255, 256, 257, 1001])
def test_blocks_is_a_bijection(size):
    assert sorted(first_batch(size, 0, 1, order="blocks", block_size=4)) == list(range(size))


def test_blocks_reads_few_places_at_a_time():
    samples = np.sort(first_batch(100_000, 0, 0, count=64 * 16, order="blocks", block_size=16))
    assert 32 < (np.diff(samples) > 1).sum() <= 64
