"""Names an object's state and code, so that a second run can tell whether it still does the same.

It follows whatever the object can reach: attributes, methods, the globals and modules that those use, and so on. An
installed library is named by its file. Whatever can't be followed makes the name random, so that nothing is reused.
"""

import dis
import functools
import hashlib
import importlib
import os
import pickle
import re
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...format.write.values import elements_of

_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__dataclass_fields__", "__dataclass_params__", "_abc_impl"}
_BOOKKEEPING |= {"__annotate_func__", "__annotations_cache__"}  # from Python 3.14
_LIKE_A_PATH = re.compile(r"/.*\w|.*\w[./]\w+")
_LONGEST_PATH = 1024
_MOST_IN_A_FOLDER = 1000


class Fingerprint(NamedTuple):
    """`files` are those that some text in the object names, such as a vocabulary that it will load, or would."""

    digest: str
    files: tuple[str, ...] = ()


def fingerprint(value: Any) -> Fingerprint:
    pickler = _Pickler()
    digest, folders = pickler.digest(value), {Path.cwd(), *pickler.folders}
    files = {file for folder in folders for file in _files_named(folder, pickler.texts)}
    variables = sorted((name, os.environ[name]) for name in pickler.texts & os.environ.keys())
    return Fingerprint(digest + digest_of(variables), tuple(sorted(files)))


def digest_of(value: Any) -> str:
    """Of the object alone, whatever files or environment variables it names."""
    return _Pickler().digest(value)


def file_stamp(path: str | Path) -> list[int]:
    """Changes when the file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class _Pickler(pickle.Pickler):
    """Its output is never loaded, so a thing is stood in for by an empty dict with the thing's parts as its state."""

    def __init__(self) -> None:
        self.sha256, self.texts, self.folders = hashlib.sha256(), set[str](), set[Path]()
        super().__init__(SimpleNamespace(write=self.sha256.update), 5)

    def digest(self, value: Any) -> str:
        try:
            self.dump(value)
        except Exception:
            return uuid.uuid4().hex
        return self.sha256.hexdigest()

    def persistent_id(self, value: Any) -> Any:
        """Is shown every object. Text is taken by value, and a set in order, since neither is the same in each run."""
        if type(value) is str or isinstance(value, PurePath):
            if 1 < len(text := str(value)) < _LONGEST_PATH:
                self.texts.add(text)
            return b"text " + text.encode(errors="backslashreplace")
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        parts = None if value is dict else self._parts(value)
        return NotImplemented if parts is None else (dict, (), parts)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, [name.encode() for name in value.co_names]
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.cached_property):
            return (value.func,)
        if isinstance(value, MappingProxyType):
            return (dict(value),)
        if type(value).__module__ == "torch" and type(value).__name__ == "Tensor":
            return _tensor_parts(value)
        if isinstance(value, type | FunctionType | ModuleType):
            return self._code_parts(value)
        wrapped = getattr(value, "__wrapped__", None) if callable(value) or type(value) is classmethod else None
        return None if wrapped is None else (wrapped, getattr(value, "__self__", None), *_wrapper_parts(value))

    def _code_parts(self, value: Any) -> Any:
        module = value if isinstance(value, ModuleType) else _home_of(value)
        file, name = getattr(module, "__file__", None), getattr(value, "__qualname__", value.__name__).encode()
        closure = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        if module is not None and is_installed(module):
            line = value.__code__.co_firstlineno if isinstance(value, FunctionType) else 0  # Lambdas share a name.
            return module.__name__.encode(), name, line, file_stamp(file or ""), closure
        self.folders.update([Path(file).parent] if file else [])
        if isinstance(value, FunctionType):
            used = list(_used_by(value.__code__, value.__globals__))
            return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), closure, used
        if isinstance(value, ModuleType):
            return name, {key: member for key, member in vars(value).items() if not key.startswith("__")}
        members = {key: m for key, m in vars(value).items() if key not in _BOOKKEEPING and not _is_slot(m)}
        return name, value.__bases__, members


def _home_of(value: Any) -> ModuleType | None:
    """The module whose code it is. A wrapper, or a script that a profiler runs, claims to be from another."""
    if not isinstance(value, FunctionType):
        return sys.modules.get(value.__module__)
    module = sys.modules.get(value.__globals__.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is value.__globals__ else None


def _wrapper_parts(wrapper: Any) -> tuple[Any, ...]:
    """A wrapper may have code and state of its own."""
    if isinstance(wrapper, MethodType):
        return (wrapper.__func__,)
    is_library = is_installed(sys.modules[type(wrapper).__module__]) and not isinstance(wrapper, functools.partial)
    return (
        ()
        if is_library
        else (type(wrapper), vars(wrapper), getattr(wrapper, "args", ()), getattr(wrapper, "keywords", ()))
    )


def _tensor_parts(tensor: Any) -> tuple[Any, ...]:
    """torch's own pickle of a tensor holds an address, which is another in each run."""
    array = np.ascontiguousarray(elements_of(tensor)[1])
    return array.dtype.name, tuple(tensor.shape), hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()


def _used_by(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """The globals that some code reads, and the modules that it imports."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval in namespace:
            yield namespace[instruction.argval]
        elif instruction.opname == "IMPORT_NAME":
            level, names = (each.argval for each in instructions[place - 2 : place])
            yield importlib.__import__(instruction.argval, namespace, None, names or (), level)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _used_by(inner, namespace)


def _is_slot(member: Any) -> bool:
    return type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")


def is_installed(module: ModuleType) -> bool:
    package, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    if package == __name__.partition(".")[0]:
        return True
    if not file:
        return package in sys.stdlib_module_names
    return file.startswith(_library_folders()) or "site-packages" in Path(file).parts  # of another environment too


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def _files_named(folder: Path, texts: Iterable[str]) -> Iterator[str]:
    """A tokenizer holds 100,000 texts, so the file system is asked only about those that begin with a name in it."""
    try:
        starts = {name.casefold() for name in ("", ".", "..", *os.listdir(folder))}
    except OSError:
        starts = None
    for text in texts:
        if starts is None or text.partition("/")[0].casefold() in starts or _LIKE_A_PATH.fullmatch(text):
            yield from _files_at(folder, text)


def _files_at(folder: Path, text: str) -> list[str]:
    path = os.path.join(folder, text)
    if not os.path.isdir(path):
        return [path] if os.path.isfile(path) or _LIKE_A_PATH.fullmatch(text) else []
    files = [entry.path for entry in os.scandir(path) if entry.is_file()] if os.access(path, os.R_OK) else []
    return files if len(files) <= _MOST_IN_A_FOLDER else [path]
