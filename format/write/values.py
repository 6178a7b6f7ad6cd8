"""From the values that users hand to a Writer to arrays."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import CODES, DTYPES, Array, as_dtype, bits, holds
from ..errors import ShardsetError
from ..spec.manifest import MAX_COUNT, Kind


class JsonText(NamedTuple):
    """A value that is stored as JSON whatever it looks like. `text` is from `encode_json`."""

    text: str


def elements_of(value: Any, kind: Kind | None = None) -> tuple[Kind, Array]:
    """A value's kind and its elements; `kind` is the field's, where it was declared. Arrays are not copied."""
    if type(value) is JsonText:
        return "json", _utf8(value.text)
    if kind == "json":
        return "json", _utf8(encode_json(value))
    if type(value) is np.ndarray and value.dtype in CODES:
        return "array", value
    if isinstance(value, str):
        return "text", _utf8(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return "bytes", np.frombuffer(bytes(value), np.uint8)
    if isinstance(value, list | tuple):
        return _from_list(value)
    if isinstance(value, Mapping):
        return elements_of(value, "json")
    if isinstance(value, np.ma.MaskedArray):
        raise ShardsetError("a masked array would lose its mask. Store the data and the mask as two fields.")
    array = _from_tensor(value) if hasattr(value, "detach") else np.asarray(value)
    if array.dtype in CODES or (array.dtype.kind in "iufc" and array.dtype.newbyteorder("=") in CODES):
        return "array", array
    if array.dtype.kind in "UT" or (array.dtype.kind == "S" and not array.ndim):
        return elements_of(array.tolist())
    found = type(value).__name__ if array.dtype.kind == "O" else array.dtype.name
    raise ShardsetError(f"a value of type {found} can't be stored. Use arrays, numbers, text, bytes or JSON.")


def strings_of(values: Sequence[Any]) -> tuple[Array, list[int]] | None:
    """The bytes of some values end to end, and each one's size, if all are text, all bytes or all `JsonText`."""
    types = set(map(type, values))
    if types == {JsonText}:
        values = [value.text for value in values]
    elif types not in ({str}, {bytes}):
        return None
    try:
        encoded = values if types == {bytes} else list(map(str.encode, values))
    except UnicodeEncodeError:
        return None
    return np.frombuffer(b"".join(encoded), np.uint8), list(map(len, encoded))


def encode_json(value: Any) -> str:
    """Strict JSON that reads back equal, except that tuples become lists."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
        _check_keys(value)
        text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise ShardsetError(f"the value can't be stored as JSON: {error}.") from None
    return text


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype.kind in "UT"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}; give arrays fields of their own")


def _check_keys(value: Any) -> None:
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for entry in value:
            if not isinstance(entry, str | int | float):
                _check_keys(entry)


def _utf8(text: str) -> Array:
    try:
        return np.frombuffer(text.encode(), np.uint8)
    except UnicodeEncodeError as error:
        raise ShardsetError(f"the text is not valid Unicode ({error.reason}). Store it as bytes.") from None


def _from_tensor(tensor: Any) -> Array:
    """This package never imports torch, but where there is a tensor, torch is loaded."""
    dtype, tensor = as_dtype(tensor.dtype), tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.layout is not sys.modules["torch"].strided:
        raise ShardsetError(f"a tensor with the layout {tensor.layout} can't be stored. Make it dense.")
    array: Array = tensor.view(getattr(sys.modules["torch"], bits(dtype).name)).numpy()
    return array.view(dtype)


def _from_list(entries: list[Any] | tuple[Any, ...]) -> tuple[Kind, Array]:
    """A regular nest of numbers is an array, and any other list is JSON."""
    if entries and isinstance(entries[0], str):
        return elements_of(entries, "json")
    if entries and (
        hasattr(entries[0], "detach") or (isinstance(entries[0], np.ndarray) and entries[0].dtype.kind not in "SUT")
    ):
        entries = [elements_of(entry)[1] if hasattr(entry, "shape") else entry for entry in entries]
    try:
        array = np.asarray(entries)
    except ValueError:
        return elements_of(entries, "json")
    if array.dtype not in CODES:
        return elements_of(entries, "json")
    is_suspect = (
        array.dtype == np.float64
        and array.size
        and ((np.abs(array) > MAX_COUNT).any() or (np.trunc(array) == array).all())
    )
    return "array", _exact(entries, array) if is_suspect else array


def _exact(entries: Any, floats: Array) -> Array:
    """numpy makes floats of integers that no one integer type of its choosing holds, and may round them."""
    numbers = [x.item() if hasattr(x, "item") else x for x in np.array(entries, object).flat]
    if all(isinstance(number, int) for number in numbers):
        for dtype in (DTYPES["I64"], DTYPES["U64"]):
            if holds(dtype, min(numbers), max(numbers)):
                return np.array(numbers, dtype).reshape(floats.shape)
    for given, stored in zip(numbers, floats.ravel().tolist(), strict=True):
        if isinstance(given, int) and given != stored:
            raise ShardsetError(f"no one dtype holds {given} and the other numbers of the list exactly.")
    return floats


def plain_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    """A checked copy, as it will read back."""
    result: dict[str, Any] = json.loads(encode_json(dict(metadata or {})))
    return result
