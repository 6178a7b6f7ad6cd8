"""The commands that read all of a dataset's values: stats and export."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table
from typer import Argument, Option

from .convert import SchedulerOption, WorkersOption
from .datasets import Dataset
from .options import names
from .terminal import byte_progress, clean, console, size

if TYPE_CHECKING:
    from ..converters import Stats

_MOST_CHANNELS = 128


def stats(
    dataset: Dataset,
    field: Annotated[str, Argument(metavar="FIELD", help="A field of numbers.")],
    axis: Annotated[
        str | None, Option(metavar="A,B", help="The axes of a value to pool. The default is those that vary.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every channel, as JSON.")] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Print the count, mean, std, min and max of each channel of a field, and its NaNs and infinities."""
    from .. import converters, format

    store = format.Store(dataset)
    with byte_progress("Reading") as progress:
        found = converters.stats(
            store, field, axis=_axes(axis), workers=workers, scheduler=scheduler, progress=progress
        )
    if as_json:
        arrays = {name: _strict(array.tolist()) for name, array in found.arrays().items()}
        print(json.dumps({"axis": found.axis, **arrays}))
        return
    pooled = f"all items and the axes {list(found.axis)}" if found.axis else "all items"
    console.print(f"{clean(field)}: {store.fields[field].describe()}, pooled over {pooled}")
    _print_channels(found)


def export(
    dataset: Dataset,
    file: Annotated[Path | None, Argument(metavar="FILE", help="The Parquet file to write.", readable=False)] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The same, as an option.")] = None,
    fields: Annotated[list[str] | None, Option(metavar="A,B", help="Export only these fields.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE.")] = False,
) -> None:
    """Write a dataset as one Parquet file. If it is interrupted, the same command carries on."""
    from .. import converters

    if (dest := file or output) is None or (file and output):
        raise typer.BadParameter("name one file to write, such as data.parquet.", param_hint="FILE")
    with byte_progress("Exporting") as progress:
        summary = converters.export(
            dataset,
            dest,
            fields=names(fields),
            overwrite=overwrite,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    console.print(f"{clean(dest)}: {summary.items:,} rows, {size(summary.size)}")
    for line in [*(f"{name}: {kind}" for name, kind in summary.fields.items()), *summary.notes]:
        console.print(f"  {clean(line)}")


def _axes(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(number) for number in text.split(",") if number]
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list of axes, such as 0 or 1,2.", param_hint="--axis") from None


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, list):
        return list(map(_strict, value))
    return value if math.isfinite(value) else None


def _print_channels(found: "Stats") -> None:
    import numpy as np

    arrays, table = found.arrays(), Table(box=None, pad_edge=False)
    for heading in ("channel", *arrays):
        table.add_column(heading, justify="right", overflow="fold")
    for number in range(min(found.count.size, _MOST_CHANNELS)):
        place = np.unravel_index(number, found.count.shape)
        cells = [format(array[place], "," if array.dtype.kind == "i" else ".6g") for array in arrays.values()]
        table.add_row(",".join(map(str, place)) or "all", *cells)
    console.print(table, soft_wrap=False)
    if (rest := found.count.size - _MOST_CHANNELS) > 0:
        totals = f"{found.nans.sum():,} NaNs and {found.infinities.sum():,} infinities"
        console.print(f"and {rest:,} more (--json lists all). In all channels there are {totals}.")
