"""The validate command."""

import json
from typing import Annotated

import typer

from .datasets import Location
from .terminal import byte_progress, clean, console


def validate(
    dataset: Location,
    quick: Annotated[bool, typer.Option("--quick", help="Read the headers and the index, but no values.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Check a dataset against every rule of SPEC.md, checksums included."""
    from .. import format
    from ..format.urls import as_path

    with byte_progress("checking") as progress:
        found = format.validate(dataset, quick=quick, progress=progress)
    if as_json:
        violations = [{"rule": v.rule, "file": v.file, "found": v.found} for v in found]
        print(json.dumps({"valid": not found, "quick": quick, "violations": violations}, indent=2))
    else:
        for violation in found:
            console.print(clean(violation))
        verdict = f"invalid: {len(found):,} violation{'s' * (len(found) > 1)}" if found else "valid"
        console.print(
            f"{clean(as_path(dataset))}: {verdict}{' (values, page sums and attachments were not read)' * quick}"
        )
    raise typer.Exit(1 if found else 0)
