"""Words the error for a page that does not have its sum: which file is at fault, and which items it spoils."""

import bisect
import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..errors import ShardsetError, Violation
from ..spec.pages import SUMS_REMEDY
from .files import Readable

if TYPE_CHECKING:
    from .column import Column

_NAMED = 5
_BLOCK = 2**20


class ColumnUse(NamedTuple):
    """What a column is to a field. Each item has `step` of its elements, unless `offsets` counts rows of that many."""

    field: str
    role: str
    items: int
    step: int
    offsets: "Column | None"

    def item_at(self, element: int) -> int:
        unit, offsets = element // self.step, self.offsets
        if offsets is None:
            return min(unit, self.items - 1)
        return bisect.bisect_right(range(self.items), unit, key=lambda item: offsets.borrow(item, item + 1).item()) - 1

    def items_in(self, elements: range) -> tuple[int, int]:
        """The first and the last. An offset also ends the item before its own."""
        return self.item_at(max(0, elements[0] - (self.role == "offsets"))), self.item_at(elements[-1])


def page_error(
    file: Readable, sums: Readable, page: range, elements: range, wanted: int, uses: Sequence[ColumnUse]
) -> Violation:
    """`page` is bytes of `file`. They hold some `elements` of a column, of which a read `wanted` one."""
    uses = sorted(uses, key=lambda use: use.role == "values")  # or wording an error in an index could need that index
    item, spoiled = _spoiled(elements, wanted, uses)
    field, where = uses[0].field if uses else None, f"bytes {page.start:,} to {page.stop:,}"
    if not _has_its_checksum(sums):
        found = f"is damaged, so it can't vouch for {where} of {file.entry.path}. {spoiled}{SUMS_REMEDY}"
        return Violation("file-checksum", sums.path, found, item=item, field=field)
    found = f"is damaged: {where} don't have their CRC-32. {spoiled}"
    found += "Copy the file again. `shardset validate` finds all such files; Store(path, check=False) reads them as is."
    return Violation("sums-match", file.path, found, item=item, field=field)


def _spoiled(elements: range, wanted: int, uses: Sequence[ColumnUse]) -> tuple[int | None, str]:
    """The item that was being read, and a sentence about all that are affected."""
    if not uses or not uses[0].items:
        return None, ""
    use, names = uses[0], list(dict.fromkeys(repr(use.field) for use in uses if use.role == uses[0].role))
    fields = f"field{'s' * (len(names) > 1)} {', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)}"
    try:
        item, (first, last) = use.item_at(wanted), use.items_in(elements)
    except ShardsetError:
        return None, f"They hold {use.role} of {fields}, whose offsets are damaged too. "
    items = f"item {item:,}" if first == last else f"items {first:,} to {last:,}, and this read needs item {item:,}"
    return item, f"For {fields}, they hold the {use.role} of {items}. "


def _has_its_checksum(file: Readable) -> bool:
    sha256, size = hashlib.sha256(), file.entry.size
    for start in range(0, size, _BLOCK):
        sha256.update(file.read(start, min(size, start + _BLOCK)).data)
    return sha256.hexdigest() == file.entry.sha256
