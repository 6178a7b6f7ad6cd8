"""Finishes a pack for a Hugging Face causal language model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...format.dtypes import Array, Ints, as_dtype, bits
from ..batch.buffers import TORCH_DTYPES
from ..batch.keys import IGNORED_LABEL
from ..batch.plan import cumulative
from ..jit import compiled

# The hidden keys. Where an item lacks one, it is padded with NO_LABEL, or as a mask with 1.
GIVEN_LABELS, LEARNED, REAL = "(stored labels)", "(loss mask)", "(attention mask)"
NO_LABEL = -(2**63)


@dataclass(frozen=True)
class CausalLabels:
    """With `flash`, batches also have the boundaries that flash attention takes."""

    flash: bool

    def values(self, gathered: dict[str, Any]) -> dict[str, Any]:
        values = dict(gathered)
        labels = values["labels"].numpy()
        if GIVEN_LABELS in values:
            _overlay(labels.reshape(-1), values.pop(GIVEN_LABELS).numpy().reshape(-1))
        if LEARNED in values:
            _blank(labels.reshape(-1), _bits_of(values.pop(LEARNED)).reshape(-1))
        if REAL in values and not (real := _bits_of(values.pop(REAL))).all():
            _set_padding_apart(labels, values["position_ids"].numpy(), real != 0)
        return values

    def batch(self, values: dict[str, Any]) -> dict[str, Any]:
        """With a cache, which models make by default, they don't look for documents in the position ids."""
        batch = values | {"use_cache": False}
        if self.flash:
            positions = values["position_ids"].numpy().reshape(-1)
            lengths = np.diff(np.flatnonzero(positions == 0), append=len(positions))
            batch |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), cumulative(lengths))
            batch |= dict.fromkeys(("max_length_q", "max_length_k"), int(lengths.max(initial=0)))
        return batch


def _bits_of(mask: torch.Tensor) -> Array:
    return mask.view(TORCH_DTYPES[bits(as_dtype(mask.dtype))]).numpy()


def _set_padding_apart(labels: Ints, positions: Ints, real: Array) -> None:
    """Padding that was stored with a document becomes a document of its own, which has no labels."""
    begins, steps = positions == 0, np.arange(positions.shape[-1])
    begins[..., 1:] |= real[..., 1:] != real[..., :-1]
    positions[...] = steps - np.maximum.accumulate(steps * begins, axis=-1)
    labels[begins | ~real] = IGNORED_LABEL


@compiled
def _overlay(labels: Ints, given: Ints) -> None:
    for i in range(len(labels)):
        labels[i] = labels[i] if given[i] == NO_LABEL else given[i]


@compiled
def _blank(labels: Ints, mask: Array) -> None:
    for i in range(len(labels)):
        labels[i] = labels[i] if mask[i] else IGNORED_LABEL
