"""`convert(append=True)`: plans a round of the new files alone, and commits it after the dataset's items."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from ...format import Field, Part, ShardsetError, Store, UsageError
from ...format.commit.linking import link_values
from ...format.commit.revision import Revision
from ...format.spec.manifest import Attachment, Converted
from ...format.write.appending import Addition, grown
from ...format.write.stretches import Stretch
from ..items.traits import IRREGULAR, Traits, traits_of_dtype
from ..jobs.resuming import WorkFolder
from ..jobs.workers import Workers
from ..kinds.datasets import Datasets
from ..names import some_of
from ..report import Summary
from ..source import Source
from ..steps.assembly import assemble
from ..steps.planning import Input
from ..steps.record import KEY, Record
from ..steps.targets import Target
from ..steps.tasks import ConversionTask
from .checking import holds_attachment
from .ledger import Round, lost_fields, rounds_of
from .sorting import sort_out


@dataclass(frozen=True)
class Extension(Target):
    """A dataset that is to gain a round, if there are `tasks`. It has no `revision` in a dry run."""

    store: Store
    revision: Revision | None
    earlier: Sequence[Record]

    @property
    def is_first_round(self) -> bool:
        return not self.earlier

    def may_replace(self, work: WorkFolder) -> bool:
        return True

    def install(self, work: WorkFolder, overwrite: bool) -> Summary:
        scratch = work.scratch()
        assemble(self.tasks, work, scratch, attachments={}, metadata=self.metadata, overwrite=False)
        new = Store(scratch)
        try:
            self._commit(new)
        except ShardsetError as error:
            if error.path == new.path:
                error.path = self.inventory.inputs[0].piece.path
                error.problem += f" That takes converting all files again: {self.path} holds the earlier values."
            raise
        notes = [f"Appended to its {len(self.store):,} items, so it now has {len(self.store) + len(new):,}."]
        if lost := [name for name in lost_fields(self.store) if name in new.fields]:
            notes.append(f"Left out, since the dataset has dropped or replaced them: {some_of(lost)}.")
        return self.inventory.summary(self.path, Store(self.path), len(new), new.nbytes, notes)

    def install_nothing(self) -> Summary:
        """Without new files, there may still be new attachments."""
        if self.revision is not None and (attached := tuple(self._attachments(self.revision))):
            old = self.store.manifest
            self.revision.revise(structs.replace(old, attachments=(*old.attachments, *attached)))
        note = f"No file is new. It has {len(self.store):,} items."
        return self.inventory.summary(self.path, self.store, 0, 0, [note])

    def _commit(self, new: Store) -> None:
        assert self.revision is not None
        revision, first, notes = self.revision, len(self.store), self._converted(new)
        fields = {}
        for name, field in new.fields.items():
            if (current := notes.fields[name] if notes else name) is not None:
                shards = len(self.store.fields[current].entry.values) if current in self.store.fields else 0
                fields[current] = Stretch.of(field, len(new)), link_values(revision, current, [field], shards)
        parts = [Part(part.name, first + part.start, first + part.stop, part.metadata) for part in new.parts]
        head, *later = *self.earlier, self.record
        metadata = new.metadata | self.store.metadata | structs.replace(head, appended=tuple(later)).metadata()
        manifest = grown(revision, Addition(len(new), fields, parts, self._attachments(revision), metadata))
        revision.revise(structs.replace(manifest, converted=notes), [new])

    def _converted(self, new: Store) -> Converted | None:
        """A field that was renamed or dropped since the last round is so in this one too."""
        store, notes = self.store, self.store.manifest.converted
        if not self.earlier:
            notes = Converted({}, ((0, len(store)),), ((0, len(store.parts)),))
        if notes is None:
            return None
        for name in new.fields:
            if self.earlier and name not in notes.fields and name in store.fields:
                advice = "Rename the dataset's with `shardset edit`."
                raise UsageError(f"has a field {name!r} of its own, and so have the new files. {advice}", store.path)
        return structs.replace(notes, fields={name: name for name in new.fields} | notes.fields)

    def _attachments(self, revision: Revision) -> Iterator[Attachment]:
        """One whose name is taken is called "<a number>/<name>"."""
        taken = self.store.attachments
        for name, path in self.inventory.attachments.items():
            if not holds_attachment(self.store, name, path):
                names = itertools.chain([name], (f"{number}/{name}" for number in itertools.count(1)))
                yield revision.attach(path, next(each for each in names if each not in taken))


def extension(
    whole: Target,
    base: Revision | Store,
    source: Source,
    plan: Callable[[list[Input]], list[ConversionTask]],
    workers: Workers,
) -> Extension:
    """`whole` has all files of the sources, and no tasks yet."""
    store, revision = (base.store, base) if isinstance(base, Revision) else (base, None)
    rounds = _rounds(store, whole.record)
    kept = list(map(_without_lost, rounds)) if lost_fields(store) else rounds
    new, moved = sort_out(source, kept, whole.inventory.inputs, workers)
    earlier = [_moved(each, whole.record, moved[n]) if n in moved else each.record for n, each in enumerate(rounds)]
    known = known_traits(rounds[0].store if rounds else store)
    tasks = [replace(task, traits=known) for task in (plan(new) if new else ())]
    record = whole.record.narrowed_to(new, whole.path) if new else whole.record
    notes = [f"The files in {moved[n]} are taken for those that it has from {rounds[n].folder}." for n in moved]
    inventory = replace(whole.inventory, inputs=new, notes=[*whole.inventory.notes, *notes])
    return Extension(whole.path, inventory, tasks, record, store, revision, earlier)


def known_traits(store: Store) -> dict[str, Traits]:
    """So that whole numbers join floats, empty lists any rank, and anything JSON, as they would have in one job."""
    return {name: traits for name, field in store.fields.items() if (traits := _traits(field))}


def _rounds(store: Store, record: Record) -> list[Round]:
    if record.kind == Datasets.kind:
        raise UsageError("--append takes files. `shardset merge A B -o A --overwrite` adds the dataset B to A.")
    if KEY not in store.metadata:
        return []
    if KEY in store.manifest.joined_metadata or isinstance(store.metadata[KEY], list):
        advice = "Convert the new files on their own, and merge those."
        raise UsageError(
            f"was joined from several conversions, so it can't say which files it holds. {advice}", store.path
        )
    rounds = rounds_of(store)
    for name, (ours, theirs) in _differences(record, rounds[0].record).items():
        raise UsageError(
            f"was converted with {name} {theirs!r}, so an append needs that too, not {ours!r}.", store.path
        )
    return rounds


def _differences(*records: Record) -> Mapping[str, tuple[Any, ...]]:
    options = {f"--{name.replace('_', '-')}": name for name in records[0].options.__struct_fields__}
    values = {flag: tuple(getattr(each.options, name) or None for each in records) for flag, name in options.items()}
    values["--split-after"] = tuple(each.options.split_after for each in records)
    values |= {"--from": tuple(each.kind for each in records), "map=": tuple(each.map for each in records)}
    return {name: pair for name, pair in values.items() if pair[0] != pair[1]}


def _without_lost(each: Round) -> Round:
    """The round as if it had never kept the fields that the dataset has lost since."""
    options = each.record.options
    in_source = {new: old for old, new in options.rename.items()}
    kept = structs.replace(options, fields=tuple(in_source.get(name, name) for name in each.store.fields))
    return replace(each, record=structs.replace(each.record, options=kept))


def _moved(each: Round, now: Record, folder: Path) -> Record:
    return structs.replace(each.record, sources=now.sources).with_folder(folder, each.store.path)


def _traits(field: Field) -> Traits | None:
    if field.kind == "json":
        return IRREGULAR
    rank = len(field.shape)
    if field.kind != "array" or not len(field.values) or (field.dtype.kind != "f" and rank < 2):
        return None
    return Traits({"float", f"rank {rank}"}) if field.dtype == "float64" else traits_of_dtype(field.dtype, rank)
