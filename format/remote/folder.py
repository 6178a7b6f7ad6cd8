"""RemoteFolder: a dataset under a URL, with its manifest, and the settings that its files are read with."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import StrPath, Violation
from ..spec.manifest import MANIFEST, MAX_MANIFEST_BYTES, Listed, Manifest, parse_manifest
from ..spec.pages import BadPage
from .bucket import Bucket, Reply, reply_of
from .cache import Cache
from .failures import Garbled, NoRanges, NoSuchObject, RemoteError
from .pending import REQUESTS, Pending
from .services import StorageOptions

T = TypeVar("T")

REPEATS = 10
_NOT_OF_BYTES = ("file-present", "file-size", "manifest-file")
GARBLED = "differs each time that it is read. Check the network, and any proxy."
REPLACED = "The dataset was replaced after it was opened. Open it again."


class RemoteFolder:
    """`remembered` is where its files keep recent small reads. If it `is_forgiving`, bad pages are handed out."""

    def __init__(self, url: StrPath, options: StorageOptions | None, cache: Cache | None) -> None:
        self.bucket, self.cache, self.is_forgiving = Bucket(url, options), cache, False
        self.root, self.has_ranges = self.bucket.url, True
        self.remembered: OrderedDict[tuple[str, int], Any] = OrderedDict()
        self._seen: tuple[str | None, dict[str, Listed] | None] = None, None  # a manifest's tag, and any new listing

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"remembered": OrderedDict()}

    def submit(self, call: Callable[[], T], size: int = 0) -> Pending[T]:
        return REQUESTS.submit(self.bucket, call, size)

    def persist(self, call: Callable[[], T], repeats: int = REPEATS) -> T:
        """Bytes can go wrong on their way, so they are fetched again before they count as damaged."""
        for _ in range(repeats):
            try:
                return call()
            except (BadPage, Garbled, Violation) as error:
                if isinstance(error, Violation) and error.rule in _NOT_OF_BYTES:
                    raise
        return call()

    def read_manifest(self, strict: bool = False) -> Manifest:
        return self.from_manifest(lambda text: parse_manifest(self.root / MANIFEST, text, strict))

    def from_manifest(self, parse: Callable[[bytes], T]) -> T:
        try:
            return self.persist(lambda: parse(self._text()))
        except NoSuchObject:
            found = f"is not a dataset: it has no {MANIFEST}. Check the URL. If a copy was cut short, run it again."
            raise Violation("manifest-present", self.root, found) from None

    def require_listed(self, entry: Listed) -> None:
        """That the manifest, as it is now, still has a file with this name and content."""
        tag = self.bucket.get(MANIFEST, {"head": True}, lambda result: result.meta["e_tag"])
        seen, files = self._seen
        if tag is None or tag != seen:
            text = self.persist(lambda: self._agreed(self._whole(), self._whole().data))
            self._seen = tag, (files := parse_manifest(self.root / MANIFEST, text).files())
        if files is not None and files.get(entry.path) != entry:
            raise RemoteError(f"has changed. {REPLACED}", self.root / entry.path)

    def _text(self) -> bytes:
        """No checksum covers the manifest, so two copies must agree. One also shows if the server sends ranges."""
        whole, rest = self.submit(self._whole), self.submit(self._rest)
        reply = whole.result()
        self._seen = reply.tag, None
        return self._agreed(reply, rest.result()) if reply.size > 1 else bytes(reply.data)

    def _agreed(self, reply: Reply, end: memoryview) -> bytes:
        text = bytes(reply.data)
        if len(end) < len(text) - 1 or not text.endswith(end):
            raise Garbled(GARBLED, self.root / MANIFEST)
        return text

    def _whole(self) -> Reply:
        return self.bucket.get(MANIFEST, {}, self._receive)

    def _rest(self) -> memoryview:
        try:
            return self.bucket.read(MANIFEST, 1, MAX_MANIFEST_BYTES).data
        except NoRanges:
            self.has_ranges = False
            return self._whole().data

    def _receive(self, result: Any) -> Reply:
        if result.meta["size"] > MAX_MANIFEST_BYTES:
            raise Violation("manifest-file", self.root / MANIFEST, f"has more than {MAX_MANIFEST_BYTES:,} bytes.")
        return reply_of(result)
