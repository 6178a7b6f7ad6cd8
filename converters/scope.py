"""The paths that a user gave, and the files under them that the user set aside or asked to keep."""

import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Scope:
    """A glob matches a file's path below its source, the end of that path, or any folder on the way."""

    roots: Sequence[Path]
    ignore: Sequence[str] = ()
    attach: Sequence[str] = ()

    @cached_property
    def folders(self) -> set[Path]:
        return {root for root in self.roots if root.is_dir()}

    @cached_property
    def listed(self) -> set[Path]:
        """The files that the user named one by one."""
        return set(self.roots) - self.folders

    def below(self, path: Path) -> Path:
        """The path as seen from the source folder that holds it, or else its name."""
        return Path(*self._names_below(path))

    def ignores(self, path: Path) -> bool:
        return any(self.matches(glob, path) for glob in self.ignore)

    def attaches(self, path: Path) -> bool:
        """As in a shell, a wildcard alone doesn't reach hidden files, which is where secrets are kept."""
        globs = [glob for glob in self.attach if "/." in f"/{glob.removeprefix('./')}" or not self.is_hidden(path)]
        return any(self.matches(glob, path) for glob in globs) and not self.ignores(path)

    def is_hidden(self, path: Path) -> bool:
        return path not in self.listed and any(name.startswith(".") for name in self._names_below(path))

    def matches(self, glob: str, path: Path) -> bool:
        names, glob = self._names_below(path), glob.removeprefix("./").removeprefix("**/").rstrip("/")
        runs = ["/".join(names[start:stop]) for stop in range(len(names) + 1) for start in range(stop)]
        # A user may also start from the source's own folder, or from further up.
        if glob.count("/") >= len(names):
            runs.append(path.as_posix() if Path(glob).is_absolute() else "/".join(path.parts[-1 - glob.count("/") :]))
        return any(run == glob or fnmatch.fnmatchcase(run, glob) for run in runs)

    def _names_below(self, path: Path) -> tuple[str, ...]:
        names = path.parts
        depth = next((depth for depth in reversed(range(len(names))) if names[:depth] in self._folder_names), -1)
        return names[depth:]

    @cached_property
    def _folder_names(self) -> set[tuple[str, ...]]:
        return {folder.parts for folder in self.folders}


def globs(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(map(str, given))
