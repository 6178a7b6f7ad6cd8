"""Comparing settings through a real store, with this process as each rank in turn."""

import pytest
import torch.distributed as dist

from shardset.readers.sampling import ranks


@pytest.fixture
def announce(monkeypatch):
    def announce(rank, settings):
        monkeypatch.setattr(dist, "get_rank", lambda: rank)
        return ranks.first_announced(settings)

    announce.store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: announce.store)
    return announce


@pytest.mark.parametrize("sources", [1, 500, 300_000])
def test_settings_of_any_size_are_compared_and_the_store_lives_on(announce, sources):
    settings = {f"source {number} data": "0123456789abcdef" for number in range(sources)}
    announce(0, settings)
    agreeing, differing = announce(1, settings), announce(2, settings | {"seed": 1})
    assert agreeing[0] == agreeing[1] and differing[0] != differing[1]
    assert announce.store.add("the job's own", 1) == 1


def test_a_store_that_cannot_be_used_is_only_reported(announce, caplog):
    ranks._warn_once.cache_clear()
    announce.store = dist.Store()  # the placeholder that the MPI backend has
    assert announce(0, {"seed": 1}) == announce(1, {"seed": 1}) == ({"seed": 1}, {"seed": 1})
    assert caplog.text.count("can't compare") == 1
