import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.datasets import assert_same, files_of, write

from shardset.format import ShardsetError, Store, Writer, clean, edit, validate

ITEMS = [{"x": np.ones((n, 2)), "y": np.array(n)} for n in (1, 2)]


def test_a_reader_in_a_new_process_has_its_own_version_until_clean(tmp_path):
    old = write(tmp_path, ITEMS)
    write(tmp_path, [{"x": np.ones((1, 3))}], append=True)
    edit(tmp_path, fields="x")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(list, old).result(), ITEMS)
        planned = clean(tmp_path, dry_run=True)
        assert planned.nbytes == sum(path.stat().st_size for path in planned.deleted) > 0
        assert clean(tmp_path) == planned
        with pytest.raises(ShardsetError, match="is missing"):
            pool.submit(list, old).result()
    assert not validate(tmp_path) and clean(tmp_path) == ([], 0, [])


def test_only_the_datasets_own_files_go(tmp_path):
    [shard] = write(tmp_path, ITEMS).fields["y"].entry.values
    mine = ["notes", "shards/notes", "shards/mine-0123456789abcdef.safetensors", ".shardset-convert/task/manifest.json"]
    for name in mine:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("mine")
    shutil.copy(tmp_path / shard.path, tmp_path / "shards/backup.safetensors")
    edit(tmp_path, fields="x")
    (tmp_path / ".shardset-retired").unlink()
    assert len(clean(tmp_path).foreign) == 3
    kept = {"manifest.json", "shards/backup.safetensors", *mine, *Store(tmp_path).manifest.files()}
    assert files_of(tmp_path).keys() == kept


@pytest.mark.parametrize("ends", [clean, lambda path: write(path, ITEMS, overwrite=True)])
def test_another_writers_retired_files_go_too(tmp_path, ends):
    shutil.copytree(Path(__file__).parents[2] / "frozen/v1", tmp_path, dirs_exist_ok=True)
    edit(tmp_path, fields=next(iter(Store(tmp_path).fields)))
    ends(tmp_path)
    assert files_of(tmp_path).keys() == {"manifest.json", "shards/stray.safetensors", *Store(tmp_path).manifest.files()}


def test_it_is_refused_while_a_job_runs(tmp_path):
    write(tmp_path, ITEMS)
    with Writer(tmp_path, append=True), pytest.raises(ShardsetError, match="another job"):
        clean(tmp_path)
