"""Sampler under torchdata's StatefulDataLoader."""

import itertools
import pickle

import pytest
from support.batches import plain, run
from support.datasets import assert_same

from shardset.format import UsageError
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


def stateful(reader, workers=0, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    forked = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    return StatefulDataLoader(reader, sampler=Sampler(reader, 1, **options), batch_size=None, **forked)


def first_of(loader):
    return next(batch for batch in loader)


@pytest.mark.parametrize("look", [first_of, lambda loader: next(iter(loader))])
def test_a_state_saved_after_a_look_inside_the_loop_is_the_loops(reader, look):
    wanted, loader = list(map(plain, stateful(reader))), stateful(reader)
    for step, _ in enumerate(loader, 1):
        look(loader)
        resumed = stateful(reader)
        resumed.load_state_dict(loader.state_dict())
        if step < len(wanted):
            assert_same(list(map(plain, resumed)), wanted[step:])


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("step", [0, 2])
def test_with_workers_a_look_inside_the_loop_is_refused(reader, shuffle, step):
    loader = stateful(reader, workers=1, shuffle=shuffle)
    with pytest.raises(UsageError, match="saves only its latest loop"):
        for count, _ in enumerate(loader):
            if count == step:
                next(iter(loader))
    assert_same(plain(reader[loader.sampler.peek(0)]), plain(first_of(stateful(reader, shuffle=shuffle))))


@pytest.mark.parametrize("workers", [0, 1])
def test_states_are_right_in_the_loop_after_a_look_or_an_unshuffled_break(reader, workers):
    wanted, loader = list(map(plain, stateful(reader, shuffle=False))), stateful(reader, workers, shuffle=False)
    for taken in (1, 3):
        list(itertools.islice(loader, taken))
        for step, _ in zip(range(1, 4), loader, strict=False):
            resumed = stateful(reader, workers, shuffle=False)
            resumed.load_state_dict(loader.state_dict())
            assert_same(list(map(plain, resumed)), wanted[step:])
