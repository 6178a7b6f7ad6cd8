"""`<block>_<first>_<last>.pt`: chunks of activations, with one prompt to an item; and any other `torch.save` file."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..containers.file_bytes import starts_with
from ..containers.opening import TORCH_SUFFIXES
from ..containers.pickle.files import TORCH_STREAM, is_torch_zip, open_pickle
from ..containers.tree import Tree, beside
from ..items import rule
from ..items.tree_source import TreeSource
from ..names import LAYER, by_number, closing_pair, without_counters
from ..source import FileLayout, Piece


class PtChunks(TreeSource):
    kind = "pt-chunks"
    suffixes = TORCH_SUFFIXES
    attachments = ("metadata_*.json",)
    only_copies = True
    bare = "activations"

    def claims(self, path: Path) -> bool:
        if path.suffix == ".pkl":
            return False
        return super().claims(path) or starts_with(path, *TORCH_STREAM) or is_torch_zip(path)

    def dataset(self, path: Path) -> Path:
        """Without a range or a word for a counter, a name is a block of its own: `acts_3.pt` may be a layer."""
        block = _block(path)
        name = without_counters(path.stem if block is None else block)
        return Path("" if block is None and name.isdigit() else name)

    def label(self, path: Path) -> str:
        return f"{_block(path)}{path.suffix}" if _prompts(path) else path.name

    def order(self, path: Path) -> Any:
        return _prompts(path) or (math.inf, math.inf), by_number(path)

    def review(self, paths: Sequence[Path]) -> Iterator[str]:
        repeats = [prompts for prompts, count in Counter(map(_prompts, paths)).items() if prompts and count > 1]
        if repeats:
            first, last = repeats[0]
            yield f"Ranges repeat: {len(repeats)} of them, from {first}_{last} on, are in several runs. All are kept."

    def ranged(self, pieces: list[Piece]) -> list[Piece]:
        return [piece for piece in pieces if _prompts(piece.path)] or super().ranged(pieces)

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return open_pickle(piece.path, values=values, checksums=piece.start == 0)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        root = tree.root
        if rule.is_vector(root) and np.asarray(root[:1]).dtype.kind in "iu":
            return FileLayout("whole", "sequence")
        if type(root) is np.ndarray and root.ndim and _block(path) is not None:
            return FileLayout("chunk", self.bare)
        return super().layout(path, tree)

    def describe(self, path: Path, tree: Tree) -> Piece:
        piece = super().describe(path, tree)
        if type(tree.root) is not np.ndarray:
            return piece
        return replace(piece, metadata=beside({"shape": list(tree.root.shape)}, piece.metadata))


def _prompts(path: Path) -> tuple[int, int] | None:
    pair = closing_pair(path)
    return pair[1:] if pair and pair[0] in _blocks_beside(path) else None


def _block(path: Path) -> str | None:
    """Of a chunk, or of a file like `layers.1_extra.pt` that lies beside the chunks of `layers.1`."""
    pair = closing_pair(path)
    head = pair[0] if pair else path.stem.rpartition("_")[0] or None
    return head if head in _blocks_beside(path) else None


def _blocks_beside(path: Path) -> set[str]:
    return _blocks_in(path.parent, path.parent.stat().st_mtime_ns)


@functools.lru_cache(maxsize=256)
def _blocks_in(folder: Path, version: int) -> set[str]:
    """In `layer_3_0.pt` the numbers are no range, and so neither are those of `layer_3_7.pt` beside it."""
    pairs = [pair for path in folder.iterdir() if (pair := closing_pair(path))]
    layers = {head for head, first, last in pairs if first > last and re.search(f"{LAYER}$", head)}
    return {head for head, _, _ in pairs} - layers
