import numpy as np
import pytest
import torch
from support.conversions import assert_items, snapshot
from support.datasets import assert_same, write
from support.faults import failing_at

from shardset.converters import add_fields
from shardset.format import ShardsetError, Store, UsageError, Writer, merge, validate
from shardset.format.commit.revision import Revision

ITEMS = [{"x": np.full((n % 5, 2), n, "f4"), "name": f"item {n}"} for n in range(30)]
SMALL = {"workers": 0, "batch_size": 4, "task_size": 400}


@pytest.fixture
def store(new):
    return write(new, ITEMS)


def sums(batch):
    return {"y": [x.sum(1) for x in batch["x"]]}


def interrupt(done, total):
    if done > total / 2:
        raise KeyboardInterrupt


def test_only_the_new_values_are_written(new, store):
    before = snapshot(new)
    assert add_fields(new, sums, ["x"], **SMALL).fields == {"y": "float32[*]"}
    after = Store(new)
    assert_items(after, [item | {"y": item["x"].sum(1)} for item in ITEMS])
    assert after.fields["y"].offsets is after.fields["x"].offsets
    changed = {name for name, data in snapshot(new).items() if data != before.get(name)}
    assert {name for name in changed if not name.startswith(("shards/y-", "index/sums"))} == {"manifest.json"}
    assert not validate(new)
    assert_items(store, ITEMS)


def test_a_function_may_change_the_batch_and_hand_it_back(new, store):
    def function(batch):
        assert list(batch) == ["x"]
        for x in batch["x"]:
            x += 1
        batch["first"] = [x[0, 0] if len(x) else None for x in batch["x"]]
        return batch

    add_fields(new, function, fields="x", cast={"first": "int8"}, **SMALL)
    assert_items(Store(new), [item | ({"first": np.int8(n + 1)} if n % 5 else {}) for n, item in enumerate(ITEMS)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: {"name": batch["x"]}, "has the field 'name' already.*replace='name'"),
        (lambda batch: batch, "has the field 'x' already"),
        (lambda batch: None, "0 results for 1 items"),
        (lambda batch: {"y": [1 for name in batch["name"] if name != "item 17"]}, "new: record 17 .* one for each"),
    ],
)
def test_a_refusal_changes_nothing(new, store, function, message):
    with pytest.raises(ShardsetError, match=message):
        add_fields(new, function, **SMALL)
    assert Store(new).manifest == store.manifest


def test_replacing_and_filling_are_asked_for(new, store, tmp_path):
    add_fields(new, sums, ["x"], fill="y", **SMALL)
    write(tmp_path / "more", ITEMS[:7])
    merge([new, tmp_path / "more"], new, overwrite=True)
    with pytest.raises(UsageError, match="fill='y', only the last 7"):
        add_fields(new, sums, ["x"], **SMALL)
    assert [add_fields(new, sums, ["x"], fill="y", **SMALL).items for _ in range(2)] == [7, 0]
    add_fields(new, lambda batch: {"x": [x * 2 for x in batch["x"]]}, ["x"], replace="x", **SMALL)
    assert_items(Store(new), [item | {"x": item["x"] * 2, "y": item["x"].sum(1)} for item in ITEMS + ITEMS[:7]])


@pytest.mark.parametrize(
    ("result", "replace"), [({"name": [None]}, "name"), ({"name": [None]}, True), ({"other": [1]}, "name")]
)
def test_a_field_to_replace_never_keeps_its_old_values(new, result, replace):
    store = write(new, ITEMS[:1])
    with pytest.raises(UsageError, match="no value to replace name with"):
        add_fields(new, lambda batch: result, replace=replace, workers=0)
    assert Store(new).manifest == store.manifest


def test_each_field_is_filled_from_where_it_ends(new):
    def function(batch):
        return {"a": batch["n"], "b": [np.arange(n) for n in batch["n"]], "c": batch["n"], "full": batch["n"]}

    old = [{"a": -1, "b": [-1]}, {"b": [-1, -1]}, {}, {}]
    write(new, [{"n": n, "full": -1} | item for n, item in enumerate(old)])
    add_fields(new, function, "n", fill=["a", "b", "c", "full"], workers=0)
    assert {name: [item[name].tolist() for item in Store(new)] for name in ("a", "b", "c", "full")} == {
        "a": [-1, 1, 2, 3],
        "b": [[-1], [-1, -1], [0, 1], [0, 1, 2]],
        "c": [0, 1, 2, 3],
        "full": [-1] * 4,
    }
    assert not validate(new)


def test_new_values_take_the_kind_that_their_field_has(new):
    write(new, [{"n": 0, "f": 0.5, "j": ["a"], "d": {"k": 1}}, {"n": 1}])
    with pytest.raises(ShardsetError, match="new: field 'f': found float32"):
        add_fields(new, lambda batch: {"f": [np.ones((), np.float32)]}, "n", fill="f", workers=0)
    add_fields(new, lambda batch: {"f": [2], "j": [[1]], "d": [{"k": 2}]}, "n", fill=["f", "j", "d"], workers=0)
    assert_same(Store(new)[1], {"n": np.array(1), "f": np.array(2.0), "j": [1], "d": {"k": 2}})
    add_fields(new, lambda batch: {"d": [{"k": 3}] * 2}, "n", replace="d", workers=0)
    assert Store(new)[0]["d"] == {"k": 3} and "d/k" not in Store(new).fields


@pytest.mark.parametrize(("weight", "resumes"), [(2.0, True), (3.0, False)])
def test_results_are_reused_only_for_the_same_model(new, store, weight, resumes):
    def applying(weight):
        model = torch.nn.Linear(2, 1, bias=False)
        torch.nn.init.constant_(model.weight, weight)
        return torch.no_grad()(lambda batch: {"y": [model(torch.from_numpy(x))[:, 0] for x in batch["x"]]})

    with pytest.raises(KeyboardInterrupt):
        add_fields(new, applying(2.0), ["x"], progress=interrupt, **SMALL)
    seen = []
    add_fields(new, applying(weight), ["x"], progress=lambda done, _: seen.append(done), **SMALL)
    assert (seen[0] > 0) == resumes
    assert_items(Store(new), [item | {"y": item["x"].sum(1) * weight} for item in ITEMS])


def test_a_fill_that_stopped_just_before_its_commit_is_not_taken_for_done(new, monkeypatch):
    def fill():
        add_fields(new, lambda batch: {"y": [7]}, "n", fill="y", workers=0)

    write(new, [{"n": 0, "y": 7}, {"n": 1}])  # The new shard will be just like the old.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Revision, "revise", failing_at(0, None, KeyboardInterrupt))
        fill()
    fill()
    assert Store(new).rows("y").tolist() == [7, 7]


def test_other_jobs_are_refused_meanwhile(new, store):
    def others(*_):
        for job in (lambda: add_fields(new, sums, **SMALL), lambda: Writer(new, overwrite=True)):
            with pytest.raises(ShardsetError, match="another job"):
                job()

    add_fields(new, sums, progress=others, workers=0)
    assert "y" in Store(new).fields
