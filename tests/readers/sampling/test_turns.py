import numpy as np
import pytest

from shardset.readers.sampling.turns import Turns

WEIGHTS = [[1], [1, 1], [2, 0, 1], [1, 2**40 - 1], [333_333_333_331, 5, 700_000_000_007], list(range(1, 300))]


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("start", [0, 10**14])
@pytest.mark.parametrize("weights", WEIGHTS, ids=lambda weights: f"{len(weights)} from {weights[0]}")
def test_each_source_counts_its_turns_from_wherever_the_sequence_is_entered(weights, start, regular):
    turns = Turns(weights, regular)
    counts = turns.before(start)
    assert sum(counts) == start
    assert all(abs(count - start * w // sum(weights)) <= 4 for count, w in zip(counts, weights, strict=True)) or regular
    for source, earlier in zip(*turns.at(np.arange(start, start + 2000)), strict=True):
        assert earlier == counts[source] and weights[source]
        counts[source] += 1
    assert counts == turns.before(start + 2000)


def test_regular_turns_are_exact_past_64_bits():
    first, second, third = weights = WEIGHTS[4]
    for position in np.random.default_rng(0).integers(0, 10**15, 300).tolist():
        left = position - position * first // sum(weights)
        wanted = [position - left, left * second // (second + third), left - left * second // (second + third)]
        assert Turns(weights, regular=True).before(position) == wanted


def test_sources_without_weight_move_no_turn():
    positions = np.arange(500)
    sources, earlier = Turns([0, 3, 0, 3, 1, 0, 3], regular=False).at(positions)
    fewer, same = Turns([3, 3, 1, 3], regular=False).at(positions)
    assert sources.tolist() == np.array([1, 3, 4, 6])[fewer].tolist() and earlier.tolist() == same.tolist()


@pytest.mark.parametrize("weights", [[1, 1], [1, 3], [1000, 1001], [5, 3, 2], [1, 1, 1, 1]], ids=str)
def test_no_stride_is_in_step_with_the_turns(weights):
    sources = Turns(weights, regular=False).at(np.arange(240_000))[0]
    for stride in (2, 3, 4, 8, 10, 16):
        for number, weight in enumerate(weights):
            assert (sources == number).reshape(-1, stride).mean(0) == pytest.approx(weight / sum(weights), abs=0.02)
    assert np.abs(np.cumsum((sources[:3000] == 0) - weights[0] / sum(weights))).max() < 1
