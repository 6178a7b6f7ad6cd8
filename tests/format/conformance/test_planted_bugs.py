"""A narrowing, sharding writer passes the kit, and fails it for the right reason with any one bug planted in it."""

import runpy
import sys

import pytest
from support.planted_bugs import BUGS, WRITER
from support.spec import CASE_NAMES, EXAMPLE_WRITER

from shardset.format import Store
from shardset.format.conformance import Result, load_cases, run_writer
from shardset.format.conformance.cases import shard_size
from shardset.format.conformance.comparing import Problem, judge

CASES = load_cases()
write_correctly = runpy.run_path(str(WRITER))["write"]


def problems_of(write, name, parent):
    """As `run_writer` finds them, without the cost of a process."""
    case, folder = CASES[name], parent / name
    folder.mkdir()
    case.save(parent / "case.json")
    try:
        write(parent / "case.json", folder, shard_size(case))
    except Exception as error:
        return [Problem("exit-status", repr(error))]
    return judge(case, folder)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_the_writer_passes_without_a_bug(tmp_path, name):
    assert problems_of(write_correctly, name, tmp_path) == []


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_bug_fails_its_case_with_words_that_lead_to_it(tmp_path, bug):
    problems = problems_of(bug.plant(), bug.case, tmp_path)
    assert any(reason == bug.reasons.split()[0] and bug.says in detail for reason, detail in problems), problems


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_no_case_blames_a_bug_on_something_else(tmp_path, bug):
    write = bug.plant()
    reasons = {problem.reason for name in CASES for problem in problems_of(write, name, tmp_path)}
    assert reasons and reasons <= set(bug.reasons.split())


def test_the_hint_cuts_rows_apart_but_leaves_the_edges_together(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDSET_SHARD_SIZE", "1")
    results = run_writer([sys.executable, WRITER], cases=["cut-rows", "edges-i16"], keep=tmp_path)
    assert [(result.status, result.is_cut) for result in results] == [("passed", True), ("passed", False)]
    assert [shard.count for shard in Store(tmp_path / "cut-rows").field("fills_its_shards").entry.values] == [20] * 4


@pytest.mark.parametrize(("writer", "is_told"), [(EXAMPLE_WRITER, True), (WRITER, False)], ids=["ignores", "takes"])
def test_a_writer_that_ignores_the_hint_is_told(shardset, monkeypatch, writer, is_told):
    monkeypatch.setattr("shardset.format.conformance.running.load_cases", lambda: {"cut-rows": CASES["cut-rows"]})
    status, output = shardset("conformance", "writer", "--", sys.executable, writer)
    assert (status, "SHARDSET_SHARD_SIZE" in output) == (0, is_told)


def test_a_failure_says_what_its_case_is_about():
    [result] = run_writer([sys.executable, "-c", ""], cases=["cut-rows"])
    assert result.explain().startswith(f"{CASES['cut-rows'].about} (SHARDSET_SHARD_SIZE=20)\n")


def test_one_reason_does_not_bury_another():
    problems = [*(Problem("a", str(number)) for number in range(50)), Problem("b", "last")]
    lines = Result("x", "failed", problems, 0).explain().splitlines()
    assert lines == ["a: 0", "a: 1", "a: 2", "a: and 47 more.", "b: last"]
