"""Sampler under torchdata's StatefulDataLoader."""

import pickle

import pytest
from support.batches import plain, run
from support.datasets import assert_same

from shardset.readers import Crops, Loader, Sampler

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::torchdata", "ignore:This DataLoader will create", "ignore:.*multi-threaded"),
]
EPOCHS = 2


def moments(loader, sampler, first_epoch, sets_epoch):
    """Each chance to save, with its epoch: after a batch, and after an epoch's loop, which has no batch."""
    for epoch in range(first_epoch, EPOCHS):
        if sets_epoch:
            sampler.set_epoch(epoch)
        for batch in loader:
            yield [plain(batch)], epoch
        yield [], epoch + 1


@pytest.mark.parametrize("sets_epoch", [False, True])
@pytest.mark.parametrize(
    ("role", "workers"),
    [
        ("sampler", {}),
        ("batch_sampler", {}),
        ("sampler", {"num_workers": 2, "multiprocessing_context": "fork"}),
        ("sampler", {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}),
    ],
    ids=str,
)
def test_resume_at_every_step_twice_over(reader, role, workers, sets_epoch):
    from torchdata.stateful_dataloader import StatefulDataLoader

    crops = Crops(reader.store, 2)
    wanted = run(Loader(crops, 2), 5 * EPOCHS)
    for first in range(1, 6 * EPOCHS):
        batches, state, epoch = [], None, 0
        for stop in (first, 1 + first % 3, None):
            sampler = Sampler(crops, 2)
            batching = {"batch_size": None} if role == "sampler" else {}
            loader = StatefulDataLoader(crops, **{role: sampler}, **batching, **workers)
            if state:
                loader.load_state_dict(pickle.loads(state))
            for count, (taken, reached) in enumerate(moments(loader, sampler, epoch, sets_epoch), 1):
                batches, state, epoch = batches + taken, pickle.dumps(loader.state_dict()), reached
                if count == stop:
                    break
        assert_same(batches, wanted)
