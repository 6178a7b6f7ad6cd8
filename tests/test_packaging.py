"""The sdist holds all that a wheel needs, and that wheel works away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """if True:
    import numpy as np, shardset.format
    from shardset.converters import convert
    from shardset.format import conformance, validate
    from shardset.readers import Items, Loader
    np.save("old.npy", np.ones((5, 3)))
    convert("old.npy", "new")
    print(shardset.format.__file__, validate("new"), len(conformance.export("kit")["valid"]) > 0)
    print(next(iter(Loader(Items("new", bare=True), 5))).sum().item())
"""


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_works(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__"))
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True)
    [wheel] = tmp_path.glob("*.whl")
    shutil.unpack_archive(wheel, site, "zip")
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"shardset"}
    assert len(list(site.glob("shardset/*/py.typed"))) == 4
    # Without `site`, Python finds the dependencies but not the editable install.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    output = subprocess.check_output([sys.executable, "-S", "-c", SCRIPT], cwd=tmp_path, env=environment, text=True)
    assert output == f"{site / 'shardset/format/__init__.py'} [] True\n15.0\n"
