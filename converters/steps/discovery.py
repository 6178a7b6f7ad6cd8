"""From the paths that a user gives to the files of one kind, in order."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...format import ShardsetError, UsageError
from ...format.errors import StrPath, os_errors
from ...format.spec.manifest import MANIFEST, is_dataset
from ..names import by_number
from ..source import Source, reading

_LITTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Found:
    source: Source
    files: list[Path]
    others: list[Path]
    """Every other file under the paths, whether a sidecar or unrelated."""


def absolute(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """A link to a file keeps its own name, since the name carries meaning."""
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not given:
        raise UsageError("There is no source: name at least one file or folder.")
    for path in given:
        if not os.path.exists(path):
            raise UsageError("there is no such file or folder.", path)
    return [path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in given]


def find(roots: Sequence[Path], sources: Sequence[Source]) -> Found:
    origins: dict[Path, int] = {}
    for number, root in enumerate(roots):
        with os_errors(root, "read it"):
            for path in _walk(root, set()) if root.is_dir() else [root]:
                if origins.setdefault(path, number) != number:
                    raise UsageError("is given twice, so its items would be too.", path)
    regular = [path for path in origins if path.is_file()]
    for path in regular:
        if path.name == MANIFEST and is_dataset(path.parent):
            raise UsageError("is a shardset dataset already. Name only the files to convert.", path.parent)
    claims = _claims(regular, sources)
    if not claims and len(sources) == 1 and regular == list(roots):
        claims = [(sources[0], regular)]  # The user named both the kind and the files.
    if len(claims) != 1:
        raise _undetected(roots, regular, sources, claims)
    source, files = claims[0]
    others = sorted(origins.keys() - set(files), key=by_number)
    return Found(source, sorted(files, key=lambda path: (origins[path], source.order(path))), others)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, but enters no folder twice: a second way in is yielded like a file, and so reported."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name)):
        if path.name.startswith(".") or path.name in _LITTER:
            continue
        if not path.exists():
            raise ShardsetError(f"is a link to {os.readlink(path)}, which does not exist.", path)
        if path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, seen)
        else:
            yield path


def _claims(files: list[Path], sources: Sequence[Source]) -> list[tuple[Source, list[Path]]]:
    claims = []
    for source in sources:
        claimed = [path for path in files if _is_claimed(source, path)]
        companions = {other for path in claimed for other in source.companions(path)}
        if claimed := [path for path in claimed if path not in companions]:
            claims.append((source, claimed))
            taken = companions.union(claimed)
            files = [path for path in files if path not in taken]
    return claims


def _is_claimed(source: Source, path: Path) -> bool:
    with reading(path):
        return source.claims(path)


def _undetected(
    roots: Sequence[Path], files: list[Path], sources: Sequence[Source], claims: list[tuple[Source, list[Path]]]
) -> ShardsetError:
    holds = "with the other sources, holds" if len(roots) > 1 else "holds"
    if claims:
        kinds = ", ".join(f"{source.kind} ({claimed[0].name})" for source, claimed in claims)
        return UsageError(f"{holds} files of several kinds: {kinds}. Choose one with --from.", roots[0])
    found = f"only {', '.join(path.name for path in files[:5])}{', ...' * (len(files) > 5)}" if files else "no files"
    kinds = ", ".join(source.kind for source in sources)
    hint = " --dtype is only for those; --cast changes a field's type." * (kinds == "raw-tokens")
    return ShardsetError(f"{holds} {found}. Nothing there is of a kind that was looked for: {kinds}.{hint}", roots[0])
