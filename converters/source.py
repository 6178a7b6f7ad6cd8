"""What a kind of source file has to provide. The job adds workers, resuming, options and verification."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from ..format import ShardsetError
from ..format.errors import located
from .batch import Batch, Item
from .containers.tree import LongList, Tree
from .names import by_number
from .scope import Scope


class FileLayout(NamedTuple):
    """How a file's values lie among its items. The dataset records it, so that `verify` can put them back.

    Each of the `entries` of a list is an item; or each row of some `columns`; or the `whole` file is one; or each
    entry of a `chunk`, as rows of its last axis. `bare` is the field of a value that has no name.
    """

    form: Literal["entries", "columns", "whole", "chunk"] = "entries"
    bare: str = "values"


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
    layout: FileLayout = FileLayout()  # noqa: RUF009
    shapes: Mapping[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    """The type and shape of each array or list that the file names, to compare it with its fellows."""
    counts_items: bool = True
    """If not, `count` and the range are in a unit of the source's own."""
    others: Sequence[Path] = ()
    """The files that `Source.relate` found to belong to this one."""
    details: Any = None
    """Whatever else `read` needs."""


class Source(ABC):
    """A kind of source file. Set `suffixes` and write `read`; the rest is optional."""

    kind: ClassVar[str] = "custom"
    suffixes: ClassVar[tuple[str, ...]] = ()
    last_suffixes: ClassVar[tuple[str, ...]] = ()
    """Those of the files to take if no other is claimed."""
    attachments: ClassVar[tuple[str, ...]] = ()
    """Patterns for the files beside the sources that are copied into the dataset."""
    least_task_size: ClassVar[int] = 256 << 20
    """The fewest source bytes that are worth a task, and so a set of shards, of their own."""
    only_copies: ClassVar[bool] = False
    """Whether reading a file that has a `count` takes next to no Python, so that threads can share the work."""
    only_waits: ClassVar[bool] = False
    """Whether another process does most of the reading."""
    has_documents: ClassVar[bool] = False
    """Whether a file that is one item is known to be one document, and not a stream of many."""
    free_names: ClassVar[bool] = True
    """Whether a file can be called anything, so that `train` in a name marks a split only if all names mark one."""

    @abstractmethod
    def read(self, piece: Piece) -> Iterable[Item | Batch]:
        """The piece's items, in order, and the same every time."""

    def tree(self, piece: Piece) -> Tree:
        """What the file holds, which `verify` compares the dataset with."""
        return Tree(LongList(lambda start, stop: self.read(piece)))

    def claims(self, path: Path) -> bool:
        """Whether the file is of this kind. Claim damaged files too, so that they fail instead of going missing."""
        return path.name.endswith(self.suffixes)

    def companions(self, path: Path) -> Iterable[Path]:
        """The other files that are read along with this one, where they exist."""
        return ()

    def sidecars(self, path: Path) -> Iterable[Path]:
        """The files that `relate` may add to this one."""
        return ()

    def dataset(self, path: Path) -> Path:
        """Files with equal results form one dataset, unless they are of other splits, layers or copies."""
        return Path()

    def label(self, path: Path) -> str:
        """The part of the file's name that may mark a split, a layer or a copy."""
        return path.name

    def order(self, path: Path) -> Any:
        """A sort key for the files found in a folder."""
        return by_number(path)

    def inspect(self, path: Path) -> Piece:
        """What can be learned about the file quickly, before any work starts."""
        return Piece(path)

    def finer(self, piece: Piece) -> Piece:
        """The same file in more shares, for work that takes much longer than reading it."""
        return piece

    def review(self, paths: Sequence[Path]) -> Iterable[str]:
        """Checks a dataset's files as a whole, unless the user listed them, and returns notes for the summary."""
        return ()

    def relate(self, pieces: list[Piece], scope: Scope) -> list[Piece]:
        """A dataset's pieces, with what only their fellows can tell. One that is left out is in no dataset."""
        return pieces

    def items_between(self, piece: Piece, start: int, stop: int) -> int:
        """How many items lie in a range of the piece's file."""
        return 0 if piece.stream else stop - start

    def first_item(self, piece: Piece) -> int:
        """The number by which an error names the piece's first item."""
        return self.items_between(piece, 0, piece.start)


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
