"""Files of arrays with no convention around them: `.npy`, `.npz` and `.safetensors`, or on request any container."""

from pathlib import Path
from typing import ClassVar

from ..containers import opening
from ..items.tree_source import TreeSource
from ..names import series

ANY_CONTAINER = (
    *opening.ARRAY_SUFFIXES,
    *opening.TORCH_SUFFIXES,
    *opening.PICKLE_SUFFIXES,
    *opening.COMPRESSED_PICKLE_SUFFIXES,
    *opening.HDF5_SUFFIXES,
    *opening.ARROW_SUFFIXES,
)


class Arrays(TreeSource):
    kind = "arrays"
    suffixes: ClassVar[tuple[str, ...]] = opening.ARRAY_SUFFIXES
    only_copies = True

    def dataset(self, path: Path) -> Path:
        return series(path)


class AnyArrays(Arrays):
    """What `--from arrays` names. Unasked, each of these containers goes to its own kind."""

    suffixes = ANY_CONTAINER
