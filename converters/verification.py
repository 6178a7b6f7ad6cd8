"""`verify`: shows that a dataset holds everything that its sources do, so that they can be deleted."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path

from ..format import ShardsetError, Store, UsageError, Violation
from ..format.errors import StrPath
from ..format.spec.manifest import MANIFEST
from .checks.values import OtherNumber
from .jobs.running import Progress, run_checks
from .jobs.workers import Workers
from .kinds.arrays import Arrays
from .kinds.built_in import NAMED, candidates
from .kinds.datasets import Datasets
from .names import by_number, some_of
from .report import Report, Summary
from .rounds.checking import Check, holds_attachment
from .rounds.ledger import Round, check_all_items_have_a_source, lost_fields, rounds_of
from .rounds.pairing import paired
from .scope import Scope, globs
from .source import Source
from .steps import discovery, planning
from .steps.allotting import Allotment
from .steps.discovery import Found
from .steps.planning import Input, Inventory
from .steps.record import RULES, Record


def verify(
    dest: StrPath,
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    kind: str | Source | None = None,
    ignore: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Raise at the first value of the sources that `dest` lacks, or at a file that is in no dataset.

    `dest` is a dataset, or the folder of several that one conversion made. `sources` default to where they lay,
    seen from `dest`, at the conversion. `kind` is needed only for a `Source` of your own. `ignore` sets aside more
    files than the conversion did.
    """
    dest, pool = Path(dest).resolve(), Workers(workers, executor, scheduler)
    below = [] if (dest / MANIFEST).exists() else [path.parent for path in dest.glob(f"[!.]*/{MANIFEST}")]
    # Comparing finds all that page sums would, and can say which value it is.
    stores = [Store(path, check=False) for path in sorted(below, key=by_number) or [dest]]
    ledgers = list(map(_checked_rounds, stores))
    source, ignore = _source(kind, ledgers[0][0].record, dest), globs(ignore)
    given = None if sources is None else discovery.absolute(sources)
    held = {Path(part.name).name for store in stores for part in store.parts}

    def find(scope: Scope) -> Found:
        # A file that the dataset holds is compared even if it matches what is ignored now.
        aside, found = Scope(_present(scope.roots, dest), ignore), discovery.find(scope, [source], named=True)
        return found.without(lambda path: aside.ignores(path) and planning.as_text(Path(path.name)) not in held)

    rounds = [each for ledger in ledgers for each in ledger]
    with _blaming_the_rules(rounds[0].record):
        checks, allotments = paired(dest, source, rounds, given, find)
        inventories = [inventory for allotment in allotments for inventory in allotment.inventories]
        owned = list(_inventories(stores, checks, inventories))
        calls = [call for check in checks for call in check.calls()]
        run_checks(calls, planning.suited_workers(pool, source, inventories), progress)
    return _report(source, list(map(_summary, stores, ledgers, owned)), allotments, ignore)


def _checked_rounds(store: Store) -> list[Round]:
    rounds = rounds_of(store)
    _check_is_a_copy(store, rounds[0].record)
    if lost := lost_fields(store):
        raise ShardsetError(
            f"lacks what the sources hold as {some_of(list(map(repr, lost)))}, which was dropped or replaced after the "
            "conversion. Keep the sources, or convert again with --overwrite, and --fields for what you need.",
            store.path,
        )
    return rounds


def _inventories(stores: Sequence[Store], checks: Sequence[Check], found: Sequence[Inventory]) -> Iterator[Inventory]:
    """All that the sources hold for each dataset, whose attachments are checked on the way."""
    inputs: dict[Path, list[Input]] = {store.path: [] for store in stores}
    for check in checks:
        inputs[check.round.store.path] += check.inputs
    by_first_file = defaultdict[Path, list[Inventory]](list)
    for inventory in found:
        by_first_file[inventory.inputs[0].piece.path].append(inventory)
    for store in stores:
        own = [inventory for each in inputs[store.path] for inventory in by_first_file.pop(each.piece.path, ())]
        _check_attachments(store, own)
        notes = list(dict.fromkeys(note for inventory in own for note in inventory.notes))
        yield Inventory(own[0].name if own else store.path.name, inputs[store.path], {}, notes)


def _check_attachments(store: Store, inventories: Sequence[Inventory]) -> None:
    for name, path in (pair for inventory in inventories for pair in inventory.attachments.items()):
        if not holds_attachment(store, name, path):
            raise ShardsetError(f"its copy in {store.path} is missing or differs.", path)


def _summary(store: Store, rounds: Sequence[Round], inventory: Inventory) -> Summary:
    check_all_items_have_a_source(store, rounds)
    options = rounds[0].record.options
    notes = [] if options.fields is None else ["Only the fields chosen with --fields were converted."]
    notes += [f"Compared after the cast to {dtype}: {name}." for name, dtype in options.declared().items()]
    if others := sum(len(each.parts) for each in rounds) - len(inventory.inputs):
        notes.append(f"Not compared, since they came from other sources: {others:,} of its parts.")
    return inventory.summary(store.path, store, len(store), store.nbytes, notes)


def _report(source: Source, summaries: list[Summary], allotments: Sequence[Allotment], ignore: Sequence[str]) -> Report:
    skipped, ignored, unselected = list[Path](), list[Path](), list[str]()
    inventories = [inventory for allotment in allotments for inventory in allotment.inventories]
    placed = {path for own in inventories for each in own.inputs for path in each.stamp}
    placed.update(path for own in inventories for path in own.attachments.values())
    for allotment in allotments:
        aside, rest = Scope(allotment.found.scope.roots, ignore), [p for p in allotment.skipped if p not in placed]
        left = [path for path in rest if not aside.ignores(path)]
        _check_nothing_is_left([path for path in left if path.is_file()], aside)
        skipped, unselected = skipped + left, unselected + allotment.unselected
        ignored += [*allotment.found.ignored, *filter(aside.ignores, rest)]
    return Report(source.kind, summaries, skipped, unselected, ignored)


def _check_is_a_copy(store: Store, record: Record) -> None:
    if record.map is not None:
        raise ShardsetError(
            f"holds what the function {record.map} made of its sources, and not their own values, so it can't be "
            "verified. Keep the originals. `shardset validate` checks the dataset on its own.",
            store.path,
        )
    if record.kind == Datasets.kind:
        raise ShardsetError(
            "was made from other datasets, and verify compares only with files. Keep those.", store.path
        )


def _present(roots: Sequence[Path], dest: Path) -> Sequence[Path]:
    for root in roots:
        if not root.exists():
            raise UsageError(f"its source is no longer at {root}. Name it: shardset verify DEST SOURCE", dest)
    return roots


def _source(kind: str | Source | None, record: Record, dest: Path) -> Source:
    if kind is None and record.kind not in NAMED:
        raise UsageError(
            "was made by a source of your own, which only you can give. In Python, pass the same one: "
            f"verify({str(dest)!r}, kind={record.source_class or 'YourSource'}(...))",
            dest,
        )
    if (kind or record.kind) == Arrays.kind and not record.any_container:
        return Arrays(record.options)
    return candidates(kind or record.kind, record.options)[0]


@contextmanager
def _blaming_the_rules(record: Record) -> Iterator[None]:
    """A file that is laid out otherwise than an old dataset says need not have changed: the rules may have."""
    try:
        yield
    except ShardsetError as error:
        if record.rules < RULES and not isinstance(error, OtherNumber | Violation):
            error.problem += (
                " Release 0.1.0 made this dataset, under rules for files, items and shapes that have since changed. "
                "If the sources are as they were, convert them again with --overwrite before you delete them."
            )
        raise


def _check_nothing_is_left(files: Sequence[Path], scope: Scope) -> None:
    if files:
        names = [scope.below(path).as_posix() for path in files]
        raise ShardsetError(
            f"is in no dataset{f', nor are {some_of(names[1:])}' if names[1:] else ''}; all else is equal. "
            f"To keep it, convert again with --overwrite --attach {shlex.quote(names[0])}. "
            f"To let it go, verify with --ignore {shlex.quote(names[0])}. Both take globs.",
            files[0],
        )
