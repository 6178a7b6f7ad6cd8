"""Where each file under the sources goes: into a dataset, aside at the user's word, or nowhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...format import UsageError
from ..names import by_number
from .discovery import Found
from .planning import Inventory, inventory_of, own_attachments, with_attachments

_APART = (
    "The files form several datasets, by their names and folders. To join some in one, list those files "
    "instead of their folder, or use `shardset merge` on the results. "
    "If each file is one item, pass --from array-files."
)


@dataclass(frozen=True)
class Allotment:
    """`skipped` are the files that are in no dataset, chosen or `unselected`."""

    found: Found
    inventories: list[Inventory]
    unselected: list[str]
    skipped: list[Path]

    def check_attached(self) -> None:
        scope = self.found.scope
        for glob in scope.attach:
            if not any(scope.matches(glob, path) for path in self.inventories[0].attachments.values()):
                raise UsageError(f"--attach: no file under the sources that is not converted matches {glob!r}.")


def allot(found: Found, available: Mapping[str, Sequence[Path]], chosen: Sequence[str]) -> Allotment:
    inventories = [inventory_of(found, name, available[name]) for name in chosen]
    wanted = set(chosen)
    unselected = [name for name in available if name not in wanted]
    placed = {path for inventory in inventories for each in inventory.inputs for path in each.stamp}
    for files in map(available.__getitem__, unselected):
        source = found.source
        placed.update(
            files, own_attachments(found, files), *map(source.companions, files), *map(source.sidecars, files)
        )
    rest = sorted({*found.files, *found.others} - placed, key=by_number)
    asked = [path for path in rest if found.scope.attaches(path) and path.is_file()]
    inventories = [with_attachments(inventory, found, asked) for inventory in inventories]
    if len(inventories) > 1:
        inventories = [replace(inventory, notes=[*inventory.notes, _APART]) for inventory in inventories]
    attached = {path for inventory in inventories for path in inventory.attachments.values()}
    return Allotment(found, inventories, unselected, [path for path in rest if path not in attached])
