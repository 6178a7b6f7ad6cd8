"""Joins Parquet files of one schema without decoding them, which pyarrow can't do.

A file is a magic word, its row groups, and a footer in Thrift's compact encoding that says where they lie. So the row
groups are copied as they are, and only those places change. The numbers of the fields are from parquet.thrift.
"""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FIXED_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}
_ROWS, _ROW_GROUPS = 3, 4  # in FileMetaData
_CHUNKS, _GROUP_PLACE, _ORDINAL = 1, 5, 7  # in RowGroup
_CHUNK_PLACE, _CHUNK_METADATA = 2, 3  # in ColumnChunk
_PAGE_PLACES = 9, 10, 11  # in ColumnMetaData
_COPY_BYTES = 1 << 20

Struct = dict[int, tuple[int, Any]]
"""The type and value of each field, by number. A list is its entries' type, and the entries."""


def join_files(pieces: Iterable[Path], empty: Path, dest: Path) -> None:
    """The result has the schema and metadata of `empty`, a file without rows. No piece may have a page index."""
    groups: list[Struct] = []
    with open(dest, "wb") as out:
        out.write(MAGIC)
        for piece in pieces:
            groups += _copy_groups(piece, out)
        with open(empty, "rb") as file:
            footer, _ = _footer(file)
        footer[_ROWS] = _I64, sum(group[_ROWS][1] for group in groups)
        footer[_ROW_GROUPS] = _LIST, (_STRUCT, groups)
        encoded = b"".join(_encode(_STRUCT, footer))
        out.write(encoded + len(encoded).to_bytes(4, "little") + MAGIC)


def _copy_groups(piece: Path, out: BinaryIO) -> list[Struct]:
    shift = out.tell() - len(MAGIC)
    with open(piece, "rb") as file:
        footer, end = _footer(file)
        for position in range(file.seek(len(MAGIC)), end, _COPY_BYTES):
            out.write(file.read(min(_COPY_BYTES, end - position)))
    groups: list[Struct] = footer[_ROW_GROUPS][1][1]
    for group in groups:
        group.pop(_ORDINAL, None)
        _move(group, [_GROUP_PLACE], shift)
        for chunk in group[_CHUNKS][1][1]:
            _move(chunk, [_CHUNK_PLACE], shift)
            _move(chunk[_CHUNK_METADATA][1], _PAGE_PLACES, shift)
    return groups


def _move(struct: Struct, places: Iterable[int], shift: int) -> None:
    """A place of 0 stands for none."""
    struct.update({each: (_I64, struct[each][1] + shift) for each in places if each in struct and struct[each][1]})


def _footer(file: BinaryIO) -> tuple[Struct, int]:
    """Also where it starts."""
    end = file.seek(-4 - len(MAGIC), os.SEEK_END)
    start = file.seek(end - int.from_bytes(file.read(4), "little"))
    return _decode(_STRUCT, io.BytesIO(file.read(end - start))), start


def _decode(kind: int, data: BinaryIO) -> Any:
    if kind in _FIXED_SIZES:
        return data.read(_FIXED_SIZES[kind])
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _BINARY:
        return data.read(_read_varint(data))
    if kind == _LIST:
        count, entry = divmod(data.read(1)[0], 16)
        return entry, [_decode(entry, data) for _ in range(_read_varint(data) if count == 15 else count)]
    assert kind == _STRUCT, kind
    struct, number = Struct(), 0
    while header := data.read(1)[0]:
        step, member = divmod(header, 16)
        number = number + step if step else _decode(_I16, data)
        struct[number] = member, _decode(member, data)
    return struct


def _encode(kind: int, value: Any) -> Iterator[bytes]:
    if kind in _FIXED_SIZES:
        yield value
    elif kind in (_I16, _I32, _I64):
        yield _varint((value << 1) ^ (value >> 63))
    elif kind == _BINARY:
        yield _varint(len(value)) + value
    elif kind == _LIST:
        entry, entries = value
        yield bytes([16 * min(len(entries), 15) + entry]) + (_varint(len(entries)) if len(entries) >= 15 else b"")
        yield from (piece for each in entries for piece in _encode(entry, each))
    else:
        yield from _encode_struct(value)


def _encode_struct(struct: Struct) -> Iterator[bytes]:
    previous = 0
    for number, (kind, value) in sorted(struct.items()):
        step, previous = number - previous, number
        yield from [bytes([16 * step + kind])] if 0 < step < 16 else [bytes([kind]), *_encode(_I16, number)]
        yield from _encode(kind, value)
    yield b"\0"


def _read_varint(data: BinaryIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([128 + value % 128]) + _varint(value // 128)
