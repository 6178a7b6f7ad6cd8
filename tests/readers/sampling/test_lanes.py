"""The order "lanes": each sample once, and each block on one rank."""

import itertools

import numpy as np
import pytest
from support.batches import assert_resumes_anywhere
from support.datasets import write

from shardset.format import ShardsetError, UsageError
from shardset.readers import Items, Loader, Sampler, Windows
from shardset.readers.sampling.epoch import Epoch
from shardset.readers.sampling.lanes import Lanes, block_size_for


@pytest.mark.parametrize("seed", range(60))
def test_each_lane_reads_parts_of_blocks_through_one_after_another(seed):
    size, count, block_size = map(int, np.random.default_rng(seed).integers(1, [300, 12, 40]))
    lanes, positions = Lanes(size, count, block_size, Epoch(seed, 1)), np.arange(size)
    samples, visits = lanes.samples(positions), lanes.visits(positions)
    assert sorted(samples) == list(range(size)) and lanes.samples(positions[::-7]).tolist() == samples[::-7].tolist()
    for lane in range(count):
        for first, turns in itertools.groupby(range(lane, size, count), visits.first.item):
            turns = list(turns)
            assert sorted(samples[turns]) == list(range(first, visits.stop[turns[0]]))
            assert len(set(samples[turns] // block_size)) == 1 and set(visits.last[turns]) == {turns[-1]}
    assert len(set(visits.first)) <= -(-size // block_size) + count - 1


@pytest.mark.parametrize("seed", range(30))
def test_ranks_keep_to_their_lanes_at_any_batch_size_and_after_any_resume(seed):
    rng = np.random.default_rng(seed)
    size, seen, state = int(rng.integers(1, 400)), [], None
    options = {"order": "lanes", "lanes": 12, "block_size": 8, "steps_multiple_of": int(rng.choice([1, 3]))}
    [order] = Sampler(range(size), size, **options | {"steps_multiple_of": 1})
    lane_of = np.argsort(order) % 12
    while not state or not state["epoch"]:
        world, batch_size, steps = map(int, rng.integers(1, [7, 9, 5]))
        for rank in range(world):
            sampler = Sampler(range(size), batch_size, rank=rank, world_size=world, **options)
            if state:
                sampler.load_state_dict(state)
            batches = iter(sampler)
            own = [sample for batch in itertools.islice(batches, steps) if not batch.filler for sample in batch]
            assert 12 % world or set(lane_of[own] % world) <= {rank}
            seen += own
        state = sampler.state_dict()
    assert sorted(seen) == list(range(size))
    samplers = [Sampler(range(size), 5, rank=rank, world_size=7, even=False, **options) for rank in range(7)]
    assert list(map(len, samplers)) == [sum(1 for _ in sampler) for sampler in samplers]


def test_a_batch_mixes_blocks_from_all_over_and_epochs_differ():
    batches = list(Sampler(range(2**15), 32, order="lanes", block_size=32, epochs=2))
    assert np.mean([len(set(np.array(batch) >> 11)) for batch in batches]) > 13
    assert len(set(batches[0]) & set(batches[1024])) < 3


@pytest.mark.parametrize(("sample_bytes", "wanted"), [(4096, 128), (4100, 128), (3000, 256), (2**23, 1), (1, 2**12)])
def test_blocks_are_about_half_a_mebibyte_unless_lanes_would_have_to_share_them(sample_bytes, wanted):
    assert block_size_for(10**6, 10**6 * sample_bytes, 192) == wanted


def test_resume_at_every_step(tmp_path):
    reader = Windows(write(tmp_path, [{"t": np.arange(200)}]), 4)
    assert_resumes_anywhere(lambda: Loader(reader, 5, order="lanes", lanes=4, rank=1, world_size=2), 11)
    with pytest.raises(ShardsetError, match="'4 lanes, in blocks of 8' and is '6 lanes"):
        Loader(reader, 5, order="lanes", lanes=6).load_state_dict(
            Loader(reader, 5, order="lanes", lanes=4).state_dict()
        )


def test_what_would_break_up_the_blocks_is_refused(tmp_path):
    reader = Items(write(tmp_path, [{"t": [1]}]))
    for options in [{"max_rows": {"t": 4}}, {"samples": 4}]:
        with pytest.raises(UsageError, match="cache="):
            Loader(reader, 4, order="lanes", **options)
    with pytest.raises(UsageError, match="lanes= is for"):
        Loader(reader, 4, lanes=8)
