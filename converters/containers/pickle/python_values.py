"""What the globals of Python's own containers and values stand for. Sets become lists; times and paths, text."""

import datetime
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from ...limits import check_repeats
from .keys import fill

_ARRAY_CODES = {"b": "i1", "B": "u1", "h": "i2", "H": "u2", "i": "i4", "I": "u4", "l": "i8", "L": "u8"}
_ARRAY_CODES |= {"q": "i8", "Q": "u8", "f": "f4", "d": "f8"}
# The array module's machine formats, by their numbers.
_MACHINE_TYPES = [
    "u1",
    "i1",
    *(order + code for code in ("u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8") for order in "<>"),
]


def _dict(source: Any = ()) -> dict[str, Any]:
    pairs = list(source.items()) if type(source) is dict else _list(source)
    return fill({}, [key for key, _ in pairs], [value for _, value in pairs])


def _list(entries: Any = (), most: Any = None) -> list[Any]:
    if type(entries) not in (list, tuple):
        raise TypeError
    return list(entries)


def _range(*arguments: int) -> list[int]:
    check_repeats(len(range(*arguments)))
    return list(range(*arguments))


def _bytes(source: Any = "", encoding: str = "latin1") -> memoryview:
    if encoding not in ("latin1", "latin-1"):
        raise ValueError
    return memoryview(source.encode("latin-1") if type(source) is str else source)


def _state(data: Any) -> bytes:
    """Python 2's bytes may look like text."""
    return data.encode() if type(data) is str else bytes(memoryview(data))


def _time(kind: Any) -> Any:
    return lambda state, *zone: str(kind(_state(state), *zone))


def _duration(*arguments: int) -> str:
    return f"{datetime.timedelta(*arguments) // datetime.timedelta(microseconds=1)}us"


def _zone(offset: str, *name: str) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(microseconds=int(offset.removesuffix("us"))))


def _path(kind: Any) -> Any:
    return lambda *parts: str(kind(*parts))


PYTHON_NAMES: dict[str, Any] = {
    # These are only ever a defaultdict's factory.
    **dict.fromkeys(f"builtins.{name}" for name in ("bool", "int", "long", "float", "str", "unicode", "tuple")),
    **dict.fromkeys(("builtins.dict", "collections.OrderedDict", "collections.Counter"), _dict),
    **dict.fromkeys(("builtins.list", "builtins.set", "builtins.frozenset", "collections.deque"), _list),
    **dict.fromkeys(("builtins.bytes", "builtins.bytearray", "_codecs.encode"), _bytes),
    **dict.fromkeys(("builtins.range", "builtins.xrange"), _range),
    "collections.defaultdict": lambda *factory: {},
    "builtins.complex": lambda real, imag: {"real": float(real), "imag": float(imag)},
    "builtins.slice": lambda start, stop, step: {"start": start, "stop": stop, "step": step},
    "array.array": lambda code, entries: np.array([+entry for entry in _list(entries)], _ARRAY_CODES[code]),
    "array._array_reconstructor": lambda kind, code, machine, data: np.frombuffer(data, _MACHINE_TYPES[machine]),
    "datetime.date": _time(datetime.date),
    "datetime.time": _time(datetime.time),
    "datetime.datetime": _time(datetime.datetime),
    "datetime.timedelta": _duration,
    "datetime.timezone": _zone,
    "decimal.Decimal": str.strip,
    **{
        f"{module}.{name}": _path(kind)
        for module in ("pathlib", "pathlib._local")  # Python 3.13 has the second.
        for kind in (PurePosixPath, PureWindowsPath)
        for name in (kind.__name__, kind.__name__.removeprefix("Pure"))
    },
}
