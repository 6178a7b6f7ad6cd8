"""From a reader's options to the keys of its batches: their names, dtypes and pad values."""

import re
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
IGNORED_LABEL = -100  # which torch's losses leave out


class Key(NamedTuple):
    """A key before any renaming: "tokens.next.mask" is ("tokens", ".next", ".mask"), and "index" has no field."""

    field: str = ""
    shift: str = ""
    extra: str = ""

    def __str__(self) -> str:
        return "".join(self)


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
            offered[key._replace(extra=".mask")] = _mask_of(output)
            offered[key._replace(extra=".length")] = Output(INT64, INT64)
    known("extras", extras, [name for key in offered if key.extra for name in (key.extra.lstrip("."), str(key))])
    chosen = [key for key in offered if not key.extra or str(key) in extras or key.extra.lstrip(".") in extras]
    if not isinstance(rename, Mapping) or not all(
        new is None or (new and isinstance(new, str)) for new in rename.values()
    ):
        raise UsageError(f"rename= maps keys to their new names, or to None, and can't be {rename!r:.80}.")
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
            output = _with_dtype(output, fields[key.field], _dtype_for(dtype, key, name, output))
            output = _with_pad(output, key, name, pad)
        elif key.field:
            output = replace(output, describes=names.get(key._replace(extra="")), extra=key.extra)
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


def _mask_of(output: Output) -> Output:
    fixed, time = tuple(output.fixed[axis] for axis in output.marks), output.time if len(output.marks) > 1 else 0
    return replace(output, dtype=BOOL, gathered=BOOL, row=(), fixed=fixed, time=time)


def _named(given: Any, *names: str) -> list[Any]:
    """An option's value for the first of these names that it has, in a list that is empty if there is none."""
    return [given[name] for name in names if name in given][:1] if isinstance(given, Mapping) else []


def _wildcard(given: Any, output: Output) -> list[Any]:
    """The same for an option's one value for all arrays, or its "*"."""
    given = given.get("*") if isinstance(given, Mapping) else given
    return [] if given is None or output.form != "array" else [given]


def _dtype_for(given: Any, key: Key, name: str, output: Output) -> list[Any]:
    """One float type for all is about precision, so it leaves tokens and masks alone."""
    fitting = [
        dtype for dtype in _wildcard(given, output) if as_dtype(dtype).kind in "iub" or output.dtype.kind not in "iubc"
    ]
    return _named(given, name, str(key), key.field) or fitting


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
    return dtype if all(can_store(one, dtype) for one in _stored_dtypes(field)) else least_dtype(field)


def least_dtype(field: Field) -> DType:
    """The narrowest that holds what any shard of a field may store."""
    return np.result_type(*_stored_dtypes(field))


def _stored_dtypes(field: Field) -> list[DType]:
    return [DTYPES[code] for code in {shard.dtype for shard in field.values.shards}] or [field.dtype]


def _with_pad(output: Output, key: Key, name: str, given: Any) -> Output:
    """A pad token in a mask or among labels would make the padding count, so those get one only by name."""
    own = own_pad(output.dtype, name, key.field)
    inherited = [key.field] if own == own_pad(output.dtype, key.field) or not key.shift else []  # not the inputs' pad
    named, wildcard = _named(given, name, str(key), *inherited), _wildcard(given, output)
    if output.form != "array":
        return replace(output, pad=named[0], optional=True) if named else output
    for pad in named + wildcard:
        if np.ndim(pad) or np.asarray(pad).dtype.kind not in "biufc":
            raise UsageError(f"The pad value of {name!r} must be a number, not {pad!r}.")
    if named or (wildcard and not own):
        pad = _as_element((named or wildcard)[0], output.dtype, name)
    else:
        pad = own[0] if own else 0
    # A scalar is never padded, so a wildcard was not meant for it: a missing label would become class 0.
    return replace(output, pad=pad, optional=bool(named or (wildcard and output.fixed)))


def own_pad(dtype: DType, *names: str) -> list[int | None]:
    """The pad value of masks and of labels, in a list that is empty for anything else."""
    if dtype == BOOL or any(map(is_mask, names)):
        return [0]
    return [IGNORED_LABEL if dtype.kind == "i" else None] if is_integer(dtype) and "labels" in names else []


def is_mask(name: str) -> bool:
    """True for "loss_mask" and "attentionMasks", but not for "masked_ids"."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return not {"mask", "masks"}.isdisjoint(map(str.lower, words))


def _as_element(pad: Any, dtype: DType, name: str) -> Any:
    try:
        return cast(np.asarray(pad if dtype.kind in "iub" else pad + 0.0).reshape(1), dtype).item()
    except ShardsetError as error:
        raise UsageError(f"The pad value of {name!r}: {error}") from None
