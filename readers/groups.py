"""Items that have one value of a field, such as a speaker's, form a group."""

import functools
import hashlib
import json
from collections.abc import Iterator

import numpy as np

from ..format import Field, ShardsetError
from ..format.dtypes import Ints
from ..format.read.field import Take


def group_numbers(field: Field, items: Ints, take: Take) -> Ints:
    """A number for each item's value, which does not depend on how wide a type holds it."""
    start, count = field.spans(items, take)
    if not (present := field.present(items, count, take)).all():
        item = items[present.argmin()]
        problem = f"item {item:,} has no value for {field.name!r} to group it by. Leave it out with items=."
        raise ShardsetError(problem, field.root, item=item, field=field.name)
    if not field.shape and field.dtype.kind in "iub":
        return take(field.values, start, 1)[:, 0].astype(np.int64)
    digest, numbers = functools.cache(functools.partial(_digest, field)), np.empty(len(items), np.int64)
    for places, values in _stored_values(field, start * field.row_size, count * field.row_size, take):
        numbers[places] = list(map(digest, values))
    return numbers


def _stored_values(field: Field, starts: Ints, sizes: Ints, take: Take) -> Iterator[tuple[Ints, list[bytes]]]:
    """The bytes of some runs of elements, and where those stand among all. Runs of one size are read together."""
    by_size = sizes.argsort()
    for places in np.split(by_size, np.flatnonzero(np.diff(sizes[by_size])) + 1):
        if size := int(sizes[places].max(initial=0)):
            rows = take(field.values, starts[places], size)
            yield places, rows.view(f"V{size * rows.itemsize}").ravel().tolist()
        else:
            yield places, [b""] * len(places)


def _digest(field: Field, stored: bytes) -> int:
    if field.kind == "array":
        stored = str((np.frombuffer(stored, field.dtype) + 0).tolist()).encode()  # adding 0 makes 0.0 of -0.0
    elif field.kind == "json":
        stored = json.dumps(field.decode(stored), sort_keys=True).encode()
    return int.from_bytes(hashlib.blake2b(stored, digest_size=8).digest(), "little", signed=True)
