"""Which files form a dataset, and what it is called."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from ...format import ShardsetError, UsageError
from ...format.errors import suggest
from ..names import by_number, roles_in, without_counters
from ..source import Source
from .discovery import Found

Roles = tuple[str, ...]


def datasets_in(found: Found, join_listed: bool) -> dict[str, list[Path]]:
    """Each dataset's files, by a name that can serve as a folder's."""
    groups: dict[Path, list[Path]] = {}
    for path in found.files:
        groups.setdefault(found.source.dataset(path), []).append(path)
    keys, named = sorted(groups, key=by_number), dict[str, list[Path]]()
    if join_listed and not found.scope.folders:
        return {keys[0].name if len(keys) == 1 and keys[0].name else "data": found.files}
    shared = len(Path(os.path.commonpath(keys)).parts)
    for key in keys:
        for roles, files in _by_roles(found.source, groups[key]).items():
            name = "-".join([*roles, *key.parts[shared:]]) or key.name or "data"
            if name in named or name.startswith("."):
                raise ShardsetError(f"its dataset can't be called {name!r}. Convert it on its own.", files[0])
            named[name] = files
    return named


def selected(datasets: dict[str, list[Path]], select: str | None) -> list[str]:
    if select is not None and select not in datasets:
        raise UsageError(f"--select: the sources hold no dataset {select!r}.{suggest(select, datasets)}")
    return list(datasets) if select is None else [select]


def _by_roles(source: Source, files: Sequence[Path]) -> dict[Roles, list[Path]]:
    """Parts the splits, layers and copies among files that would otherwise be joined, by what tells them apart."""
    in_names = [roles_in(source.label(path)) for path in files]
    if source.free_names and not all(in_names):
        in_names = [[] for _ in files]
    shared = len(Path(os.path.commonpath({path.parent for path in files})).parts)
    folders = _without_columns([path.parent.parts[shared:] for path in files])
    roles = [(*_folder_roles(names), *own) for names, own in zip(folders, in_names, strict=True)]
    common = set(roles[0]).intersection(*roles)
    groups: dict[Roles, list[Path]] = {}
    for path, own in zip(files, roles, strict=True):
        distinct = list(own)
        for role in common:
            distinct.remove(role)
        groups.setdefault(tuple(dict.fromkeys(distinct)), []).append(path)
    return {own: groups[own] for own in sorted(groups, key=lambda own: by_number(Path(*own)))}


def _without_columns(folders: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Beside `group=control`, the folder `group=test` holds a column's value, and is no split."""
    pairs = {name.partition("=") for names in folders for name in names if "=" in name}
    columns = {key for key, _, value in pairs if "split" not in key.lower() and not roles_in(f"{key}={value}")}
    return [
        tuple(name for name in names if "=" not in name or name.partition("=")[0] not in columns) for names in folders
    ]


@functools.lru_cache(maxsize=256)
def _folder_roles(names: tuple[str, ...]) -> Roles:
    """The whole name counts, since `train-clean` and `train-other` are two splits."""
    return tuple(without_counters(name) for name in names if roles_in(name))
