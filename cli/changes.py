"""The commands that link or drop fields, and tidy up afterwards: join, edit and clean."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from .datasets import Dataset
from .options import names, pairs
from .terminal import clean as as_text
from .terminal import console, size

_LISTED = 10


def join(
    datasets: Annotated[list[Path], typer.Argument(help="Datasets of the same items.", metavar="DEST", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new dataset.", metavar="NEW")],
    prefix: Annotated[
        list[str] | None, typer.Option(help="Once for each dataset: its fields are called NAME/FIELD.", metavar="NAME")
    ] = None,
    check_parts: Annotated[bool, typer.Option(help="Refuse datasets whose parts show other items.")] = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset at NEW.")] = False,
) -> None:
    """Put the fields of datasets with the same items side by side. Shards are linked, and never rewritten."""
    from .. import format

    if prefix and not len(prefix) == len(set(prefix)) == len(datasets):
        raise format.UsageError(f"--prefix needs a name of its own for each of the {len(datasets)} datasets.")
    sources = dict(zip(prefix, datasets, strict=True)) if prefix else datasets
    format.join(sources, output, overwrite=overwrite, check_parts=check_parts)
    _print_fields(output)


def edit(
    dataset: Dataset,
    fields: Annotated[list[str] | None, typer.Option(help="Keep only these fields.", metavar="A,B")] = None,
    rename: Annotated[list[str] | None, typer.Option(help="Rename a field.", metavar="OLD=NEW")] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(help="Set a key to some JSON, or else to text. null removes it.", metavar="KEY=VALUE"),
    ] = None,
) -> None:
    """Keep only some fields, rename some, or set metadata, in place. No value is rewritten."""
    from .. import format

    if not (fields or rename or metadata):
        raise format.UsageError("Say what to change, with --fields, --rename or --metadata.")
    old = format.Store(dataset).fields
    values = {key: _json_or_text(value) for key, value in pairs("--metadata", metadata, str.partition).items()}
    format.edit(dataset, fields=names(fields), rename=pairs("--rename", rename), metadata=values)
    if _print_fields(dataset) < len(old):
        console.print("The files of dropped fields stay for open readers, until `shardset clean` deletes them.")


def clean(
    dataset: Dataset,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
) -> None:
    """Delete the files that a dataset has outgrown. Readers that were opened before its last change may then fail."""
    from .. import format

    deleted, nbytes, foreign = format.clean(dataset, dry_run=dry_run)
    done = f"{'would delete' if dry_run else 'deleted'} {len(deleted):,} file{'s' * (len(deleted) > 1)}, {size(nbytes)}"
    console.print(f"{as_text(dataset)}: {done if deleted else 'nothing to delete'}")
    if foreign:
        console.print(f"Left alone, since shardset did not write them: {len(foreign):,}")
        for path in foreign[:_LISTED]:
            console.print(f"  {as_text(path)}")


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value, parse_constant=str)
    except ValueError:
        return value


def _print_fields(dataset: Path) -> int:
    from ..format import Store

    store = Store(dataset)
    console.print(f"{as_text(dataset)}: {len(store):,} items, {size(store.nbytes)}")
    for name, field in store.fields.items():
        console.print(f"  {as_text(name)}: {field.describe()}")
    return len(store.fields)
