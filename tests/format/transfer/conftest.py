from pathlib import Path
from typing import NamedTuple

import pytest
from support.copies import make


class Place(NamedTuple):
    name: str  # what a user would type
    folder: Path  # where its files are


@pytest.fixture
def source(tmp_path):
    return make(tmp_path / "bucket/source")


@pytest.fixture(params=["folder", "bucket"])
def dest(request, server):
    folder = server.root / "bucket/dest"
    return Place(str(folder) if request.param == "folder" else server.url("bucket/dest"), folder)


@pytest.fixture
def copy(server):
    from shardset.format import copy

    return lambda *places, **options: copy(*places, **{"storage_options": server.options(), **options})


@pytest.fixture
def small_chunks(monkeypatch):
    """So that small files go in ranges and in parts."""
    for module in ("origins", "destinations"):
        monkeypatch.setattr(f"shardset.format.transfer.{module}.CHUNK", 1000)
    monkeypatch.setattr("shardset.format.remote.files.LARGEST", 700)


@pytest.fixture(autouse=True)
def _only_loopback(server):
    pass
