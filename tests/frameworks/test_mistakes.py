"""What would skip or repeat samples even on one rank."""

import pytest
from torch.utils.data import DataLoader

from shardset.format import UsageError
from shardset.readers import Mix, Sampler

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")
WORKER = {"num_workers": 1, "multiprocessing_context": "fork"}


def test_filler_is_not_told_of_a_batch_that_is_still_with_the_workers(reader):
    sampler = Sampler(reader, 5, rank=1, world_size=2)
    assert [sampler.filler for _ in DataLoader(reader, sampler=sampler, batch_size=None)] == [False, True]
    with pytest.raises(UsageError, match="later batch"):
        [sampler.filler for _ in DataLoader(reader, sampler=sampler, batch_size=None, **WORKER)]


def test_a_rank_that_ends_before_the_epoch_does_is_not_taken_for_one_that_stopped(reader):
    loader = DataLoader(reader, sampler=Sampler(reader, 5, rank=1, world_size=2, even=False), batch_size=None, **WORKER)
    assert [len(list(loader)) for _ in range(2)] == [1, 1]


def test_a_mix_under_another_sampler_must_be_told_the_epoch(reader):
    mix = Mix([reader], [1], 5)
    with pytest.raises(UsageError, match="set_epoch"):
        list(DataLoader(mix, 5))
    loader, seen = DataLoader(mix, 5, shuffle=True, persistent_workers=True, **WORKER), []
    for epoch in range(2):
        mix.set_epoch(epoch)
        seen += [item for batch in loader for item in batch["index"].tolist()]
    assert len(set(seen)) == 10


@pytest.mark.slow
def test_accelerate_may_not_prepare_a_sampler(reader):
    """Left to it, accelerate drops a `sampler=` unnoticed, and reads a `batch_sampler=` one batch ahead."""
    from accelerate import Accelerator

    for roles in ({"sampler": Sampler(reader, 4), "batch_size": None}, {"batch_sampler": Sampler(reader, 4)}):
        with pytest.raises(UsageError, match="second time"):
            Accelerator(cpu=True).prepare(DataLoader(reader, **roles))
