"""Opens a file of arrays in whichever container it is."""

from pathlib import Path

from ..names import COMPRESSION_SUFFIXES
from .arrow.files import ARROW_FILE, PARQUET, open_arrow
from .file_bytes import ZSTD, starts_with
from .hdf5.files import HDF5, open_hdf5
from .json_lines import read_values
from .npy import NPY, open_npy, open_npz
from .pickle.files import TORCH_STREAM, is_torch_zip, open_pickle
from .safetensors import is_safetensors, open_safetensors
from .tree import LongList, Tree
from .zips import EMPTY_ZIP, ZIP

HDF5_SUFFIXES = ".h5", ".hdf5"
PICKLE_SUFFIXES = ".pkl", ".pickle"
COMPRESSED_PICKLE_SUFFIXES = tuple(name + packed for name in PICKLE_SUFFIXES for packed in COMPRESSION_SUFFIXES)
JSON_LINES_SUFFIXES = (
    *(name + packed for name in (".jsonl", ".ndjson") for packed in ("", *COMPRESSION_SUFFIXES)),
    *(f".json{packed}" for packed in COMPRESSION_SUFFIXES),
)
TORCH_SUFFIXES = ".pt", ".pth"
ARRAY_SUFFIXES = ".npy", ".npz", ".safetensors"
ARROW_SUFFIXES = ".parquet", ".parquet.gzip", ".pq", ".arrow", ".feather"
# Only magic numbers that are too long to turn up by chance at the start of other data.
_MAGICS = {
    "a zip archive": (ZIP,),
    "a torch.save file": TORCH_STREAM,
    "an HDF5 file": (HDF5,),
    "a Parquet or Arrow file": (PARQUET, ARROW_FILE),
    "a compressed file": (b"\x1f\x8b\x08\x00", b"\x1f\x8b\x08\x08", ZSTD[0]),
}


def open_any(path: Path, *, values: bool = True, checksums: bool = True) -> Tree:
    """The content decides, and then the suffix, so that a damaged file gets its own container's error."""
    is_zip = starts_with(path, ZIP, EMPTY_ZIP)
    if path.suffix == ".npz" and is_zip and not is_torch_zip(path):
        return open_npz(path, values=values, checksums=checksums)
    if is_zip or starts_with(path, *TORCH_STREAM):
        return open_pickle(path, values=values, checksums=checksums)
    if path.suffix in HDF5_SUFFIXES or starts_with(path, HDF5):
        return open_hdf5(path)
    if path.suffix in (".npy", ".npz") or starts_with(path, NPY):
        return open_npy(path)
    if path.suffix == ".safetensors" or is_safetensors(path):
        return open_safetensors(path)
    if path.name.endswith(ARROW_SUFFIXES):
        return open_arrow(path)
    if path.name.endswith(JSON_LINES_SUFFIXES):
        return Tree(LongList(lambda start, stop: read_values(path)))
    return open_pickle(path)


def container_of(path: Path) -> str | None:
    """What the file is, in words, if its first bytes leave no doubt."""
    known = (name for name, magics in _MAGICS.items() if starts_with(path, *magics))
    return next(known, "a safetensors file" if is_safetensors(path) else None)
