import sys

import pytest
from support.bucket_server import BucketServer
from support.legacy_files import write_kind

from shardset.cli import main


@pytest.fixture
def shardset(monkeypatch, capsys, caplog):
    """Runs the command in this process. Returns its exit status and all that it printed."""
    caplog.set_level("WARNING", "shardset")  # restores the level that `convert` changes

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shardset", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture(params=["pt-chunks", "hdf5-items", "zst-pickle", "pkl-segments", "npy-len"])
def kind(request, old):
    """Each legacy kind in turn, with its files written to `old`."""
    write_kind(request.param, old)
    return request.param


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Object storage on loopback, with the bucket `tmp_path / "bucket"`. A bare s3:// URL leads there too."""
    pytest.importorskip("obstore")
    # What was read ahead is tried again after its server has gone, and would hold up later tests for a minute.
    monkeypatch.setattr("shardset.format.remote.services._GROWTH", 1.1)
    (tmp_path / "bucket").mkdir()
    with BucketServer(tmp_path) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
