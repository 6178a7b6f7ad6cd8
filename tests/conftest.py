import sys

import pytest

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
