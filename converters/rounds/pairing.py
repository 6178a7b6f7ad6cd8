"""Pairs the files that the sources hold now with the rounds that converted them."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ...format import ShardsetError, Store
from ..names import some_of
from ..scope import Scope
from ..source import Source
from ..steps import allotting, grouping
from ..steps.allotting import Allotment
from ..steps.discovery import Found
from ..steps.record import Record
from . import finding
from .checking import Check
from .ledger import Round

Roots = Sequence[Path] | None
Find = Callable[[Scope], Found]
Checking = tuple[list[Check], list[Allotment]]


def paired(dest: Path, source: Source, rounds: Sequence[Round], given: Roots, find: Find) -> Checking:
    """`dest` is the rounds' dataset, or the folder of several. `given` are the sources, if the user named them."""
    one_round_each = len({each.store.path for each in rounds}) == len(rounds)
    same_sources = len({tuple(each.roots) for each in rounds}) == 1
    return (_in_order if one_round_each and same_sources else _by_place)(dest, source, rounds, given, find)


def _in_order(dest: Path, source: Source, rounds: Sequence[Round], given: Roots, find: Find) -> Checking:
    """For datasets of one round each, whose files are in the order of their parts, wherever they lie."""
    records = [each.record for each in rounds]
    found = find(Scope(given or rounds[0].roots, records[0].ignore, records[0].attach))
    available = grouping.datasets_in(found, join_listed=records[0].rules > 0 and not records[0].selected)
    names = _names(dest, records, list(available), rounds[0].store.path != dest)
    allotment = allotting.allot(found, available, names)
    checks = [Check(source, each, own.inputs) for each, own in zip(rounds, allotment.inventories, strict=True)]
    for check in checks:
        _check_order(check)
    return checks, [allotment]


def _by_place(dest: Path, source: Source, rounds: Sequence[Round], given: Roots, find: Find) -> Checking:
    located = finding.locate(rounds, given)
    allotments = list(finding.allotments(located, find))
    inputs = finding.inputs_by_round(located, [each for allotment in allotments for each in allotment.inventories])
    is_parent = rounds[0].store.path != dest
    if is_parent or not any(each.record.selected or not each.record.rules for each in rounds):
        _check_converted(dest, [name for allotment in allotments for name in allotment.unselected], is_parent)
    return [Check(source, each.round, own) for each, own in zip(located, inputs, strict=True)], allotments


def _check_order(check: Check) -> None:
    where = check.round.store.path
    for each, part in itertools.zip_longest(check.inputs, check.round.parts):
        if each is None:
            raise ShardsetError(f"has the part {part.name!r}, but the sources have no such file.", where)
        if part is None or part.name != each.name:
            found = "nothing" if part is None else repr(part.name)
            advice = " Add it with --append." * all(each.name != other.name for other in check.round.parts)
            raise ShardsetError(f"comes next in the sources, but {where} has {found} there.{advice}", each.piece.path)


def _names(dest: Path, records: Sequence[Record], available: Sequence[str], is_parent: bool) -> list[str]:
    """The datasets in the sources that `dest` stands for. Any other must be beside it, or have been set aside."""
    names = list(available) if len(available) == len(records) == 1 else [record.dataset for record in records]
    if missing := set(names) - set(available):
        raise ShardsetError(f"the sources hold no dataset {min(missing)!r}, only {some_of(available)}.", dest)
    if is_parent or not (records[0].selected or not records[0].rules):
        _check_converted(dest, sorted(set(available) - set(names)), is_parent)
    return names


def _check_converted(dest: Path, others: Sequence[str], is_parent: bool) -> None:
    for name in others:
        if is_parent or not _is_converted(dest.parent / name, name):
            raise ShardsetError(f"lacks the dataset {name!r} that the sources hold.", dest)


def _is_converted(path: Path, name: str) -> bool:
    with suppress(ShardsetError):
        return Record.read(Store(path)).dataset == name
    return False
