import itertools
import pickle

import numpy as np
import pytest
import torch
from support.batches import assert_resumes_anywhere, run
from support.datasets import write

from shardset.format import ShardsetError, Store, UsageError, Writer
from shardset.readers import Crops, Items, Loader, Mix, Packs, Rows, Sampler, Windows
from shardset.readers.sampling import batching

ORDERS = ["shuffle", "sequential", "blocks", "randperm"]
READERS = {
    "items": Items,
    "rows": Rows,
    "windows": lambda store: Windows(store, 5, shift=1, extras="position_ids"),
    "crops": lambda store: Crops(store, 2),
    "packs": lambda store: Packs(store, 12, shift=1),
    "mix": lambda store: Mix([Crops(store, 2, parts="a"), Crops(store, 2, parts="b")], [3, 1], 14),
}


def write_lengths(path, lengths, parts="ab"):
    with Writer(path) as writer:
        for name, some in zip(parts, np.array_split(np.asarray(lengths), len(parts)), strict=True):
            writer.part(name)
            writer.extend({"x": np.arange(some.sum()) + 1000 * len(writer)}, lengths={"x": some})
    return Store(path)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_lengths(tmp_path_factory.mktemp("set"), np.random.default_rng(0).integers(2, 10, 23))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", READERS)
def test_resume_at_every_step(store, kind, order):
    reader = READERS[kind](store)

    def make():
        return Loader(reader, len(reader) // 3 + 1, order=order, block_size=2, seed=3)

    assert_resumes_anywhere(make, 2 * len(make()) + 1)


@pytest.mark.parametrize(
    "options",
    [
        {"max_rows": {"x": 30}},
        {"max_rows": {"x": 30}, "batch_size": 4, "steps_multiple_of": 3, "rank": 1, "world_size": 2},
        {"batch_size": {"a": 5, "b": 3}, "order": "sequential"},
        {"batch_size": 4, "steps_multiple_of": 4, "epochs": None},
        {"batch_size": 4, "drop_last": True, "epochs": 2, "threads": 0},
        {"batch_size": 1, "rank": 10, "world_size": 11, "even": False},
    ],
    ids=str,
)
def test_resume_at_every_step_of_any_batching(store, options, monkeypatch):
    monkeypatch.setattr(batching, "_BLOCK_BITS", 4)
    assert_resumes_anywhere(lambda: Loader(Items(store), **options), 15)


def steps_of(reader, world, state=None, stop=None, **options):
    """Every rank's batches, without filler, up to a step; and the state there, which all ranks share."""
    batches, states = [], []
    for rank in range(world):
        sampler = Sampler(reader, rank=rank, world_size=world, **options)
        if state:
            sampler.load_state_dict(state)
        length = len(sampler)
        running = iter(sampler)
        batches.append([[] if sampler.filler else b.tolist() for b in itertools.islice(running, stop)])
        assert state or stop is not None or len(batches[-1]) == length
        states.append(sampler.state_dict())
    assert all(other == states[0] for other in states)
    return batches, states[0]


def flat(batches):
    return [sample for rank in batches for batch in rank for sample in batch]


@pytest.mark.parametrize("seed", range(80))
def test_an_epoch_holds_each_sample_once_whatever_changes_on_resume(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(batching, "_BLOCK_BITS", int(rng.choice([3, 18])))
    lengths = rng.integers(1, 10, rng.choice([1, 2, 5, 17, 60]))
    reader, multiple = Items(write_lengths(tmp_path, lengths)), int(rng.choice([1, 1, 2, 5]))
    planned = [{}, {"max_rows": {"x": 20}, "batch_size": 5}, {"batch_size": {"a": 2, "b": 3}}][seed % 3]
    common = {"order": ORDERS[seed % 4], "block_size": 3, "steps_multiple_of": multiple, **planned}
    seen, state, steps = [], None, 0
    while not state or state["epoch"] == 0:
        options = {"batch_size": int(rng.integers(1, 6)), **common}
        batches, state = steps_of(reader, int(rng.integers(1, 5)), state, int(rng.integers(1, 4)), **options)
        assert len({len(rank) for rank in batches}) == 1
        for batch in filter(None, itertools.chain(*batches)):
            if seed % 3 == 2:
                [part] = {"ab"[index >= reader.store.parts[1].start] for index in batch}
                assert len(batch) <= options["batch_size"][part]
            else:
                assert len(batch) <= options["batch_size"] and (not planned or len(batch) * lengths[batch].max() <= 20)
        seen, steps = seen + flat(batches), steps + len(batches[0])
    assert sorted(seen) == list(range(len(lengths))) and steps % multiple == 0
    for even in (True, False):
        assert sorted(flat(steps_of(reader, 3, even=even, **options)[0])) == list(range(len(lengths)))


@pytest.mark.parametrize(
    ("size", "options", "sizes"),
    [
        (17, {}, [[4, 2], [4, 2], [4, 1]]),
        (13, {}, [[4, 1], [4, 0], [4, 0]]),
        (13, {"even": False}, [[4, 1], [4], [4]]),
        (23, {"drop_last": True}, [[4], [4], [4]]),
        (24, {"drop_last": True}, [[4, 4]] * 3),
        (36, {"drop_last": True, "steps_multiple_of": 2}, [[4, 4]] * 3),
        (27, {"steps_multiple_of": 2}, [[4, 2, 2, 1]] * 3),
        (0, {}, [[], [], []]),
    ],
)
def test_the_tail_of_an_epoch(size, options, sizes):
    batches, state = steps_of(range(size), 3, batch_size=4, **options)
    assert [[len(batch) for batch in rank] for rank in batches] == sizes
    assert (state["epoch"], state["position"]) == (1, 0)


def test_filler_is_a_real_batch_and_is_shown(store):
    loader = Loader(Items(store), 11, rank=1, world_size=2)
    assert [(len(batch["x"]), loader.filler) for batch in loader] == [(11, False), (1, True)]


def test_randperm_is_torchs_sequence_of_permutations():
    generator = torch.Generator().manual_seed(42)
    wanted = [torch.randperm(11, generator=generator).tolist() for _ in range(4)]
    sampler = Sampler(range(11), 3, order="randperm", seed=42)
    for epoch, position in ((2, 5), (0, 0), (3, 10)):
        sampler.seek(epoch, position)
        assert flat([sampler]) == wanted[epoch][position:]


def test_speech_like_lengths_waste_little_and_batches_are_shuffled(tmp_path):
    lengths = np.random.default_rng(0).lognormal(6.3, 0.5, 5000).clip(50, 3000).astype(int)
    sampler = Sampler(Items(write_lengths(tmp_path, lengths)), 64, max_rows={"x": 50_000})
    first, second = ([lengths[batch] for batch in sampler] for _ in range(2))
    assert lengths.sum() / sum(len(batch) * batch.max() for batch in first) > 0.95
    assert len(first) == len(second) == len(sampler)
    assert abs(np.corrcoef([b.max() for b in first], [b.max() for b in second])[0, 1]) < 0.4


def test_a_budget_counts_padding_and_works_through_a_mix(store):
    reader = Mix([Items(store, multiple=8, parts=part) for part in "ab"], [1, 2], 40)
    shapes = [batch["x"].shape for batch in Loader(reader, max_rows={"x": 32})]
    assert sum(size for size, _ in shapes) == 40 and all(size * rows <= 32 for size, rows in shapes)


@pytest.mark.parametrize("shuffle", [True, False])
def test_after_break_only_a_shuffled_loader_carries_on(store, shuffle):
    reader = Items(store, extras="index")
    whole, loader = (
        [b["index"].tolist() for b in Loader(reader, 4, shuffle=shuffle)],
        Loader(reader, 4, shuffle=shuffle),
    )
    iter(loader)
    run(loader, 2)
    assert [batch["index"].tolist() for batch in loader] == whole[2 * shuffle :]
    assert loader.epoch == 1


@pytest.mark.parametrize("stop", [3, 6, 8])
def test_a_loop_that_sets_each_epoch_neither_replays_nor_skips(store, stop):
    def epochs(sampler):
        for epoch in range(3):
            sampler.set_epoch(epoch)
            yield from (batch.tolist() for batch in sampler)

    first, second = Sampler(range(23), 4), Sampler(range(23), 4)
    before = list(itertools.islice(epochs(first), stop))
    second.load_state_dict(first.state_dict())
    assert before + list(epochs(second)) == list(epochs(Sampler(range(23), 4)))


def test_a_state_of_another_run_is_refused_with_the_difference(store, tmp_path):
    state = Loader(Windows(store, 4), 2, seed=1).state_dict()
    others = {
        "seed was 1 and is 2": Loader(Windows(store, 4), 2, seed=2),
        "order was 'shuffle' and is 'randperm'": Loader(Windows(store, 4), 2, seed=1, order="randperm"),
        "reader was .*length=4.* and is .*length=5": Loader(Windows(store, 5), 2, seed=1),
        "subset was": Loader(Windows(store, 4, parts=["b", "a"]), 2, seed=1),
        "data was": Loader(Windows(write(tmp_path, [{"x": -store.rows("x")}]), 4), 2, seed=1),
        "by_part was None": Loader(Windows(store, 4), 2, seed=1, by_part=True),
    }
    for message, loader in others.items():
        with pytest.raises(ShardsetError, match=message):
            loader.load_state_dict(state)
    for broken in ({}, state | {"position": 10**6}, state | {"fingerprint": None}):
        with pytest.raises(ShardsetError):
            Loader(Windows(store, 4), 2, seed=1).load_state_dict(broken)


@pytest.mark.parametrize("padding", [{"multiple": 8}, {"length": 10}])
def test_padding_is_part_of_a_budgets_state(store, padding):
    state = Loader(Items(store), max_rows={"x": 40}).state_dict()
    with pytest.raises(ShardsetError, match="padding was"):
        Loader(Items(store, **padding), max_rows={"x": 40}).load_state_dict(state)


def test_a_rank_with_a_step_less_does_not_fall_behind():
    sampler = Sampler(range(9), 2, rank=1, world_size=2, even=False)
    assert [[b.epoch for b in itertools.islice(sampler, len(sampler))] for _ in range(3)] == [[0, 0], [1, 1], [2, 2]]


def test_ranks_that_do_not_know_each_other_are_an_error(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    sampler = Sampler(range(9), 2)
    with pytest.raises(UsageError, match="init_process_group"):
        next(iter(sampler))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "batch_size must be"),
        ({"batch_size": 2, "sead": 1}, "Did you mean 'seed'"),
        ({"batch_size": 2, "shuffle": False, "order": "blocks"}, "contradicts"),
        ({"batch_size": 2, "rank": 2, "world_size": 2}, "no rank 2"),
        ({"batch_size": 2, "num_workers": 2}, "threads="),
        ({"max_rows": {"x": 5}}, "needs 9 rows"),
        ({"max_rows": 50}, "by field"),
        ({"batch_size": {"a": 2}}, "no size for part"),
        ({"batch_size": 99, "drop_last": True, "epochs": None}, "no step"),
    ],
)
def test_bad_options(store, options, message):
    with pytest.raises(UsageError, match=message):
        next(iter(Loader(Items(store), **options)))


def test_a_pickled_loader_carries_on(store):
    loader = Loader(Items(store, extras="index"), max_rows={"x": 30})
    run(loader, 2)
    assert [b["index"].tolist() for b in pickle.loads(pickle.dumps(loader))] == [b["index"].tolist() for b in loader]
    assert "max_rows={'x': 30}" in repr(loader) and "Items(" in repr(loader)


@pytest.mark.parametrize(("count", "budget"), [(600, 12_000), (3000, 9000), (30_000, 50_000)])
def test_budget_batches_have_new_members_in_each_epoch_but_as_many_steps(tmp_path, count, budget):
    lengths = np.random.default_rng(0).integers(500, 1500, count) + np.arange(count) % 2
    with Writer(tmp_path) as writer:
        writer.extend({"x": np.zeros((lengths.sum(), 0))}, lengths={"x": lengths})
    sampler = Sampler(Items(tmp_path), 64, max_rows={"x": budget})
    epochs = [[batch.tolist() for batch in sampler] for _ in range(3)]
    for batches in epochs:
        sizes = [len(batch) * lengths[batch].max() for batch in batches]
        assert sorted(flat([batches])) == list(range(count)) and len(batches) == len(sampler)
        assert max(sizes) <= budget and lengths.sum() > 0.95 * sum(sizes)
    assert len(set(map(frozenset, epochs[0])) & set(map(frozenset, epochs[1]))) < len(sampler) / 10


@pytest.mark.parametrize(
    "option", ["shuffle", "by_part", "drop_last", "even", "allow_changes", "pin_memory", "augment"]
)
def test_an_option_is_not_true_just_for_being_text(store, option):
    with pytest.raises(UsageError, match=option):
        Loader(Items(store), 2, **{option: "no"})
