"""The rules on page sums."""

import copy
from array import array
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import Violation
from ..read.files import Readable
from ..spec.manifest import Attachment, Manifest, Shard
from ..spec.pages import PAGE, SUM_BYTES, first_sum


class Summed(NamedTuple):
    """A file that has a shard's sums, from its element `first` on."""

    file: Readable
    first: int


def sums_by_checksum(
    root: Path, manifest: Manifest, unusable: Container[Shard | Attachment], open_file: Callable[[Shard], Readable]
) -> tuple[dict[str, list[Summed]], list[Violation]]:
    """Where the sums for each SHA-256 are, and the entries that say so wrongly."""
    shards = {shard.sha256: shard for shard in manifest.shards() if shard not in unusable}
    places, misplaced = dict[str, list[Summed]](), []
    for entry in (entry for entry in manifest.page_sums if entry.file not in unusable):
        file = open_file(entry.file)
        for shard in (shards[sha256] for sha256 in entry.starts if sha256 in shards):
            try:
                places.setdefault(shard.sha256, []).append(Summed(file, first_sum(root, entry, shard)))
            except Violation as violation:
                misplaced.append(copy.copy(violation))
    return places, misplaced


def check_sums(path: str, right: "array[int]", places: Iterable[Summed]) -> Iterator[Violation]:
    """For a shard that has its SHA-256, so that any fault is in the sums."""
    for file, first in places:
        start = file.start + first * SUM_BYTES
        stored = array("I", file.read(start, start + len(right) * SUM_BYTES).tobytes())
        if stored != right:
            page = int(np.not_equal(stored, right).argmax())
            found = f"has {stored[page]:#010x} at element {first + page:,}, but the page at byte {page * PAGE:,} of "
            found += f"{path} has the CRC-32 {right[page]:#010x}. Remove page_sums from the manifest, and upgrade."
            yield Violation("sums-match", file.path, found)
