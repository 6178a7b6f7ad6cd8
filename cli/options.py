"""Reads the options that several commands spell alike."""

from collections.abc import Callable

import typer


def names(given: list[str] | None) -> list[str] | None:
    """From an option that may be repeated, and may list names with commas."""
    return [name for listed in given for name in listed.split(",")] if given else None


def pairs(
    option: str, given: list[str] | None, cut: Callable[[str, str], tuple[str, str, str]] = str.rpartition
) -> dict[str, str]:
    found = {}
    for text in given or ():
        name, _, value = cut(text, "=")
        if not name or not value or name in found:
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE, or repeats a name.", param_hint=option)
        found[name] = value
    return found
