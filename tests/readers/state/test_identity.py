"""Which data a state may be resumed on."""

import json
import shutil

import pytest
from frozen.pinned_runs import DATA, pinned
from support.datasets import write

from shardset.format import ShardsetError, Store
from shardset.format.spec.manifest import MANIFEST
from shardset.readers import Items, Loader, Mix

WRAPPERS = [lambda reader: reader, lambda reader: Mix([reader], [1], 9)]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_field_may_be_added_but_not_changed(tmp_path, wrap):
    def loader(name, **fields):
        items = [{field: n * factor for field, factor in fields.items()} for n in range(9)]
        return Loader(wrap(Items(write(tmp_path / name, items))), 2)

    (first := loader("first", a=1, b=2)).seek(1, 4)
    (grown := loader("grown", c=3, a=1, b=2)).load_state_dict(first.state_dict())
    assert [batch["a"].tolist() for batch in grown] == [batch["a"].tolist() for batch in first]
    for name, fields in {"swapped": {"b": 1, "a": 2}, "changed": {"a": 1, "b": 5}, "unrelated": {"z": 1}}.items():
        with pytest.raises(ShardsetError, match="data was"):
            loader(name, **fields).load_state_dict(first.state_dict())


def test_a_released_state_allows_a_field_that_was_added_since(tmp_path):
    shutil.copytree(DATA / "merged", tmp_path / "grown")
    manifest = json.loads((tmp_path / "grown" / MANIFEST).read_bytes())
    manifest["fields"].append(manifest["fields"][1] | {"name": "again"})
    (tmp_path / "grown" / MANIFEST).write_text(json.dumps(manifest))
    run, loader = (
        pinned("states")["items/shuffle/equal"],
        Loader(Items(tmp_path / "grown"), 4, seed=5, rank=0, world_size=2),
    )
    loader.load_state_dict(run["state"])
    assert [batch["again"].tolist() for batch in loader] == run["rest"][0]
    with pytest.raises(ShardsetError, match="data was"):
        Loader(Items(write(tmp_path / "other", list(Store(DATA / "merged"))[::-1])), 4, seed=5).load_state_dict(
            run["state"]
        )
