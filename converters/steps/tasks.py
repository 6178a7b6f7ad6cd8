"""One task: reads some pieces and writes them as an ordinary dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from ...format import ShardsetError, Store, Writer
from ..batch import Batch, Item
from ..items.settling import Settler
from ..items.traits import NONE, Traits, stored_as
from ..jobs.fingerprint import Fingerprint, digest_of, file_stamp, fingerprint
from ..jobs.resuming import WorkFolder
from ..jobs.running import Progress
from ..jobs.workers import Workers
from ..kinds.built_in import DETECTED, NAMED
from ..kinds.datasets import Datasets
from ..limits import check_fields
from ..options import Options
from ..source import Piece, Source, reading
from .discovery import Found
from .planning import Input, stamp
from .record import RULES


@dataclass(frozen=True)
class ConversionTask:
    """`traits` are those that some fields are known to have in other tasks."""

    keeps_dtypes: ClassVar[bool] = True
    source: Source
    fingerprint: Fingerprint
    inputs: Sequence[Input]
    options: Options
    shard_size: int
    traits: Mapping[str, Traits] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.inputs)

    @cached_property
    def key(self) -> str:
        """Names the result. It changes with the files, the options, and the source's state or code."""
        # Documents are cut after the tasks, so a wrong token costs no second conversion.
        options = self.options.fields, self.options.rename, self.options.cast, self.options.dtype, self.shard_size
        return digest_of((RULES, self.fingerprint.digest, self.inputs, options, self.traits))[:32]

    def accepts(self, result: Store) -> bool:
        then, now = result.metadata["watched"], {ascii(file): file_stamp(file) for file in self.fingerprint.files}
        return all(then.get(file, []) in (None, now.get(file, [])) for file in then.keys() | now.keys())

    def write(self, path: Path) -> None:
        """The metadata lists the fields that were met, before any were left out or renamed, and their traits."""
        traits = self.traits
        while True:
            settler = Settler(traits, self.options.declared(), self.keeps_dtypes)
            if self._attempt(path, settler):
                return
            traits = settler.traits

    def feed(self, piece: Piece, writer: Writer, settler: Settler, seen: dict[str, None]) -> None:
        for chunk in self.source.read(piece):
            self._add(writer, settler, chunk, seen)

    def remarks(self, results: Sequence[Store]) -> list[str]:
        """Notes for the summary, from the results of all of a dataset's tasks. It may still refuse them."""
        return []

    def _attempt(self, path: Path, settler: Settler) -> bool:
        seen: dict[str, None] = {}
        before = {file: file_stamp(file) for file in self.fingerprint.files}
        writer = Writer(path, shard_size=self.shard_size, fields=self.options.declared())
        try:
            for each in self.inputs:
                with _blaming(self.source, each.piece, writer):
                    writer.part(each.name, each.piece.metadata)
                    self.feed(each.piece, writer, settler, seen)
                seen.update({name: None for name in each.piece.shapes if not self.options.keeps_some_of(name)})
            if not settler.outdated:
                writer.metadata["seen"] = list(seen)
                writer.metadata["traits"] = {name: sorted(traits) for name, traits in settler.traits.items()}
                # A file that changes while the source reads is one that it writes, such as a log.
                watched = {ascii(file): old if old == file_stamp(file) else None for file, old in before.items()}
                writer.metadata["watched"] = watched
                writer.commit()
        finally:
            writer.abort()
        return not settler.outdated

    def _add(self, writer: Writer, settler: Settler, chunk: Item | Batch, seen: dict[str, None]) -> None:
        seen.update(dict.fromkeys(chunk.values if isinstance(chunk, Batch) else chunk))
        check_fields(len(seen))
        if not isinstance(chunk, Batch):
            item = settler.item(self.options.apply(chunk))
            if not settler.outdated:
                writer.add(item)
            return
        batch, count = self.options.apply_to_batch(chunk)
        batch = settler.batch(batch)
        if not settler.outdated:
            writer.extend(batch.values, lengths=batch.lengths)
            for _ in range(0 if batch.values else count):
                writer.add({})


def fingerprint_of(found: Found) -> Fingerprint:
    """A user's source may read any file that lies beside its own, without saying so."""
    source = found.source
    if isinstance(source, Datasets):
        return Fingerprint(source.digest)
    if type(source) in (*DETECTED, *NAMED.values()):
        return Fingerprint(source.kind)
    own = {path for file in found.files for path in (file, *source.companions(file))}
    digest, files = fingerprint(source)
    digest += digest_of(stamp(path for path in found.others if path not in own))
    return Fingerprint(digest, tuple(file for file in files if Path(file) not in own))


def names_under(key: str, results: Sequence[Store]) -> list[str]:
    """All the fields that some tasks have noted under a key of their metadata."""
    return list(dict.fromkeys(name for result in results for name in result.metadata.get(key, ())))


def complete_in_one_kind(
    datasets: Sequence[Sequence[ConversionTask]], work: WorkFolder, workers: Workers, progress: Progress | None
) -> list[list[ConversionTask]]:
    """Runs each dataset's tasks. Returns those whose results can be joined."""
    tasks = [task for own in datasets for task in own]
    work.complete(tasks, workers, progress)
    settled = [_in_one_kind(own, work) for own in datasets]
    redone = [task for own in settled for task in own]
    if any(new is not old for new, old in zip(redone, tasks, strict=True)):
        work.complete(redone, workers, progress)
    return settled


def _in_one_kind(tasks: Sequence[ConversionTask], work: WorkFolder) -> list[ConversionTask]:
    """The finished tasks of a dataset, with a new one for each that stored a field as the others can't."""
    learned = [{name: Traits(own) for name, own in work.result(task).metadata["traits"].items()} for task in tasks]
    joint: dict[str, Traits] = {}
    for name, traits in (pair for each in learned for pair in each.items()):
        joint[name] = joint.get(name, NONE) | traits
    return [
        task
        if all(stored_as(traits) == stored_as(joint[name]) for name, traits in own.items() if traits)
        else replace(task, traits={name: joint[name] for name in own})
        for task, own in zip(tasks, learned, strict=True)
    ]


@contextmanager
def _blaming(source: Source, piece: Piece, writer: Writer) -> Iterator[None]:
    """The Writer reports its own folder and item numbers; the user needs the source file's."""
    first = len(writer)
    with reading(piece.path):
        try:
            yield
        except ShardsetError as error:
            if error.path == writer.path and not isinstance(error.__cause__, OSError):
                error.path = piece.path
                error.item = None if error.item is None else error.item - first + source.first_item(piece)
            raise
