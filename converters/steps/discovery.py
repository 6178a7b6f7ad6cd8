"""From the paths that a user gives to the files of one kind, in order."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...format import ShardsetError, UsageError
from ...format.errors import StrPath, os_errors
from ...format.spec.manifest import MANIFEST, is_dataset
from ..names import by_number, some_of
from ..scope import Scope
from ..source import Source, reading

# What operating systems, Python and Hadoop leave in folders, and which says nothing of its own.
_LITTER = re.compile(
    r"\.DS_Store|\._.*|__MACOSX|\.Spotlight-V100|\.fseventsd|\.localized|\.directory|Thumbs\.db|[dD]esktop\.ini"
    r"|__pycache__|_SUCCESS|\..*\.crc",
    re.DOTALL,
)
# These often lie beside other data, as its statistics or its list of files. They yield to a larger kind.
_OFTEN_BESIDE = re.compile(r".*\.(npz|jsonl?|ndjson)(\.\w+)?", re.DOTALL)
Claim = tuple[Source, list[Path]]


@dataclass(frozen=True)
class Found:
    source: Source
    scope: Scope
    files: list[Path]
    others: list[Path]
    """Every other file under the paths that the user did not set aside, whether a sidecar, hidden or unrelated."""
    ignored: list[Path]

    def without(self, unwanted: Callable[[Path], bool]) -> "Found":
        """Takes files from those that are converted, unless that would leave none."""
        files = [path for path in self.files if not unwanted(path)] or self.files
        return replace(self, files=files, others=self.others + sorted(set(self.files) - set(files)))


def absolute(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """A link to a file keeps its own name, since the name carries meaning."""
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not given:
        raise UsageError("There is no source: name at least one file or folder.")
    for path in given:
        if not os.path.exists(path):
            raise UsageError("there is no such file or folder.", path)
    return [path.resolve() if path.is_dir() else path.parent.resolve() / path.name for path in given]


def find(scope: Scope, sources: Sequence[Source], named: bool) -> Found:
    """If the user `named` the kind, the last of the `sources` takes listed files whatever they are called."""
    origins = _origins(scope)
    ignored = {path for path in origins if scope.ignores(path)}
    visible = [path for path in origins if path.is_file() and path not in ignored and not scope.is_hidden(path)]
    for path in visible:
        if path.name == MANIFEST and is_dataset(path.parent):
            raise UsageError("is a shardset dataset already. Name only the files to convert.", path.parent)
    source, files = _of_one_kind(scope, visible, sources, takes_any=named and not scope.folders)
    others = sorted(origins.keys() - ignored - set(files), key=by_number)
    files.sort(key=lambda path: (origins[path], source.order(path)))
    return Found(source, scope, files, others, sorted(ignored, key=by_number))


def _origins(scope: Scope) -> dict[Path, int]:
    """Every path under the sources, with the number of the one that holds it."""
    origins: dict[Path, int] = {}
    for number, root in enumerate(scope.roots):
        with os_errors(root, "read it"):
            for path in _walk(root, scope, set()) if root.is_dir() else [root]:
                if origins.setdefault(path, number) != number:
                    raise UsageError("is given twice, so its items would be too.", path)
    return origins


def _of_one_kind(scope: Scope, visible: list[Path], sources: Sequence[Source], takes_any: bool) -> Claim:
    unattached = [path for path in visible if not scope.attaches(path)]
    claims = _claims(unattached, sources) or _claims(visible, sources)  # --attach '*' means all the rest.
    if not claims:
        rest = [path for path in unattached if takes_any or path.name.endswith(sources[-1].last_suffixes)]
        claims = [(sources[-1], rest)] if rest else []
    claims = _without_bystanders(claims) if len(claims) > 1 else claims
    if len(claims) != 1:
        raise _undetected(scope.roots, visible, sources, claims)
    return claims[0]


def _walk(folder: Path, scope: Scope, seen: set[Path]) -> Iterator[Path]:
    """Follows links, but enters no folder twice: a second way in is yielded like a file, and so reported."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name)):
        if _LITTER.fullmatch(path.name):
            continue
        if scope.ignores(path) or (path.is_symlink() and scope.is_hidden(path)):
            yield path
        elif not path.exists():
            raise ShardsetError(f"is a link to {os.readlink(path)}, which does not exist.", path)
        elif path.is_dir() and path.resolve() not in seen:
            yield from _walk(path, scope, seen.copy() if path.name.startswith(".") else seen)  # Data may link there.
        else:
            yield path


def _claims(files: list[Path], sources: Sequence[Source]) -> list[Claim]:
    claims = []
    for source in sources:
        claimed = [path for path in files if _is_claimed(source, path)]
        companions = {other for path in claimed for other in source.companions(path)}
        if claimed := [path for path in claimed if path not in companions]:
            claims.append((source, claimed))
            taken = companions.union(claimed)
            files = [path for path in files if path not in taken]
    return claims


def _without_bystanders(claims: list[Claim]) -> list[Claim]:
    sizes = [sum(path.stat().st_size for path in files) for _, files in claims]
    main = [claim for claim in claims if not all(_OFTEN_BESIDE.fullmatch(path.name) for path in claim[1])]
    return main if claims[sizes.index(max(sizes))] in main else claims


def _is_claimed(source: Source, path: Path) -> bool:
    with reading(path):
        return source.claims(path)


def _undetected(
    roots: Sequence[Path], files: list[Path], sources: Sequence[Source], claims: list[Claim]
) -> ShardsetError:
    holds = "with the other sources, holds" if len(roots) > 1 else "holds"
    if claims:
        kinds = ", ".join(f"{source.kind} ({claimed[0].name})" for source, claimed in claims)
        return UsageError(
            f"{holds} files of several kinds: {kinds}. Choose one with --from, or use --ignore.", roots[0]
        )
    found = f"only {some_of([path.name for path in files], 5)}" if files else "no files"
    kinds = ", ".join(source.kind for source in sources)
    hint = " --dtype is only for those; --cast changes a field's type." * kinds.endswith("raw-tokens")
    hint += " To read files whatever they are called, list them, and name their kind with --from." * bool(files)
    return ShardsetError(f"{holds} {found}. Nothing there is of a kind that was looked for: {kinds}.{hint}", roots[0])
