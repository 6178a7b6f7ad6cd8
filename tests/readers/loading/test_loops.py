"""Looks, nested loops, breaks and states, against a plain model."""

import itertools
import json
import random

import numpy as np
import pytest
from support.datasets import write
from torch.utils.data import DataLoader

from shardset.format import UsageError
from shardset.readers import Items, Loader, Sampler

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
SIZE = 24
ALL = list(range(SIZE))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Items(write(tmp_path_factory.mktemp("set"), [{"n": n} for n in ALL]), bare=True)


def flat(batches):
    return [sample for batch in batches for sample in batch.tolist()]


class Model:
    """One place, `at`, counted in samples from the start of epoch 0. A step takes the next `width` of them."""

    def __init__(self, shuffle):
        self.shuffle, self.at, self.origin, self.skips = shuffle, 0, "loop", False

    def samples(self, start, stop):
        whole = Sampler(range(SIZE), SIZE, shuffle=self.shuffle)
        whole.seek(start // SIZE)
        return flat(whole)[start % SIZE :][: stop - start]

    def loop(self, width, most):
        """The runs of positions that a loop takes, if it is stopped after `most` steps."""
        if self.skips:
            return []
        start = self.at if self.shuffle or self.origin != "loop" else self.at // SIZE * SIZE
        end = start // SIZE * SIZE + SIZE
        steps = [(at, min(at + width, end)) for at in range(start, end, width)][:most]
        if most != 1:
            self.at, self.origin = steps[-1][1], "loop"
        return steps

    def seek(self, at, origin="seek"):
        self.at, self.origin, self.skips = at, origin, False

    def set_epoch(self, epoch):
        self.skips = self.origin == "state" and epoch < self.at // SIZE
        if epoch != self.at // SIZE and not self.skips:
            self.seek(epoch * SIZE)


def place_of(state):
    return state["epoch"] * SIZE + state["position"]


@pytest.mark.parametrize("seed", range(60))
def test_any_history_agrees_with_the_model(reader, seed):
    rng, shuffle = random.Random(seed), seed % 3 > 0
    model, states = Model(shuffle), []

    def start_job():
        world, size = rng.randint(1, 3), rng.randint(1, 5)
        options = {"shuffle": shuffle, "world_size": world, "threads": seed % 2}
        return [Loader(reader, size, rank=rank, **options) for rank in range(world)], world * size

    def run_loop(most):
        steps, loops = model.loop(width, most), [iter(loader) for loader in ranks]
        for start, stop in steps:
            batches = [next(loop) for loop in loops]
            real = [batch for batch, loader in zip(batches, ranks, strict=True) if not loader.filler]
            assert flat(real) == model.samples(start, stop)
            one, filler = rng.choice(ranks), [loader.filler for loader in ranks]
            inner = rng.choice([None, None, 1, 3, 99]) if (start, stop) != steps[0] else rng.choice([None, 1])
            list(itertools.islice(one, inner or 0))
            states.append(json.loads(json.dumps(one.state_dict())))
            assert place_of(states[-1]) == stop and filler == [loader.filler for loader in ranks]
        if len(steps) < most:
            assert [next(loop, None) for loop in loops] == [None] * len(loops)

    ranks, width = start_job()
    for _ in range(25):
        action, epoch, position = rng.randrange(7), rng.randrange(3), rng.randrange(SIZE)
        if action < 3:
            run_loop(rng.choice([1, 2, 3, 99]))
            if model.skips:  # a finished epoch stays empty until another is set
                model.set_epoch(model.at // SIZE)
                [loader.set_epoch(model.at // SIZE) for loader in ranks]
        elif action == 3 and not model.skips:
            next(iter(rng.choice(ranks)))
        elif action == 4:
            model.seek(epoch * SIZE + position)
            [loader.seek(epoch, position) for loader in ranks]
        elif action == 5:
            model.set_epoch(epoch)
            [rng.choice([loader, loader.sampler]).set_epoch(epoch) for loader in ranks]
        elif action == 6 and states:
            state, (ranks, width) = rng.choice(states), start_job()
            model.seek(place_of(state), "state")
            [loader.load_state_dict(state) for loader in ranks]
        assert {place_of(loader.state_dict()) for loader in ranks} == {model.at}


def stock(reader, size, workers=0, **options):
    forked = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    return DataLoader(reader, sampler=Sampler(reader, size, **options), batch_size=None, **forked)


MAKERS = {"loader": Loader, "dataloader": stock, "workers": lambda *a, **options: stock(*a, workers=2, **options)}


@pytest.fixture(params=MAKERS)
def make(request, reader):
    return lambda size, **options: MAKERS[request.param](reader, size, **options)


@pytest.mark.parametrize("size", [2, 8])
def test_a_look_costs_nothing_even_if_its_iterator_is_kept(make, size):
    loader, untouched = make(size), make(size)
    next(iter(loader))
    assert flat(loader) == flat(untouched)
    next(kept := iter(loader))
    assert [flat(loader) for _ in range(3)] == [flat(untouched) for _ in range(3)]
    del kept
    assert flat(loader) == flat(untouched)


@pytest.mark.parametrize("shuffle", [True, False])
def test_an_inner_loop_is_a_whole_epoch_and_leaves_the_outer_alone(make, shuffle):
    loader, seen = make(6, shuffle=shuffle), []
    for batch in loader:
        seen += batch.tolist()
        next(iter(loader))
        assert sorted(flat(loader)) == ALL
    untouched = make(6, shuffle=shuffle)
    assert [seen, flat(loader)] == [flat(untouched), flat(untouched)]


def test_a_state_saved_after_an_inner_loop_at_the_first_step_is_the_outer_loops(reader):
    loader = Loader(reader, 4)
    for _ in loader:
        list(loader)
        assert place_of(loader.state_dict()) == 4
        break


def test_a_look_that_is_kept_inside_a_loop_leaves_it_its_state(reader):
    loader = Loader(reader, 4)
    for step, _ in enumerate(loader, 1):
        next(kept := iter(loader))
        assert place_of(loader.state_dict()) == 4 * step
    kept.close()


@pytest.mark.parametrize("taken", [1, 3])
def test_a_kept_iterator_cannot_stop_the_epochs_from_counting(reader, taken):
    loader, epochs = Loader(reader, 4), []
    kept = iter(loader)
    list(itertools.islice(kept, taken))
    while loader.epoch < 3 and len(epochs) < 9:
        epochs.append(flat(loader))
    assert epochs == np.reshape(flat(Loader(reader, 4, epochs=3)), (3, SIZE)).tolist()
    assert place_of(loader.state_dict()) == 3 * SIZE


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("shuffle", [True, False])
def test_looking_at_every_step_is_refused(reader, shuffle, nested):
    loader = Loader(reader, 1, shuffle=shuffle)
    with pytest.raises(UsageError, match="keep one iterator"):
        for _ in loader if nested else ALL:
            next(iter(loader))


def test_looking_now_and_then_is_not(reader):
    loader = Loader(reader, 1, epochs=9)
    assert len([next(iter(loader)) for step, _ in enumerate(loader) if step % 3 == 0]) == 3 * SIZE


def test_a_running_loop_follows_a_seek(reader):
    whole, loader = flat(Loader(reader, 4, epochs=2)), Loader(reader, 4, epochs=None)
    running = iter(loader)
    taken = [next(running), next(running)]
    loader.seek(1, 8)
    assert flat([*taken, next(running), next(running)]) == whole[:8] + whole[32:40]


def test_a_break_among_the_batches_that_workers_have_already_is_refused_too(reader):
    loader = stock(reader, 4, workers=2)
    before = flat(itertools.islice(loader, 5))
    with pytest.raises(UsageError, match="run ahead"):
        list(loader)
    loader.sampler.load_state_dict(loader.sampler.state_dict(batches_consumed=5))
    assert sorted(before + flat(loader)) == ALL and loader.sampler.state_dict()["epoch"] == 1


def test_a_look_at_a_finished_epoch_leaves_it_finished(reader):
    loader, steps = Loader(reader, 4), []
    loader.seek(2, 12)
    loader.load_state_dict(loader.state_dict())
    for epoch in range(4):
        loader.set_epoch(epoch)
        list(itertools.islice(loader, 1))
        steps.append(len(list(loader)))
    assert steps == [0, 0, 3, 6]


def test_looping_on_and_on_over_a_finished_epoch_is_refused(reader):
    loader = Loader(reader, 4)
    loader.seek(2)
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(0)
    with pytest.raises(UsageError, match="before each epoch"):
        [list(loader) for _ in range(3)]


def test_a_look_does_not_change_what_a_samplers_set_epoch_does(reader):
    loader = stock(reader, 4)
    list(itertools.islice(loader, 3))
    next(iter(loader))
    loader.sampler.set_epoch(0)
    assert sorted(flat(loader)) == ALL


def test_a_kept_look_has_no_say_in_the_state_after_a_loop_of_several_epochs(reader):
    loader = Loader(reader, 4, epochs=None)
    next(kept := iter(loader))
    list(itertools.islice(loader, 15))
    assert kept and place_of(loader.state_dict()) == 60


def test_two_inner_loops_leave_the_outer_its_state(reader):
    loader = Loader(reader, 4)
    outer = iter(loader)
    next(outer), next(outer)
    list(itertools.islice(loader, 3))
    assert sorted(flat(loader)) == ALL and place_of(loader.state_dict()) == 8


@pytest.mark.parametrize("steps", [3, 6])
def test_a_look_that_was_kept_has_no_say_in_the_state_after_the_next_loop(reader, steps):
    loader = Loader(reader, 4)
    next(kept := iter(loader))
    list(itertools.islice(loader, steps))
    assert kept and place_of(loader.state_dict()) == 4 * steps


@pytest.mark.parametrize("workers", [0, 1])
def test_nor_has_a_dataloaders(reader, workers):
    loader = DataLoader(reader, sampler=Sampler(reader, 4), batch_size=None, num_workers=workers)
    next(kept := iter(loader))
    assert sorted(flat(loader)) == ALL
    assert kept and place_of(loader.sampler.state_dict()) == SIZE


def test_a_state_that_may_be_a_forgotten_iterators_shows_both_places_once(reader, caplog):
    loader = Loader(reader, 4)
    for _ in loader:
        list(loader), loader.state_dict()
    assert not caplog.records
    kept = iter(loader)
    next(kept), next(kept), list(loader)
    assert [place_of(loader.state_dict()) for _ in range(2)] == [SIZE + 8] * 2
    [record] = caplog.records
    assert "epoch 1, position 8" in record.message and "epoch 2, position 0" in record.message
