"""The commands that read legacy files: convert and verify."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .options import names, pairs
from .reports import print_next_step, print_report
from .terminal import console, errors, size

_KINDS = (
    "pt-chunks, hdf5-items, zst-pickle, pkl-segments, npy-len, raw-tokens, megatron, arrow, json-lines, arrays, "
    "array-files"
)
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Local processes, or 0 for none. The default uses every core.")
]
IgnoreOption = Annotated[list[str] | None, Option(metavar="GLOB", help="Set these files aside; they may be lost.")]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster that shares this file system.")
]


def convert(
    sources: Annotated[list[Path], Argument(metavar="SOURCE", help="Files or folders.", readable=False)],
    output: Annotated[Path, Option("--output", "-o", metavar="DEST", help="The folder to write.")],
    kind: Annotated[str | None, Option("--from", metavar="KIND", help=f"Detected if not given: {_KINDS}.")] = None,
    select: Annotated[str | None, Option(metavar="NAME", help="Convert only this block or split.")] = None,
    ignore: IgnoreOption = None,
    attach: Annotated[list[str] | None, Option(metavar="GLOB", help="Copy these files into the dataset.")] = None,
    fields: Annotated[list[str] | None, Option(metavar="A,B", help="Keep only these fields.")] = None,
    rename: Annotated[list[str] | None, Option(metavar="OLD=NEW", help="Rename a field.")] = None,
    cast: Annotated[list[str] | None, Option(metavar="FIELD=DTYPE", help="Store a field as this type.")] = None,
    split_after: Annotated[int | None, Option(metavar="TOKEN", help="Cut token streams into documents.")] = None,
    dtype: Annotated[str | None, Option("--dtype", metavar="DTYPE", help="The type in a raw-tokens file.")] = None,
    shard_size: Annotated[str, Option(metavar="SIZE", help="The most data in a shard, such as 500MB.")] = "1GiB",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and write nothing.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a dataset at DEST.")] = False,
    append: Annotated[bool, Option("--append", help="Add only the files that a dataset at DEST lacks.")] = False,
) -> None:
    """Convert legacy files into a dataset. If it is interrupted, the same command carries on."""
    from .. import converters

    logging.getLogger("shardset").setLevel(logging.ERROR)  # The summary names the skipped files itself.
    started = time.monotonic()
    with _progress_bar("Converting") as progress:
        report = converters.convert(
            sources,
            output,
            kind=kind,
            select=select,
            ignore=ignore or (),
            attach=attach or (),
            fields=names(fields),
            rename=pairs("--rename", rename),
            cast=pairs("--cast", cast),
            split_after=split_after,
            dtype=dtype,
            shard_size=_bytes(shard_size),
            workers=workers,
            scheduler=scheduler,
            overwrite=overwrite,
            append=append,
            dry_run=dry_run,
            progress=progress,
        )
    elapsed = time.monotonic() - started
    console.print(f"Would convert {report.kind}:" if dry_run else f"Converted {report.kind} in {elapsed:.1f} s:")
    print_report(report, dry_run)
    if not dry_run:
        print_next_step(report)


def verify(
    dataset: Annotated[Path, Argument(metavar="DEST", help="What convert wrote.", readable=False)],
    sources: Annotated[
        list[Path] | None, Argument(metavar="[SOURCE...]", help="The sources, if they have moved.", readable=False)
    ] = None,
    ignore: IgnoreOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Show that the dataset holds every value and every file of the sources."""
    from .. import converters

    with _progress_bar("Verifying") as progress:
        report = converters.verify(
            dataset, sources or None, ignore=ignore or (), workers=workers, scheduler=scheduler, progress=progress
        )
    console.print("Every value equals its source:")
    print_report(report, dry_run=False)


def _bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not match:
        raise typer.BadParameter(f"{text!r} is not a size such as 500MB or 2GiB.", param_hint="--shard-size")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


@contextmanager
def _progress_bar(verb: str) -> Iterator[Callable[[int, int], None]]:
    from rich import progress

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    # Tasks end many seconds apart, so the speed is averaged over minutes.
    with progress.Progress(
        verb,
        *columns,
        progress.TimeRemainingColumn(),
        console=errors,
        transient=True,
        speed_estimate_period=600,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task(verb, total=None)

        def update(done: int, total: int) -> None:
            if bar.tasks[0].total is None:
                bar.reset(task, total=total, completed=done)
                bar.advance(task, 0)
                if done:
                    errors.print(f"Resuming: {size(done)} of {size(total)} were done before.")
            bar.update(task, completed=done)

        yield update
