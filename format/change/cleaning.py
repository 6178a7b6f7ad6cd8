"""Deletes the files that a dataset once listed, and kept for the readers that were open then."""

import os
import re
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from ..commit.revision import Revision
from ..commit.staging import FOLDERS, RETIRED, delete, read_retired
from ..errors import StrPath, os_errors, require_bool
from ..spec.pages import digest

_STORED_NAME = re.compile(r"[A-Za-z0-9_-]*-([0-9a-f]{16})(\.[A-Za-z0-9]{1,16})?")


class Cleaning(NamedTuple):
    """`deleted` files had `nbytes` in all. `foreign` ones lie among the dataset's, but were never part of it."""

    deleted: list[Path]
    nbytes: int
    foreign: list[Path]


def clean(path: StrPath, *, dry_run: bool = False) -> Cleaning:
    """Delete the files that no longer belong to a dataset. Readers that were opened before its last change may fail.

    Other people's files stay, and so does the work of an interrupted conversion. While a job runs, this is refused.
    """
    require_bool("dry_run", dry_run)
    with Revision(path) as revision, os_errors(path, "clean it"):
        root, listed, retired = revision.root, revision.store.manifest.files(), set(read_retired(revision.root))
        in_use = {os.path.realpath(root / name) for name in listed}  # one may be a link to a file that is not listed
        unlisted = [name for name in _files_of(root) if name not in listed]
        outdated = [name for name in unlisted if name in retired or _is_named_by_content(root / name)]
        outdated = [name for name in outdated if os.path.realpath(root / name) not in in_use]
        size, foreign = sum((root / name).lstat().st_size for name in outdated), sorted({*unlisted} - {*outdated})
        if not dry_run:
            delete(root, outdated)
            (root / RETIRED).unlink(missing_ok=True)
        return Cleaning([root / name for name in outdated], size, [root / name for name in foreign])


def _files_of(root: Path) -> list[str]:
    found = (Path(folder, name) for top in FOLDERS for folder, _, names in os.walk(root / top) for name in names)
    return sorted(path.relative_to(root).as_posix() for path in found)


def _is_named_by_content(path: Path) -> bool:
    """Such a file is shardset's, even if a tool that keeps no list of retired files has left it."""
    named = _STORED_NAME.fullmatch(path.name)
    if named is None or path.is_symlink() or not path.is_file():
        return False
    with FileIO(path) as file:
        return digest(file)[0].startswith(named[1])
