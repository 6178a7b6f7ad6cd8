import json
import os
import shutil
import time

import numpy as np
import pytest
import torch
from frozen.pinned_runs import ROOT
from support import legacy_files
from support.conversions import snapshot
from support.datasets import write

from shardset.converters import Source, add_fields, convert, verify
from shardset.format import ShardsetError, Store, UsageError, Writer, edit, merge, validate


def lines(path, *items):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(item if isinstance(item, dict) else {"n": item}) + "\n" for item in items))
    return path


def append(sources, dest, **options):
    return convert(sources, dest, append=True, workers=0, **options).datasets


def values(dest, name="n"):
    return [item[name].tolist() if name in item else None for item in Store(dest)]


def verified(dest, *sources, **options):
    return verify(dest, sources or None, workers=0, **options).datasets[0]


def test_only_new_files_are_added_wherever_they_sort(old, new):
    lines(old / "part_5.jsonl", 1, 2)
    append(old, new)
    lines(old / "part_1.jsonl", 3)
    lines(old / "part_7.jsonl", 4)
    with pytest.raises(ShardsetError, match=r"part_1\.jsonl.*--append"):
        verified(new)
    assert append(old, new, dry_run=True)[0].files == ["part_1.jsonl", "part_7.jsonl"] and values(new) == [1, 2]
    assert append(old, new)[0].items == 2
    before = snapshot(new)
    assert append(old, new)[0].files == [] and snapshot(new) == before
    assert values(new) == [1, 2, 3, 4] and Store(new).manifest.additions == (2,)
    assert verified(new).items == 4 and not validate(new)
    lines(old / "part_8.jsonl", 5)
    with pytest.raises(ShardsetError, match=r"part_8\.jsonl.*--append"):
        verified(new)


@pytest.mark.parametrize("by_subfolders", [False, True])
def test_another_days_files_may_have_the_same_names(old, new, by_subfolders):
    for day in range(3):
        legacy_files.pt_chunk(old / f"day{day}", torch.full((2, 1, 1), float(day)))
        (old / f"day{day}/metadata_0_1.json").write_text(str(day))
        for _ in range(2):
            append(old if by_subfolders else old / f"day{day}", new)
    assert Store(new).rows("activations").ravel().tolist() == [0, 0, 1, 1, 2, 2]
    assert sorted(path.read_text() for path in Store(new).attachments.values()) == ["0", "1", "2"]
    assert len(verified(new).files) == len(verified(new, old).files) == 3
    old.rename(moved := old.with_name("moved"))
    assert len(verified(new, moved).files) == 3


def test_a_day_is_verified_after_the_earlier_ones_are_deleted(old, new):
    append(lines(old / "a/x.jsonl", 1).parent, new)
    shutil.rmtree(old / "a")
    append(lines(old / "b/x.jsonl", 2).parent, new)
    assert "1 of its parts" in verified(new, old / "b").notes[-1] and values(new) == [1, 2]
    lines(old / "b/x.jsonl", 3)
    with pytest.raises(ShardsetError, match=r"differs from .* at item 1"):
        verified(new, old / "b")


def test_listed_files_are_recorded_once(old, new):
    for count in range(1, 4):
        lines(old / f"{count}.jsonl", count)
        append(sorted(old.iterdir()), new)
    assert [len(each["sources"]) for each in Store(new).metadata["conversion"]["appended"]] == [1, 1]
    assert values(new) == [1, 2, 3] and verified(new).items == verified(new, *old.iterdir()).items == 3


def test_sources_that_have_moved_are_known_again(old, new):
    append(lines(old / "part_0.jsonl", 1).parent, new)
    old.rename(moved := old.with_name("moved"))
    append(lines(moved / "part_1.jsonl", 2).parent, new)
    assert values(new) == [1, 2] and verified(new).items == 2


@pytest.mark.parametrize("changed", [(1, 3), (1, 2, 3), (1,)])
def test_a_changed_file_is_an_error_and_a_touched_one_is_not(old, new, changed):
    append(lines(old / "part_0.jsonl", 1, 2).parent, new)
    lines(old / "part_1.jsonl", 9)
    lines(old / "part_0.jsonl", *changed)
    with pytest.raises(ShardsetError, match=r"part_0\.jsonl.*only new files"):
        append(old, new)
    lines(old / "part_0.jsonl", 1, 2)
    append(old, new)
    assert values(new) == [1, 2, 9]


class Counted(Source):
    suffixes, reads = (".txt",), 0

    def read(self, piece):
        type(self).reads += 1
        yield {"n": int(piece.path.read_text())}


def test_files_that_were_not_touched_are_not_read(old, new, monkeypatch):
    (old / "0.txt").write_text("5")
    append(old, new, kind=Counted())
    for shard in (new / "shards").iterdir():
        os.utime(shard, (time.time() + 9,) * 2)  # or a coarse clock could give it the file's own time
    (old / "1.txt").write_text("6")
    monkeypatch.setattr(Counted, "reads", 0)
    append(old, new, kind=Counted())
    assert (Counted.reads, values(new)) == (1, [5, 6])


def test_each_of_several_datasets_grows(old, new):
    lines(old / "train_0.jsonl", 1), lines(old / "valid_0.jsonl", 2)
    append(old, new)
    lines(old / "train_1.jsonl", 3), lines(old / "test_0.jsonl", 4)
    assert [summary.items for summary in append(old, new)] == [1, 1, 0]
    assert [values(new / name) for name in ("test", "train", "valid")] == [[4], [1, 3], [2]]
    assert verified(new).items == 1 and verified(new / "train").items == 2


def test_each_round_cuts_its_own_documents(old, new):
    for number, tokens in enumerate([[1, 0, 2], [3, 0, 4, 0]]):
        legacy_files.pkl_segment(old, torch.tensor(tokens), number)
        append(old, new, split_after=0)
    assert values(new, "sequence") == [[1, 0], [2], [3, 0], [4, 0]] and verified(new).items == 4
    legacy_files.pkl_segment(old, torch.tensor([3, 0, 4]), 1)
    with pytest.raises(ShardsetError, match="more rows than the sources"):
        append(old, new, split_after=0)


def test_values_take_the_kind_that_their_field_has(old, new):
    append(lines(old / "part_0.jsonl", {"f": 0.5, "j": ["a"], "n": 1}).parent, new)
    append(lines(old / "part_1.jsonl", {"f": 2, "j": [1], "late": 3}).parent, new)
    assert values(new, "f") == [0.5, 2] and Store(new)[1]["j"] == [1] and verified(new).items == 2
    with pytest.raises(ShardsetError, match=r"part_2\.jsonl: field 'n': found float64"):
        append(lines(old / "part_2.jsonl", 0.5).parent, new)


@pytest.mark.parametrize("number", [1, 0.5])
def test_an_empty_list_takes_the_rank_that_its_field_has(old, new, number):
    append(lines(old / "part_0.jsonl", {"boxes": [[number, 2], [3, 4]]}).parent, new)
    append(lines(old / "part_1.jsonl", {"boxes": []}).parent, new)
    assert [item["boxes"].tolist() for item in Store(new)] == [[[number, 2], [3, 4]], []] and verified(new).items == 2


def test_other_options_and_merged_datasets_are_refused(old, new, tmp_path):
    append(lines(old / "part_0.jsonl", 1).parent, new, cast={"n": "int8"})
    with pytest.raises(UsageError, match=r"converted with --cast {'n': 'int8'}"):
        append(old, new)
    with pytest.raises(UsageError, match="only one"):
        append(old, new, overwrite=True)
    convert(old, tmp_path / "other", workers=0)
    merge([new, tmp_path / "other"], tmp_path / "both")
    with pytest.raises(UsageError, match="several conversions"):
        append(old, tmp_path / "both")


def doubled(batch):
    return {"twice": [2 * n for n in batch["n"]]}


def test_a_mapped_dataset_grows_by_the_same_function(old, new):
    for number in range(2):
        append(lines(old / f"part_{number}.jsonl", number + 1).parent, new, map=doubled)
    assert values(new, "twice") == [2, 4]
    with pytest.raises(UsageError, match="map="):
        append(old, new)
    os.utime(old / "part_0.jsonl", (time.time() + 9,) * 2)
    assert append(old, new, map=doubled)[0].items == 0
    os.utime(lines(old / "part_0.jsonl", 7), (1, 1))
    with pytest.raises(ShardsetError, match="was modified after it was converted"):
        append(old, new, map=doubled)


@pytest.mark.parametrize(("again", "expected"), [(range(50), 1), (range(1, 51), 2), ([*range(49), 50], 2)])
def test_a_mapped_file_is_known_elsewhere_by_its_content(old, new, again, expected):
    append(lines(old / "a/x.jsonl", *range(50)).parent, new, map=doubled, task_size=100)
    shutil.rmtree(old / "a")
    [summary] = append(lines(old / "b/x.jsonl", *again).parent, new, map=doubled)
    assert len(Store(new)) == 50 * expected and ("are taken for those" in summary.notes[0]) == (expected == 1)


def test_a_file_that_has_grown_is_noticed_by_a_later_copy_of_the_dataset(old, new):
    append(lines(old / "part_0.jsonl", 1).parent, new)
    lines(old / "part_0.jsonl", 1, 2)
    for shard in (new / "shards").iterdir():
        os.utime(shard, (time.time() + 9,) * 2)
    with pytest.raises(ShardsetError, match="only new files"):
        append(old, new)


def test_options_may_name_a_field_that_the_new_files_lack(old, new):
    options = {"fields": ["n", "rare"], "rename": {"rare": "r"}, "cast": {"rare": "int8"}}
    for day, arrays in enumerate([{"n": [1], "rare": [5]}, {"n": [2]}]):
        (old / str(day)).mkdir()
        np.savez(old / f"{day}/x.npz", **arrays)
        append(old / str(day), new, **options)
    assert values(new, "r") == [5, None] and verified(new).items == 2


def test_verify_and_later_rounds_follow_edits_added_fields_and_other_items(old, new):
    append(lines(old / "part_0.jsonl", {"n": 1, "spare": 7}).parent, new)
    add_fields(new, doubled, fields=["n"], workers=0)
    edit(new, rename={"n": "number"})
    with Writer(new, append=True) as writer:
        writer.part("mine")
        writer.add({"number": 5, "note": "by hand"})
    append(lines(old / "part_1.jsonl", {"n": 2, "spare": 8}).parent, new)
    assert values(new, "number") == [1, 5, 2] and values(new, "twice") == [2, None, None]
    assert list(verified(new).fields) == ["number", "spare", "twice", "note"]
    edit(new, fields=["number"])
    os.utime(old / "part_0.jsonl")
    [summary] = append(lines(old / "part_2.jsonl", {"n": 3, "spare": 9}).parent, new)
    assert list(Store(new).fields) == ["number"] and "dropped or replaced them: spare" in summary.notes[-1]
    with pytest.raises(ShardsetError, match="lacks what the sources hold as 'spare'"):
        verified(new)


def test_a_writers_dataset_gains_files(old, new):
    write(new, [{"n": 1}])
    for _ in range(2):
        append(lines(old / "part_0.jsonl", 2).parent, new)
    assert values(new) == [1, 2] and verified(new).files == ["part_0.jsonl"]


def test_a_conversion_of_the_release_grows(tmp_path):
    for folder in ("sources", "datasets"):
        shutil.copytree(ROOT / folder / "pt-chunks", tmp_path / folder / "pt-chunks")
    old, new = tmp_path / "sources/pt-chunks", tmp_path / "datasets/pt-chunks"
    chunk = torch.load(old / "layers.1_0_2.pt", weights_only=True)
    legacy_files.pt_chunk(old, chunk + 1, first=6)
    append(old, new)
    assert verified(new).items == 9 and not validate(new)


def test_no_kind_takes_its_own_files_for_new(kind, old, new):
    append(old, new)
    count = sum(summary.items for summary in verify(new, workers=0).datasets)
    assert all(summary.items == 0 for summary in append(old, new)) and count


def test_the_command(shardset, old, new):
    np.save(old / "shard_0.npy", np.ones((2, 3)))
    shardset("convert", old, "-o", new)
    np.save(old / "shard_1.npy", np.ones((4, 3)))
    assert "now has 6" in shardset("convert", old, "-o", new, "--append")[1]
    assert "No file is new" in shardset("convert", old, "-o", new, "--append")[1]
    assert shardset("verify", new)[0] == 0
