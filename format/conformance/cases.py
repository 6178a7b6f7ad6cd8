"""The valid cases, and the way they spell values, which SPEC.md describes under "Proving a writer"."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..dtypes import DTYPES, Array, bits
from ..spec.manifest import Kind, Shape
from .generated import generated_cases


class CaseField(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    dtype: str
    shape: Shape


class Case(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a dataset means, with nothing about how it is stored. `features` are the optional ones that it needs."""

    name: str
    about: str
    features: list[str] = []
    fields: list[CaseField]
    items: list[dict[str, Any]]
    parts: list[dict[str, Any]] = []
    attachments: list[dict[str, str]] = []
    metadata: dict[str, Any] = {}

    def save(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")


def load_cases() -> dict[str, Case]:
    cases = msgspec.json.decode(Path(__file__).with_name("cases.json").read_bytes(), type=list[Case])
    return {case.name: case for case in cases + msgspec.convert(list(generated_cases()), list[Case])}


def shard_size(case: Case) -> int:
    """The bytes to suggest for a shard. Neither size is a multiple of 8, so that a cut by bytes shows.

    A field of the edges has to stay in one shard to test its narrowing, and a large case would take too many files.
    """
    return 4_100 if case.name.startswith(("edges-", "many-")) else 20


def from_case(field: CaseField, spelled: Any) -> Any:
    """A case's value as `Store` returns it."""
    if field.kind != "array":
        return bytes.fromhex(spelled) if field.kind == "bytes" else spelled
    dtype = DTYPES[field.dtype]
    elements = np.array([int(text, 0) for text in spelled["elements"]], dtype if dtype.kind == "i" else bits(dtype))
    return elements.view(dtype).reshape(spelled["shape"])


def to_case(value: Any) -> Any:
    """A value from `Store` as a case spells it."""
    if isinstance(value, np.ndarray):
        return {"shape": list(value.shape), "elements": spell(value)}
    return value.hex() if isinstance(value, bytes) else value


def spell(array: Array) -> list[str]:
    """Strings, because many JSON parsers round large numbers, and no decimal names one NaN."""
    flat = array.reshape(-1)
    if flat.dtype.kind in "iub":
        return [str(int(number)) for number in flat.tolist()]
    return [f"0x{number:0{2 * flat.itemsize}x}" for number in flat.view(bits(flat.dtype)).tolist()]
