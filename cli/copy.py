"""The copy command."""

import time
from typing import Annotated

import typer

from .terminal import byte_progress, clean, console, size


def copy(
    source: Annotated[str, typer.Argument(help="A dataset: a folder, or any URL that can be read.", metavar="SRC")],
    dest: Annotated[str, typer.Argument(help="A folder, or an s3://, gs:// or az:// URL.", metavar="DEST")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace another dataset at DEST.")] = False,
) -> None:
    """Copy a dataset to or from a bucket, and check it on the way. Run again, it sends only what DEST lacks."""
    from .. import format
    from ..format.urls import as_path, is_url

    started = time.monotonic()
    with byte_progress("copying") as progress:
        copied = format.copy(source, dest, overwrite=overwrite, progress=progress)
    sent = f"copied {_files(copied.sent, copied.sent_bytes)} in {time.monotonic() - started:.1f} s"
    console.print(f"{clean(as_path(dest))}: {sent}")
    if copied.skipped:
        console.print(f"There already: {_files(copied.skipped, copied.skipped_bytes)}")
    if copied.renamed:
        console.print(f"Under new names, as other content has theirs: {_files(len(copied.renamed))}")
    if copied.outdated:
        remedy = "" if is_url(dest) else " `shardset clean` deletes them."
        console.print(
            f"No longer listed, but kept for open readers: {_files(copied.outdated, copied.outdated_bytes)}.{remedy}"
        )


def _files(count: int, nbytes: int | None = None) -> str:
    return f"{count:,} file{'s' * (count != 1)}" + ("" if nbytes is None else f" ({size(nbytes)})")
