"""Items that have one value of a field, such as a speaker's, form a group."""

import hashlib
import json
from typing import Any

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
    return np.array([_digest(field.read(item)) for item in items.tolist()], np.int64)


def _digest(value: Any) -> int:
    if isinstance(value, np.ndarray):
        value = str((value + 0).tolist())  # adding 0 makes 0.0 of -0.0
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)
