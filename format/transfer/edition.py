"""One version of a dataset, as its manifest gives it, and what would be lost if another took its place."""

from pathlib import Path

from ..errors import Violation, raise_first
from ..spec.manifest import MANIFEST, FieldEntry, Manifest, Shards, parse_manifest
from ..spec.pages import by_checksum
from ..spec.rules import check_manifest, require_safe


class Edition:
    """`text` is kept as it is spelled, so that a copy is the same byte for byte."""

    def __init__(self, root: Path, text: bytes) -> None:
        self.root, self.text = root, text
        self.manifest = parse_manifest(root / MANIFEST, text)
        self.files = self.manifest.files()

    @property
    def has_page_sums(self) -> bool:
        summed = by_checksum(self.manifest.page_sums)
        return all(shard.sha256 in summed for shard in self.manifest.shards())

    def checked(self) -> "Edition":
        """Its paths decide where a copy writes, so all are checked before the first is used."""
        raise_first(check_manifest(self.root, self.manifest))
        for file in self.manifest.listings():
            require_safe(self.root, file.path)
            if (file.size, file.sha256) != (self.files[file.path].size, self.files[file.path].sha256):
                raise Violation("file-checksum", self.root / MANIFEST, f"lists {file.path} with two contents.")
        return self

    def lost_in(self, other: "Edition") -> str | None:
        """Why `other` is not this dataset with more items, fields, attachments or metadata. None if it is."""
        old, new = self.manifest, other.manifest
        if old.items not in (0, *new.additions, new.items):
            return f"it has {old.items:,} items, and the source's {new.items:,} did not grow from those"
        fields = {field.name: field for field in new.fields}
        for field in old.fields:
            if field.name not in fields:
                return f"the source lacks its field {field.name!r}"
            if not _continues(field, fields[field.name], is_longer=new.items > old.items):
                return f"its field {field.name!r} has other values"
        if lost := old.metadata.keys() - new.metadata.keys():
            return f"the source lacks its metadata {min(lost)!r}"
        return _lost_attachment(old, new)


def _continues(old: FieldEntry, new: FieldEntry, is_longer: bool) -> bool:
    """Growing may rebuild the index. Without growth, another index cuts the same values into other items."""
    before, after = _contents(old.values), _contents(new.values)
    return after[: len(before)] == before if is_longer else _meaning(old) == _meaning(new)


def _meaning(field: FieldEntry) -> object:
    return field.kind, field.dtype, field.shape, {role: _contents(shards) for role, _, shards in field.columns()}


def _contents(shards: Shards) -> list[str]:
    return [shard.sha256 for shard in shards if shard.count]


def _lost_attachment(old: Manifest, new: Manifest) -> str | None:
    kept = {file.sha256 for file in new.attachments}
    lost = (f"the source lacks its attachment {file.name!r}" for file in old.attachments if file.sha256 not in kept)
    return next(lost, None)
