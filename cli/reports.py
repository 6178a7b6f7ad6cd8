"""Shows what convert and verify report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from .terminal import clean, console, size

if TYPE_CHECKING:
    from ..converters import Report, Summary

_MOST_SHOWN = 20
# The first of these whose kind and fields fit is the preset that the summary suggests.
_PRESETS = (
    ("hdf5-items", "", "indexed({})"),
    ("npy-len", "features", "repr_crops({}, batch_len=96)"),
    ("pt-chunks", "activations", "activations({})"),
    ("zst-pickle", "src tgt label", "seq2seq({}, pad_token_id=0)"),
    (None, "input_ids actions logprobs rewards", "ppo({}, max_len=1024)"),
    (None, "chosen rejected chosen_mask rejected_mask", "dpo({}, max_len=1024)"),
    (None, "sequence loss_mask", "sft({}, max_len=1024)"),
    (None, "sequence mask", "sft({}, max_len=1024)"),
    (None, "sequence", "seq({}, max_len=1024)"),
)


def print_next_step(report: "Report") -> None:
    if _pairs_are_unsplit(report.datasets[0].path):
        advice = "To read them as pairs, convert with --split-after TOKEN."
        console.print(f"\nchosen and rejected differ in length. {advice}")
    else:
        console.print("\nLoad it with:", *map(clean, _loading_code(report.kind, report.datasets[0])), sep="\n  ")


def print_report(report: "Report", dry_run: bool) -> None:
    first, *others = report.datasets
    shared = [note for note in first.notes if others and all(note in other.notes for other in others)]
    for dataset in report.datasets:
        items = "" if dataset.items is None else f"{_counted(dataset.items, 'item')} from "
        sizes = f"{size(dataset.source_size)} -> {'about ' * dry_run}{size(dataset.size)}"
        console.print(f"\n{clean(_short(dataset.path))}: {items}{_counted(len(dataset.files), 'file')}, {sizes}")
        lines = [f"{name}: {description}" for name, description in dataset.fields.items()]
        lines += [note for note in dataset.notes if note not in shared]
        if dry_run:
            lines += ["Files, in order:", *(f"  {name}" for name in dataset.files)]
        for line in lines:
            console.print(f"  {clean(line)}")
    for note in shared:
        console.print(f"\n{clean(note)}")
    if report.unselected:
        console.print(f"\nOther datasets in the sources: {clean(', '.join(report.unselected))}")
    _print_paths("Set aside by --ignore:", report.ignored)
    _print_paths("Not converted:", report.skipped)
    if any(path.is_file() for path in report.skipped):
        console.print("verify fails until each of these is kept with --attach GLOB, or set aside with --ignore GLOB.")


def _print_paths(title: str, paths: list[Path]) -> None:
    rest = [f"and {len(paths) - _MOST_SHOWN:,} more"] if len(paths) > _MOST_SHOWN else []
    if paths:
        console.print(f"\n{title}", *(clean(_short(path)) for path in paths[:_MOST_SHOWN]), *rest, sep="\n  ")


def _pairs_are_unsplit(path: Path) -> bool:
    from ..format import Store

    store = Store(path)
    has_streams = store.metadata.get("unsplit") and {"chosen", "rejected"} <= store.fields.keys()
    return bool(has_streams and (store.lengths("chosen") != store.lengths("rejected")).any())


def _loading_code(kind: str, dataset: "Summary") -> list[str]:
    path, fields = repr(_short(dataset.path)), dataset.fields.keys()
    for preset_kind, needed, call in _PRESETS:
        if preset_kind in (None, kind) and fields >= set(needed.split()):
            return ["from shardset.readers import presets", f"reader = presets.{call.format(path)}"]
    return ["from shardset.readers import Items", f"reader = Items({path})"]


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
