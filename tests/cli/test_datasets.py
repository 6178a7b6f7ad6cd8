"""info, show, merge and upgrade, as the shell sees them."""

import json

import numpy as np
import pytest
from support.datasets import write
from support.page_sums import document_of, drop_sums

from shardset.format import Store, Writer


@pytest.fixture
def path(tmp_path):
    with Writer(tmp_path / "set", metadata={"rate": 5}) as writer:
        writer.part("[red]one\x1b[2J")
        for n in range(1, 101):
            writer.add({"tokens": np.arange(n) * 9, "note\x1b[0m": "[b]hi\x07" if n == 100 else None})
    return tmp_path / "set"


def test_info_needs_only_the_index(shardset, path):
    for shard in (path / "shards").iterdir():
        shard.unlink()
    status, output = shardset("info", path, "--json")
    fields = json.loads(output)["fields"]
    tokens, lengths = fields["tokens"], fields["tokens"]["lengths"]
    assert (status, tokens["dtype"], tokens["stored"], tokens["rows"]) == (0, "int64", ["uint16"], 5050)
    assert lengths["percentiles"] == {"p5": 5, "p25": 25, "p50": 50, "p75": 75, "p95": 95, "p99": 99}
    assert lengths["histogram"][0] == [1, 13, 13] and lengths["histogram"][-1] == [92, 100, 9]
    assert (fields["note\x1b[0m"]["absent"], fields["note\x1b[0m"]["lengths"]["min"]) == (99, 6)


def test_names_and_values_reach_the_terminal_as_text(shardset, path):
    info, shown = shardset("info", path)[1], shardset("show", path, -1)[1]
    assert "100 items" in info and r"[red]one\x1b[2J" in info and "p50 50" in info
    assert "int64[100]" in shown and r"'[b]hi\x07'" in shown and "absent" in shardset("show", path, 0)[1]
    assert not {"\x1b", "\x07"} & set(info + shown)


def test_merge_takes_empty_datasets_and_replaces_nothing_unasked(shardset, path, tmp_path):
    empty = write(tmp_path / "empty", []).path
    arguments = "merge", path, empty, path, "-o", tmp_path / "all"
    assert shardset("info", empty)[0] == shardset(*arguments)[0] == 0 and len(Store(tmp_path / "all")) == 200
    status, output = shardset(*arguments)
    assert status == 1 and "--overwrite" in output
    assert shardset(*arguments, "--overwrite")[0] == 0


def test_bad_data_exits_with_1_and_bad_usage_with_2(shardset, path):
    assert shardset("info", path.parent) == (
        1,
        f"error: {path.parent}: is not a dataset, but holds these: set. Name one of them. [manifest-present]\n",
    )
    assert shardset("show", path, 100) == (2, f"error: {path}: there is no item 100 among 100.\n")
    assert shardset("--version")[1].startswith("shardset 0.")
    assert shardset("inof", path)[0] == 2


def test_info_says_whether_there_are_page_sums_and_upgrade_adds_them(shardset, path):
    def kinds():
        return json.loads(shardset("info", path, "--json")[1])["page_sums"], shardset("info", path)[1].splitlines()[1]

    assert kinds() == ("all", "page sums: yes, so reads are checked")
    document = document_of(path)
    document["page_sums"][0]["starts"].popitem()
    (path / "manifest.json").write_text(json.dumps(document))
    assert kinds()[0] == "some" and shardset("upgrade", path) == (0, f"{path}: added page sums for 1 shard\n")
    assert shardset("upgrade", path) == (0, f"{path}: has its page sums already\n") and kinds()[0] == "all"
    drop_sums(path)
    assert kinds() == ("none", "page sums: none, so reads are not checked. `shardset upgrade` adds them.")
