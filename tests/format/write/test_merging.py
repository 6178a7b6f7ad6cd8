"""What a merge does with metadata, unknown keys and its own destination."""

import json

import numpy as np
import pytest
from support.datasets import write

from shardset.format import ShardsetError, Store, UsageError, Writer, merge, resplit, validate


@pytest.mark.parametrize(
    "values", [[16_000, 22_050, 16_000, 8000], [[1, 2], [3, 4], [5], [1, 2]], [1, True, 1, 0]], ids=str
)
def test_metadata_that_differs_is_one_flat_list_however_it_was_merged(tmp_path, values):
    paths = [
        write(tmp_path / str(n), [{"x": n}], metadata={"k": value, "same": [1]}).path for n, value in enumerate(values)
    ]
    merge(paths[:2], tmp_path / "left"), merge(paths[2:], tmp_path / "right")
    merge([tmp_path / "left", tmp_path / "right"], tmp_path / "tree")
    for path in paths[1:]:
        merge([paths[0], path], paths[0], overwrite=True)
    for store in (Store(tmp_path / "tree"), Store(paths[0])):
        assert str(store.metadata) == str({"k": values, "same": [1]}) and store.manifest.additions == (1, 2, 3)


def test_unknown_keys_are_kept_where_they_still_hold(tmp_path):
    for name in "ab":
        with Writer(tmp_path / name) as writer:
            writer.part(name), writer.attach(name.encode(), name), writer.add({"x": [ord(name)], name: 1})
        document = json.loads((tmp_path / name / "manifest.json").read_bytes())
        field = document["fields"][0]
        for entry in (
            document,
            *document["fields"],
            field["values"][0],
            document["parts"][0],
            document["attachments"][0],
        ):
            entry |= {"x-both": [1], "x-own": name}
        (tmp_path / name / "manifest.json").write_text(json.dumps(document))
    merge([tmp_path / "a", tmp_path / "b"], tmp_path / "all")
    merged = json.loads((tmp_path / "all/manifest.json").read_bytes())
    entries = [merged, *merged["fields"], *merged["fields"][0]["values"], *merged["parts"], *merged["attachments"]]
    assert [entry.get("x-own") for entry in entries] == [None, None, *"abababab"]
    assert all(entry["x-both"] == [1] for entry in entries) and validate(tmp_path / "all") == []


def test_a_store_that_would_undo_a_later_commit_is_refused(tmp_path):
    stale, other = write(tmp_path / "all", [{"x": [1]}]), write(tmp_path / "other", [{"x": [2]}])
    merge([stale, other], tmp_path / "all", overwrite=True)
    (tmp_path / "link").symlink_to("all")
    for path in (tmp_path / "all", tmp_path / "link"):
        with pytest.raises(ShardsetError, match="would undo"):
            merge([stale, other], path, overwrite=True)
        with pytest.raises(ShardsetError, match="would undo"):
            resplit(stale, path, lengths={"x": [np.array([1])]}, overwrite=True)
    assert len(Store(tmp_path / "all")) == 2


def test_overwrite_is_not_true_just_for_being_text(tmp_path):
    write(tmp_path, [{"x": 1}])
    with pytest.raises(UsageError, match="True or False"):
        Writer(tmp_path, overwrite="no")
