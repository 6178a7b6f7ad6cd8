"""Whether a dataset means what a case does, however it is laid out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..check.validation import validate
from ..errors import ShardsetError, Violation
from ..read.field import Field
from ..read.store import Store
from ..spec.manifest import MANIFEST
from .building import columns_of
from .cases import Case, CaseField, to_case
from .explaining import contrast, diagnose, excerpt_of_bad_json, meaning

_INDEX_RULES = ("offsets-ends", "offsets-order", "field-lengths", "item-shape")


class Problem(NamedTuple):
    """`reason` is the id of a rule, or starts with "wrong-" where the dataset is valid but holds something else."""

    reason: str
    detail: str


def judge(case: Case, folder: Path) -> list[Problem]:
    """All that keeps the dataset in `folder` from passing a case."""
    if not os.path.lexists(folder / MANIFEST):
        return [Problem("manifest-present", f"the command left no {MANIFEST} in the folder that is its last argument.")]
    if violations := validate(folder):
        return [_describe(violation, case, folder) for violation in violations]
    try:
        store = Store(folder)
        return list(_compare_manifest(case, store)) or list(_compare_items(case, store))
    except ShardsetError as error:  # valid JSON past a reader's limits, which no case has
        return [Problem("wrong-metadata" if error.field is None else "wrong-value", error.problem)]


def _describe(violation: Violation, case: Case, folder: Path) -> Problem:
    detail = f"{Path(violation.file).relative_to(folder).as_posix()}: {violation.found}"
    if violation.rule == "manifest-json":
        detail += excerpt_of_bad_json((folder / MANIFEST).read_bytes())
    elif violation.rule in _INDEX_RULES:
        with suppress(ShardsetError):  # the dataset may break other rules too
            if cause := _compare_index(case, Store(folder).field(violation.field or "")):
                detail += f" {cause.detail}"
    return Problem(violation.rule, detail)


def _compare_index(case: Case, stored: Field) -> Problem | None:
    """The validator knows only that an index contradicts itself. The case tells which of its numbers is wrong."""
    for field in (field for field in case.fields if field.name == stored.name):
        wanted = columns_of(field, case.items)
        for role, column in (("offsets", stored.offsets), ("shapes", stored.shapes)):
            if column is not None and len(column) == len(wanted[role]):
                found = column.read(0, len(column))
                if role == "shapes":  # those of absent values are free
                    found *= wanted["presence"].repeat(len(field.shape))
                if (found != wanted[role]).any():
                    reason, detail = diagnose(column, found, wanted[role])
                    return Problem(reason, f"In its {role}, {detail}")
    return None


def _compare_manifest(case: Case, store: Store) -> Iterator[Problem]:
    fields = [CaseField(field.name, field.kind, field.dtype, field.shape) for field in store.manifest.fields]
    attached = {name: path.read_bytes().hex() for name, path in store.attachments.items()}
    for what, found, wanted in (
        ("count", len(store), len(case.items)),
        ("fields", _by_name(fields), _by_name(case.fields)),
        ("parts", [msgspec.structs.asdict(part) for part in store.parts], case.parts),
        ("attachments", attached, {file["name"]: file["hex"] for file in case.attachments}),
        ("metadata", store.metadata, case.metadata),
    ):
        if meaning(found) != meaning(wanted):
            yield Problem(f"wrong-{what}", contrast(found, wanted))


def _by_name(fields: list[CaseField]) -> dict[str, Any]:
    return {field.name: msgspec.structs.asdict(field) for field in fields}


def _compare_items(case: Case, store: Store) -> Iterator[Problem]:
    items = list(store)
    found = [meaning({name: to_case(value) for name, value in item.items()}) for item in items]
    wanted = [meaning(item) for item in case.items]
    differing = [number for number in range(len(items)) if found[number] != wanted[number]]
    if differing and sorted(found) == sorted(wanted):
        yield Problem("wrong-order", f"item {differing[0]} is the case's item {wanted.index(found[differing[0]])}.")
        return
    for field in case.fields:
        for number in differing:
            if problem := _compare_value(case, field, store.field(field.name), number):
                yield Problem(problem.reason, f"item {number}, field {field.name!r}: {problem.detail}")
                break


def _compare_value(case: Case, field: CaseField, stored: Field, number: int) -> Problem | None:
    item = case.items[number]
    if stored.has(number) != (field.name in item):
        detail = "found a value, expected none." if stored.has(number) else "found no value, expected one."
        return Problem("wrong-presence", f"{detail} A value is absent only if the case's item lacks its key.")
    if not stored.has(number) or meaning(found := to_case(stored.read(number))) == meaning(item[field.name]):
        return None
    if field.kind != "array":
        return Problem("wrong-value", contrast(found, item[field.name]))
    if found["shape"] != item[field.name]["shape"]:
        return _wrong_shape(found["shape"], item[field.name]["shape"], _compare_index(case, stored))
    elements, wanted = stored.values.read(0, len(stored.values)), columns_of(field, case.items)["values"].reshape(-1)
    return Problem(*diagnose(stored.values, elements, wanted, stored.span(number)[0] * stored.row_size))


def _wrong_shape(found: list[int], wanted: list[int], in_index: Problem | None) -> Problem:
    detail = f"found the shape {found}, expected {wanted}."
    if in_index is None:
        return Problem("wrong-shape", detail)
    reason = in_index.reason if in_index.reason == "wrong-narrowing" else "wrong-shape"
    return Problem(reason, f"{detail} {in_index.detail}")
