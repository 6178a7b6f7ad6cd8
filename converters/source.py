"""What a kind of source file has to provide. The job adds workers, resuming, options and verification."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from ..format import ShardsetError
from ..format.errors import located
from .batch import Batch, Item
from .names import by_number


@dataclass(frozen=True)
class Piece:
    """One source file, or the range `start:stop` of it. Each file becomes a part, with `metadata`.

    `count` is the number of items, if `Source.read` can honour a range of them; the job may then share the file among
    workers. In a `stream`, the file is a single item, and `count` and the range are in rows. `fields`, if they are
    known without reading, let a mistyped option fail at once. `notes` go into the summary.
    """

    path: Path
    count: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = False
    fields: Sequence[str] | None = None
    notes: Sequence[str] = ()
    start: int = 0
    stop: int | None = None


class Source(ABC):
    """A kind of source file. Set `suffixes` and write `read`; the rest is optional."""

    kind: ClassVar[str] = "custom"
    suffixes: ClassVar[tuple[str, ...]] = ()
    attachments: ClassVar[tuple[str, ...]] = ()
    """Patterns for the files beside the sources that are copied into the dataset."""
    least_task_size: ClassVar[int] = 256 << 20
    """The fewest source bytes that are worth a task, and so a set of shards, of their own."""
    only_copies: ClassVar[bool] = False
    """Whether reading a file that has a `count` takes next to no Python, so that threads can share the work."""

    @abstractmethod
    def read(self, piece: Piece) -> Iterable[Item | Batch]:
        """The piece's items, in order, and the same every time."""

    def claims(self, path: Path) -> bool:
        """Whether the file is of this kind. Claim damaged files too, so that they fail instead of going missing."""
        return path.name.endswith(self.suffixes)

    def companions(self, path: Path) -> Iterable[Path]:
        """The other files that are read along with this one, where they exist."""
        return ()

    def dataset(self, path: Path) -> Path:
        """Files with equal results form one dataset, named after the parts in which the results differ."""
        return Path()

    def order(self, path: Path) -> Any:
        """A sort key for the files found in a folder."""
        return by_number(path)

    def inspect(self, path: Path) -> Piece:
        """What can be learned about the file quickly, before any work starts."""
        return Piece(path)

    def review(self, paths: Sequence[Path]) -> Iterable[str]:
        """Checks a dataset's files as a whole, unless the user listed them, and returns notes for the summary."""
        return ()


def stream_piece(path: Path, item: Item) -> Piece:
    """Describes a file that is one item. If all its values are 1-D arrays, workers can share it by rows."""
    flat = item and all(getattr(value, "ndim", None) == 1 for value in item.values())
    return Piece(path, max(map(len, item.values())) if flat else None, stream=True, fields=list(item))


def stream_rows(piece: Piece, item: Item) -> Item:
    """The piece's share of the item that `stream_piece` described."""
    return item if piece.count is None else {name: rows[piece.start : piece.stop] for name, rows in item.items()}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong into one error that names the file."""
    try:
        with located(path):
            yield
    except ShardsetError:
        raise
    except Exception as error:
        raise ShardsetError(f"cannot be read ({type(error).__name__}: {error}).", path) from error
