"""The commands that work on converted datasets: info, show, merge and upgrade."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from .terminal import byte_progress, clean, console, size

Dataset = Annotated[Path, typer.Argument(help="The folder of a dataset.", metavar="DEST", readable=False)]
Location = Annotated[str, typer.Argument(help="The folder or URL of a dataset.", metavar="DEST")]
_LISTED = 10
_BAR_WIDTH = 40
_PAGE_SUMS = {
    "all": "yes, so reads are checked",
    "some": "for some shards, so only their reads are checked. `shardset upgrade` adds the rest.",
    "none": "none, so reads are not checked. `shardset upgrade` adds them.",
}


def info(
    dataset: Location, as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False
) -> None:
    """Describe a dataset: fields, types, sizes, lengths and parts. Reads the index, not the data."""
    from ..format import Store
    from ..format.read.summary import summarize
    from ..format.urls import as_path

    summary = summarize(Store(dataset))
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    console.print(f"{clean(as_path(dataset))}: {summary['items']:,} items, {size(summary['bytes'])}")
    console.print(f"page sums: {_PAGE_SUMS[summary['page_sums']]}\n")
    table = _table("field", "type", "stored as", "rows", "shards", "size", "absent")
    for name, field in summary["fields"].items():
        counts = [f"{field['rows']:,}", f"{field['shards']:,}", size(field["bytes"]), f"{field['absent']:,}"]
        table.add_row(clean(name), field["type"], ", ".join(field["stored"]), *counts)
    console.print(table, soft_wrap=False)
    _print_lengths(summary["fields"])
    _print_list("parts", [f"{part['name']}: {part['stop'] - part['start']:,} items" for part in summary["parts"]])
    _print_list("attachments", summary["attachments"])
    _print_list("metadata", [f"{key}: {json.dumps(value)[:200]}" for key, value in summary["metadata"].items()])


def show(dataset: Location, item: Annotated[int, typer.Argument(help="Its number; -1 is the last.")]) -> None:
    """Print one item's values."""
    import numpy as np

    from ..format import Store, UsageError

    store = Store(dataset)
    try:
        values = store[item]
    except IndexError as error:
        raise UsageError(str(error)) from None
    for name, field in store.fields.items():
        value = values.get(name)
        if isinstance(value, np.ndarray):
            text = np.array2string(value, threshold=64, max_line_width=110, separator=", ")
            console.print(f"{clean(name)}: {value.dtype.name}{list(value.shape)}\n  " + text.replace("\n", "\n  "))
        elif name in values:
            text = repr(value)
            console.print(f"{clean(name)}: {field.kind}\n  {clean(text[:2000])}{'...' * (len(text) > 2000)}")
        else:
            console.print(f"{clean(name)}: absent")


def merge(
    datasets: Annotated[list[Path], typer.Argument(help="The datasets, in order.", metavar="DEST", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The new dataset.", metavar="NEW")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a dataset at NEW.")] = False,
) -> None:
    """Join datasets. Shards are hard-linked where the file system allows, and never rewritten."""
    from .. import format

    format.merge(datasets, output, overwrite=overwrite)
    store = format.Store(output)
    console.print(f"{clean(output)}: {len(store):,} items, {size(store.nbytes)}, from {len(datasets):,} datasets")


def upgrade(dataset: Dataset) -> None:
    """Add page sums to a dataset that lacks them, so that its reads are checked. Checks its SHA-256 first."""
    from .. import format

    with byte_progress("summing") as progress:
        count = format.upgrade(dataset, progress=progress)
    done = f"added page sums for {count:,} shard{'s' * (count > 1)}" if count else "has its page sums already"
    console.print(f"{clean(dataset)}: {done}")


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for number, heading in enumerate(headings):
        table.add_column(heading, justify="left" if number < 3 else "right", overflow="fold")
    return table


def _print_lengths(fields: dict[str, Any]) -> None:
    """One histogram for each set of fields whose lengths vary alike."""
    groups: dict[str, list[str]] = {}
    for name, field in fields.items():
        if field["lengths"]["histogram"]:
            groups.setdefault(json.dumps(field["lengths"]), []).append(name)
    for names in groups.values():
        lengths = fields[names[0]]["lengths"]
        marks = {"min": lengths["min"], **lengths["percentiles"], "max": lengths["max"]}
        console.print(f"\nlengths of {clean(', '.join(names))}: " + ", ".join(f"{k} {v:,}" for k, v in marks.items()))
        tallest, digits = max(count for *_, count in lengths["histogram"]), len(f"{lengths['max']:,}")
        for low, high, count in lengths["histogram"]:
            bar = "#" * -(-count * _BAR_WIDTH // tallest)
            console.print(f"  {low:>{digits},} - {high:>{digits},}  {bar:<{_BAR_WIDTH}}  {count:,}")


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        console.print(f"\n{title}:")
        for line in lines[:_LISTED]:
            console.print(f"  {clean(line)}")
        if len(lines) > _LISTED:
            console.print(f"  and {len(lines) - _LISTED:,} more (--json lists all)")
