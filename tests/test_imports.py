"""Which package may import which."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FORBIDDEN = {
    "format": {"torch", "numba", "shardset.converters", "shardset.readers", "shardset.cli"},
    "converters": {"torch", "numba", "shardset.readers", "shardset.cli"},
    "readers": {"shardset.converters", "shardset.cli"},
    "cli": {"torch", "numba"},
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


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("format.conformance", "torch numba"), ("converters", "torch numba"), ("cli", "torch numba numpy")],
)
def test_importing_stays_light(module, unwanted):
    script = f"import sys, shardset.{module}; print(*sys.modules)"
    assert set(unwanted.split()).isdisjoint(subprocess.check_output([sys.executable, "-c", script], text=True).split())
