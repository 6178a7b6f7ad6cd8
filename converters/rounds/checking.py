"""The calls that compare one round's files with its parts."""

import filecmp
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path, PurePosixPath

import numpy as np

from ...format import Part, ShardsetError, Store
from ...format.spec.pages import digest
from ...format.spec.rules import locate
from ...format.write.shards import SHARD_SIZE
from ...format.write.values import plain_metadata
from ..checks.files import FilePart, compare_files
from ..checks.streams import compare_streams
from ..jobs.running import Call
from ..source import Source, reading
from ..steps import documents, planning
from ..steps.planning import Input
from .ledger import Round


@dataclass(frozen=True)
class Check:
    """`inputs` are some of the round's files, each by the name of its part. Streams that were cut must all be there."""

    source: Source
    round: Round
    inputs: Sequence[Input]

    def calls(self) -> Iterator[Call]:
        store, options = self.round.store, self.round.record.options
        files, arguments = self._files(), (self.source, store, options)
        for each in self.inputs:
            self._check_metadata(each, files[each.name].part)
        if options.split_after is not None:
            size, items = sum(each.size for each in self.inputs), self.round.items
            yield Call(size, functools.partial(compare_streams, *arguments, list(files.values()), items))
            yield Call(0, functools.partial(_check_documents, self.round))
            return
        reached = dict.fromkeys(files, 0)
        for group in planning.tasks_of(self.source, self.inputs, None, SHARD_SIZE, cut_streams=False):
            ranges = []
            for each in group:
                piece, start, stop = each.piece, reached[each.name], None
                if piece.stop is not None and piece.stop != piece.count:
                    with reading(piece.path):
                        stop = reached[each.name] = start + self.source.items_between(piece, piece.start, piece.stop)
                ranges.append(files[each.name]._replace(piece=piece, start=start, stop=stop))
            yield Call(sum(each.size for each in group), functools.partial(compare_files, *arguments, ranges))

    def _files(self) -> dict[str, FilePart]:
        parts, layouts = self.round.parts, list(self.round.record.part_layouts())
        if layouts and len(layouts) != len(parts):
            raise ShardsetError(f"records {len(layouts):,} files, but has {len(parts):,} parts.", self.round.store.path)
        places = {part.name: (part, layout) for part, layout in itertools.zip_longest(parts, layouts)}
        found = ((each, *places[each.name]) for each in self.inputs)
        # A dataset from before layouts were recorded is held to those of today.
        return {each.name: FilePart(each.piece, part, layout or each.piece.layout) for each, part, layout in found}

    def _check_metadata(self, each: Input, part: Part) -> None:
        metadata = plain_metadata(each.piece.metadata)
        keys = metadata.keys() | part.metadata.keys() if self.round.record.rules else metadata.keys() - {"types"}
        for key in sorted(keys):
            if (ours := metadata.get(key)) != (theirs := part.metadata.get(key)):
                cause = f"has {key!r} as {ours!r:.80}, but {self.round.store.path} says {theirs!r:.80}."
                raise ShardsetError(cause, each.piece.path)


def holds_attachment(store: Store, name: str, path: Path) -> bool:
    """A later round may have named it from another folder, or found its name taken."""
    with reading(path), FileIO(path) as file:
        sha256, _ = digest(file)
        same = (each for each in store.manifest.attachments if each.sha256 == sha256)
        alike = (each for each in same if PurePosixPath(each.name).name == PurePosixPath(name).name)
        return any(filecmp.cmp(path, locate(store.path, each.path), shallow=False) for each in alike)


def _check_documents(each: Round) -> None:
    store, options = each.store, each.record.options
    for name, leader in documents.leaders(store, options).items():
        item, rows = each.items.start, store.fields[leader].rows_of(each.items)
        for lengths in documents.lengths(store, leader, options.split_after or 0, rows):
            if not np.array_equal(lengths, store.lengths(name, item, item + len(lengths))):
                raise ShardsetError(f"from item {item:,} on, the field {name!r} is not cut at the token.", store.path)
            item += len(lengths)
