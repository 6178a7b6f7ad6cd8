"""join, edit and clean, as the shell sees them."""

from support.datasets import write

from shardset.format import Store


def test_join_edit_and_clean(shardset, tmp_path):
    a, b, both = tmp_path / "a", tmp_path / "b", tmp_path / "both"
    write(a, [{"x": 1}]), write(b, [{"x": 2}])
    status, output = shardset("join", a, b, "-o", both)
    assert status == 2 and "--prefix" in output
    assert shardset("join", a, b, "-o", both, "--prefix", "in")[0] == 2
    assert "out/x: int64[]" in shardset("join", a, b, "-o", both, "--prefix", "in", "--prefix", "out")[1]
    changes = "--fields", "out/x", "--rename", "out/x=y", "--metadata", "url=a?b=c", "--metadata", "sizes=[1, 2]"
    assert "shardset clean" in shardset("edit", both, *changes)[1]
    assert list(Store(both)) == [{"y": 2}] and Store(both).metadata == {"url": "a?b=c", "sizes": [1, 2]}
    (both / "shards/mine\x1b").touch()
    assert "would delete 2 files" in shardset("clean", both, "--dry-run")[1]
    output = shardset("clean", both)[1]
    assert "deleted 2 files" in output and "mine\\x1b" in output
    assert "nothing to delete" in shardset("clean", both)[1] and shardset("edit", both)[0] == 2
