"""A new process reuses finished tasks only while nothing that a user's source can reach has changed."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from shardset.converters.jobs.fingerprint import fingerprint
from shardset.format import Store

FILES = {
    "helpers.py": "import functools\nOFFSET = 0\n@functools.cache\ndef shifted(n):\n    return n + OFFSET + 0\n",
    "late.py": "EXTRA = 0\n",
    "vocabulary/size.txt": "0",
    "old/beside.cfg": "0",
    "old/0.txt": "1",
    "script.py": """
import dataclasses, os, pathlib, numpy as np, helpers
from shardset.converters import Source, convert

TABLE = np.zeros(9999, int)
def scaled(n, factor=1):
    return n * factor

@dataclasses.dataclass
class Numbers(Source):
    folder: pathlib.Path
    words: set
    suffixes = (".txt",)

    @property
    def bonus(self):
        return int((self.folder / "size.txt").read_text()) + int(os.environ["BONUS"]) + len(self.words) - 3

    def read(self, piece):
        from late import EXTRA
        with open("reads.log", "a") as log:
            log.write(piece.path.stem)
        beside = int(piece.path.with_name("beside.cfg").read_text())
        number = helpers.shifted(scaled(int(piece.path.read_text())))
        yield {"n": number + int(TABLE[5000]) + EXTRA + self.bonus + beside}

convert("old", "new", kind=Numbers(pathlib.Path("vocabulary"), {"a", "b", "c"}), task_size=1, workers=1)
""",
}
CHANGES = {
    "nothing": ("late.py", "0", "0"),
    "an array": ("script.py", "def scaled", "TABLE[5000] = 1\ndef scaled"),
    "a default": ("script.py", "factor=1", "factor=2"),
    "an attribute": ("script.py", '"c"}', '"c", "d"}'),
    "a property": ("script.py", "- 3", "- 2"),
    "a helper": ("helpers.py", "OFFSET + 0", "OFFSET + 1"),
    "a helper's constant": ("helpers.py", "OFFSET = 0", "OFFSET = 1"),
    "a late import": ("late.py", "0", "1"),
    "a named file": ("vocabulary/size.txt", "0", "1"),
    "a file beside": ("old/beside.cfg", "0", "1"),
    "the environment": ("late.py", "0", "0"),
}
QUICK = "nothing", "a helper", "a named file"


@pytest.mark.parametrize("change", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in CHANGES])
def test_finished_tasks_are_redone_after_any_change(tmp_path, change):
    def run(bonus):
        environment = os.environ | {"BONUS": str(bonus), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    for name, text in (FILES | {"old/1.txt": "broken"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert "1.txt: cannot be read" in run(0).stderr
    (tmp_path / "old/1.txt").write_text("1")
    name, before, after = CHANGES[change]
    (tmp_path / name).write_text(FILES[name].replace(before, after))
    assert run(int(change == "the environment")).returncode == 0
    expected = ("011", [1, 1]) if change == "nothing" else ("0101", [2, 2])
    assert ((tmp_path / "reads.log").read_text(), Store(tmp_path / "new").rows("n").tolist()) == expected


def test_what_can_not_be_looked_into_is_never_the_same():
    assert fingerprint([np.arange(3)]) == fingerprint([np.arange(3)])
    lock = threading.Lock()
    assert fingerprint([lock]).digest != fingerprint([lock]).digest
