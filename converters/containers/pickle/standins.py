"""What each global that a pickle may use stands for. Arrays and tensors become checked numpy views of the file."""

import math
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ....format import ShardsetError
from ...limits import check_shape
from ..tree import Tagged
from ..values import from_numpy
from .machine import Unbuilt
from .python_values import PYTHON_NAMES


@dataclass(frozen=True)
class Storage:
    """The bytes that one or more torch tensors view."""

    data: memoryview
    dtype: np.dtype[Any]


def _dtype(code: str, *flags: Any) -> Unbuilt:
    if not re.fullmatch(r"[biufcSUV]\d{1,6}|[Mm]8", code):
        kind = "Python objects" if code.startswith("O") else f"type {code[:20]!r}"
        raise ShardsetError(f"it holds a numpy array of {kind}, which is not read. Save numbers or text instead.")
    return Unbuilt(lambda state: _built_dtype(code, state))


def _built_dtype(code: str, state: Any) -> np.dtype[Any]:
    _, byte_order, subarray, names, members, *_ = state
    if code[0] in "Mm":
        unit, step, *_ = state[-1][1]
        code = f"{code}[{step:d}{unit if type(unit) is str else str(unit, 'ascii')}]"
    if code[0] != "V":
        return np.dtype(code).newbyteorder(byte_order)
    if not (subarray or names):
        raise ShardsetError("it holds numpy values of the type void, which is not read. Save them as bytes instead.")
    types = [subarray[0]] if subarray else [members[name][0] for name in names]
    if not all(isinstance(each, np.dtype) for each in types):  # as in `from_buffer`
        raise TypeError
    if subarray:
        _check_sizes(*subarray[1])
        return np.dtype((types[0], tuple(subarray[1])))
    offsets = [members[name][1] for name in names]
    return np.dtype({"names": list(names), "formats": types, "offsets": offsets, "itemsize": int(code[1:])})


def from_buffer(data: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> Any:
    # Given anything else, numpy would parse it as a type, and that type could hold pointers.
    if not isinstance(dtype, np.dtype):
        raise TypeError
    array = np.frombuffer(data.encode() if type(data) is str else data, dtype)  # Python 2's bytes may look like text.
    if array.shape != shape:
        _check_sizes(*shape)
        check_shape("an array", shape, dtype.itemsize, array.nbytes)
        array = array.reshape(shape, order=order) if axes is None else array.reshape(shape).transpose(axes)
    return from_numpy(array)


def reconstruct(*placeholders: Any) -> Unbuilt:
    return Unbuilt(_array_from_state)


def _array_from_state(state: Any) -> Any:
    _, shape, dtype, fortran, data = state
    return from_buffer(data, dtype, shape, "F" if fortran else "C")


def _scalar(dtype: Any, data: Any) -> Any:
    if isinstance(dtype, np.dtype) and dtype.itemsize == 0:
        return dtype.type()
    value = from_buffer(data, dtype, ())
    return value[()] if type(value) is np.ndarray else value


def _tensor(storage: Storage, dtype: Any, offset: int, shape: Any, strides: Any, flags: Any) -> NDArray[Any]:
    if not isinstance(dtype, np.dtype):
        raise TypeError
    if flags:
        raise ShardsetError("a tensor is lazily negated or conjugated. Call resolve_neg() or resolve_conj() and save.")
    _check_sizes(offset, *shape, *strides)
    size = dtype.itemsize
    check_shape("a tensor", shape, size, len(storage.data))
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    end = (offset + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True)) + 1) * size
    if end > len(storage.data):
        raise ShardsetError(f"a tensor needs {end:,} bytes, but its storage has {len(storage.data):,}.")
    return np.ndarray(shape, dtype, storage.data, offset * size, [stride * size for stride in strides])


def _tensor_v2(storage: Any, offset: Any, shape: Any, strides: Any, grad: Any, hooks: Any, flags: Any = None) -> Any:
    return _tensor(storage, storage.dtype, offset, shape, strides, flags)


def _tensor_v3(
    storage: Any, offset: Any, shape: Any, strides: Any, grad: Any, hooks: Any, dtype: Any, flags: Any = None
) -> Any:
    return _tensor(storage, dtype, offset, shape, strides, flags)


def _check_sizes(*sizes: Any) -> None:
    if len(sizes) > 129 or not all(type(size) is int and size >= 0 for size in sizes):
        raise ValueError


def _tagged(tensor: Any, state: Any) -> Any:
    """`state` is the tensor's attributes, or a pair of them and its slots."""
    attributes = {**(state[0] or {}), **(state[1] or {})} if type(state) is tuple else {**(state or {})}
    if type(tensor) is not np.ndarray:
        raise TypeError
    return Tagged(tensor, attributes) if attributes else tensor


_STORAGE_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": ml_dtypes.bfloat16,
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
}
_NEWER_TYPES = ("uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_TORCH_TYPES = [np.dtype(spec) for spec in (*_STORAGE_TYPES.values(), *_NEWER_TYPES)]

NAMES: dict[str, Any] = {
    **PYTHON_NAMES,
    **dict.fromkeys(("numpy.ndarray", "numpy.matrix", "numpy.memmap")),
    "numpy.dtype": _dtype,
    **{f"numpy.{core}.multiarray._reconstruct": reconstruct for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": from_buffer for core in ("core", "_core")},
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch._utils._rebuild_parameter": lambda tensor, grad, hooks: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, grad, hooks, state: _tagged(tensor, state),
    "torch._tensor._rebuild_from_type_v2": lambda build, kind, arguments, state: _tagged(build(*arguments), state),
    "torch.Tensor": None,
    "torch.nn.parameter.Parameter": None,
    "torch.device": lambda kind, *index: "".join([kind, *(f":{number:d}" for number in index)]),
    "torch.Size": lambda sizes: sizes,
    "torch.storage.UntypedStorage": np.dtype("uint8"),
    **{f"torch.{name}Storage": np.dtype(spec) for name, spec in _STORAGE_TYPES.items()},
    **{f"torch.{dtype.name}": dtype for dtype in _TORCH_TYPES},
}
