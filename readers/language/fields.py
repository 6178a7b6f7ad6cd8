"""Which of a dataset's fields are the tokens, the labels and the masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...format import Field, ShardsetError, Store, UsageError
from ..batch.keys import IGNORED_LABEL, is_mask
from ..kinds.segments import ATTENTION_MASK

_LOSS_MASKS = {"loss_mask", "mask", "completion_mask", "assistant_mask", "assistant_masks", "label_mask", "labels_mask"}
_BY_PRODUCTS = {"special_tokens_mask", "token_type_ids", "position_ids"}  # of a tokenizer
_CHECKED_ITEMS = 32


class TokenFields(NamedTuple):
    tokens: Field
    labels: Field | None
    loss_mask: Field | None
    attention_mask: Field | None


def find_fields(store: Store, names: Sequence[str] | None) -> TokenFields:
    """Among the named fields, or else among all that have a number for each token."""
    if names is None:
        fields = [field for field in store.fields.values() if _is_series(field) and field.name not in _BY_PRODUCTS]
    else:
        fields = [store.field(name) for name in names]
    if odd := [field for field in fields if not _is_series(field)]:
        raise UsageError(f"{odd[0]!r} is not a sequence of numbers, so it holds no tokens, labels or mask.", store.path)
    by_name = {field.name: field for field in fields}
    labels, attention_mask = by_name.pop("labels", None), by_name.pop(ATTENTION_MASK, None)
    masks = [field for field in by_name.values() if is_mask(field.name) or field.dtype.kind == "b"]
    others = [field for field in by_name.values() if field not in masks]
    if names is None:
        others = [by_name["input_ids"]] if "input_ids" in by_name else [f for f in others if f.dtype.kind in "iu"]
    if len(others) != 1:
        found = f"any of {_names(others)} could be the tokens" if others else "no field is a sequence of token ids"
        raise UsageError(f"{found}. Name the tokens, and any labels or loss mask, with fields=.", store.path)
    if len(masks) > 1 or (masks and names is None and masks[0].name not in _LOSS_MASKS):
        plain = _names([field for field in (others[0], labels, attention_mask) if field])
        raise UsageError(
            f"{' or '.join(map(repr, _names(masks)))} may or may not mark the tokens to learn. "
            f"Pass fields={[*plain, masks[0].name]} to use one as the loss mask, or fields={plain} for none.",
            store.path,
        )
    roles = TokenFields(others[0], labels, next(iter(masks), None), attention_mask)
    _check(roles)
    return roles


def _is_series(field: Field) -> bool:
    return field.kind == "array" and len(field.shape) == 1


def _names(fields: Sequence[Field]) -> list[str]:
    return [field.name for field in fields]


def _check(roles: TokenFields) -> None:
    for field in (roles.tokens, roles.labels):
        if field and field.dtype.kind not in "iu":
            raise UsageError(f"{field!r} doesn't hold whole numbers, so it holds no token ids.", field.root)
    if roles.labels and _are_shifted(roles.tokens, roles.labels):
        others = _names([field for field in roles if field and field is not roles.labels])
        raise ShardsetError(
            "each of its labels is the next token, but the model shifts labels itself, and would learn the token after "
            f"that. Store them unshifted, or have them made from the tokens with fields={others}.",
            roles.labels.root,
            field="labels",
        )


def _are_shifted(tokens: Field, labels: Field) -> bool:
    """Judged by a few items from all over the dataset."""
    as_next, as_same = [], []
    for item in np.linspace(0, tokens.items - 1, min(tokens.items, _CHECKED_ITEMS)).astype(int).tolist():
        if tokens.has(item) and labels.has(item) and len(ids := tokens.read(item)) == len(wanted := labels.read(item)):
            counted = np.flatnonzero(wanted[:-1].astype(np.int64) != IGNORED_LABEL)
            as_next.append((wanted[counted] == ids[counted + 1]).all())
            as_same.append((wanted[counted] == ids[counted]).all())
    return all(as_next) and not all(as_same)
