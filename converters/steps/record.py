"""What a dataset's metadata says about its conversion."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...format import ShardsetError, Store
from ..kinds.arrays import AnyArrays
from ..kinds.built_in import NAMED
from ..kinds.datasets import Datasets
from ..options import Options
from ..source import FileLayout
from .allotting import Allotment
from .planning import Input, Inventory, as_text

KEY = "conversion"
RULES = 1


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """`sources` are relative to the dataset, and `dataset` is its name among those that they hold."""

    kind: str
    sources: tuple[str, ...]
    dataset: str
    options: Options = Options()
    rules: int = 0
    """Counts the changes to what an item is, and to which files form a dataset. Release 0.1.0 had none."""
    layouts: tuple[tuple[FileLayout, int], ...] = ()
    """The layout of each part's file, with the number of parts in a row that have it."""
    sizes: tuple[int, ...] = ()
    """The bytes of each part's file, which show an append that it has changed, whatever its times say."""
    selected: bool = False
    ignore: tuple[str, ...] = ()
    attach: tuple[str, ...] = ()
    any_container: bool = False
    source_class: str | None = None
    map: str | None = None
    """The name of the function that the items went through."""
    folder: str = "."
    """The folder that the parts are named from, as seen from the first source."""
    appended: "tuple[Record, ...]" = ()
    """The record of each append, whose parts follow those before."""

    @classmethod
    def of(
        cls, allotment: Allotment, inventory: Inventory, path: Path, options: Options, selected: bool, map: str | None
    ) -> "Record":
        source, scope = allotment.found.source, allotment.found.scope
        record = cls(
            source.kind,
            tuple(as_text(Path(os.path.relpath(root, path))) for root in scope.roots),
            as_text(Path(inventory.name)),
            options,
            RULES,
            _layouts(inventory.inputs),
            tuple(each.size for each in inventory.inputs),
            selected,
            tuple(scope.ignore),
            tuple(scope.attach),
            isinstance(source, AnyArrays),
            None if source.kind in NAMED else type(source).__name__,
            map,
        )
        return record if source.kind == Datasets.kind else record.with_folder(_folder(inventory.inputs[0]), path)

    def with_folder(self, folder: Path, dataset: Path) -> "Record":
        below = os.path.relpath(as_text(folder), dataset / self.sources[0])
        return msgspec.structs.replace(self, folder=Path(below).as_posix())

    def narrowed_to(self, inputs: Sequence[Input], dataset: Path) -> "Record":
        """The record of only some of its files, and of the sources that hold them."""
        used = {place for each in inputs for path in each.stamp for place in map(as_text, [path, *path.parents])}
        sources = tuple(
            source for source in self.sources if Path(os.path.normpath(dataset / source)).as_posix() in used
        )
        sizes = tuple(each.size for each in inputs)
        record = msgspec.structs.replace(self, sources=sources or self.sources, layouts=_layouts(inputs), sizes=sizes)
        return record.with_folder(_folder(inputs[0]), dataset)

    def part_layouts(self) -> Iterator[FileLayout]:
        return (layout for layout, count in self.layouts for _ in range(count))

    @classmethod
    def read(cls, store: Store) -> "Record":
        try:
            return msgspec.convert(store.metadata.get(KEY), cls)
        except msgspec.ValidationError:
            raise ShardsetError(
                "is not the result of one conversion, so it has no sources to compare with. "
                "Verify datasets before merging them; `shardset validate` checks any dataset on its own.",
                store.path,
            ) from None

    def metadata(self) -> dict[str, Any]:
        token = self.options.split_after
        return {KEY: msgspec.to_builtins(self)} | ({} if token is None else {"split_after": token})


def _layouts(inputs: Sequence[Input]) -> tuple[tuple[FileLayout, int], ...]:
    return tuple((layout, len(list(run))) for layout, run in itertools.groupby(each.piece.layout for each in inputs))


def _folder(each: Input) -> Path:
    return each.piece.path.parents[each.name.count("/")]
