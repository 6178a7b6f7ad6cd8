"""The shuffle in SPEC.md's appendix, run as printed, against its vectors and against the readers."""

import random
import re

import numpy as np
import pytest
from support.spec import section, table

from shardset.format import Writer
from shardset.readers import Items, Sampler
from shardset.readers.sampling.shuffle import derive, permute

APPENDIX = {}
exec(re.search(r"```python\n(.*?)```", section("the keyed shuffle"), re.DOTALL)[1], APPENDIX)


def printed(positions, size, seed, epoch):
    return [APPENDIX["sample_at"](position, size, APPENDIX["epoch_key"](seed, epoch)) for position in positions]


def compiled(positions, size, seed, epoch):
    return permute(np.array(positions), size, derive(0, seed, epoch)).tolist()


@pytest.mark.parametrize("row", table("Seed"), ids=lambda row: "-".join(row[:2]))
def test_the_vectors(row):
    seed, epoch, key, size, *samples = (int(text, 0) for text in (*row[:4], *row[4].split(", ")))
    assert APPENDIX["epoch_key"](seed, epoch) == int(derive(0, seed, epoch)[0]) == key
    assert printed(range(len(samples)), size, seed, epoch) == samples
    assert compiled(range(len(samples)), size, seed, epoch) == samples


def test_both_agree_at_every_width():
    rng = random.Random(0)
    for size in (2**bits + extra for bits in range(53) for extra in (0, 1)):
        arguments = [rng.randrange(size) for _ in range(5)], size, rng.getrandbits(64), rng.randrange(100)
        assert printed(*arguments) == compiled(*arguments)


def test_it_is_the_samplers_default_order(tmp_path):
    with Writer(tmp_path) as writer:
        writer.extend({"x": np.arange(300)})
    sampler = Sampler(Items(tmp_path), batch_size=7, seed=5)
    for epoch in range(2):
        assert np.concatenate([np.asarray(batch) for batch in sampler]).tolist() == printed(range(300), 300, 5, epoch)
