import numpy as np
import pytest
from support.datasets import write

from shardset.format import ShardsetError, UsageError, merge
from shardset.readers import Crops, Items, Rows
from shardset.readers.groups import group_numbers


def counting(path, first, count):
    return write(path / str(first), [{"n": n, "x": [n]} for n in range(first, first + count)]).path


def held_out(path, fraction=0.1, **options):
    return set(Items(path, fields="n", bare=True).split(fraction, **options)[1][:].tolist())


def test_each_addition_is_split_as_it_would_be_alone(tmp_path):
    days = [counting(tmp_path, first, count) for first, count in ((0, 137), (1000, 55), (2000, 0), (3000, 301))]
    days[2] = write(tmp_path / "empty", [], fields={"n": "int64"}).path
    merge(days[:3], tmp_path / "all")
    merge([days[3], tmp_path / "all"], tmp_path / "all", overwrite=True)
    assert held_out(tmp_path / "all") == held_out(days[0]) | held_out(days[1]) | held_out(days[3])
    reader = Rows(tmp_path / "all", items=range(492, -1, -1), bare=True)
    assert sorted(np.concatenate([side[:] for side in reader.split(0.1)])) == sorted(reader[:])


def test_additions_too_small_to_split_take_turns(tmp_path):
    days = [counting(tmp_path, 10 * day, 2) for day in range(40)]
    for count in (25, 40):
        merge(days[:count], tmp_path / f"all{count}")
    before, after = held_out(tmp_path / "all25"), held_out(tmp_path / "all40")
    assert (len(before), len(after)) == (5, 8) and before <= after


@pytest.mark.parametrize("value", [int, float, str, lambda n: str(n).encode(), lambda n: {"id": n}, lambda n: [n, 1]])
def test_by_a_field_keeps_groups_whole_in_any_dataset(tmp_path, value):
    def held_speakers(name, speakers, seed=0):
        write(tmp_path / name, [{"n": n, "speaker": value(n)} for n in speakers], overwrite=True)
        train, valid = (
            set(r[:].tolist()) for r in Items(tmp_path / name, fields="n", bare=True).split(0.2, seed, by="speaker")
        )
        assert not train & valid
        return valid

    few, many = held_speakers("few", [*range(50)] * 3), held_speakers("many", [*range(1000, -1, -1)] * 2)
    assert few == {n for n in many if n < 50} != held_speakers("few", range(50), 1) and 150 < len(many) < 250


def test_by_a_field_that_cannot_divide_the_items(tmp_path):
    write(tmp_path, [{"n": 1, "speaker": 3}, {"n": 1}])
    with pytest.raises(ShardsetError, match="item 1 has no value for 'speaker'"):
        held_out(tmp_path, by="speaker")
    with pytest.raises(UsageError, match=r"values of 'n'.* one side"):
        held_out(tmp_path, by="n")


def test_an_item_selected_twice_stays_on_one_side(tmp_path):
    path = counting(tmp_path, 0, 200)
    _, held = Items(path, fields="n", items=[*range(200)] * 2, bare=True).split(0.1)
    assert sorted(held[:].tolist()) == sorted([*held_out(path)] * 2)


@pytest.mark.parametrize(
    "values",
    [
        ["", "a", "a\0", "é", "ab", "ba"],
        [b"", b"\0", b"\0\0", b"a"],
        [np.zeros(0, "f2"), np.zeros(1, "f2"), np.zeros(2, "f2"), np.array([0, 1], "f2")],
        [{}, {"a": 1, "b": 2}, {"a": 2}, ["a"]],
    ],
    ids=["text", "bytes", "arrays", "json"],
)
def test_values_of_any_size_are_told_apart(tmp_path, values):
    which = np.random.default_rng(0).integers(0, len(values), 200)
    reader = Items(write(tmp_path, [{"speaker": values[n]} for n in which]))
    items = np.random.default_rng(1).permutation(200)
    numbers = group_numbers(reader.fields["speaker"], items, reader.take).tolist()
    assert len(set(zip(which[items], numbers, strict=True))) == len(set(numbers)) == len(values)


def test_readers_share_a_split_by_its_item_numbers(tmp_path, caplog):
    store = write(tmp_path, [{"n": n, "x": [0] * (1 + n % 5)} for n in range(50)])
    train, valid = Items(store).split(0.2)
    assert valid.item_numbers().tolist() == valid[:]["n"].tolist()
    assert Crops(store, 1).split(0.2)[1].item_numbers().tolist() == valid[:]["n"].tolist()
    crops = Crops(store, 3, items=train.item_numbers())
    assert crops[:]["n"].tolist() == [n for n in train[:]["n"].tolist() if n % 5 > 1]
    Crops(store, 3).split(0.2, by="n")
    assert not caplog.text
    Crops(store, 3).split(0.2)
    assert "20 short items" in caplog.text and "item_numbers()" in caplog.text
