"""What each opcode of protocols 0 to 5 does. An action returns True if it has added to a list."""

import codecs
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any

from ...batch import Batch, dicts_of
from ..values import text_or_bytes
from .keys import fill
from .machine import Machine

_QUOTED = re.compile(rb"""(['"])(?:[^\\]|\\[\\'"nrtx])*\1""")


def _marked_dict(m: Machine) -> None:
    pairs = m.pop_marked()
    m.stack.append(fill({}, pairs[::2], pairs[1::2]))


def _tuple(m: Machine, size: int) -> None:
    """No mark precedes a short tuple, so its first dicts may have been taken for entries of the list."""
    if m.in_runs and m.marks == [1]:
        m.stack[-size:] = [each for top in m.stack[-size:] for each in (dicts_of(top) if type(top) is Batch else [top])]
    m.stack.append(tuple(m.pop(size)))


def _new_dict(m: Machine) -> None:
    if not (m.shortcut and m.in_runs and m.marks == [1] and m.shortcut.dicts(m.position - 1)):
        m.stack.append({})


def _push_text(m: Machine, size: int) -> None:
    m.stack.append(str(m.take(size), "utf-8", "surrogatepass"))


def _push_python2_text(m: Machine, size: int) -> None:
    m.stack.append(text_or_bytes(m.take(size)))


def _push_quoted(m: Machine) -> None:
    line = m.line()
    if not _QUOTED.fullmatch(line):
        raise ValueError
    m.stack.append(text_or_bytes(codecs.decode(line[1:-1], "unicode_escape").encode("latin-1")))


def _push_decimal(m: Machine) -> None:
    line = m.line()
    m.stack.append(line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L")))


def _push_integer(m: Machine, size: int) -> None:
    m.stack.append(int.from_bytes(m.take(size), "little", signed=True))


def _push_bytes(m: Machine, size: int) -> None:
    m.stack.append(m.take(size))


def _push(m: Machine, value: Any) -> None:
    m.stack.append(value)


def _skip(m: Machine, *argument: int) -> None:
    pass


# Each opcode's argument, as a struct format, and its action.
_OPCODES: dict[bytes, tuple[str, Callable[..., bool | None]]] = {
    pickle.PROTO: ("B", _skip),
    pickle.FRAME: ("Q", _skip),
    pickle.READONLY_BUFFER: ("", _skip),
    pickle.NONE: ("", lambda m: _push(m, None)),
    pickle.NEWTRUE: ("", lambda m: _push(m, True)),
    pickle.NEWFALSE: ("", lambda m: _push(m, False)),
    pickle.BININT: ("i", _push),
    pickle.LONG1: ("B", _push_integer),
    pickle.LONG4: ("I", _push_integer),
    pickle.BINFLOAT: ("8s", lambda m, raw: _push(m, *struct.unpack(">d", raw))),
    pickle.SHORT_BINUNICODE: ("B", _push_text),
    pickle.BINUNICODE: ("I", _push_text),
    pickle.BINUNICODE8: ("Q", _push_text),
    pickle.SHORT_BINSTRING: ("B", _push_python2_text),
    pickle.BINSTRING: ("I", _push_python2_text),
    pickle.SHORT_BINBYTES: ("B", _push_bytes),
    pickle.BINBYTES: ("I", _push_bytes),
    pickle.BINBYTES8: ("Q", _push_bytes),
    pickle.BYTEARRAY8: ("Q", _push_bytes),
    pickle.EMPTY_TUPLE: ("", lambda m: _push(m, ())),
    pickle.TUPLE1: ("", lambda m: _tuple(m, 1)),
    pickle.TUPLE2: ("", lambda m: _tuple(m, 2)),
    pickle.TUPLE3: ("", lambda m: _tuple(m, 3)),
    pickle.TUPLE: ("", lambda m: m.stack.append(tuple(m.pop_marked()))),
    pickle.EMPTY_LIST: ("", lambda m: m.stack.append([])),
    pickle.APPEND: ("", lambda m: m.append(m.pop(1))),
    pickle.APPENDS: ("", lambda m: m.append(m.pop_marked())),
    pickle.EMPTY_DICT: ("", _new_dict),
    pickle.SETITEM: ("", lambda m: m.set_items(m.pop(2))),
    pickle.SETITEMS: ("", lambda m: m.set_items(m.pop_marked())),
    pickle.BINPUT: ("B", Machine.put),
    pickle.LONG_BINPUT: ("I", Machine.put),
    pickle.LONG_BINGET: ("I", lambda m, slot: m.stack.append(m.memo[slot])),
    pickle.GLOBAL: ("", lambda m: m.find(m.line().decode(), m.line().decode())),
    pickle.STACK_GLOBAL: ("", lambda m: m.find(*m.pop(2))),
    pickle.REDUCE: ("", Machine.call),
    pickle.BUILD: ("", Machine.build),
    pickle.BINPERSID: ("", Machine.load_persistent),
    # A set is read as a list, in the order of the file.
    pickle.EMPTY_SET: ("", lambda m: m.stack.append([])),
    pickle.ADDITEMS: ("", lambda m: m.append(m.pop_marked())),
    pickle.FROZENSET: ("", lambda m: m.stack.append(m.pop_marked())),
    # Protocols 0 and 1.
    pickle.INT: ("", _push_decimal),
    pickle.LONG: ("", _push_decimal),
    pickle.FLOAT: ("", lambda m: _push(m, float(m.line()))),
    pickle.STRING: ("", _push_quoted),
    pickle.UNICODE: ("", lambda m: _push(m, m.line().decode("raw_unicode_escape"))),
    pickle.LIST: ("", lambda m: m.stack.append(m.pop_marked())),
    pickle.DICT: ("", _marked_dict),
    pickle.PUT: ("", Machine.put_by_line),
    pickle.GET: ("", lambda m: m.stack.append(m.memo[int(m.line())])),
}
STEPS = {code[0]: (action, struct.Struct("<" + layout)) for code, (layout, action) in _OPCODES.items()}
