"""Runs another program's writer on the cases, and reports to people, CI servers and pytest."""

import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from .. import system
from ..errors import StrPath, UsageError, suggest
from ..spec.manifest import read_manifest
from .cases import Case, load_cases, shard_size
from .comparing import Problem, judge
from .exporting import empty_folder

TIMEOUT = 30.0
SHARD_SIZE_VARIABLE = "SHARDSET_SHARD_SIZE"
_OUTPUT_BYTES = 2000
_SHOWN_PER_REASON = 3


class Result(NamedTuple):
    """`problems` says why a case failed, or which feature it was skipped for.

    `about` says what a failed case tests, and `is_cut` whether a passed one had a field's values in several shards.
    """

    case: str
    status: Literal["passed", "failed", "skipped"]
    problems: list[Problem]
    seconds: float
    about: str = ""
    is_cut: bool = False

    def explain(self) -> str:
        """The problems, with unprintable characters escaped: they come from the writer, and XML can't hold some."""
        text = "\n".join([self.about, *_first_of_each_reason(self.problems)]).strip()
        return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _first_of_each_reason(problems: list[Problem]) -> Iterator[str]:
    """One bug can spoil hundreds of files."""
    for reason, count in Counter(problem.reason for problem in problems).items():
        yield from [f"{reason}: {p.detail}" for p in problems if p.reason == reason][:_SHOWN_PER_REASON]
        if count > _SHOWN_PER_REASON:
            yield f"{reason}: and {count - _SHOWN_PER_REASON:,} more."


def run_writer(
    command: Sequence[StrPath],
    *,
    cases: Collection[str] = (),
    unsupported: Collection[str] = (),
    timeout: float = TIMEOUT,
    keep: StrPath | None = None,
) -> Iterator[Result]:
    """Run `command CASE.json FOLDER` for each case, or each of `cases`, and judge what it writes into FOLDER.

    A case that needs one of the `unsupported` features is skipped. `keep` is a new folder to leave the files in.
    """
    known = load_cases()
    features = sorted({feature for case in known.values() for feature in case.features})
    for what, names, choices in (("case", cases, list(known)), ("optional feature", unsupported, features)):
        for name in sorted(set(names) - set(choices)):
            raise UsageError(f"There is no {what} {name!r}.{suggest(name, choices)}")
    if isinstance(command, str) or not command or not timeout > 0:
        raise UsageError(f"Give a command as a list of words and a timeout above 0, not {command!r} and {timeout}.")
    with tempfile.TemporaryDirectory(prefix="shardset-") if keep is None else nullcontext(keep) as folder:
        root = empty_folder(folder)
        for case in (known[name] for name in dict.fromkeys(cases or known)):
            if lacking := [feature for feature in case.features if feature in unsupported]:
                yield Result(case.name, "skipped", [Problem("unsupported", ", ".join(lacking))], 0)
            else:
                yield _run_case(command, case, root / case.name, timeout)


def _run_case(command: Sequence[StrPath], case: Case, folder: Path, timeout: float) -> Result:
    started = time.monotonic()
    if problems := _write(command, case, folder, timeout) or judge(case, folder):
        about = f"{case.about} ({SHARD_SIZE_VARIABLE}={shard_size(case)})"
        return Result(case.name, "failed", problems, time.monotonic() - started, about)
    is_cut = any(len(field.values) > 1 for field in read_manifest(folder).fields)
    return Result(case.name, "passed", [], time.monotonic() - started, is_cut=is_cut)


def _write(command: Sequence[StrPath], case: Case, folder: Path, timeout: float) -> list[Problem]:
    """The hint is in the environment, where a writer that doesn't know of it can't trip over it."""
    environment = {**os.environ, SHARD_SIZE_VARIABLE: str(shard_size(case))}
    folder.mkdir()
    case.save(folder.with_suffix(".json"))
    with open(folder.with_suffix(".log"), "w+b") as log:
        status = _call([*command, folder.with_suffix(".json"), folder], environment, log.fileno(), timeout)
        if status == 0:
            return []
        log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        output = log.read(_OUTPUT_BYTES).decode(errors="replace")
    if status is None:
        return [Problem("timeout", f"the command was stopped after {timeout:g} seconds.\n{output}".strip())]
    return [Problem("exit-status", f"the command ended with status {status}.\n{output}".strip())]


def _call(words: list[StrPath], environment: dict[str, str], log: int, timeout: float) -> int | None:
    """The exit status, or None if time ran out. Nothing that the command started outlives the call."""
    try:
        process = subprocess.Popen(
            words, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    except OSError as error:
        raise UsageError(f"Can't run {os.fspath(words[0])!r}: {error.strerror}.") from None
    with process:
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL) if system.POSIX else process.kill()


def junit_xml(results: Sequence[Result]) -> bytes:
    statuses = [result.status for result in results]
    counts = {"tests": len(results), "failures": statuses.count("failed"), "skipped": statuses.count("skipped")}
    suite = ElementTree.Element("testsuite", {key: str(count) for key, count in counts.items()}, name="shardset")
    for result in results:
        test = ElementTree.SubElement(suite, "testcase", classname="writer", name=result.case)
        test.set("time", f"{result.seconds:.3f}")
        if result.problems:
            tag = "failure" if result.status == "failed" else "skipped"
            ElementTree.SubElement(test, tag, message=result.problems[0].reason).text = result.explain()
    document: bytes = ElementTree.tostring(suite, "utf-8", xml_declaration=True)
    return document


def writer_tests(
    command: Sequence[StrPath], *, unsupported: Collection[str] = (), timeout: float = TIMEOUT
) -> Callable[[str, Path], None]:
    """A pytest test of every case. In a test module: `test_writer = writer_tests(["node", "writer.js"])`."""
    import pytest

    @pytest.mark.parametrize("case", load_cases())
    def test_writer(case: str, tmp_path: Path) -> None:
        [result] = run_writer(command, cases=[case], unsupported=unsupported, timeout=timeout, keep=tmp_path / "kit")
        if result.status == "skipped":
            pytest.skip(result.explain())
        if result.status == "failed":
            pytest.fail(result.explain(), pytrace=False)

    return test_writer
