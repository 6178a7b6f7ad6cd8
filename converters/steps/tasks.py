"""One task: reads some pieces and writes them as an ordinary dataset."""

import hashlib
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...format import ShardsetError, Writer
from ..batch import Batch, Item
from ..limits import check_fields
from ..options import Options
from ..source import Piece, Source, reading
from .planning import Input


@dataclass(frozen=True)
class ConversionTask:
    source: Source
    inputs: Sequence[Input]
    options: Options
    shard_size: int

    @property
    def size(self) -> int:
        return sum(each.size for each in self.inputs)

    @cached_property
    def key(self) -> str:
        """Names the result. It changes with the files, the options, and the source's settings or code."""
        code = ""
        with suppress(OSError, TypeError):
            code = inspect.getsource(self.source.read)
        inputs = [(each.name, each.stamp, each.piece.start, each.piece.stop) for each in self.inputs]
        # Documents are cut after the tasks, so a wrong token costs no second conversion.
        options = self.options.fields, self.options.rename, self.options.cast
        identity = self.source.kind, vars(self.source), code, inputs, options, self.shard_size
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]

    def write(self, path: Path) -> None:
        """The metadata lists the fields that were met, before any were left out or renamed."""
        seen: dict[str, None] = {}
        with Writer(path, shard_size=self.shard_size, fields=self.options.declared()) as writer:
            for each in self.inputs:
                with _blaming(each.piece, writer):
                    writer.part(each.name, each.piece.metadata)
                    for chunk in self.source.read(each.piece):
                        self._add(writer, chunk, seen)
            writer.metadata["seen"] = list(seen)

    def _add(self, writer: Writer, chunk: Item | Batch, seen: dict[str, None]) -> None:
        seen.update(dict.fromkeys(chunk.values if isinstance(chunk, Batch) else chunk))
        check_fields(len(seen))
        if not isinstance(chunk, Batch):
            writer.add(self.options.apply(chunk))
            return
        batch, count = self.options.apply_to_batch(chunk)
        writer.extend(batch.values, lengths=batch.lengths)
        for _ in range(0 if batch.values else count):
            writer.add({})


@contextmanager
def _blaming(piece: Piece, writer: Writer) -> Iterator[None]:
    """The Writer reports its own folder and item numbers; the user needs the source file's."""
    first = len(writer) - (0 if piece.stream else piece.start)
    with reading(piece.path):
        try:
            yield
        except ShardsetError as error:
            if error.path == writer.path and not isinstance(error.__cause__, OSError):
                error.path, error.item = piece.path, None if error.item is None else error.item - first
            raise
