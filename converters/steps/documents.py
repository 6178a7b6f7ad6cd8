"""Cuts streams of tokens into documents. Only lengths come out: the rows stay where they are."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...format import Part, ShardsetError, Store, UsageError
from ...format.dtypes import Ints, is_integer
from ..options import Options

SCAN_ROWS = 1 << 21
_PAIR = ("chosen", "rejected")
_USUAL = ("sequence", "input_ids", "tokens")


def leaders(store: Store, options: Options) -> dict[str, str]:
    """For each field, the field of tokens whose documents it shares."""
    names = {options.stored_name(name): name for name in (*_PAIR, *_USUAL)}
    streams = [name for name, field in store.fields.items() if field.kind == "array" and len(field.shape) == 1]
    tokens = [name for name in streams if is_integer(store.fields[name].dtype) and "mask" not in name]
    chosen = [name for name in tokens if names.get(name) in _PAIR]
    chosen = chosen or [name for name in tokens if name in names][:1] or tokens[:1]
    if not chosen:
        raise UsageError(f"--split-after needs a field of integer tokens, but the fields are {list(store.fields)}.")
    result = {}
    for name, field in store.fields.items():
        named = [leader for leader in chosen if name == leader or name.startswith(f"{names.get(leader, leader)}_")]
        alike = [leader for leader in named or chosen if _same_lengths(store, name, leader)]
        if len(alike) != 1 or field.kind != "array" or not field.shape or None in field.shape[1:]:
            raise ShardsetError(
                f"--split-after: the field {name!r} does not line up, file by file, with exactly one of "
                f"{named or chosen}, so it can't be cut with it. Leave it out with --fields."
            )
        result[name] = alike[0]
    return result


def _same_lengths(store: Store, first: str, second: str) -> bool:
    pairs = zip(store.fields[first].scan(), store.fields[second].scan(), strict=True)
    return all(np.array_equal(ours, theirs) for (_, ours), (_, theirs) in pairs)


def ends(store: Store, field: str, token: int, rows: range | None = None) -> Iterator[Ints]:
    """The row after each document, in chunks. What follows the last `token` in the `rows` is a document too."""
    rows = range(store.fields[field].rows) if rows is None else rows
    for start in rows[::SCAN_ROWS]:
        last = store.rows(field, start, min(rows.stop, start + SCAN_ROWS)) == token
        last[-1] |= start + SCAN_ROWS >= rows.stop
        yield np.flatnonzero(last) + (start + 1)


def lengths(store: Store, field: str, token: int, rows: range | None = None) -> Iterator[Ints]:
    previous = rows.start if rows else 0
    for chunk in filter(len, ends(store, field, token, rows)):
        yield np.diff(chunk, prepend=previous)
        previous = chunk[-1]


def split(store: Store, parts: Sequence[Part], options: Options) -> tuple[dict[str, Iterator[Ints]], list[Part]]:
    """Each field's lengths as documents, and `parts` in documents: one belongs to the file in which it ends."""
    token, leader_of = options.split_after, leaders(store, options)
    assert token is not None
    stops = {name: _part_stops(store, parts, name, token) for name in dict.fromkeys(leader_of.values())}
    counts = {name: each[-1] for name, each in stops.items()}
    if len(set(counts.values())) > 1:
        raise ShardsetError(
            f"--split-after {token} gives unequal numbers of documents, {counts}, so they can't be paired. "
            "Check that this token ends every document, and occurs nowhere else."
        )
    first = next(iter(stops.values()))
    cut = [Part(part.name, a, b, part.metadata) for part, a, b in zip(parts, [0, *first], first, strict=False)]
    return {name: lengths(store, leader, token) for name, leader in leader_of.items()}, cut


def _part_stops(store: Store, parts: Sequence[Part], field: str, token: int) -> list[int]:
    offsets = np.concatenate([[0], store.lengths(field).cumsum()])
    rows, stops = offsets[[part.stop for part in parts]], np.zeros(len(parts), np.int64)
    for chunk in ends(store, field, token):
        stops += np.searchsorted(chunk, rows, "right")
    if stops[-1] == 1 and store.rows(field, int(rows[-1]) - 1)[0] != token:
        raise ShardsetError(f"--split-after: the token {token} never occurs in the field {field!r}.")
    result: list[int] = stops.tolist()
    return result
