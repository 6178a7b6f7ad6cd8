"""Readers for common jobs, and for each legacy dataset class with its keys, dtypes and order.

Further options go to the reader.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..format import Part, Store, UsageError
from ..format.errors import StrPath
from ..format.read.origin import is_split
from .kinds.crops import Crops
from .kinds.items import Items
from .kinds.packs import Packs
from .kinds.rows import Rows
from .kinds.windows import Windows
from .language.causal import CausalPacks
from .options import flag, listed
from .store_reader import as_store
from .view import View

StoreOrPath = StrPath | Store


class _IndexedItems(Items):
    plain_samples = True


class _Rows(Rows):
    """A row of activations is one vector, whatever shape the items have. Token ids beside them stay as they are."""

    def _views(self) -> dict[str, View]:
        are_vectors = {
            name: name == "activations" or field.dtype.kind not in "iub" for name, field in self.fields.items()
        }
        return {name: (View.of_vectors if are_vectors[name] else View.of)(field) for name, field in self.fields.items()}


class _LegacyWindows(Windows):
    """Counts windows as if there were no shift, and moves the last one back where its targets would not fit."""

    def __len__(self) -> int:
        spare = self._stream.runs.size - self.length
        return spare // self.step + 1 if spare >= self.shift else 0


def causal_lm(path: StoreOrPath, length: int, *, flash: bool = False, **options: Any) -> Packs:
    """Packed documents for a Hugging Face model: `model(**batch).loss` is their loss as if each were alone.

    Samples have "input_ids", "labels" and "position_ids", and batches also "use_cache". Labels are the stored ones, or
    else the tokens, less what a stored loss mask leaves out. `fields` names those where their names don't tell.
    Long documents are split. `flash` adds the boundaries that flash attention needs.
    """
    long = "error" if options.get("truncate") else "split"
    return CausalPacks(as_store(path, options), length, flash, **_with(options, long=long))


def activations(path: StoreOrPath, **options: Any) -> Rows:
    """For CustomFeatureDataset and SDActivationsStore: a bare tensor [B, D]."""
    store = as_store(path, options)
    arrays = [name for name, field in store.fields.items() if field.kind == "array" and field.shape]
    options = _with(options, fields=arrays if len(arrays) == 1 else "activations")
    return _Rows(store, **_with(options, bare=not options.get("extras") and len(listed(options["fields"])) == 1))


def indexed(path: StoreOrPath, **options: Any) -> Items:
    """For IndexedDataset. In one sample, scalars are Python numbers and absent keys are left out."""
    store = as_store(path, options)
    return _IndexedItems(
        store, **_with(options, fields=[name for name in store.fields if not name.startswith("meta/")])
    )


def seq2seq(
    path: StoreOrPath,
    pad_token_id: int,
    src_max_length: int | None = None,
    tgt_max_length: int | None = None,
    **options: Any,
) -> Items:
    """For MyDataset with its collate_fn. An omitted length is the upper bound of each part's bucket."""
    src = _bucket_bound("src") if src_max_length is None else src_max_length
    tgt = _bucket_bound("tgt") if tgt_max_length is None else tgt_max_length
    length = {"src": src, "tgt": tgt, "label": tgt}
    fields = options.get("fields", list(length))
    length = {name: bound for name, bound in length.items() if name in listed(fields)}
    dtype, pad = dict.fromkeys(length, torch.int64), dict.fromkeys(length, pad_token_id)
    return Items(path, **_with(options, fields=fields, length=length, dtype=dtype, pad=pad))


def seq(path: StoreOrPath, max_len: int, step_size: int | None = None, **options: Any) -> Windows:
    """For SeqDataset: "input_ids" and "target_ids"."""
    rename = {"sequence": "input_ids", "sequence.next": "target_ids"}
    options = _with(options, fields=["sequence"], rename=rename, dtype={"sequence": torch.int64})
    reader = Windows if "tail" in options else _LegacyWindows
    return reader(path, max_len, **_with(options, step=step_size, shift=1, tail="overlap"))


def sft(path: StoreOrPath, max_len: int, step_size: int | None = None, **options: Any) -> Windows:
    """For SftDataset: "input_ids", "target_ids", and the "loss_mask" of the targets."""
    store = as_store(path, options)
    mask = "mask" if "mask" in store.fields and "loss_mask" not in store.fields else "loss_mask"
    rename = {mask: None, f"{mask}.next": "loss_mask"}
    options = _with(options, fields=["sequence", mask], rename=rename, dtype={mask: torch.bool})
    return seq(store, max_len, step_size, **options)


def dpo(
    path: StoreOrPath, max_len: int, step_size: int | None = None, *, pairs: bool | None = None, **options: Any
) -> Windows | Items:
    """For DpoDataset. Data converted with --split-after, or `pairs=True`, gives whole pairs padded to `max_len`."""
    store = as_store(path, options)
    dtype = {"chosen": torch.int64, "rejected": torch.int64, "chosen_mask": torch.bool, "rejected_mask": torch.bool}
    options = _with(options, fields=list(dtype), dtype=dtype)
    if not (is_split(store) if pairs is None else flag("pairs", pairs)):
        return Windows(store, max_len, step=step_size, **options)
    if step_size not in (None, max_len):
        raise UsageError(f"holds whole pairs, so step_size={step_size} means nothing. Leave it out.", store.path)
    return Items(store, **_with(options, length=max_len))


def ppo(path: StoreOrPath, max_len: int, step_size: int | None = None, **options: Any) -> Windows:
    """For PpoDataset: "input_ids", "actions", "logprobs" and "rewards", as they are stored."""
    return Windows(
        path, max_len, step=step_size, **_with(options, fields=["input_ids", "actions", "logprobs", "rewards"])
    )


def repr_crops(path: StoreOrPath, batch_len: int, **options: Any) -> Crops:
    """For ReprDataset: a bare tensor [B, T, D]."""
    return Crops(path, batch_len, **_with(options, fields="features", axis=0, bare=not options.get("extras")))


def _with(options: dict[str, Any], **preset: Any) -> dict[str, Any]:
    """The caller's options win. Those given by field add to the preset's."""
    both = [name for name in preset if isinstance(preset[name], dict) and isinstance(options.get(name), dict)]
    return preset | options | {name: preset[name] | options[name] for name in both}


def _bucket_bound(side: str) -> Callable[[Part], int]:
    def bound(part: Part) -> int:
        if f"{side}_range" not in part.metadata:
            raise UsageError(f"Part {part.name!r} names no bucket, so seq2seq needs {side}_max_length.")
        return int(part.metadata[f"{side}_range"][1])

    return bound
