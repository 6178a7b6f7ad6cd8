"""What a dataset's metadata says about its conversion."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ...format import ShardsetError, Store
from ..options import Options
from .planning import as_text

KEY = "conversion"


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """`sources` are relative to the dataset, and `dataset` is its name among those that they hold."""

    kind: str
    sources: tuple[str, ...]
    dataset: str
    options: Options = Options()

    @classmethod
    def of(cls, kind: str, roots: Sequence[Path], name: str, path: Path, options: Options) -> "Record":
        sources = tuple(as_text(Path(os.path.relpath(root, path))) for root in roots)
        return cls(kind, sources, as_text(Path(name)), options)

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
