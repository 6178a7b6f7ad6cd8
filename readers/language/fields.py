"""Which of a dataset's fields are the tokens, the labels and the masks."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...format import Field, ShardsetError, Store, UsageError
from ...format.dtypes import Array
from ..batch.keys import IGNORED_LABEL, is_mask
from ..kinds.segments import ATTENTION_MASK

_LOSS_MASKS = {"loss_mask", "mask", "completion_mask", "assistant_mask", "assistant_masks", "label_mask", "labels_mask"}
_BY_PRODUCTS = {"special_tokens_mask", "token_type_ids", "position_ids"}  # of a tokenizer
_LABEL_WORDS = {"label", "labels", "target", "targets"}
_LOSS_WORDS = {*_LABEL_WORDS, "loss"}
_CHECKED_ITEMS = 32


class TokenFields(NamedTuple):
    tokens: Field
    labels: Field | None
    loss_mask: Field | None
    attention_mask: Field | None


def find_fields(store: Store, names: Sequence[str] | None) -> TokenFields:
    """Among the named fields, or else among all that have a number for each token."""
    roles = _usual_fields(store) if names is None else _named_fields(store, names)
    _check(roles)
    return roles


def _named_fields(store: Store, names: Sequence[str]) -> TokenFields:
    fields = [store.field(name) for name in names]
    if odd := [field for field in fields if not _is_series(field)]:
        raise UsageError(f"{odd[0]!r} is not a sequence of numbers, so it holds no tokens, labels or mask.", store.path)
    others, labels, masks, attention_mask = _sorted_out(fields)
    like_labels = [field for field in others if _has_word(field, _LABEL_WORDS)]
    if labels is None and len(like_labels) == 1 and len(others) > 1:
        others.remove(labels := like_labels[0])
    roles = TokenFields(_the_tokens(store, others), labels, None, attention_mask)
    if len(masks) > 1:
        raise _unclear(store, masks, roles)
    return roles._replace(loss_mask=next(iter(masks), None))


def _usual_fields(store: Store) -> TokenFields:
    """A field that may say which tokens to learn is never passed over in silence."""
    arrays = [f for f in store.fields.values() if f.kind == "array" and f.shape and f.name not in _BY_PRODUCTS]
    others, labels, masks, attention_mask = _sorted_out(list(filter(_is_series, arrays)))
    tokens = [f for f in others if f.name == "input_ids"] or [f for f in others if f.dtype.kind in "iu"]
    roles = TokenFields(_the_tokens(store, tokens), labels, None, attention_mask)
    if len(masks) > 1 or (masks and masks[0].name not in _LOSS_MASKS):
        raise _unclear(store, masks, roles)
    roles = roles._replace(loss_mask=next(iter(masks), None))
    if unused := [f for f in arrays if f not in roles and (f.name in _LOSS_MASKS or _has_word(f, _LOSS_WORDS))]:
        raise UsageError(
            f"{unused[0]!r} may say which tokens to learn. Pass fields={_names(roles)} to do without it. To use it, "
            'add it there: labels have "label" or "target" in their name, and a mask has "mask" or holds bools.',
            store.path,
        )
    _require_unpacked(store, roles)
    return roles


def _sorted_out(fields: Sequence[Field]) -> tuple[list[Field], Field | None, list[Field], Field | None]:
    """As `TokenFields`, with all that could be the tokens, and all that could be the loss mask."""
    by_name = {field.name: field for field in fields}
    labels, attention_mask = by_name.pop("labels", None), by_name.pop(ATTENTION_MASK, None)
    masks = [field for field in by_name.values() if is_mask(field.name) or field.dtype.kind == "b"]
    return [field for field in by_name.values() if field not in masks], labels, masks, attention_mask


def _the_tokens(store: Store, candidates: Sequence[Field]) -> Field:
    if len(candidates) == 1:
        return candidates[0]
    found = f"any of {_names(candidates)} could be the tokens" if candidates else "no field is a sequence of token ids"
    raise UsageError(f"{found}. Name the tokens, and any labels or loss mask, with fields=.", store.path)


def _unclear(store: Store, masks: Sequence[Field], roles: TokenFields) -> UsageError:
    return UsageError(
        f"{' or '.join(map(repr, _names(masks)))} may or may not mark the tokens to learn. "
        f"Pass fields={_names([*roles, masks[0]])} to use one as the loss mask, or fields={_names(roles)} for none.",
        store.path,
    )


def _require_unpacked(store: Store, roles: TokenFields) -> None:
    """Other tools mark the documents in an item by position ids that restart, or by numbers in its attention mask."""
    signs: dict[str, Callable[[Array], Any]] = {
        "position_ids": lambda ids: (ids[:-2] > 1) & (ids[1:-1] == 0) & (ids[2:] == 1),
        ATTENTION_MASK: lambda mask: mask > 1,
    }
    for name, sign in signs.items():
        field = store.fields.get(name)
        if field and _is_series(field) and any(sign(field.read(n)).any() for n in _some_items(field) if field.has(n)):
            raise ShardsetError(
                f"by its {name!r}, an item holds several documents, which would see each other. Store each document "
                f"as an item, as resplit does, or pass fields={_names(roles)} to take each item for one.",
                store.path,
                field=name,
            )


def _has_word(field: Field, words: set[str]) -> bool:
    return not words.isdisjoint(re.findall("[a-z]+", field.name.lower()))


def _some_items(field: Field) -> list[int]:
    """A few from all over the dataset."""
    return list(map(int, np.linspace(0, field.items - 1, min(field.items, _CHECKED_ITEMS))))


def _is_series(field: Field) -> bool:
    return field.kind == "array" and len(field.shape) == 1


def _names(fields: Sequence[Field | None]) -> list[str]:
    return [field.name for field in fields if field]


def _check(roles: TokenFields) -> None:
    for field in (roles.tokens, roles.labels):
        if field and field.dtype.kind not in "iu":
            raise UsageError(f"{field!r} doesn't hold whole numbers, so it holds no token ids.", field.root)
    if roles.labels and _are_shifted(roles.tokens, roles.labels):
        others = _names([field for field in roles if field is not roles.labels])
        raise ShardsetError(
            "each of its labels is the next token, but the model shifts labels itself, and would learn the token after "
            f"that. Store them unshifted, or have them made from the tokens with fields={others}.",
            roles.labels.root,
            field=roles.labels.name,
        )


def _are_shifted(tokens: Field, labels: Field) -> bool:
    as_next, as_same = [], []
    for item in _some_items(tokens):
        if tokens.has(item) and labels.has(item) and len(ids := tokens.read(item)) == len(wanted := labels.read(item)):
            counted = np.flatnonzero(wanted[:-1].astype(np.int64) != IGNORED_LABEL)
            as_next.append((wanted[counted] == ids[counted + 1]).all())
            as_same.append((wanted[counted] == ids[counted]).all())
    return all(as_next) and not all(as_same)
