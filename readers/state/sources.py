"""A Mix in a state: a cursor for each source, which it keeps when weights, sources or the length change."""

from typing import Annotated, Any, Optional

import msgspec

from ..kinds.mix import Mix
from ..sampling.blend import Blend, Era, Share
from ..sampling.position import Cursor

Positive = Annotated[int, msgspec.Meta(ge=1)]
REMOVED = 2**31  # the `place` of a source that the Mix no longer has


class InnerBlend(msgspec.Struct):
    """A `Share.inner`: the counts of each lap, and the same for those of its sources that are mixes too."""

    counts: list[int]
    inner: list[Optional["InnerBlend"]]

    @classmethod
    def of(cls, blend: Blend | None) -> "InnerBlend | None":
        return cls(blend.cursors(1), [cls.of(share.inner) for share in blend.shares]) if blend else None

    def blend(self) -> Blend:
        inner = [each.blend() if each else None for each in self.inner]
        shares = tuple(Share(n, count, n, inner=inner[n]) for n, count in enumerate(self.counts))
        return Blend(shares, sum(self.counts))


class SavedSource(msgspec.Struct, omit_defaults=True):
    """`fraction` is the share that the Mix gives it, and `weight` the one that the state's epoch is dealt by."""

    identity: dict[str, Any]
    fraction: float
    weight: int
    salt: int
    cursor: int
    name: str | None = None
    inner: InnerBlend | None = None
    place: int = 0  # among the Mix's readers, which pairs sources that are otherwise alike
    eras: list[tuple[Positive, Positive, Positive]] = []
    samples: int | None = None  # in a lap, which fields of other lengths would change

    def share(self, source: int, weight: int) -> Share:
        eras = tuple(Era(*era) for era in self.eras)
        return Share(source, weight, self.salt, 0, self.inner.blend() if self.inner else None, eras)


class SavedBlend(msgspec.Struct):
    """The blend of a state's epoch, with its sources in the order in which it deals."""

    sources: list[SavedSource]
    length: int
    nearest: bool

    @classmethod
    def of(cls, blend: Blend, at: Cursor, mix: Mix, identity: dict[str, Any]) -> "SavedBlend":
        sources = [
            SavedSource(
                identity=identity["sources"][share.source],
                fraction=identity["weights"][share.source],
                weight=share.weight,
                salt=share.salt,
                cursor=cursor,
                name=mix.names[share.source] if mix.names else None,
                inner=InnerBlend.of(share.inner),
                place=share.source,
                eras=[(era.items, era.size, era.laps) for era in share.eras],
                samples=len(mix.readers[share.source]),
            )
            for share, cursor in zip(blend.shares, blend.cursors(at.epoch, at.position), strict=True)
        ]
        return cls(sources, blend.length, blend.nearest)
