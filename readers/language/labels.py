"""Finishes a pack for a Hugging Face causal language model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...format.dtypes import Array, Ints
from ...format.jit import compiled
from ..batch.keys import IGNORED_LABEL

# The hidden keys. Where an item lacks one, it is padded with NO_LABEL, or as a mask with 1.
GIVEN_LABELS, LEARNED, REAL = "(stored labels)", "(loss mask)", "(attention mask)"
NO_LABEL = -(2**63)
_SIGNED = {dtype.itemsize: dtype for dtype in (torch.int8, torch.int16, torch.int32, torch.int64)}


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
            ends = np.empty(len(positions) + 1, np.int32)
            first, longest = _find_documents(positions, ends)
            batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = torch.from_numpy(ends[first:].copy())
            batch["max_length_q"] = batch["max_length_k"] = longest
        return batch


def _bits_of(mask: torch.Tensor) -> Array:
    """In a Mix, a mask may hold the bits of a narrower dtype."""
    return mask.view(_SIGNED[mask.itemsize]).numpy()


def _set_padding_apart(labels: Ints, positions: Ints, real: Array) -> None:
    """Padding that was stored with a document becomes a document of its own, which has no labels."""
    begins, steps = positions == 0, np.arange(positions.shape[-1])
    begins[..., 1:] |= real[..., 1:] != real[..., :-1]
    positions[...] = steps - np.maximum.accumulate(steps * begins, axis=-1)
    labels[begins | ~real] = IGNORED_LABEL


@compiled
def _overlay(labels: Ints, given: Ints) -> None:
    for i in range(len(labels)):
        if given[i] != NO_LABEL:
            labels[i] = given[i]


@compiled
def _blank(labels: Ints, mask: Array) -> None:
    for i in range(len(labels)):
        if not mask[i]:
            labels[i] = IGNORED_LABEL


@compiled
def _find_documents(positions: Ints, ends: Array) -> tuple[int, int]:
    """Hop back from each document's last position, filling `ends` from its end. Gives how far, and the longest hop."""
    first, end, longest = len(positions), len(positions), 0
    while end > 0:
        length = min(max(positions[end - 1], 0) + 1, end)
        ends[first], first, end, longest = end, first - 1, end - length, max(longest, length)
    ends[first] = 0
    return first, longest
