"""Copies a dataset: first the files that its manifest lists, each checked, and then the manifest."""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from ..commit.staging import stored_name
from ..errors import ShardsetError, StrPath, UsageError, require_bool
from ..remote.services import StorageOptions
from ..spec.manifest import Listed, encode_manifest
from ..urls import as_path, is_url
from .destinations import BucketDestination, Destination, FolderDestination
from .edition import Edition
from .origins import BucketOrigin, FolderOrigin
from .traffic import Traffic

_UNCHECKED = (
    "lacks page sums, so reads from the bucket will not be checked. "
    "Run `shardset upgrade` on it in a folder, and copy it again, which sends only the sums."
)
_log = logging.getLogger("shardset")


class Copied(NamedTuple):
    """Counts of files, and their bytes. Skipped ones were there already. Outdated ones stay for open readers.

    `renamed` gives the new path of each file whose own was taken by other content.
    """

    sent: int
    sent_bytes: int
    skipped: int
    skipped_bytes: int
    outdated: int
    outdated_bytes: int
    renamed: dict[str, str]


class _Arrival(NamedTuple):
    file: Listed
    path: str
    was_sent: bool


def copy(
    source: StrPath,
    dest: StrPath,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions | None = None,
    source_options: StorageOptions | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Copied:
    """Copy a dataset from a folder or URL to a folder or bucket. Run again, it sends only what is still lacking.

    A dataset at `dest` is replaced if `source` has all its data, as after an append, or else with `overwrite`.
    `storage_options` serve both URLs, unless the source has `source_options`. `progress` is told how many bytes are
    done, and of how many.
    """
    require_bool("overwrite", overwrite)
    source_options = storage_options if source_options is None else source_options
    _require_apart(source, dest, source_options == storage_options)
    origin = BucketOrigin(source, source_options) if is_url(source) else FolderOrigin(source)
    new = origin.edition()
    with closing(_destination(dest, storage_options, new)) as place:
        if place.old and not overwrite:
            _require_no_loss(place.old, new)
        if is_url(dest) and not new.has_page_sums:
            _log.warning("%s: %s", new.root, _UNCHECKED)
        traffic = Traffic(origin, progress)
        arrivals = traffic.run(lambda file: _bring(file, place, traffic), list(new.files.values()))
        renamed = {each.file.path: each.path for each in arrivals if each.path != each.file.path}
        place.publish(_with_paths(new, renamed) if renamed else new)
        return _report(arrivals, place, renamed)


def _destination(dest: StrPath, options: StorageOptions | None, new: Edition) -> Destination:
    if not is_url(dest):
        return FolderDestination(dest)
    return BucketDestination(dest, options, len(new.text) + sum(file.size for file in new.files.values()))


def _require_apart(source: StrPath, dest: StrPath, same_service: bool) -> None:
    outer, inner = (as_path(path) if is_url(path) else as_path(path).resolve() for path in (source, dest))
    if inner.is_relative_to(outer) and (same_service or not is_url(dest)):
        raise UsageError(f"is the source, {as_path(source)}, or lies inside it. Choose another destination.", dest)


def _require_no_loss(old: Edition, new: Edition) -> None:
    if loss := old.lost_in(new):
        advice = "Choose another destination, or pass --overwrite (overwrite=True) to replace it."
        raise ShardsetError(f"holds another dataset than {new.root}: {loss}. {advice}", old.root)


def _bring(file: Listed, place: Destination, traffic: Traffic) -> _Arrival:
    """No path that a reader or a rival copy may rely on is ever given other content."""
    listed = place.old.files if place.old else {}
    for path in sorted([file.path, _spare_path(file)], key=lambda path: path not in listed):
        if path in listed and listed[path].sha256 != file.sha256:
            continue
        if place.holds(path, file):
            return _Arrival(file, path, was_sent=False)
        if path in listed or file.sha256[:16] in path or place.claim(path, file):
            traffic.send(file, place, path)
            return _Arrival(file, path, was_sent=True)
    raise ShardsetError(f"lists other content as {path}. Choose another destination.", place.root)


def _spare_path(file: Listed) -> str:
    """Other writers may number their files, so that two datasets use one path. This one is named by its content."""
    path = PurePosixPath(file.path)
    return stored_name(path.parts[0], path.stem, file.sha256, path.suffix)


def _with_paths(edition: Edition, renamed: dict[str, str]) -> Edition:
    """As plain data, which keeps the keys that this release doesn't know."""
    document = msgspec.json.decode(edition.text)
    fields = zip(document["fields"], edition.manifest.fields, strict=True)
    shards = [shard for plain, field in fields for role, _, _ in field.columns() for shard in plain[role]]
    for file in (*shards, *document.get("attachments", []), *(sums["file"] for sums in document.get("page_sums", []))):
        file["path"] = renamed.get(file["path"], file["path"])
    return Edition(edition.root, encode_manifest(document, edition.root))


def _report(arrivals: list[_Arrival], place: Destination, renamed: dict[str, str]) -> Copied:
    sent, skipped = ([each.file.size for each in arrivals if each.was_sent is which] for which in (True, False))
    paths = {each.path for each in arrivals}
    outdated = [file.size for path, file in place.old.files.items() if path not in paths] if place.old else []
    return Copied(len(sent), sum(sent), len(skipped), sum(skipped), len(outdated), sum(outdated), renamed)
