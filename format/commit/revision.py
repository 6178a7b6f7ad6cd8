"""The right to change a dataset in place. No file that it has listed is touched, so its readers outlive the commit."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..errors import ShardsetError, StrPath, os_errors, raise_first
from ..read.store import Store
from ..spec.manifest import MANIFEST, Manifest, PageSums, encode_manifest, read_manifest
from ..spec.rules import check_manifest
from .history import history_after
from .staging import Stage, require_folder
from .sums import sums_for
from .unknown_keys import Homes, with_own_keys


class Revision(Stage):
    """Keeps other jobs out until it is closed, and commits once. `store` is the dataset as it was under the lock."""

    store: Store

    def __init__(self, root: StrPath) -> None:
        super().__init__(root, overwrite=True)

    def revise(self, manifest: Manifest, sources: Sequence[Store] = (), homes: Homes | None = None) -> None:
        """Commit the dataset's next manifest, and see to its page sums. Linked shards are from `sources`.

        `homes` may be left out if no field is renamed or replaced.
        """
        homes = {name: (self.store, name) for name in self.store.fields} if homes is None else homes
        with os_errors(self.root, "change the dataset"):
            old_text = (self.root / MANIFEST).read_bytes()
            # Carrying unknown keys takes many times as long as showing that there are none.
            is_own = all(home is self.store for home, _ in homes.values())
            is_plain = is_own and old_text == encode_manifest(self.store.manifest, self.root)
            if not is_plain:
                require_current([self.store], self.root)
            sums, history = self._page_sums(manifest, sources), history_after(self.store, manifest, homes)
            manifest = msgspec.structs.replace(manifest, page_sums=sums, history=history)
            raise_first(check_manifest(self.root, manifest))
            document = manifest if is_plain else with_own_keys(manifest, homes, self.store)
            if (text := encode_manifest(document, self.root)) != old_text:
                self._commit_beside(manifest, text)

    def _check_place(self) -> None:
        if not (self.root / MANIFEST).exists():
            read_manifest(self.root)  # which says what is there instead
        require_own_folder(self.root)

    def _take_place(self) -> None:
        self.store = Store(self.root)

    def _page_sums(self, manifest: Manifest, sources: Sequence[Store]) -> tuple[PageSums, ...]:
        """Old shards that have none stay so: summing them would take time for the old data."""
        old = {shard.sha256 for shard in self.store.manifest.shards()}
        shards = {shard.sha256: shard for shard in manifest.shards()}
        kept = [entry for entry in self.store.manifest.page_sums if not shards.keys().isdisjoint(entry.starts)]
        return *kept, *sums_for(self, [shard for sha256, shard in shards.items() if sha256 not in old], sources)

    def _commit_beside(self, manifest: Manifest, text: bytes) -> None:
        old, new = self.store.manifest.files(), manifest.files()
        self._retire(old.keys() - new.keys())
        self._install(text, [path for path in new if path not in old])
        self._journal.unlink()  # nothing is left over


def require_own_folder(root: Path) -> None:
    """In a download cache, the shards may be links only for as long as the manifest is one."""
    if (root / MANIFEST).is_symlink():
        raise ShardsetError(
            f"its {MANIFEST} is a link, as in a download cache, so it can't be changed in place. "
            "`shardset merge DEST -o NEW` makes a dataset of your own from it.",
            root,
        )


def require_current(stores: Sequence[Store], root: Path) -> None:
    """Refuse to write at `root` from a Store that shows it as it no longer is."""
    for store in stores:
        require_folder(store.path)
        if store.path == root.resolve() and read_manifest(root) != store.manifest:
            raise ShardsetError(
                "has changed since this Store of it was opened, and writing over it would undo that change. "
                "Pass its path instead of the Store, or run the job again.",
                root,
            )
