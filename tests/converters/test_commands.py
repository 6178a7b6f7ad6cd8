import sys

import numpy as np
import pytest
from legacy_files import pkl_segment

from shardset.cli import main
from shardset.format import Store


@pytest.fixture
def shardset(monkeypatch, capsys, caplog, tmp_path):
    caplog.set_level("WARNING", "shardset")  # Restores the level that the command changes.
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shardset", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code, "".join(capsys.readouterr())

    return run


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


@pytest.mark.parametrize("option", ["--shard-size=big", "--rename=a", "--workers=0", "--from=npy", "--fields=b"])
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
