"""A Mix that is stopped, changed and resumed. Source k holds the numbers from 1000 * k on."""

import itertools
import json
import random
from collections import Counter

import pytest
from frozen.pinned_runs import DATA, READERS, pinned
from support.datasets import write

from shardset.format import ShardsetError
from shardset.readers import Items, Loader, Mix, Windows

SIZES = {"a": 7, "b": 30, "c": 11, "d": 100, "e": 1, "f": 19}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    def source(number, size):
        items = [{"x": [1000 * number + n] * (1 + n % 3)} for n in range(size)]
        return Items(write(tmp_path_factory.mktemp("source"), items), bare=True)

    return {name: source(number, size) for number, (name, size) in enumerate(SIZES.items())}


def blend(sources, weights, length, named=True):
    readers = {name: sources[name] for name in weights}
    return Mix(readers, weights, length) if named else Mix(list(readers.values()), list(weights.values()), length)


def train(mix, state, steps, world=1, **options):
    """The samples in the order that the ranks took them, and the state after that."""
    ranks = [Loader(mix, rank=r, world_size=world, epochs=None, threads=0, **options) for r in range(world)]
    for loader in ranks if state else ():
        loader.load_state_dict(state)
    loops, seen = list(map(iter, ranks)), []
    for _, (loader, loop) in itertools.product(range(steps), zip(ranks, loops, strict=True)):
        batch = next(loop)
        seen += [] if loader.filler else batch[:, 0].tolist()
    return seen, json.loads(json.dumps(ranks[0].state_dict()))


def assert_whole_laps(seen):
    for number, size in enumerate(SIZES.values()):
        own = [sample % 1000 for sample in seen if sample // 1000 == number]
        assert all(len(set(own[at : at + size])) == len(own[at : at + size]) for at in range(0, len(own), size))


def test_five_sources_are_reweighted_given_a_sixth_and_resumed_on_other_ranks(sources):
    weights = {"a": 3, "b": 1, "c": 2, "d": 5, "e": 0.5}
    before, state = train(blend(sources, weights, 90), None, 17, world=2, batch_size=4)
    weights = {"f": 4, "a": 1, "b": 6, "c": 2, "d": 3, "e": 0}
    after, _ = train(blend(sources, weights, 200), state, 80, world=3, batch_size=2, allow_changes=True)
    assert_whole_laps(before + after)
    counts = Counter("abcdef"[sample // 1000] for sample in after[:160])
    assert all(abs(counts[name] - 10 * weight) <= 2 for name, weight in weights.items())


@pytest.mark.parametrize("seed", range(20))
def test_any_series_of_changes_repeats_and_skips_nothing(sources, seed):
    rng, seen, state = random.Random(seed), [], None
    for _ in range(8):
        weights = {name: rng.choice([0.3, 1, 2]) for name in rng.sample(list(SIZES), rng.randint(1, 6))}
        mix = blend(sources, weights, rng.choice([3, 50, 1000]), named=rng.random() < 0.5)
        for _ in range(2):
            options = {"batch_size": rng.randint(1, 5), "allow_changes": True}
            samples, state = train(mix, state, rng.randint(0, 9), rng.randint(1, 3), **options)
            seen += samples
    assert_whole_laps(seen)


def test_batches_by_budget_finish_their_epoch_before_the_change(sources):
    old, options = blend(sources, {"a": 1, "b": 1}, 60), {"max_rows": {"x": 12}, "allow_changes": True}
    unbroken = [n for batch in Loader(old, **options) for n in batch[:, 0].tolist()]
    first, state = train(old, None, 3, **options)
    new = blend(sources, {"c": 1, "a": 0, "b": 3}, 44)
    second, state = train(new, state, 2, **options)
    (loader := Loader(new, max_rows={"x": 12})).load_state_dict(state)
    third, later = ([n for batch in loader for n in batch[:, 0].tolist()] for _ in range(2))
    assert first + second + third == unbroken and Counter(n // 1000 for n in later) == {1: 33, 2: 11}
    with pytest.raises(ShardsetError, match="weight of 0"):
        train(blend(sources, {"b": 1}, 60), state, 1, **options)


@pytest.mark.parametrize(
    ("weights", "length", "message"),
    [
        ({"a": 1, "b": 2}, 50, "source 'a' was 0.5 and is 0.3333"),
        ({"a": 1, "b": 1}, 51, "length was 50"),
        ({"a": 1, "b": 1, "c": 1}, 50, "1 are new"),
    ],
)
def test_a_change_is_refused_unless_it_is_allowed(sources, weights, length, message):
    _, state = train(blend(sources, {"a": 1, "b": 1}, 50), None, 3, batch_size=2)
    with pytest.raises(ShardsetError, match=f"{message}.*allow_changes=True"):
        train(blend(sources, weights, length), state, 1, batch_size=2)


def test_what_is_no_change_of_blend_stays_refused(sources):
    mix = Mix({"inner": blend(sources, {"a": 1, "b": 1}, 9), "c": sources["c"]}, {"inner": 1, "c": 1}, 50)
    _, state = train(mix, None, 3, batch_size=2)
    others = {
        "seed was 0": (mix, 1),
        "another source 'c'": (Mix({"c": sources["d"]}, {"c": 1}, 50), 0),
        "Mix inside": (Mix([blend(sources, {"a": 2, "b": 1}, 9), sources["c"]], [1, 1], 50), 0),
        "would start again": (blend(sources, {"a": 1, "b": 1, "c": 2}, 50), 0),
        "Only the outermost": (Mix([mix.readers[0], blend(sources, {"c": 1, "d": 1}, 9)], [1, 1], 50), 0),
    }
    for message, (other, seed) in others.items():
        with pytest.raises(ShardsetError, match=message):
            train(other, state, 1, batch_size=2, seed=seed, allow_changes=True)


@pytest.mark.parametrize("weights", [[5, 3, 2.5], [1, 1, 8]], ids=["same", "changed"])
def test_a_released_state_finishes_its_epoch_and_then_each_source_carries_on(weights):
    """Its third source had given 11 of its 35 samples in each of two epochs."""
    run, readers = pinned("states")["mix/shuffle/equal"], READERS["mix"][0](DATA).readers
    loader = Loader(Mix(readers, weights, 47), 47, seed=5, allow_changes=weights[0] == 1)
    loader.load_state_dict(run["state"])
    loader.load_state_dict(loader.state_dict())
    [rest] = loader
    later = [n for _ in range(2) for batch in loader for n in batch["x"][:, 0].tolist()]
    assert sorted(rest["x"][:, 0].tolist()) == sorted(n for rank in run["rest"] for batch in rank for n in batch)
    second_epoch = {n for rank in run["seen"] + run["rest"] for batch in rank for n in batch if n >= 250}
    assert len(second_epoch.union([n for n in later if n >= 250][:13])) == 24


def test_sources_that_differ_only_in_their_fields_keep_their_cursors(tmp_path):
    store = write(tmp_path, [{"en": n, "de": 100 + n, "fr": 200 + n} for n in range(90)])
    mix = Mix([Items(store, fields=f, rename={f: "x"}, bare=True) for f in ("en", "de", "fr")], [1, 2, 3], 180)
    loader, resumed = Loader(mix, 10), Loader(mix, 10)
    list(itertools.islice(loader, 4))
    resumed.load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in loader]


def test_a_source_that_reads_a_field_of_other_lengths_is_another(tmp_path):
    store = write(tmp_path, [{"en": [n] * 4, "de": [n] * 6} for n in range(20)])
    english, german = (Loader(Mix({"text": Windows(store, 2, fields=f)}, {"text": 1}, 30), 4) for f in ("en", "de"))
    with pytest.raises(ShardsetError, match="'text': samples was 40 and is 60"):
        german.load_state_dict(english.state_dict())


def test_budget_batches_do_not_gather_the_repeats_of_a_small_source(tmp_path):
    def source(first, count):
        items = [{"n": n, "x": [0] * (1 + n * 37 % 200)} for n in range(first, first + count)]
        return Items(write(tmp_path / str(first), items))

    loader = Loader(Mix([source(0, 200), source(1000, 2000)], [1, 1], 4000), max_rows={"x": 3000})
    batches = [batch["n"].tolist() for batch in loader]
    assert all(len(set(batch)) == len(batch) for batch in batches)
    assert len(set([n for batch in batches for n in batch if n < 200][:200])) == 200


def test_allowing_changes_does_not_allow_other_padding_under_a_budget(tmp_path):
    store = write(tmp_path, [{"x": [0] * (1 + n % 9)} for n in range(80)])

    def loader(weights, **options):
        mix = Mix([Items(store, items=range(k, 80, 2), **options) for k in (0, 1)], weights, 80)
        return Loader(mix, max_rows={"x": 64}, allow_changes=True)

    list(itertools.islice(before := loader([1, 1]), 2))
    with pytest.raises(ShardsetError, match="padding"):
        loader([1, 2], multiple=8).load_state_dict(before.state_dict())
