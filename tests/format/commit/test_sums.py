"""Every way of writing leaves the page sums that zlib gives."""

import numpy as np
import pytest
from support.datasets import files_of, random_items, write
from support.page_sums import assert_summed, drop_sums, flip

from shardset.converters import convert
from shardset.format import Store, Violation, merge, resplit
from shardset.format.commit import sums


def ragged(path, first):
    return write(path, [{"x": np.arange(n) + first + 0.5} for n in (900, 5, 2000)], shard_size=9000).path


@pytest.mark.parametrize("seed", range(8))
def test_a_writer(tmp_path, seed):
    write(tmp_path, random_items(np.random.default_rng(seed)), shard_size=64)
    assert_summed(tmp_path)


@pytest.mark.parametrize("size", [1, 4096, 4097, 2**18 - 4096, 2**18, 2**19 + 1])
def test_shards_that_end_on_and_beside_a_page_or_a_block(tmp_path, size):
    write(tmp_path, [{"x": np.random.default_rng(0).bytes(size)}])
    assert_summed(tmp_path)


def test_a_conversion(kind, old, new):
    convert(old, new, workers=1)
    assert_summed(new)


def test_full_files_of_sums_are_closed_and_the_bytes_never_depend_on_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_FILE_SUMS", 5)
    first, second = ragged(tmp_path / "a", 0), ragged(tmp_path / "b", 0)
    assert_summed(first)
    assert len(Store(first).manifest.page_sums) == 2 and files_of(first) == files_of(second)


def test_linked_shards_bring_their_sums_and_are_not_read(tmp_path, monkeypatch):
    sources = [ragged(tmp_path / "a", 0), ragged(tmp_path / "b", 1), tmp_path / "a"]
    monkeypatch.setattr(sums, "digest", None)
    merge(sources, tmp_path / "all")
    resplit(tmp_path / "all", tmp_path / "cut", lengths={"x": [np.array([1, 3 * 2905 - 1])]})
    for path in (tmp_path / "all", tmp_path / "cut"):
        assert_summed(path)
        assert sorted(file.stat().st_nlink for file in path.glob("index/sums-*")) == [1, 3, 3]


def test_merging_again_and_again_keeps_no_file_for_an_old_index(tmp_path):
    path = ragged(tmp_path / "all", 0)
    for number in range(1, 5):
        merge([path, ragged(tmp_path / str(number), number)], path, overwrite=True)
    assert_summed(path)
    assert len(Store(path).manifest.page_sums) == 6


def test_shards_without_sums_get_them_unless_they_are_damaged(tmp_path):
    sources = [ragged(tmp_path / "a", 0), drop_sums(ragged(tmp_path / "b", 0.25))]
    before = files_of(sources[1])
    merge(sources, tmp_path / "all")
    assert_summed(tmp_path / "all")
    assert files_of(sources[1]) == before
    flip(shard := min(sources[1].glob("shards/*")), -1)
    with pytest.raises(Violation, match="file-checksum") as caught:
        merge(sources, tmp_path / "bad")
    assert caught.value.path == shard and not (tmp_path / "bad").exists()


def test_a_source_that_has_lost_its_sums_is_refused_with_the_remedy(tmp_path):
    [file] = ragged(tmp_path / "a", 0).glob("index/sums-*")
    file.unlink()
    with pytest.raises(Violation, match=r"sums-.*is missing.*shardset upgrade"):
        merge([Store(tmp_path / "a")], tmp_path / "all")
