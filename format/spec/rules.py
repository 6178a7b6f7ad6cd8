"""The rules of SPEC.md that the manifest alone can break. Store and the validator both run them."""

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..dtypes import DTYPES, can_store
from ..errors import Violation
from .manifest import MANIFEST, MAX_COUNT, FieldEntry, Manifest, fixed_length, row_shape

_SAFE_PATH = re.compile(r"(shards|index|attachments)(/[A-Za-z0-9_-][A-Za-z0-9._-]{0,254}){1,8}")
_SHARED_BLOB = re.compile(r"[0-9a-f]{64}")
Finding = tuple[str, str]


def check_manifest(root: Path, manifest: Manifest) -> Iterator[Violation]:
    """Rules about single files are left for when the file is opened, so that opening a dataset stays cheap."""
    for rule, found in (*_check_names(manifest), *_check_parts(manifest), *_check_additions(manifest)):
        yield Violation(rule, root / MANIFEST, found)
    for field in manifest.fields:
        yield from check_field(root, field, manifest.items)


def check_field(root: Path, field: FieldEntry, items: int) -> Iterator[Violation]:
    """The counts follow from the schema, so a bad schema is not blamed on them too."""
    for rule, found in list(_check_schema(field, items)) or _check_columns(field, items):
        yield Violation(rule, root / MANIFEST, f"field {field.name!r} {found}", field=field.name)


def require_safe(root: Path, path: str) -> None:
    if not _SAFE_PATH.fullmatch(path):
        raise Violation("path-safe", root / MANIFEST, f"lists {path!r}, which is not a safe path inside the dataset.")


def locate(root: Path, path: str) -> str:
    """Where a listed file is, provided that this is inside the dataset. Paths would cost more than the system calls."""
    require_safe(root, path)
    file, linked = os.fspath(root), False
    for name in path.split("/"):
        file = os.path.join(file, name)
        linked = linked or os.path.islink(file)
    if linked:
        target = Path(os.path.realpath(file))
        if not target.is_relative_to(root.resolve()) and not _is_in_download_cache(root, Path(file), target):
            raise Violation("path-inside", file, f"is a link to {target}, outside the dataset. Copy the file instead.")
    return file


def _is_in_download_cache(root: Path, file: Path, target: Path) -> bool:
    """Such a cache links every file, the manifest too, into one folder of blobs. A blob may link on to a shared one."""
    if not (root / MANIFEST).is_symlink():
        return False
    blobs = _folder_linked_to(root / MANIFEST)
    if target.parent in (blobs, (root / MANIFEST).resolve().parent):
        return True
    shared = blobs.parent.parent / "blobs" / target.name[:2]
    is_blob = blobs.name == "blobs" and file.is_symlink() and _folder_linked_to(file) == blobs
    return is_blob and bool(_SHARED_BLOB.fullmatch(target.name)) and target.parent == Path(os.path.realpath(shared))


def _folder_linked_to(link: Path) -> Path:
    """The real folder of the name that a link holds, even if that name is a link again."""
    return Path(os.path.realpath((link.parent / link.readlink()).parent))


def _check_names(manifest: Manifest) -> Iterator[Finding]:
    for rule, entries in (("field-name", manifest.fields), ("attachment-name", manifest.attachments)):
        for name, count in Counter(entry.name for entry in entries).items():
            if not name or count > 1:
                yield rule, f"has the name {name!r} {count} time(s); names are unique and not empty."


def _check_parts(manifest: Manifest) -> Iterator[Finding]:
    end = 0
    for part in manifest.parts:
        if not end <= part.start <= part.stop <= manifest.items:
            found = f"part {part.name!r} runs from {part.start:,} to {part.stop:,}"
            yield "part-range", f"{found}, but only items {end:,} to {manifest.items:,} are left for it."
        end = max(end, min(part.stop, manifest.items))


def _check_additions(manifest: Manifest) -> Iterator[Finding]:
    for before, start in itertools.pairwise([0, *manifest.additions]):
        if not before < start < manifest.items:
            yield "addition-order", f"has an addition at item {start:,}, after {before:,} and of {manifest.items:,}."


def _check_schema(field: FieldEntry, items: int) -> Iterator[Finding]:
    shape, least, most = list(field.shape), field.min_length, field.max_length
    if field.kind != "array" and (field.dtype, shape) != ("U8", [None]):
        yield (
            "field-kind",
            f"is {field.kind}, so it needs dtype U8 and shape [null], not {field.dtype} and {json.dumps(shape)}.",
        )
    extents = (math.prod(size or 1 for size in axes) for axes in (shape, [most, *row_shape(field.shape)]))
    if max(*extents, items * least) > MAX_COUNT:
        yield (
            "field-size",
            f"of shape {json.dumps(shape)} and lengths up to {most:,} passes the limit of {MAX_COUNT:,}.",
        )
    fixed = fixed_length(field.shape)
    allowed = {least, most} if fixed is None else {fixed} if field.presence is None else {fixed, 0}
    if least > most or not {least, most} <= (allowed if items else {0}):
        yield (
            "field-lengths",
            f"of shape {json.dumps(shape)} can't have lengths from {least:,} to {most:,} in {items:,} items.",
        )
    if field.offsets is None and least < most:
        yield "offsets-present", f"has lengths from {least:,} to {most:,}, but no offsets."
    if (field.shapes is None) == (None in field.shape[1:]):
        needed = "a" if None in shape[1:] else "no"
        yield "shapes-present", f"has the shape {json.dumps(shape)}, so it needs {needed} shapes column."


def _check_columns(field: FieldEntry, items: int) -> Iterator[Finding]:
    row = math.prod(row_shape(field.shape))
    expected = {"offsets": items + 1, "shapes": items * len(field.shape), "presence": items}
    if field.offsets is None:
        expected["values"] = items * field.max_length * row
    elif row == 0:
        expected["values"] = 0
    for role, dtype, shards in field.columns():
        for code in sorted({shard.dtype for shard in shards}):
            if not can_store(DTYPES[code], dtype):
                yield "column-dtype", f"has {role} of type {dtype.name}, which a {code} shard can't serve."
        total = sum([shard.count for shard in shards])
        if total != expected.get(role, total) or total > MAX_COUNT:
            wanted = f"{expected[role]:,}" if role in expected else f"at most {MAX_COUNT:,}"
            yield "column-count", f"has {total:,} elements of {role}, but needs {wanted}."
    if row > 1:
        for shard in field.values:
            if shard.count % row:
                yield "shard-rows", f"has rows of {row:,} elements, but {shard.path} holds {shard.count:,}."
