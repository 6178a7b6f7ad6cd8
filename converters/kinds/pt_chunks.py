"""`<block>_<first>_<last>.pt`: chunks of activations from `torch.save`, with one prompt to an item."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...format import ShardsetError
from ..batch import Batch, Item
from ..containers.file_bytes import starts_with
from ..containers.pickle import files as pickles
from ..containers.values import as_metadata
from ..names import by_number
from ..source import Piece, Source
from .trees import entries_of, fields_of

FIELD = "activations"
STEP_BYTES = 64 << 20
_NAME = re.compile(r"(?:(.*)_)?([0-9]+)_([0-9]+)")


class PtChunks(Source):
    kind = "pt-chunks"
    suffixes = (".pt", ".pth")
    attachments = ("metadata_*.json",)
    only_copies = True

    def claims(self, path: Path) -> bool:
        if path.suffix == ".pkl":
            return False
        return super().claims(path) or starts_with(path, *pickles.TORCH_STREAM) or pickles.is_torch_zip(path)

    def dataset(self, path: Path) -> Path:
        match = _NAME.fullmatch(path.stem)
        return Path(match[1] or "" if match else _block_of_unnumbered(path))

    def order(self, path: Path) -> Any:
        return _prompts(path) or (math.inf, math.inf), by_number(path)

    def review(self, paths: Sequence[Path]) -> Iterator[str]:
        repeats = [prompts for prompts, count in Counter(map(_prompts, paths)).items() if prompts and count > 1]
        if repeats:
            first, last = repeats[0]
            yield f"Ranges repeat: {len(repeats)} of them, from {first}_{last} on, are in several runs. All are kept."

    def inspect(self, path: Path) -> Piece:
        value, seekable = pickles.load(path, values=False), not pickles.is_deflated(path)
        if (entries := entries_of(value)) is not None:
            return Piece(path, len(entries) if seekable else None)
        tensors, metadata = _tensors(value)
        counts = {len(tensor) for tensor in tensors.values()}
        return Piece(path, min(counts) if seekable and len(counts) == 1 else None, metadata, fields=list(tensors))

    def read(self, piece: Piece) -> Iterator[Item | Batch]:
        value = pickles.load(piece.path, checksums=piece.start == 0)
        if (entries := entries_of(value)) is not None:
            for entry in entries[piece.start : piece.stop]:
                yield {name: _as_rows(leaf) for name, leaf in fields_of(entry, FIELD).items()}
            return
        tensors = {name: tensor[piece.start : piece.stop] for name, tensor in _tensors(value)[0].items()}
        # Reshaping a view may copy it, so it is done a little at a time. Tensors that don't line up go in one step.
        counts = {len(tensor) for tensor in tensors.values()}
        size = sum(tensor.nbytes for tensor in tensors.values())
        step = max(1, max(counts) * STEP_BYTES // max(size, 1) if len(counts) == 1 else max(counts))
        for start in range(0, max(*counts, 1), step):
            yield Batch({name: _as_items(tensor[start : start + step]) for name, tensor in tensors.items()})


def _prompts(path: Path) -> tuple[int, int] | None:
    match = _NAME.fullmatch(path.stem)
    return (int(match[2]), int(match[3])) if match else None


def _block_of_unnumbered(path: Path) -> str:
    """`layers.1_extra.pt` joins the chunks of `layers.1` beside it, and `part_3.pt` joins `part_4.pt`.

    Any other name is a block of its own, since `layer_3.pt` and `layer_4.pt` must not be mixed.
    """
    head = path.stem.rpartition("_")[0]
    if head and head in _blocks_in(path.parent, path.parent.stat().st_mtime_ns):
        return head
    counted = re.fullmatch(r"(|.*(?:chunk|part|shard|batch))[-_]?[0-9]+", path.stem)
    return counted[1] if counted else path.stem


@functools.lru_cache(maxsize=1)
def _blocks_in(folder: Path, version: int) -> set[str]:
    return {match[1] for path in folder.iterdir() if (match := _NAME.fullmatch(path.stem))}


def _tensors(value: Any) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The file's tensors, each with items along its first axis, and all the rest as metadata."""
    fields = fields_of(value, FIELD)
    tensors = {name: leaf for name, leaf in fields.items() if isinstance(leaf, np.ndarray) and leaf.ndim}
    if not tensors:
        raise ShardsetError("it holds no tensor with an axis, so it is not a chunk of activations.")
    others = {name: as_metadata(leaf) for name, leaf in fields.items() if name not in tensors}
    metadata: dict[str, Any] = {"values": others} if others else {}
    if len(tensors) == 1:
        ((key, tensor),) = tensors.items()
        metadata |= {"shape": list(tensor.shape)} | ({} if key == FIELD else {"key": key})
        tensors = {FIELD: tensor}
    else:
        metadata["shapes"] = {name: list(tensor.shape) for name, tensor in tensors.items()}
    if all(tensor.ndim == 1 for tensor in tensors.values()):
        tensors = {name: tensor[None] for name, tensor in tensors.items()}
    return tensors, metadata


def _as_items(tensor: NDArray[Any]) -> NDArray[Any]:
    if tensor.ndim == 1:
        return tensor
    return tensor.reshape(len(tensor), math.prod(tensor.shape[1:-1]), tensor.shape[-1])


def _as_rows(leaf: Any) -> Any:
    return _as_items(leaf[None])[0] if isinstance(leaf, np.ndarray) and leaf.ndim > 2 else leaf
