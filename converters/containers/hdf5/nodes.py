"""What the process that runs libhdf5 says of a file, and of an array instead of sending it."""

from typing import Any, NamedTuple


class Survey(NamedTuple):
    """`nodes` are the datasets by path, or None if the top level has `present` of the numbers below `stop`."""

    nodes: dict[str, Any] | None
    attributes: dict[str, Any]
    present: int = 0
    stop: int = 0


class InPlace(NamedTuple):
    """An array that lies in the file just as numpy lays it out."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


class Encoded(NamedTuple):
    """A dataset, or one member of its records, that only libhdf5 can read: best `step` rows at a time."""

    name: bytes
    members: tuple[str, ...]
    dtype: Any
    shape: tuple[int, ...]
    step: int


class Spilled(NamedTuple):
    """A large array, in a temporary .npy file that the receiver deletes."""

    path: str
