"""Store: a dataset opened for reading, as numpy arrays."""

import functools
import hashlib
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any, SupportsIndex, get_args

import numpy as np

from ..dtypes import Array, DType, Ints
from ..errors import StrPath, UsageError, raise_first, require_bool, suggest
from ..remote.folder import RemoteFolder
from ..remote.services import StorageOptions
from ..spec.manifest import Manifest, Part, Shards, read_manifest
from ..spec.rules import check_manifest, locate
from ..urls import as_path
from .column import Column
from .field import Field
from .files import IO, Folder
from .remote import fetch_attachments, remote_folder
from .remote_column import column_maker


class Store:
    """Opening reads the manifest alone; each shard is mapped when first needed. Results are copies.

    Where the dataset has page sums, each page is checked when it is first read, unless `check` is off.
    `io="pread"` maps nothing, for network file systems. There a shard that shrinks or vanishes is an error, not a
    signal. A pickled Store keeps its manifest, so it never sees a dataset that was written over its own.
    `path` may be a URL, whose service `storage_options` set up. Its shards are kept in the folder `cache`, if there is
    one, up to `cache_size` bytes.
    """

    def __init__(
        self,
        path: StrPath,
        *,
        io: IO = "mmap",
        check: bool = True,
        storage_options: StorageOptions | None = None,
        cache: StrPath | None = None,
        cache_size: float | None = None,
    ) -> None:
        require_bool("check", check)
        if io not in get_args(IO):
            raise UsageError(f"There is no io={io!r}.{suggest(io, get_args(IO))}")
        remote = remote_folder(path, storage_options, cache, cache_size)
        manifest = remote.read_manifest() if remote else read_manifest(Path(path))
        raise_first(check_manifest(as_path(path), manifest))
        self.__setstate__((remote.root if remote else Path(path).resolve(), manifest, io, check, remote))

    def __getstate__(self) -> tuple[Path, Manifest, IO, bool, RemoteFolder | None]:
        return self.path, self.manifest, self.io, self.check, self.remote

    def __setstate__(self, state: tuple[Path, Manifest, IO, bool, RemoteFolder | None]) -> None:
        self.path, self.manifest, self.io, self.check, self.remote = state
        page_sums = self.manifest.page_sums if self.check else ()
        new_column = column_maker(self.remote or Folder(self.path, self.io), self.manifest, page_sums)
        seen: dict[tuple[DType, Shards], list[Column]] = {}

        def column(dtype: DType, shards: Shards) -> Column:
            """Fields that list the same files share one Column. Hashing whole lists would slow the opening."""
            alike = seen.setdefault((dtype, shards[:1]), [])
            if not alike or alike[-1].shards != shards:
                alike.append(new_column(dtype, shards))
            return alike[-1]

        self.fields = {entry.name: Field(self.path, entry, len(self), column) for entry in self.manifest.fields}
        self.parts: tuple[Part, ...] = self.manifest.parts
        self.metadata: dict[str, Any] = self.manifest.metadata

    def __repr__(self) -> str:
        fields = ", ".join(f"{name!r}: {field.describe()}" for name, field in self.fields.items())
        return f"Store({str(self.path)!r}, items={len(self):,}, parts={len(self.parts):,}, fields={{{fields}}})"

    def __len__(self) -> int:
        return self.manifest.items

    def __getitem__(self, item: SupportsIndex) -> dict[str, Any]:
        """An item's values by field. Absent ones are left out, and a scalar is an array of rank 0."""
        number, count = operator.index(item), self.manifest.items
        if not -count <= number < count:
            raise IndexError(f"{self.path}: there is no item {number:,} among {count:,}.")
        number %= count
        return {name: field.read(number) for name, field in self.fields.items() if field.has(number)}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    @property
    def attachments(self) -> dict[str, Path]:
        """Where each attached file is, by name. Those of a URL are fetched into a temporary folder."""
        if self.remote:
            return fetch_attachments(self.remote, self.manifest.attachments)
        return {file.name: Path(locate(self.path, file.path)) for file in self.manifest.attachments}

    @functools.cached_property
    def nbytes(self) -> int:
        """The size of the shards, index, page sums and attachments."""
        return sum(file.size for file in self.manifest.files().values())

    @functools.cached_property
    def fingerprint(self) -> str:
        """Names the stored content, wherever the dataset is copied or moved."""
        return ["", *self.fingerprints()][-1]

    def fingerprints(self) -> Iterator[str]:
        """The fingerprint that the dataset would have with only its first field, its first two, and so on."""
        running = hashlib.sha256(f"{len(self)} ".encode())
        for field in self.manifest.fields:
            running.update("".join(shard.sha256 for *_, shards in field.columns() for shard in shards).encode())
            yield running.hexdigest()[:16]

    def with_manifest(self, manifest: Manifest) -> "Store":
        """Another view of the same files."""
        view = Store.__new__(Store)
        view.__setstate__((self.path, manifest, self.io, self.check, self.remote))
        return view

    def field(self, name: str) -> Field:
        if not isinstance(name, str) or name not in self.fields:
            raise UsageError(f"there is no field {name!r}.{suggest(name, self.fields)}", self.path)
        return self.fields[name]

    def lengths(self, field: str, start: int = 0, stop: int | None = None) -> Ints:
        """The number of rows in each item, or in a slice of the items, from the index alone."""
        start, stop, _ = slice(start, stop).indices(len(self))
        out = np.empty(max(0, stop - start), np.int64)
        for items, lengths in self.field(field).scan(start, stop):
            out[items[0] - start :][: len(items)] = lengths
        return out

    def rows(self, field: str, start: int = 0, stop: int | None = None) -> Array:
        """Rows `start` to `stop` of a field, across items and shards."""
        found = self.field(field)
        stop = found.rows if stop is None else stop
        if not 0 <= start <= stop <= found.rows:
            raise IndexError(f"{self.path}: field {field!r} has {found.rows:,} rows, so none {start:,} to {stop:,}.")
        return found.values.read(start * found.row_size, stop * found.row_size).reshape(stop - start, *found.row_shape)
