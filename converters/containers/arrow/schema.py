"""What a table's values alone don't tell: its columns' types and categories, and metadata such as class names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ...limits import check_depth
from ..tree import beside
from ..values import text_or_bytes
from .columns import pyarrow, python_rows

MOST_CATEGORIES = 10_000  # More are an encoding of free text, and no list of classes.
_EXTENSION = b"ARROW:extension:"


def describe(schema: Any, first_batch: Callable[[], Any], file_metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    fields = list(_with_members(schema, "", 0))
    described: dict[str, Any] = {"types": {column.name: _type_name(column.type) for column in schema}}
    if notes := {name: own for name, field in fields if (own := _metadata_of(field))}:
        described["column_metadata"] = notes
    if any(pyarrow().types.is_dictionary(field.type) for _, field in fields) and (batch := first_batch()) is not None:
        batch.validate(full=True)
        columns = zip(schema.names, batch.columns, strict=True)
        described["categories"] = dict(pair for name, column in columns for pair in _categories(name, column))
    metadata = {**file_metadata, **(schema.metadata or {})}
    metadata.pop(b"ARROW:schema", None)
    return beside(described, _texts(metadata))


def _with_members(fields: Iterable[Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for field in fields:
        check_depth(depth)
        yield prefix + field.name, field
        members = map(field.type.field, range(field.type.num_fields))
        yield from _with_members(members, f"{prefix}{field.name}/", depth + 1)


def _type_name(kind: Any) -> str:
    """A library's own type reads as its storage unless the library is loaded, and both must give one result."""
    return str(kind.storage_type if isinstance(kind, pyarrow().ExtensionType) else kind)


def _metadata_of(field: Any) -> dict[str, Any]:
    """It names a library's own type, whether that is loaded or not."""
    metadata, kind = dict(field.metadata or {}), field.type
    if isinstance(kind, pyarrow().ExtensionType):
        metadata.setdefault(_EXTENSION + b"name", kind.extension_name.encode())
        metadata.setdefault(_EXTENSION + b"metadata", kind.__arrow_ext_serialize__())
    return _texts(metadata)


def _categories(name: str, column: Any) -> Iterator[tuple[str, list[Any]]]:
    if hasattr(column, "dictionary"):
        if len(column.dictionary) <= MOST_CATEGORIES:
            yield name, python_rows(column.dictionary)
    elif isinstance(column, pyarrow().StructArray):
        for member, values in zip(column.type, column.flatten(), strict=True):
            yield from _categories(f"{name}/{member.name}", values)
    elif hasattr(column, "values"):
        yield from _categories(name, column.values)


def _texts(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    return {str(text_or_bytes(key)): text_or_bytes(value) for key, value in metadata.items()}
