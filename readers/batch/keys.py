"""From a reader's options to the keys of its batches: their names, dtypes and pad values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...format import Field, ShardsetError, UsageError
from ...format.dtypes import DTYPES, DType, as_dtype, can_store, cast, is_integer
from ..options import known
from .buffers import TORCH_DTYPES
from .spans import Output

BOOL, INT32, INT64 = DTYPES["BOOL"], DTYPES["I32"], DTYPES["I64"]


class Key(NamedTuple):
    """A key before any renaming: "tokens.next.mask" is ("tokens", ".next", ".mask"), and "index" has no field."""

    field: str = ""
    shift: str = ""
    extra: str = ""

    def __str__(self) -> str:
        return "".join(self)


def field_output(field: Field, axes: tuple[int, ...]) -> Output:
    """A field as it is stored, with these least sizes for its padded axes."""
    if field.kind != "array":
        return Output(field.dtype, field.dtype, "encoded", kind=field.kind, decode=field.decode)
    return Output(field.dtype, field.dtype, row=field.row_shape, fixed=axes)


def resolve(
    fields: Mapping[str, Field],
    offered: Mapping[Key, Output],
    extras: Sequence[str],
    rename: Mapping[str, str | None],
    dtype: Any,
    pad: Any,
) -> dict[str, tuple[Key, Output]]:
    """The batch's keys by their final names. `offered` has the reader's values, and its own extras."""
    offered = dict(offered)
    for key, output in list(offered.items()):
        if key.field and output.form == "array":
            offered[key._replace(extra=".mask")] = replace(output, dtype=BOOL, gathered=BOOL, row=())
            offered[key._replace(extra=".length")] = Output(INT64, INT64)
    known("extras", extras, [name for key in offered if key.extra for name in (key.extra.lstrip("."), str(key))])
    chosen = [key for key in offered if not key.extra or str(key) in extras or key.extra.lstrip(".") in extras]
    known("rename", rename, map(str, chosen))
    names = {key: name for key in chosen if (name := _name(key, rename)) is not None}
    values = [key for key in names if not key.extra]
    for option, given in (("dtype", dtype), ("pad", pad)):
        if isinstance(given, Mapping):
            known(option, given.keys() - {"*"}, [name for key in values for name in (key.field, str(key), names[key])])
    resolved: dict[str, tuple[Key, Output]] = {}
    for key, name in names.items():
        if name in resolved:
            raise UsageError(f"Two keys of the batch would be called {name!r}. Rename the field, or leave one out.")
        output = offered[key]
        if not key.extra:
            output = _with_dtype(output, fields[key.field], _setting(dtype, key, name, output))
            output = _with_pad(
                output, name, _setting(pad, key, name, output, is_mask=output.dtype == BOOL or "mask" in key.field)
            )
        resolved[name] = key, output
    if not resolved:
        raise UsageError("The batch would have no keys: there are no fields to read.")
    return resolved


def _name(key: Key, rename: Mapping[str, str | None]) -> str | None:
    """A derived key follows the key it comes from, unless it is renamed itself."""
    if str(key) in rename:
        return rename[str(key)]
    if not key.field or key == Key(key.field):
        return str(key)
    parent = Key(key.field, key.shift) if key.extra else Key(key.field)
    return (_name(parent, rename) or str(parent)) + (key.extra or key.shift)


def _setting(given: Any, key: Key, name: str, output: Output, is_mask: bool = False) -> list[Any]:
    """The option's value for a key, in a list that is empty if there is none. One value, or "*", serves all arrays."""
    if isinstance(given, Mapping):
        for choice in (name, str(key), key.field):
            if choice in given:
                return [given[choice]]
        given = given.get("*")
    if given is None or output.form != "array":
        return []
    return [0 if is_mask else given]  # a pad token in a stored mask would make the padding count


def _with_dtype(output: Output, field: Field, setting: list[Any]) -> Output:
    dtype = as_dtype(setting[0]) if setting else field.dtype
    if setting and (output.form != "array" or (field.dtype.kind == "c" and dtype.kind != "c")):
        raise UsageError(f"{field!r} can't be cast to {dtype.name}.")
    if dtype not in TORCH_DTYPES:
        raise UsageError(f"This release of torch has no {dtype.name}, which {field!r} needs.")
    return replace(output, dtype=dtype, gathered=_gathered(field, dtype))


def _gathered(field: Field, dtype: DType) -> DType:
    """The gather widens integers itself. For any other cast it writes the least type that holds what is stored."""
    if dtype == field.dtype or not is_integer(field.dtype):
        return field.dtype
    stored = [DTYPES[code] for code in {shard.dtype for shard in field.values.shards}] or [field.dtype]
    return dtype if all(can_store(one, dtype) for one in stored) else np.result_type(*stored)


def _with_pad(output: Output, name: str, setting: list[Any]) -> Output:
    if not setting:
        return output
    [pad] = setting
    if output.form == "array":
        if np.ndim(pad) or np.asarray(pad).dtype.kind not in "biufc":
            raise UsageError(f"The pad value of {name!r} must be a number, not {pad!r}.")
        try:
            pad = cast(np.asarray(pad).reshape(1), output.dtype).item()
        except ShardsetError as error:
            raise UsageError(f"The pad value of {name!r}: {error}") from None
    return replace(output, pad=pad, optional=True)
