import shutil

import numpy as np
import pytest
from frozen.pinned_runs import DATA
from support.datasets import assert_same, random_items, write

from shardset.format import ShardsetError, Store, UsageError, Writer, join, validate


@pytest.mark.parametrize("seed", range(8))
def test_fields_stand_side_by_side_in_linked_files(tmp_path, seed):
    rng = np.random.default_rng(seed)
    items = {key: random_items(rng, 7) for key in ("input", "target")}
    join({key: write(tmp_path / key, own) for key, own in items.items()}, tmp_path / "both")
    store = Store(tmp_path / "both")
    assert all((store.path / path).stat().st_nlink > 1 for path in store.manifest.files())
    shutil.rmtree(tmp_path / "input")
    wanted = [{f"{key}/{name}": v for key in items for name, v in items[key][n].items()} for n in range(7)]
    assert_same(list(store), wanted)
    assert not validate(store.path)


def test_parts_additions_metadata_and_attachments_are_kept(tmp_path):
    for _ in range(2):
        with Writer(tmp_path / "b", append=True, metadata={"same": 1, "other": 2}) as writer:
            writer.part("day")
            writer.add({"y": 1})
            writer.attach(b"b", "notes")
    with Writer(tmp_path / "a", metadata={"same": 1, "other": 1}) as writer:
        writer.extend({"x": [1, 2]})
        writer.attach(b"a", "notes")
    join([tmp_path / "a", tmp_path / "b"], tmp_path / "a", overwrite=True)
    store = Store(tmp_path / "a")
    assert (list(store.fields), len(store.parts), store.manifest.additions) == (["x", "y"], 2, (1,))
    assert store.metadata == {"same": 1, "other": [1, 2]}
    assert {name: path.read_bytes() for name, path in store.attachments.items()} == {"notes": b"a", "1/notes": b"b"}


def test_a_dataset_of_the_release_gains_page_sums(tmp_path):
    join([DATA / "merged"], tmp_path)
    assert Store(tmp_path).manifest.page_sums and not validate(tmp_path)


def with_parts(path, parts):
    with Writer(path) as writer:
        for name, count in parts.items():
            writer.part(name)
            writer.extend({path.name: np.arange(count)})
    return path


@pytest.mark.parametrize(
    ("first", "second", "are_same"),
    [
        ({"h.1_0_1.pt": 2, "h.1_4_5.pt": 2}, {"h.2_0_1.pt": 2, "h.2_4_5.pt": 2}, True),
        ({"h.1_0_1.pt": 2, "h.1_4_5.pt": 2}, {"h.2_0_1.pt": 2, "h.2_2_3.pt": 2}, False),
        ({"h.1_0_1.pt": 2, "h.1_2_3.pt": 2}, {"h.2_0_3.pt": 4}, True),
        ({"h.1_0_1.pt": 2, "h.1_4_5.pt": 2}, {"h.2_0_3.pt": 4}, False),
        ({"h.1_0_1.pt": 2}, {"h.2_2_3.pt": 2}, False),
        ({"mel_00.npy": 5, "mel_01.npy": 5}, {"km_0.txt": 5, "km_1.txt": 5}, True),
        ({"mel_0.npy": 5, "mel_1.npy": 5}, {"km_0.txt": 5, "km_2.txt": 5}, False),
        ({"l1_0_5.pt": 5, "l1_5_10.pt": 5}, {"l2_0_5.pt": 5, "l2_10_15.pt": 5}, False),
        ({"l1_0_5.pt": 5}, {"l2_5_10.pt": 5}, False),
        ({"a": 1, "b": 2}, {"a": 2, "b": 1}, False),
        ({"ann": 2, "bob": 2}, {"ann": 2, "eve": 2}, False),
        ({"ann": 2, "bob": 2}, {"0.npy": 2, "1.npy": 2}, True),
        ({"ann": 2, "bob": 2}, {"all": 4, "empty": 0}, True),
        ({"ann": 2, "bob": 2}, {"eve": 1, "joe": 1, "ann": 2}, False),
    ],
)
def test_parts_that_show_other_items_are_refused(tmp_path, first, second, are_same):
    sources = with_parts(tmp_path / "a", first), with_parts(tmp_path / "b", second)
    if not are_same:
        with pytest.raises(ShardsetError, match="seem to hold other items"):
            join(sources, tmp_path / "both")
    join(sources, tmp_path / "both", check_parts=are_same)
    assert list(Store(tmp_path / "both").fields) == ["a", "b"]


def test_other_counts_and_like_names_are_refused(tmp_path):
    one, two = write(tmp_path / "one", [{"x": 1}]), write(tmp_path / "two", [{"y": 1}] * 2)
    with pytest.raises(ShardsetError, match=r"has 2 items, but .*one has 1"):
        join([one, two], tmp_path / "both")
    with pytest.raises(UsageError, match="has a field 'x', and so has"):
        join([one, one], tmp_path / "both")
    with pytest.raises(UsageError, match="list or a dict"):
        join(tmp_path / "one", tmp_path / "both")
    assert not (tmp_path / "both").exists()
