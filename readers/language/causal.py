"""Packs of documents, with the labels of a model that shifts them itself."""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from ...format import Store, UsageError
from ...format.dtypes import Ints
from ..batch.keys import INT64, Key, least_dtype
from ..batch.spans import Output, Spans
from ..kinds.packs import Packs
from ..options import flag, listed
from ..sampling.epoch import Epoch
from ..view import View
from .fields import find_fields
from .labels import GIVEN_LABELS, LEARNED, NO_LABEL, REAL, CausalLabels

_TARGETS = ".targets"  # a field without each document's first token, which the document before would have to predict


class CausalPacks(Packs):
    """`presets.causal_lm` describes it."""

    def __init__(self, store: Store, length: int, flash: bool, fields: Any = None, **options: Any) -> None:
        for option in {"shift", "rename", "dtype", "bare"} & options.keys():
            raise UsageError(f"causal_lm gives the keys that a model takes, so it has no {option}=. Packs has.")
        self._roles = roles = find_fields(store, None if fields is None else listed(fields))
        self.finish = CausalLabels(flag("flash", flash))
        # Where only some items have labels, they are laid over the tokens.
        labelled = roles.labels if roles.labels and roles.labels.presence is None else roles.tokens
        self._labels = Key(labelled.name, _TARGETS)
        rename: dict[str, str | None] = {field.name: None for field in roles if field}
        rename |= {roles.tokens.name: "input_ids", str(self._labels): "labels"}
        extras = ["position_ids", *listed(options.pop("extras", ()))]
        names = [field.name for field in roles if field]
        super().__init__(store, length, fields=names, rename=rename, dtype=INT64, extras=extras, **options)

    def _offer(self) -> dict[Key, Output]:
        return super()._offer() | {self._labels: self.views[self._labels.field].window(self.length)}

    def _hidden(self) -> dict[str, tuple[Key, Output]]:
        hidden, (_, labels, loss_mask, attention_mask) = {}, self._roles
        if labels and labels.name != self._labels.field:
            given = Output(INT64, INT64, fixed=(self.length,), pad=NO_LABEL, serves="labels")
            hidden[GIVEN_LABELS] = Key(labels.name, _TARGETS), given
        for name, mask in ((LEARNED, loss_mask), (REAL, attention_mask)):
            if mask:
                dtype = least_dtype(mask)
                marks = replace(self._offered[Key(mask.name)], dtype=dtype, gathered=dtype, pad=1, serves="labels")
                hidden[name] = Key(mask.name), marks
        return hidden

    def _lengths(self, view: View, items: Ints) -> Ints:
        """An item may lack all but its tokens, as in a merge of plain text and chats."""
        lengths = super()._lengths(view, items)
        if view.field.presence is None or view.field is self._roles.tokens:
            return lengths
        tokens = super()._lengths(self.views[self._roles.tokens.name], items)
        return np.where(view.field.present(items, lengths, self.take), lengths, tokens)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        located = super()._locate(samples, epoch)
        for key in self.keys.values():
            if key.shift == _TARGETS:
                whole = located[Key(key.field)]
                located[Key(key.field, _TARGETS)] = structs.replace(
                    whole, start=whole.start + 1, count=np.maximum(whole.count - 1, 0), offset=whole.offset + 1
                )
        return located
