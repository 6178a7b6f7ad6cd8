"""`<split>.data`: an HDF5 group for each item, numbered from 0, with per-item lists in `<split>.meta`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...format import ShardsetError
from ..batch import Item
from ..containers.file_bytes import starts_with
from ..containers.npy import load_npy
from ..containers.pickle import files as pickles
from ..containers.values import as_metadata, plain
from ..limits import check_expansion
from ..source import Piece, Source, reading

HDF5 = b"\x89HDF\r\n\x1a\n"


class Hdf5Items(Source):
    kind = "hdf5-items"
    suffixes = (".data", ".h5", ".hdf5")
    attachments = ("spk_map.json", "lang_map.json", "dictionary*.txt")
    least_task_size = 16 << 20

    def claims(self, path: Path) -> bool:
        return super().claims(path) or starts_with(path, HDF5)

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".meta"), path.with_suffix(".lengths")]

    def dataset(self, path: Path) -> Path:
        return path.with_suffix("")

    def inspect(self, path: Path) -> Piece:
        from ..containers.hdf5 import Hdf5File

        if starts_with(path, *pickles.PICKLE):
            raise ShardsetError(
                "it holds pickles end to end, as DiffSinger wrote up to v1.7 (with an .idx), which is not supported. "
                "Binarize the data again with v2.0 or later."
            )
        with Hdf5File(path) as file:
            present, count = file.count_items()
            metadata = file.attributes()
        check_expansion(f"an index up to item {count - 1:,}", count * 8, present * 8)
        for sidecar in filter(Path.exists, self.companions(path)):
            lists, others = _sidecar(sidecar)
            metadata |= others
            for key, values in lists.items():
                if len(values) != count:
                    raise ShardsetError(
                        f"{key!r} lists {len(values):,} items, but {path.name} has {count:,}. "
                        "The writer was probably interrupted; write this split again.",
                        sidecar,
                    )
        gaps = f"{path.name}: {count - present:,} of {count:,} item numbers are unused; those items have no fields."
        return Piece(path, count, metadata, notes=[gaps] if present < count else [])

    def read(self, piece: Piece) -> Iterator[Item]:
        from ..containers.hdf5 import Hdf5File

        sidecars = [_sidecar(path)[0] for path in reversed(self.companions(piece.path)) if path.exists()]
        lists = {f"meta/{key}": values for sidecar in sidecars for key, values in sidecar.items()}
        with Hdf5File(piece.path) as file:
            for number in range(piece.count or 0)[piece.start : piece.stop]:
                item = file.item(number)
                if clash := item.keys() & lists.keys():
                    raise ShardsetError(
                        f"item {number} has the key {min(clash)!r}, which its sidecar gives too.",
                        item=number,
                        field=min(clash),
                    )
                yield item | {name: plain(values[number]) for name, values in lists.items()}


def _sidecar(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The per-item lists in a sidecar, and whatever else it holds."""
    with reading(path):
        if path.suffix == ".lengths":
            return {"lengths": load_npy(path)}, {}
        return _meta(path, path.stat().st_ctime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=1)  # Every task of a split needs the same lists.
def _meta(path: Path, *version: int) -> tuple[dict[str, Any], dict[str, Any]]:
    meta = pickles.load(path)
    if type(meta) is not dict:
        raise ShardsetError(f"it holds a {type(meta).__name__}, not a dict of per-item lists.")
    lists = {key: value for key, value in meta.items() if type(value) in (list, tuple) or getattr(value, "shape", None)}
    return lists, {key: as_metadata(value) for key, value in meta.items() if key not in lists}
