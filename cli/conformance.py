"""The conformance commands, for the authors of other writers and readers."""

import textwrap
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from .terminal import clean, console

app = typer.Typer(help="Test another implementation of the format.", no_args_is_help=True)
_STYLES = {"passed": "green", "failed": "red", "skipped": "yellow"}


@app.command()
def writer(
    command: Annotated[list[str], typer.Argument(help="The writer, after --.", metavar="-- COMMAND...")],
    case: Annotated[list[str] | None, typer.Option(help="Run only this case. May be repeated.")] = None,
    unsupported: Annotated[
        list[str] | None, typer.Option(help="Skip the cases that need these features.", metavar="FEATURE,...")
    ] = None,
    timeout: Annotated[float, typer.Option(help="The seconds that one case may take.")] = 30,
    junit: Annotated[Path | None, typer.Option(help="Also write the results as JUnit XML.", metavar="FILE")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep all files in this new folder.", metavar="DIR")] = None,
) -> None:
    """Run COMMAND CASE.json FOLDER for each case, validate FOLDER, and compare its meaning with the case."""
    from ..format.conformance import junit_xml, run_writer
    from ..format.conformance.running import SHARD_SIZE_VARIABLE
    from ..format.errors import os_errors

    features, results = [name for names in unsupported or () for name in names.split(",")], []
    for result in run_writer(command, cases=case or (), unsupported=features, timeout=timeout, keep=keep):
        results.append(result)
        console.print(f"{result.status:<8} {result.case:<28} {result.seconds:6.2f} s", style=_STYLES[result.status])
        if result.problems:
            console.print(textwrap.indent(result.explain(), " " * 9))
    counts = Counter(result.status for result in results)
    if counts["failed"]:
        console.print("\nTo look at one case and its files, add --case NAME --keep DIR.")
    elif not case and not any(result.is_cut for result in results):
        console.print(
            f"\nNo field was cut into shards. If your writer can, have it take their size from ${SHARD_SIZE_VARIABLE}."
        )
    console.print(f"\n{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    if junit:
        with os_errors(junit, "write it"):
            junit.write_bytes(junit_xml(results))
    raise typer.Exit(1 if counts["failed"] else 0)


@app.command()
def export(folder: Annotated[Path, typer.Argument(help="A new or empty folder.", metavar="DIR")]) -> None:
    """Write out the cases, and valid and invalid datasets, for testing a reader."""
    from ..format import conformance

    index = conformance.export(folder)
    counts = f"{len(index['valid'])} valid and {len(index['invalid'])} invalid datasets"
    console.print(f"{clean(folder)}: {counts}, listed in index.json")
