"""numba's cache, through small programs that compile as shardset does."""

import os
import subprocess
import sys

import pytest

FILES = {
    "numbers_used.py": "FACTOR = 2",
    "inner.py": """if True:
        from numbers_used import FACTOR
        from shardset.format.jit import subroutine
        @subroutine
        def scaled(x): return x * FACTOR + 0
    """,
    "outer.py": """if True:
        from inner import scaled
        from shardset.format.jit import compiled
        @compiled
        def outer(x): return scaled(x)
        print(outer(10), "cached" if outer.stats.cache_hits else "compiled")
    """,
}


@pytest.fixture
def run(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-B", "outer.py"]
    return lambda: subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()


def test_an_edit_to_a_called_function_or_an_imported_number_is_noticed(run, tmp_path):
    assert [run(), run()] == ["20 compiled", "20 cached"]
    (tmp_path / "inner.py").write_text(FILES["inner.py"].replace("+ 0", "+ 1"))
    assert run() == "21 compiled"
    (tmp_path / "numbers_used.py").write_text("FACTOR = 3")
    assert run() == "31 compiled"


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_damaged_cache_is_replaced(run, tmp_path, suffix):
    run()
    [path] = tmp_path.glob(f"cache/*/*{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert [run(), run()] == ["20 compiled", "20 cached"]


def test_a_full_quota_means_compiling_each_time(run, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n"
    (tmp_path / "outer.py").write_text(limit + FILES["outer.py"])
    assert [run(), run()] == ["20 compiled", "20 compiled"]
