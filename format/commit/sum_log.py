"""Keeps the page sums of sealed files on disk until the commit, since they grow with the data."""

import threading
from array import array
from pathlib import Path


class SumLog:
    """Threads may add to it."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}

    def __contains__(self, sha256: str) -> bool:
        return sha256 in self._places

    def add(self, sha256: str, sums: "array[int]") -> None:
        with self._lock, open(self._scratch, "ab") as file:
            self._places[sha256] = file.tell(), file.write(sums)

    def read(self, sha256: str) -> bytes:
        position, size = self._places[sha256]
        with open(self._scratch, "rb") as file:
            file.seek(position)
            return file.read(size)
