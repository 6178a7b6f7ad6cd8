"""What the conformance tests share: SPEC.md's rule ids, the cases' names, and the standalone examples."""

import re
import runpy
from pathlib import Path

import pytest

from shardset.format.conformance import load_cases

ROOT = Path(__file__).parents[2]
SPEC = (ROOT / "SPEC.md").read_text(encoding="utf-8")
RULE = re.compile(r"^- `([a-z]+-[a-z]+)`: .*(?:\n  .*)*", re.MULTILINE)
RULES = RULE.findall(SPEC)
EXAMPLE_WRITER, EXAMPLE_READER = (ROOT / f"examples/standalone_{role}.py" for role in ("writer", "reader"))
LARGE_CASES = ("many-", "cut-fields", "edges-i", "edges-u")
CASE_NAMES = [pytest.param(n, marks=pytest.mark.slow) if n.startswith(LARGE_CASES) else n for n in load_cases()]

read_with_example = runpy.run_path(str(EXAMPLE_READER))["read_dataset"]


def section(title):
    return re.search(rf"^## [^\n]*{title}\n(.*?)(?=^## |\Z)", SPEC, re.MULTILINE | re.DOTALL)[1]


def table(heading):
    """The rows of the table of SPEC.md whose first column has this heading, each a list of cells."""
    lines = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", SPEC, re.MULTILINE)[1].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
