"""Whether a dataset means what a case does, however it is laid out, and if not, the likely mistake."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..check.validation import validate
from ..dtypes import LADDER, Array, bits, is_integer
from ..read.store import Store
from ..spec.manifest import MANIFEST
from .cases import Case, CaseField, from_case, spell, to_case


class Problem(NamedTuple):
    """`reason` is the id of a rule, or starts with "wrong-" where the dataset is valid but holds something else."""

    reason: str
    detail: str


def judge(case: Case, folder: Path) -> list[Problem]:
    """All that keeps the dataset in `folder` from passing a case."""
    if not os.path.lexists(folder / MANIFEST):
        return [Problem("manifest-present", f"the command left no {MANIFEST} in the folder that is its last argument.")]
    if violations := validate(folder):
        return [Problem(v.rule, f"{Path(v.file).relative_to(folder).as_posix()}: {v.found}") for v in violations]
    store = Store(folder, io="pread")
    return list(_compare_manifest(case, store)) or list(_compare_items(case, store))


def _compare_manifest(case: Case, store: Store) -> Iterator[Problem]:
    fields = [CaseField(field.name, field.kind, field.dtype, field.shape) for field in store.manifest.fields]
    attached = {name: path.read_bytes().hex() for name, path in store.attachments.items()}
    for what, found, wanted in (
        ("count", len(store), len(case.items)),
        ("fields", {field.name: field for field in fields}, {field.name: field for field in case.fields}),
        ("parts", [msgspec.structs.asdict(part) for part in store.parts], case.parts),
        ("attachments", attached, {file["name"]: file["hex"] for file in case.attachments}),
        ("metadata", store.metadata, case.metadata),
    ):
        if _meaning(found) != _meaning(wanted):
            yield Problem(f"wrong-{what}", _contrast(found, wanted))


def _compare_items(case: Case, store: Store) -> Iterator[Problem]:
    items = list(store)
    found = [_meaning({name: to_case(value) for name, value in item.items()}) for item in items]
    wanted = [_meaning(item) for item in case.items]
    if found != wanted and sorted(found) == sorted(wanted):
        at = next(number for number, meaning in enumerate(found) if meaning != wanted[number])
        yield Problem("wrong-order", f"item {at} is the case's item {wanted.index(found[at])}.")
        return
    for field in case.fields:
        for number, (item, expected) in enumerate(zip(items, case.items, strict=True)):
            if problem := _compare_value(field, item, expected):
                yield Problem(problem.reason, f"item {number}, field {field.name!r}: {problem.detail}")
                break


def _compare_value(field: CaseField, item: dict[str, Any], expected: dict[str, Any]) -> Problem | None:
    if (field.name in item) != (field.name in expected):
        detail = "found a value, expected none." if field.name in item else "found no value, expected one."
        return Problem("wrong-presence", detail)
    if field.name not in item or _meaning(to_case(item[field.name])) == _meaning(expected[field.name]):
        return None
    if field.kind != "array":
        return Problem("wrong-value", _contrast(to_case(item[field.name]), expected[field.name]))
    found, wanted = item[field.name], from_case(field, expected[field.name])
    if found.shape != wanted.shape:
        return Problem("wrong-shape", _contrast(found.shape, wanted.shape))
    return Problem(_diagnose(found, wanted), _contrast(spell(found), spell(wanted)))


def _diagnose(found: Array, wanted: Array) -> str:
    if is_integer(wanted.dtype) and any((wanted.astype(rung).astype(wanted.dtype) == found).all() for rung in LADDER):
        return "wrong-narrowing"
    swapped = wanted.view(bits(wanted.dtype)).byteswap()
    return "wrong-byte-order" if swapped.tobytes() == found.tobytes() else "wrong-value"


def _meaning(value: Any) -> str:
    """Equal for equal JSON: keys have no order and 1 is 1.0, but unlike in Python, true is not 1."""
    return json.dumps(json.loads(msgspec.json.encode(value), parse_int=float), sort_keys=True)


def _contrast(found: Any, wanted: Any) -> str:
    return f"found {msgspec.json.encode(found).decode():.400}, expected {msgspec.json.encode(wanted).decode():.400}."
