"""What goes into a dataset whose sources are datasets. Their parts, attachments and metadata go with their items."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...format import Part, Store, UsageError
from ...format.commit.linking import joined_metadata
from ...format.spec.manifest import is_dataset
from ..containers.stored import bytes_of, narrowed
from ..kinds.datasets import Datasets
from ..scope import Scope
from ..source import Piece
from .allotting import Allotment
from .discovery import Found
from .planning import Input, Inventory, as_text, name_attachment
from .record import KEY


def allot_datasets(scope: Scope, for_function: bool, chooses: bool) -> Allotment:
    """`chooses` is whether the user gave an option that says how to read files."""
    if chooses or scope.attach:
        raise UsageError("--from, --select, --dtype and --attach are for files, but a source is a dataset.")
    if other := next(itertools.filterfalse(is_dataset, scope.roots), None):
        raise UsageError("is no dataset, but another source is. Convert it on its own first.", other)
    if len(set(scope.roots)) < len(scope.roots):
        raise UsageError("is given twice, so its items would be too.", max(scope.roots, key=scope.roots.count))
    stores, attached = list(map(Store, scope.roots)), dict[str, Path]()
    for name, path in (pair for store in stores for pair in store.attachments.items()):
        name_attachment(attached, Path(name), path)
    source = Datasets({store.path: narrowed(store, None) for store in stores}, for_function)
    inputs = [each for store in stores for each in inputs_of(store, _parts_of(store))]
    inventory = Inventory("data", inputs, attached, [], _metadata(stores, for_function))
    return Allotment(Found(source, scope, [], [], []), [inventory], [], [])


def inputs_of(store: Store, parts: Sequence[Part]) -> Iterator[Input]:
    """They need no stamp, since a dataset's files never change."""
    for part in parts:
        piece = Piece(store.path, part.stop - part.start, part.metadata, fields=list(store.fields), details=part.start)
        yield Input(piece, part.name, bytes_of(store.fields.values(), range(part.start, part.stop)), {})


def _parts_of(store: Store) -> list[Part]:
    """Items that lie in no part get one that is named after the dataset."""
    parts, name, end = [], as_text(Path(store.path.name)), 0
    for part in store.parts:
        parts += [Part(name, end, part.start), part] if part.start > end else [part]
        end = part.stop
    return [*parts, Part(name, end, len(store))] if end < len(store) or not parts else parts


def _metadata(stores: Sequence[Store], for_function: bool) -> dict[str, Any]:
    """How the items were cut need not be true of what a function makes of them."""
    outdated = (KEY, "unsplit", "split_after") if for_function else (KEY,)
    return {key: value for key, value in joined_metadata(stores)[0].items() if key not in outdated}
