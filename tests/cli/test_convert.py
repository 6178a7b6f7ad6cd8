import numpy as np
import pytest
from support.legacy_files import pkl_segment

from shardset.format import Store

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def in_tmp_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_the_summary_ends_with_code_that_loads_the_result(shardset, kind):
    code, output = shardset("convert", "old", "-o", "it's new")
    items = len(Store("it's new"))
    assert code == 0 and f"Converted {kind}" in output and f"{items} items from" in output
    lines = [line.strip() for line in output.splitlines()[-2:]]
    names = {}
    exec("\n".join(lines).replace("=1024", "=8").replace("=96", "=2"), names)
    assert lines[0] == "from shardset.readers import presets" and len(names["reader"]) > 0
    assert shardset("verify", "it's new")[0] == 0


def test_options(shardset, old, new):
    pkl_segment(old, {"a": np.arange(600) % 300, "b": np.ones(600), "c": np.ones(1)})
    options = "--from pkl-segments --fields a,b --rename a=x --cast b=bf16 --split-after 299 --shard-size 1KiB"
    code, output = shardset("convert", "old", "-o", "new", *options.split(), "--dry-run")
    assert code == 0 and "tokens_0.pkl" in output and "b: bfloat16[*]" in output and not new.exists()
    assert shardset("convert", "old", "-o", "new", *options.split())[0] == 0
    assert (len(Store(new)), [shard.count for shard in Store(new).fields["x"].values.shards]) == (2, [512, 88])


@pytest.mark.parametrize("option", ["--shard-size=big", "--rename=a", "--workers=-1", "--from=npy", "--fields=b"])
def test_bad_usage_exits_with_2(shardset, old, option):
    pkl_segment(old, {"a": np.ones(1)})
    assert shardset("convert", "old", "-o", "new", option)[0] == 2


def test_bad_data_exits_with_1_and_one_line(shardset, old):
    pkl_segment(old, {"a": np.ones(1)})
    shardset("convert", "old", "-o", "new")
    pkl_segment(old, {"a": np.zeros(1)})
    code, output = shardset("verify", "new", "old")
    assert (code, output.count("\n")) == (1, 1)


def test_names_from_files_are_printed_as_text(shardset, old):
    pkl_segment(old, {"[red]\x1b[2J": np.ones(1)})
    (old / "\x1b[31m.txt").touch()
    _, output = shardset("convert", "old", "-o", "new")
    assert "\x1b" not in output and r"[red]\x1b[2J" in output and r"Not converted:" in output


def test_unsplit_pairs_get_advice_instead_of_a_reader(shardset, old):
    pkl_segment(old, {"chosen": np.ones(2), "rejected": np.ones(3)})
    assert shardset("convert", "old", "-o", "new")[1].endswith("--split-after TOKEN.\n")


def test_a_dataset_is_no_source_and_its_parent_no_destination(shardset, old):
    pkl_segment(old, {"a": np.ones(1)})
    assert shardset("convert", "old", "-o", "data/a")[0] == 0
    assert "dataset already" in shardset("convert", "data", "-o", "again")[1]
    assert "holds the dataset a" in shardset("convert", "old", "-o", "data")[1]


def test_files_beside_the_data_must_be_attached_or_ignored(shardset, old):
    pkl_segment(old, {"a": np.ones(1)})
    for name in ("a.yaml", "b.log", ".env"):
        (old / name).touch()
    code, output = shardset("convert", "old", "-o", "new", "--attach", "*.yaml", "--ignore", "*.log")
    assert code == 0 and "Set aside by --ignore:\n  old/b.log\n\nNot converted:\n  old/.env\nverify fails" in output
    assert list(Store("new").attachments) == ["a.yaml"]
    assert (shardset("verify", "new")[0], shardset("verify", "new", "--ignore", ".env")[0]) == (1, 0)


def test_the_summary_says_once_how_to_join_what_stays_apart(shardset, old):
    for name in ("a", "b"):
        np.save(old / name, np.ones((2, 2)))
    assert shardset("convert", "old", "-o", "new")[1].count("list those files") == 1
