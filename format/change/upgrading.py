"""Adds page sums to a dataset in place. Nothing else changes, so open readers, saved states and `verify` still hold."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from ..commit.revision import require_own_folder
from ..commit.staging import Stage
from ..commit.sums import sum_files, write_sums
from ..errors import StrPath, Violation, os_errors
from ..read.store import Store
from ..spec.header import data_start, open_listed
from ..spec.manifest import MANIFEST, Attachment, Manifest, PageSums, Shard
from ..spec.pages import by_checksum, digest, first_sum


def upgrade(path: StrPath, *, progress: Callable[[int, int], object] = lambda done, total: None) -> int:
    """Give page sums to the shards that have none, or whose sums are damaged. Returns the number of those shards.

    Each is first checked against its SHA-256; if one fails, nothing changes. `progress` is told how many bytes are
    done, and of how many.
    """
    require_own_folder(Store(path).path)
    with Stage(path, overwrite=True) as stage, os_errors(path, "upgrade it"):
        manifest = Store(path).manifest  # as it is under the lock
        shards = {shard.sha256: shard for shard in manifest.shards()}
        kept = [entry for entry in manifest.page_sums if _is_sound(stage.root, entry, shards)]
        served = by_checksum(kept)
        lacking = list(dict.fromkeys(shard for shard in manifest.shards() if shard.sha256 not in served))
        if lacking or len(kept) < len(manifest.page_sums):
            files: list[Shard | Attachment] = [*lacking, *manifest.attachments]
            sum_files(stage, [(stage.root, file) for file in files], progress)
            _commit(stage, msgspec.structs.replace(manifest, page_sums=(*kept, *write_sums(stage, lacking))))
        return len(lacking)


def _is_sound(root: Path, entry: PageSums, shards: dict[str, Shard]) -> bool:
    try:
        for sha256 in entry.starts.keys() & shards.keys():
            first_sum(root, entry, shards[sha256])
        with open_listed(root, entry.file) as file:
            data_start(file, entry.file)
            return digest(file)[0] == entry.file.sha256
    except Violation:
        return False


def _commit(stage: Stage, manifest: Manifest) -> None:
    """Every other key stays as it is spelled, whoever wrote it."""
    document = msgspec.json.decode((stage.root / MANIFEST).read_bytes(), type=dict[str, msgspec.Raw])
    stage.commit(manifest, {**document, "page_sums": manifest.page_sums})
