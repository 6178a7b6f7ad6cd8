"""The `shardset` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from . import changes, conformance, convert, copy, datasets, operations, validate
from .terminal import clean, errors

app = typer.Typer(
    help="Convert training tensors to safetensors shards with an offsets index, and look at the result.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["--help", "-h"]},
    pretty_exceptions_enable=False,
)
app.command(context_settings={"ignore_unknown_options": True})(datasets.show)  # so that -1 is an item
for command in (convert.convert, convert.verify, datasets.info, validate.validate, datasets.merge, datasets.upgrade):
    app.command()(command)
app.command()(operations.stats)
app.command()(operations.export)
app.command()(changes.join)
app.command()(changes.edit)
app.command()(changes.clean)
app.command()(copy.copy)
app.add_typer(conformance.app, name="conformance")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shardset {version('shardset')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Exit with 0 when done, 1 for bad data and 2 for bad usage."""
    try:
        app(prog_name="shardset")
    except Exception as error:
        from ..format import ShardsetError, UsageError

        if not isinstance(error, ShardsetError):
            raise
        errors.print(f"error: {clean(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
