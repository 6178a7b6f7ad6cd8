"""The five legacy readers as a contender. They are other people's code: LEGACY_READERS names the folder with them."""

import functools
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from contenders import Contender, endless
from torch.utils.data import DataLoader
from workloads import CROP, PAIR, WINDOW, Batch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
MODULES = {
    "rows": "pt_chunks",
    "items": "hdf5_items",
    "pairs": "zst_pickle",
    "windows": "pkl_segments",
    "crops": "npy_len",
}


class Legacy(Contender):
    variants: ClassVar = {"DataLoader": "legacy"}
    lacks = () if "LEGACY_READERS" in os.environ else tuple(MODULES)

    def write(self) -> None:
        files, work = importlib.import_module("support.legacy_files"), self.work
        if work.name == "rows":
            files.pt_chunk(self.folder, torch.from_numpy(work.values["x"]))
        elif work.name == "windows":
            files.pkl_segment(self.folder, {"sequence": torch.from_numpy(work.values["tokens"].astype(np.int32))})
        elif work.name == "crops":
            files.npy_len(self.folder, [work.sample(number)["x"] for number in range(work.count)])
        else:
            write = files.hdf5_items if work.name == "items" else files.zst_pickle
            write(self.folder, list(map(work.sample, range(work.count))))

    def batches(self, variant: str, seed: int) -> Iterator[Batch]:
        sys.path.append(os.environ["LEGACY_READERS"])
        name, folder = self.work.name, str(self.folder)
        old, collate = importlib.import_module(MODULES[name]), None
        if name == "rows":
            dataset = old.CustomFeatureDataset(folder, "layers.1")
        elif name == "items":
            dataset, collate = old.IndexedDataset(folder, "train"), _pad_items
        elif name == "pairs":
            dataset = old.MyDataset(folder, src_range=(0, 16), tgt_range=(0, 16))
            collate = functools.partial(old.collate_fn, pad_token_id=0, src_max_length=PAIR, tgt_max_length=PAIR)
        elif name == "windows":
            dataset = old.DatasetLoader.load("seq", f"{folder}/tokens_0.pkl", WINDOW)
        else:
            dataset = old.ReprDataset(folder, CROP)
        return endless(DataLoader(dataset, self.work.batch, shuffle=True, collate_fn=collate))


def _pad_items(samples: list[dict[str, Any]]) -> Batch:
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    speakers = {"spk_id": torch.tensor(columns.pop("spk_id"))}
    return speakers | {name: torch.nn.utils.rnn.pad_sequence(column, True) for name, column in columns.items()}
