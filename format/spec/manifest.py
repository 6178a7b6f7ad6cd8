"""The structure of manifest.json, and reading and encoding it."""

import json
import math
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from ..dtypes import DTYPES, DType
from ..errors import ShardsetError, Violation, os_errors
from .jsontext import JSON_ERRORS, outline_json, past_limits

MANIFEST = "manifest.json"
FORMAT = "shardset"
VERSION = 1
MAX_MANIFEST_BYTES = 2**28
MAX_FIELDS = 10_000
MAX_RANK = 16
MAX_COUNT = 2**53 - 1  # the integers that every JSON parser reads exactly

Kind = Literal["array", "text", "bytes", "json"]
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT)]
Checksum = Annotated[str, msgspec.Meta(min_length=64, max_length=64)]
Shape = tuple[int | None, ...]
if TYPE_CHECKING:
    Code = str
else:
    Code = Literal[tuple(DTYPES)]


class Shard(msgspec.Struct, frozen=True, gc=False):
    """One file of a column. `count` is in elements, `size` in bytes."""

    path: str
    dtype: Code
    count: Count
    size: Count
    sha256: Checksum


Shards = tuple[Shard, ...]


class FieldEntry(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A field's schema and its columns."""

    name: str
    kind: Kind = "array"
    dtype: Code
    shape: Annotated[tuple[Count | None, ...], msgspec.Meta(max_length=MAX_RANK)]
    min_length: Count
    max_length: Count
    values: Shards
    offsets: Shards | None = None
    shapes: Shards | None = None
    presence: Shards | None = None

    def columns(self) -> Iterator[tuple[str, DType, Shards]]:
        """The role, logical dtype and files of each column that the field has."""
        for role, code in (("values", self.dtype), ("offsets", "I64"), ("shapes", "I64"), ("presence", "BOOL")):
            if (shards := getattr(self, role)) is not None:
                yield role, DTYPES[code], shards


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """A named run of items, from `start` up to but excluding `stop`."""

    name: str
    start: Count
    stop: Count
    metadata: dict[str, Any] = {}


class Attachment(msgspec.Struct, frozen=True):
    """A file kept beside the data, byte for byte."""

    name: str
    path: str
    size: Count
    sha256: Checksum


Listed = Shard | Attachment


class PageSums(msgspec.Struct, frozen=True):
    """A file of CRC-32s. `starts` gives, by a shard's SHA-256, the element that is the sum of its first page."""

    file: Shard
    starts: dict[Checksum, Count]


class Milestone(msgspec.Struct, frozen=True):
    """The dataset before a change in place. `digests` has its fields' of that time, or "" if those values are gone."""

    items: Count
    parts: Count
    fingerprint: str
    digests: dict[str, str]


class Converted(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a conversion's `fields` are called now, and the runs of items and of parts that came from elsewhere."""

    fields: dict[str, str | None]
    other_items: tuple[tuple[Count, Count], ...] = ()
    other_parts: tuple[tuple[Count, Count], ...] = ()


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """The root of a shardset dataset."""

    format: Literal["shardset"]
    version: Literal[1]
    items: Count
    fields: Annotated[tuple[FieldEntry, ...], msgspec.Meta(max_length=MAX_FIELDS)]
    parts: tuple[Part, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    metadata: dict[str, Any] = {}
    additions: tuple[Count, ...] = ()
    joined_metadata: tuple[str, ...] = ()
    page_sums: tuple[PageSums, ...] = ()
    history: tuple[Milestone, ...] = ()
    converted: Converted | None = None

    def shards(self) -> Iterator[Shard]:
        """The files of every column, as often as they are listed."""
        return (shard for field in self.fields for _, _, column in field.columns() for shard in column)

    def listings(self) -> list[Listed]:
        """The same, and then all other files."""
        return [*self.shards(), *self.attachments, *(sums.file for sums in self.page_sums)]

    def files(self) -> dict[str, Listed]:
        """Every file of the dataset but the manifest, by path."""
        return {file.path: file for file in self.listings()}


class _Stamp(msgspec.Struct):
    format: Any = None
    version: Any = None


def row_shape(shape: Shape) -> tuple[int, ...]:
    """An item's fixed trailing axes, never its first."""
    fixed: list[int] = []
    for size in reversed(shape[1:]):
        if size is None:
            break
        fixed.insert(0, size)
    return tuple(fixed)


def fixed_length(shape: Shape) -> int | None:
    """The rows in a value of this shape, or None where an axis varies."""
    sizes = shape[: len(shape) - len(row_shape(shape))]
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def read_manifest(root: Path, *, strict: bool = False) -> Manifest:
    """Parse a dataset's manifest. `rules.check_manifest` holds the rules that go beyond its structure.

    `strict` also finds repeated keys, and bad text under unknown ones, which takes several times as long. It is
    for checking alone: its metadata may be cut down, as `outline_json` says.
    """
    return parse_manifest(root / MANIFEST, manifest_text(root), strict)


def manifest_text(root: Path) -> bytes:
    path = root / MANIFEST
    with os_errors(path, "read it"):
        if not path.exists():
            raise Violation("manifest-present", root, _why_not_a_dataset(root))
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_MANIFEST_BYTES:
            raise Violation("manifest-file", path, f"is not a regular file of at most {MAX_MANIFEST_BYTES:,} bytes.")
        return path.read_bytes()


def parse_manifest(path: Path, text: bytes, strict: bool = False) -> Manifest:
    if strict:
        return _parse_strictly(path, text)
    with suppress(*JSON_ERRORS):
        return msgspec.json.decode(text, type=Manifest)
    _parse_strictly(path, text)
    raise past_limits(path)


def _parse_strictly(path: Path, text: bytes) -> Manifest:
    try:
        document = outline_json(text)
        try:
            return msgspec.convert(document, Manifest)
        except msgspec.ValidationError as error:
            _check_stamp(path, msgspec.convert(document, _Stamp))
            raise Violation("manifest-schema", path, f"{error}.") from None
    except JSON_ERRORS as error:
        raise Violation("manifest-json", path, f"is not a JSON object in UTF-8: {error}.") from None


def is_dataset(root: Path) -> bool:
    with suppress(ShardsetError):
        return bool(read_manifest(root))
    return False


def _check_stamp(path: Path, stamp: _Stamp) -> None:
    if stamp.format != FORMAT:
        raise Violation("manifest-format", path, f"is not a shardset manifest: its format is {stamp.format!r}.")
    if type(stamp.version) is int and stamp.version != VERSION:
        found = f"has format version {stamp.version!r}, and this release reads version {VERSION}. Upgrade shardset."
        raise Violation("manifest-version", path, found)


def _why_not_a_dataset(root: Path) -> str:
    if not root.is_dir():
        return "is not a folder. Name the folder of a dataset." if root.exists() else "does not exist."
    if inside := sorted(path.parent.name for path in root.glob(f"*/{MANIFEST}")):
        return f"is not a dataset, but holds these: {', '.join(inside[:12])}. Name one of them."
    return f"is not a dataset: it has no {MANIFEST}. If a conversion was interrupted, run it again."


def encode_manifest(manifest: Manifest | dict[str, Any], where: Path) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
    if len(text) > MAX_MANIFEST_BYTES:
        raise ShardsetError(
            f"the manifest would take {len(text):,} bytes; the limit is {MAX_MANIFEST_BYTES:,}. "
            "Use larger shards, or move metadata to an attachment.",
            where,
        )
    return text


def json_schema() -> str:
    """The JSON Schema of manifest.json."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Manifest)}
    return json.dumps(schema, indent=2) + "\n"
