"""A state that resumes on a grown dataset. The oracle is the same run on a Store that was opened before it grew."""

import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
from frozen.pinned_runs import DATA, READERS, pinned, samples_of
from support.datasets import write
from torch.utils.data import DataLoader

from shardset.format import ShardsetError, Store, UsageError, Writer, edit
from shardset.format.change.editing import add_fields_of
from shardset.format.commit.revision import Revision
from shardset.readers import Crops, Items, Loader, Mix, Packs, Rows, Sampler, Windows, presets


def grow(path, count, least=1):
    with Writer(path, append=True) as writer:
        for n in range(first := len(writer), first + count):
            if (n - first) % 10 == 0:
                writer.part(f"from {n}")
            writer.add({"x": 100 * n + np.arange(least + n * 7 % 5), "n": n, "group": n % 3})
    return Store(path)


def add_field(path, name, values, **options):
    with Revision(path) as revision:
        add_fields_of(revision, write(path.with_name("more"), [{name: v} for v in values], overwrite=True), **options)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """One dataset at three times. Only its later items are too short for a crop of 3."""
    path = tmp_path_factory.mktemp("grown")
    return grow(path, 37, least=3), grow(path, 15), grow(path, 9)


def mix(store, **options):
    readers = Items(store, fields="x", **options).split(0.3)
    return Mix([*readers, Items(store, fields="x", parts="from 0", **options)], [3, 2, 1], 50)


RUNS = {
    "items": (Items, {}),
    "sequential": (Items, {"shuffle": False}),
    "blocks": (Items, {"order": "blocks", "block_size": 4}),
    "lanes": (Items, {"order": "lanes", "lanes": 2}),
    "randperm": (Items, {"order": "randperm"}),
    "rows": (lambda store: Rows(store, extras="item_ids"), {}),
    **{
        f"windows {tail}": (lambda store, tail=tail: Windows(store, 7, step=4, shift=1, tail=tail), {})
        for tail in ("drop", "pad", "overlap")
    },
    "crops": (lambda store: Crops(store, 3, extras="index"), {}),
    "long crops": (lambda store: Crops(store, 5), {}),
    "packs": (lambda store: Packs(store, 9, extras="index"), {}),
    "causal": (lambda store: presets.causal_lm(store, 9, fields="x"), {}),
    "kept side": (lambda store: Items(store).split(0.2)[0], {}),
    "held side": (lambda store: Packs(store, 7).split(0.5, by="n")[1], {}),
    "backwards": (lambda store: Items(store, items=range(len(store))[::-1]), {}),
    "max_rows": (Items, {"max_rows": {"x": 14}}),
    "by part": (lambda store: Items(store, length=lambda part: 8), {"batch_size": lambda p: 2, "max_rows": {"x": 24}}),
    "weights": (lambda store: Crops(store, 2), lambda store: {"weights": 1 + np.arange(len(store)) % 4}),
    "balance": (Items, lambda store: {"balance": "group", "samples": 2 * len(store)}),
    "mix": (mix, {}),
    "mix of windows": (
        lambda s: Mix({"a": Windows(s, 6, tail="pad"), "b": Packs(s, 6, long="split")}, {"a": 1, "b": 2}, 70),
        {},
    ),
    "mix by rows": (mix, {"max_rows": {"x": 14}}),
}


def loader(run, store, kind=Loader, **more):
    make, options = RUNS[run]
    options = options(store) if callable(options) else options
    return kind(make(store), **{"batch_size": 3, "seed": 4, **options, **more})


def plain(batches, count=None):
    return [{k: np.asarray(v).tolist() for k, v in batch.items()} for batch in itertools.islice(batches, count)]


def resumed(run, store, earlier, **options):
    new = loader(run, store, **options)
    new.load_state_dict(json.loads(json.dumps(earlier.state_dict())))
    return new


@pytest.mark.parametrize("run", RUNS)
def test_the_epoch_is_finished_on_the_old_items(stores, run):
    first = loader(run, stores[0])
    plain(first, 2)
    with pytest.raises(ShardsetError, match=r"grown from 37 items to 52 .* allow_changes=True"):
        resumed(run, stores[1], first)
    second = resumed(run, stores[1], first, allow_changes=True)
    seen = plain(iter(second), 2)
    same, third = resumed(run, stores[1], second), resumed(run, stores[2], second, allow_changes=True)
    first.load_state_dict(first.state_dict())
    rest = plain(first)
    assert len(rest) > 2 and seen + plain(third) == rest == seen + plain(same)
    if "mix" not in run:
        fresh = loader(run, stores[2])
        fresh.seek(1)
        assert plain(third) == plain(fresh)


def test_a_state_between_epochs_takes_the_new_items_at_once(stores):
    first = loader("items", stores[0])
    plain(first)
    second = resumed("items", stores[1], first, allow_changes=True)
    assert sorted(n for batch in plain(second) for n in batch["n"]) == list(range(52))
    with pytest.raises(UsageError, match="before epoch 1"):
        second.peek(0)


def test_a_source_of_a_mix_finishes_its_lap_and_then_has_the_new_items(stores):
    def run(store, state=None):
        made = Loader(Mix([Items(store, fields="n")], [1], 10), 5, epochs=None, allow_changes=True)
        made.load_state_dict(state or made.state_dict())
        return made

    seen, state = [], None
    for store, steps in zip(stores, (3, 4, 23), strict=True):
        current = run(store, state)
        seen += [n for batch in plain(current, steps) for n in batch["n"]]
        state = current.state_dict()
    assert [sorted(seen[:37]), sorted(seen[37:89]), sorted(seen[89:])] == [list(range(n)) for n in (37, 52, 61)]


@pytest.mark.parametrize("run", ["packs", "mix"])
def test_a_sampler_tells_the_reader_of_another_process(stores, run):
    first = loader(run, stores[0])
    plain(first, 2)
    sampler = resumed(run, stores[1], first, kind=Sampler, allow_changes=True)
    reader = pickle.loads(pickle.dumps(RUNS[run][0](stores[1])))
    assert plain(DataLoader(reader, sampler=sampler, batch_size=None)) == plain(first)


@pytest.mark.parametrize(
    ("run", "change", "message"),
    [
        ("items", {"seed": 5}, "seed was 4"),
        ("weights", {"weights": np.ones(52)}, "item weights was"),
        ("max_rows", {"max_rows": {"x": 15}}, "max_rows was"),
    ],
)
def test_growth_excuses_no_other_change(stores, run, change, message):
    first = loader(run, stores[0])
    plain(first, 2)
    with pytest.raises(ShardsetError, match=message):
        resumed(run, stores[1], first, allow_changes=True, **change)


def test_a_subset_that_has_moved_is_refused(stores):
    first, second = (Loader(Items(s, items=slice(-10)), 3, allow_changes=True) for s in stores[:2])
    with pytest.raises(ShardsetError, match="subset was"):
        second.load_state_dict(first.state_dict())


def test_only_fields_whose_first_items_stay_can_be_read(tmp_path):
    path = tmp_path / "set"
    grow(path, 10)
    add_field(path, "label", range(10))
    first = Loader(Items(path), 2)
    plain(first, 2)

    def resume(**options):
        later = Loader(Items(path, **options), 2, allow_changes=True)
        later.load_state_dict(first.state_dict())
        return later

    grow(path, 5)
    add_field(path, "label", range(5), start=10)
    add_field(path, "late", range(15))
    edit(path, fields=["x", "n", "label", "late"])
    kept = plain(resume(fields=["n", "label"]))
    add_field(path, "label", range(1, 16), replace=True)
    with pytest.raises(ShardsetError, match=r"data was {'label'"):
        resume()
    assert [batch["n"] for batch in plain(resume(fields="n"))] == [batch["label"] for batch in kept]
    assert [batch["label"] for batch in kept] == [batch["label"] for batch in plain(first)]


def test_another_dataset_of_more_items_is_refused(tmp_path, stores):
    grow(tmp_path, 37)
    later = Loader(Items(grow(tmp_path, 15), fields="x"), 3, allow_changes=True)
    with pytest.raises(ShardsetError, match="data was"):
        later.load_state_dict(Loader(Items(stores[0]), 3).state_dict())


STATES = pinned("states")
ON_MERGED = ("items", "rows", "windows", "crops", "packs", "mix", "split", "padded")


@pytest.fixture(scope="module")
def grown_release(tmp_path_factory):
    data = tmp_path_factory.mktemp("release")
    shutil.copytree(DATA / "merged", data / "merged")
    add_field(data / "merged", "label", range(60))
    with Writer(data / "merged", append=True) as writer:
        writer.part("c")
        for item in list(Store(data / "merged"))[:11]:
            writer.add(item)
    return data


@pytest.mark.parametrize("name", [name for name, run in STATES.items() if run["reader"] in ON_MERGED])
def test_a_state_of_the_release_finishes_its_epoch(grown_release, name):
    run = STATES[name]
    make, key = READERS[run["reader"]]
    later = Loader(make(grown_release), seed=5, rank=1, world_size=2, allow_changes=True, **run["options"])
    later.load_state_dict(run["state"])
    assert list(samples_of(later, key)) == run["rest"][1]
