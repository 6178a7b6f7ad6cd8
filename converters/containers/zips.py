"""The members of a zip archive, as `torch.save` and `np.savez` write them. Stored ones are views of the file."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from ...format import ShardsetError
from ..limits import check_expansion
from .file_bytes import BLOCK_BYTES, mapped, spilled

ZIP = b"PK\x03\x04"
EMPTY_ZIP = b"PK\x05\x06"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, and the sizes of the name and the extra field that follow
_ERRORS: Any = (
    zipfile.BadZipFile,
    zlib_ng.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class Archive:
    def __init__(self, path: Path) -> None:
        self.data = mapped(path)
        with _damage("the zip archive"), zipfile.ZipFile(path) as archive:
            listed = [member for member in archive.infolist() if not member.filename.endswith("/")]
        self.members = {member.filename: member for member in listed}
        if len(self.members) < len(listed):
            raise ShardsetError("the zip archive has two records with the same name.")
        self.deflated = any(member.compress_type for member in listed)
        check_expansion("the zip archive", sum(member.file_size for member in listed), len(self.data))

    def read(self, name: str, checksum: bool = True) -> memoryview:
        member = self.members[name]
        with _damage(f"the zip record {name!r}"):
            record = self._stored(member)
            if member.compress_type:
                blocks = _inflated(record, member.file_size)
                # A map holds a descriptor, and an archive may have thousands of small records.
                record = spilled(blocks) if member.file_size > BLOCK_BYTES else memoryview(b"".join(blocks))
            if len(record) != member.file_size:
                raise ValueError("it has another size than it declares")
            # torch writes a CRC of 0 when it is told not to compute them.
            if (checksum or member.compress_type) and member.CRC and zlib_ng.crc32(record) != member.CRC:
                raise ValueError("its CRC differs")
        return record

    def start_of(self, name: str) -> memoryview:
        """The first block of a record, without the cost of the rest."""
        member = self.members[name]
        with _damage(f"the zip record {name!r}"):
            record = self._stored(member)
            return memoryview(next(_inflated(record, member.file_size), b"")) if member.compress_type else record

    def _stored(self, member: zipfile.ZipInfo) -> memoryview:
        magic, name_size, extra_size = _LOCAL_HEADER.unpack_from(self.data, member.header_offset)
        if magic != ZIP or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is neither stored nor deflated")
        start = member.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        return self.data[start : start + member.compress_size]


def _inflated(record: memoryview, size: int) -> Iterator[bytes]:
    inflater, step = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS), 1 << 16  # Deflate expands 1,032 times at most.
    for start in range(0, len(record), step):
        block = inflater.decompress(record[start : start + step])
        if (size := size - len(block)) < 0:
            raise ValueError("it is longer than it declares")
        yield block


@contextmanager
def _damage(what: str) -> Iterator[None]:
    try:
        yield
    except _ERRORS as error:
        raise ShardsetError(f"{what} is damaged or cut short ({error}).") from None
