"""Joins the results of a dataset's tasks, and commits them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...format import Part, ShardsetError, Store, merge, resplit
from ..jobs.resuming import WorkFolder
from . import documents
from .tasks import ConversionTask


def assemble(
    tasks: Sequence[ConversionTask],
    work: WorkFolder,
    path: Path,
    *,
    attachments: Mapping[str, Path],
    metadata: Mapping[str, Any],
    overwrite: bool,
) -> None:
    stores, options = list(map(work.result, tasks)), tasks[0].options
    parts = _parts_by_file(tasks, stores)
    cut_streams = any(each.piece.stream and each.piece.start for task in tasks for each in task.inputs)
    recut = cut_streams or options.split_after is not None
    has_streams = any(each.piece.stream for task in tasks for each in task.inputs)
    if has_streams and options.split_after is None and not tasks[0].source.has_documents:
        metadata = {**metadata, "unsplit": True}  # tells readers that items are files, not documents
    merged = work.scratch() if recut else path
    with blaming_sources(tasks, stores):
        merge(stores, merged, parts=parts, attachments=attachments, metadata=metadata, overwrite=overwrite, as_one=True)
    if not recut:
        return
    store = Store(merged)
    if options.split_after is not None:
        lengths, parts = documents.split(store, parts, options)
    else:
        firsts = [part.start for part in parts]
        lengths = {name: iter([np.add.reduceat(store.lengths(name), firsts)]) for name in store.fields}
        parts = [Part(part.name, number, number + 1, part.metadata) for number, part in enumerate(parts)]
    resplit(store, path, lengths=lengths, parts=parts, overwrite=overwrite)


def _parts_by_file(tasks: Sequence[ConversionTask], stores: Sequence[Store]) -> list[Part]:
    parts: list[Part] = []
    for task, store, first in zip(tasks, stores, itertools.accumulate(map(len, stores), initial=0), strict=False):
        for each, part in zip(task.inputs, store.parts, strict=True):
            start = parts.pop().start if each.piece.start else first + part.start
            parts.append(Part(part.name, start, first + part.stop, part.metadata))
    return parts


@contextmanager
def blaming_sources(tasks: Sequence[ConversionTask], stores: Sequence[Store]) -> Iterator[None]:
    """`merge` names the dataset whose type disagrees, which means nothing to the user."""
    try:
        yield
    except ShardsetError as error:
        for task, store in zip(tasks, stores, strict=True):
            if error.path == store.path:
                error.path = task.inputs[0].piece.path
                error.problem += " The value is in this file or one after it." * (len(task.inputs) > 1)
        raise
