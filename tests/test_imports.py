"""Which package may import which, and that a name means one thing."""

import ast
import importlib.util
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "format": {"torch", "shardset.converters", "shardset.readers", "shardset.cli"},
    "converters": {"torch", "numba", "shardset.readers", "shardset.cli"},
    "readers": {"shardset.converters", "shardset.cli"},
    "cli": {"torch", "numba"},
}
# Inside each package, from the top down. A module may import only from its own room and from later lines.
LAYERS = {
    "format": [
        "conformance",
        "check change transfer",
        "write",
        "commit",
        "read",
        "remote",
        "spec",
        "jit system",
        "dtypes",
        "errors",
        "urls",
    ],
    "converters": [
        "conversion verification operations",
        "mapping rounds",
        "steps",
        "kinds",
        "items checks",
        "source options report",
        "containers jobs",
        "batch names scope limits extras",
    ],
    "readers": [
        "presets loading",
        "fetching language state",
        "kinds",
        "store_reader",
        "splitting",
        "groups",
        "reader selection view",
        "batch",
        "gather sampling",
        "runs",
        "options ragged threads",
    ],
}


def imports(path):
    package = ".".join(["shardset", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", FORBIDDEN)
def test_layers(package):
    found = {(path.name, name) for path in (ROOT / package).rglob("*.py") for name in imports(path)}
    assert found
    assert [
        (file, name) for file, name in found for bad in FORBIDDEN[package] if f"{name}.".startswith(f"{bad}.")
    ] == []


def test_only_one_file_of_format_imports_numba():
    """And `test_importing_stays_light` shows that the others don't import that one."""
    users = {path.name for path in (ROOT / "format").rglob("*.py") for name in imports(path) if "numba" in name}
    assert users == {"jit.py"}


@pytest.mark.parametrize("package", LAYERS)
def test_layers_inside_a_package(package):
    depth = {room: number for number, line in enumerate(LAYERS[package]) for room in line.split()}
    upwards = []
    for path in set((ROOT / package).rglob("*.py")) - {ROOT / package / "__init__.py"}:
        room = path.relative_to(ROOT / package).with_suffix("").parts[0]
        used = {name.split(".")[2] for name in imports(path) if name.startswith(f"shardset.{package}.")}
        upwards += [(path.name, other) for other in used - {room} if depth[other] <= depth[room]]
    assert upwards == []


def test_the_job_engine_knows_no_kind_of_file():
    used = {name for path in (ROOT / "converters/jobs").glob("*.py") for name in imports(path)}
    assert {name.split(".")[2] for name in used if name.startswith("shardset.converters.")} == {"jobs", "extras"}


def test_no_two_types_share_a_name():
    names = Counter()
    for path in (path for package in FORBIDDEN for path in (ROOT / package).rglob("*.py")):
        names.update(re.findall(r"^(?:class )?([A-Z][a-z]\w*)(?: =|[(:])", path.read_text(encoding="utf-8"), re.M))
    assert names["Store"] == 1 and [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("format.conformance", "torch numba"), ("converters", "torch numba"), ("cli", "torch numba numpy")],
)
def test_importing_stays_light(module, unwanted):
    script = f"import sys, shardset.{module}; print(*sys.modules)"
    assert set(unwanted.split()).isdisjoint(subprocess.check_output([sys.executable, "-c", script], text=True).split())
