"""Which files form a dataset, and whether each is an item or holds many."""

import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.conversions import assert_items, converted, refused

from shardset.converters import convert, verify
from shardset.format import ShardsetError, Store, UsageError
from shardset.format.read.origin import is_unsplit

SUFFIXES = pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt", ".pkl", ".h5", ".parquet", ".jsonl"])


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["x"] = array
    else:
        {
            ".npy": lambda: np.save(path, array),
            ".npz": lambda: np.savez(path, x=array),
            ".pt": lambda: torch.save(torch.tensor(array), path),
            ".pkl": lambda: path.write_bytes(pickle.dumps({"x": array})),
            ".parquet": lambda: pq.write_table(pa.table({"x": array.tolist()}), path),
            ".jsonl": lambda: path.write_text("\n".join(map(str, array.tolist()))),
        }[path.suffix]()
    return path


def datasets(old, new, names, suffix, rows=None):
    for name, count in zip(names, rows or [3] * len(names), strict=True):
        save(old / f"{name}{suffix}", np.ones((count, 2)))
    convert(old, new, workers=1)
    return {dataset.name: dataset.items for dataset in verify(new, workers=1).datasets}


@SUFFIXES
@pytest.mark.parametrize(
    "names",
    [
        ("train/shard_0", "val/shard_1"),
        ("train_part0", "test_part1"),
        ("layer_3", "layer_4"),
        ("Xtrain", "Xtest"),
        ("trainData/shard_0", "valdata/shard_0"),
        ("layer_3_0", "layer_4_0"),
        ("layers.1/chunk0", "layers.10/chunk0"),
        ("shard_0", "backup/shard_0"),
        ("shard_0", "shard_0 (1)"),
        ("shard_0", "shard_0_old"),
        ("data_v1", "data_v2"),
    ],
    ids=" and ".join,
)
def test_splits_layers_and_copies_are_joined_only_when_listed(old, new, names, suffix):
    assert list(datasets(old, new, names, suffix).values()) == [3, 3]
    assert len(converted([old / f"{name}{suffix}" for name in names], new.with_name("one"), workers=1)) == 6


def test_datasets_are_named_by_what_tells_them_apart(old, new):
    names = [f"{split}/run/{block}_0_2" for split in ("train", "val") for block in ("h.1", "h.2")]
    assert list(datasets(old, new, names, ".pt")) == ["train-h.1", "train-h.2", "val-h.1", "val-h.2"]


@SUFFIXES
@pytest.mark.parametrize(
    "name", ["shard_{}_clean", "x.Part{:03}.y", "rank{0}_batch{0}_acts", "a-{}-of-2_text", "featsPart{}"]
)
def test_a_counter_anywhere_makes_a_series(old, new, name, suffix):
    assert list(datasets(old, new, [name.format(n) for n in range(2)], suffix, [2, 5]).values()) == [7]


@SUFFIXES
def test_a_missing_one_of_several_is_refused_unless_the_files_are_listed(old, new, suffix):
    paths = [save(old / f"a-{number:05}-of-00003{suffix}", np.ones((3, 2))) for number in (0, 2)]
    refused(old, new, "rank 1 of 3 is missing")
    assert len(converted(paths, new)) == 6


def test_a_gap_in_a_counter_is_named(old, new):
    for number in (0, 1, 3):
        save(old / f"shard_{number}.npy", np.ones((3, 2)))
    assert "there is no shard 2" in convert(old, new).datasets[0].notes[0]


@pytest.mark.parametrize("suffix", [".pt", ".h5"])
def test_a_bare_number_keeps_these_files_apart(old, new, suffix):
    assert datasets(old, new, ["acts_0", "acts_1"], suffix) == {"acts_0": 3, "acts_1": 3}
    assert "list those files" in convert(old, new, dry_run=True, overwrite=True).datasets[0].notes[0]


@pytest.mark.parametrize(("name", "shape"), [("acts_mean", (1, 2)), ("acts_centre", (2,)), ("acts_basis", (2, 9))])
def test_a_file_unlike_its_fellows_is_left_out_and_verify_says_so(old, new, name, shape):
    for chunk in ("acts_0_2", "acts_3_5"):
        torch.save(torch.ones(3, 2) if name == "acts_mean" else torch.ones(3, 4, 2), old / f"{chunk}.pt")
    stranger = save(old / f"{name}.pt", np.ones(shape, "f4"))
    assert (convert(old, new).skipped, len(Store(new))) == ([stranger], 6)
    with pytest.raises(ShardsetError, match=f"{name}.pt: is in no dataset"):
        verify(new)
    assert list(converted(old, new, attach=stranger.name, overwrite=True).attachments) == [stranger.name]


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pt", ".pkl", ".h5"])
@pytest.mark.parametrize(
    ("names", "shapes"),
    [
        (["p225_1_1", "p225_1_0", "p225_2_0"], [(72, 8), (75, 8), (70, 8)]),
        (["ann", "bob", "cy"], [(7, 8), (9, 8), (5, 8)]),
        (["0", "1", "2"], [(8, 7), (8, 9), (8, 5)]),
        (["0", "1", "2"], [(30, 8)] * 3),
        (list("abcdefghi"), [(30, 8)] * 9),
        (["img_0", "img_1", "img_2"], [(3, 4, 4)] * 3),
    ],
)
def test_files_that_could_each_be_an_item_stop_and_show_both_readings(old, new, names, shapes, suffix):
    for name, shape in zip(names, shapes, strict=True):
        save(old / f"{name}{suffix}", np.ones(shape))
    rows = sum(shape[0] for shape in shapes)
    refused(old, new, f"--from arrays .* {rows} items of .*--from array-files .* {len(names)} items of", UsageError)
    assert sorted(value.shape for item in converted(old, new, kind="array-files") for value in item.values()) == sorted(
        shapes
    )
    assert sum(each.items for each in convert(old, new.with_name("rows"), kind="arrays").datasets) == rows


def test_like_named_files_are_not_joined_end_to_end_unasked(old, new):
    for folder in ("noisy", "clean"):
        save(old / folder / "a.pt", np.ones((3, 2)))
    refused(old, new, "--from arrays .*--from array-files like-named files are one", UsageError)
    assert_items(converted(old, new, kind="array-files"), [{"noisy": np.ones((3, 2)), "clean": np.ones((3, 2))}])


@pytest.mark.parametrize(("names", "rows"), [(["0", "1", "2"], [4, 4, 1]), (["emb_0", "emb_1"], [4, 4])])
def test_an_evenly_cut_series_goes_by_rows_and_says_so(old, new, names, rows):
    assert list(datasets(old, new, names, ".npy", rows).values()) == [sum(rows)]
    assert "If each file is one" in convert(old, new, overwrite=True).datasets[0].notes[0]


@pytest.mark.parametrize("names", [["LJ001-0001", "LJ001-0002"], ["mel_17", "mel_40"]])
def test_numbers_that_name_files_make_no_series(old, new, names):
    for name in names:
        save(old / f"{name}.npy", np.ones((30, 2)))
    refused(old, new, "can be read in two ways", UsageError)


def test_a_file_of_token_lists_could_be_an_item(old, new):
    for number in range(3):
        torch.save({"ids": [7] * (number + 2), "mask": [1] * (number + 2)}, old / f"{number}.pt")
    refused(old, new, "9 items of .* 3 items of", UsageError)


def test_files_that_were_named_as_items_are_documents(old, new):
    for number, tokens in enumerate(([1, 2, 3], [4, 5])):
        np.save(old / f"{number}.npy", tokens)
    assert is_unsplit(converted(old, new))
    assert not is_unsplit(converted(old, new, kind="array-files", overwrite=True))


def test_like_named_files_in_sibling_folders_are_one_item(old, new):
    items = [{"f0": np.full(n, n), "mel/x": np.ones((n, 2))} for n in (2, 1, 3)]
    for name, item in zip(("s1/a", "s1/b", "s2/a"), items, strict=True):
        save(old / f"train/f0/{name}.npy", item["f0"])
        save(old / f"train/mel/{name}.npz", item["mel/x"])
    save(old / "train/mel/s2/b.npz", np.ones((1, 2)))
    save(old / "val/mel/s1/a.npz", np.ones((1, 2)))
    assert_items(converted(old, new, kind="array-files", select="train"), [*items, {"mel/x": np.ones((1, 2))}])
    save(old / "train/mel/s1/b.npz", np.zeros((1, 2)))
    with pytest.raises(ShardsetError, match="item 1, field 'mel/x'"):
        verify(new)


def test_numbered_folders_and_chance_words_do_not_make_fields_or_splits(old, new):
    for name in ("spk1/0", "spk2/0", "spk1/train_whistle", "spk2/train_whistle"):
        save(old / f"{name}.npy", np.ones((2, 2)))
    assert_items(converted(old, new, kind="array-files"), [{"values": np.ones((2, 2))}] * 4)


@pytest.mark.parametrize("suffix", [".npy", ".parquet", ".jsonl"])
@pytest.mark.parametrize("name", ["a_{}_{}", "a-{}-{}"])
def test_a_gap_between_ranges_is_named_in_any_series(old, new, name, suffix):
    for first in (0, 10, 30):
        save(old / f"{name.format(first, first + 10)}{suffix}", np.ones((10, 2)))
    assert "The ranges in the names have gaps: no file holds 20 to 29." in convert(old, new).datasets[0].notes


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        (["group=test", "group=control"], [6]),
        (["set=test", "set=train"], [3, 3]),
        (["split=test", "split=other"], [3, 3]),
        (["layer=1", "layer=2"], [3, 3]),
    ],
    ids=str,
)
def test_a_partition_is_a_split_only_if_it_says_so(old, new, folders, counts):
    assert list(datasets(old, new, [f"{folder}/part-0" for folder in folders], ".parquet").values()) == counts


def test_json_lines_are_files_of_items_unless_arrays_lie_beside_them(old, new):
    save(old / "a.jsonl", np.ones((2, 2))), save(old / "b.jsonl", np.ones((1, 2)))
    assert_items(converted(old, new, kind="array-files"), [{"values": np.ones((2, 2))}, {"values": np.ones((1, 2))}])
    save(old / "c.npy", np.ones((3, 2)))
    assert convert(old, new, kind="array-files", overwrite=True).skipped == [old / "a.jsonl", old / "b.jsonl"]
