"""The options that change what is stored. A dataset records them, so that `verify` can repeat them."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from ..format import UsageError
from ..format.dtypes import as_dtype
from ..format.errors import listed, suggest
from .batch import Batch, Item, common_count


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """`fields`, `cast` and the keys of `rename` use the names that the source gives."""

    fields: tuple[str, ...] | None = None
    rename: dict[str, str] = {}
    cast: dict[str, str] = {}
    split_after: int | None = None
    dtype: str | None = None

    @classmethod
    def of(
        cls, fields: Any, rename: Mapping[str, str], cast: Mapping[str, Any], split_after: int | None, dtype: Any
    ) -> "Options":
        """From what a user passes, in which `fields` and `cast` may also use the new names."""
        old = {new: name for name, new in rename.items()}
        if len(old) < len(rename) or "" in old:
            raise UsageError(f"--rename needs a name of its own for each field, not {dict(rename)}.")
        if fields is not None:
            fields = tuple(sorted({name if name in rename else old.get(name, name) for name in listed(fields)}))
            if not fields:
                raise UsageError("--fields needs at least one name.")
        cast = {name if name in rename else old.get(name, name): spec for name, spec in cast.items()}
        return cls(
            fields,
            dict(sorted(rename.items())),
            {name: "json" if cast[name] == "json" else as_dtype(cast[name]).name for name in sorted(cast)},
            None if split_after is None else int(split_after),
            None if dtype is None else as_dtype(dtype).name,
        )

    @property
    def as_json(self) -> frozenset[str]:
        return frozenset(name for name, dtype in self.cast.items() if dtype == "json")

    def before_function(self) -> "Options":
        """How sources are read where a function comes between them and the options."""
        return Options(cast=dict.fromkeys(sorted(self.as_json), "json"), dtype=self.dtype)

    def keeps(self, name: str) -> bool:
        return self.fields is None or name in self.fields or any(each in self.fields for each in parents_of(name))

    def stored_name(self, name: str) -> str:
        """A key may be empty, as that of a table's index often is, but a field's name may not."""
        return self.rename.get(name, name or "unnamed")

    def declared(self) -> dict[str, str]:
        """The casts, by the names that are stored."""
        return {self.stored_name(name): dtype for name, dtype in self.cast.items() if self.keeps(name)}

    def keeps_some_of(self, name: str) -> bool:
        """Whether it keeps the value of this name, or a field inside it."""
        return self.keeps(name) or any(field.startswith((f"{name}/", f"{name}@")) for field in self.fields or ())

    def apply(self, item: Item) -> Item:
        """The item with the fields and names that are stored."""
        if self.fields is None and not self.rename and "" not in item:
            return item
        kept = [name for name in item if self.keeps(name)]
        names = list(map(self.stored_name, kept))
        if len(set(names)) < len(names):
            raise UsageError(f"--rename would give two fields the name {max(names, key=names.count)!r}.")
        return {new: item[name] for name, new in zip(kept, names, strict=True)}

    def apply_to_batch(self, batch: Batch) -> tuple[Batch, int]:
        """The same for a batch, and its number of items."""
        counts = batch.counts()
        kept = {name: count for name, count in counts.items() if self.keeps(name)} or counts
        return Batch(self.apply(batch.values), self.apply(batch.lengths)), common_count(kept)

    def check_names(self, found: Collection[str]) -> None:
        """Refuses an option about a field that the sources don't have."""
        records = {parent for name in found for parent in parents_of(name)}
        fields = [name for name in self.fields or () if name not in records]
        for option, names in (("--fields", fields), ("--rename", self.rename), ("--cast", self.cast)):
            for name in names:
                if name not in found:
                    raise UsageError(f"{option}: the sources have no field {name!r}.{suggest(name, found)}")
        self.apply(dict.fromkeys(found))


def parents_of(name: str) -> Iterator[str]:
    """The records that the field `a/b/c` lies in: `a` and `a/b`."""
    while name := name.rpartition("/")[0]:
        yield name
