import legacy_files
import numpy as np
import pytest
import torch


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def write_kind(kind, folder):
    """A few small files of one legacy kind."""
    rng = np.random.default_rng(0)

    def tokens(count, dtype):
        return rng.integers(0, 300, count).astype(dtype)

    for number in range(3):
        if kind == "pt-chunks":
            tensor = torch.from_numpy(rng.random((4, 3, 8), np.float32))
            legacy_files.pt_chunk(folder, tensor, first=4 * number, _use_new_zipfile_serialization=number != 1)
        elif kind == "zst-pickle":
            items = [{key: tokens(n % 7 + 1, "i2") for key in ("src", "tgt", "label")} for n in range(40)]
            legacy_files.zst_pickle(folder, items, shard=number, protocol=5 if number else 4)
        elif kind == "pkl-segments":
            sequence = torch.from_numpy(tokens(200, "i4"))
            legacy_files.pkl_segment(folder, {"sequence": sequence, "loss_mask": sequence > 99}, number)
        elif kind == "npy-len":
            legacy_files.npy_len(folder, [rng.random((n, 8), np.float32) for n in (9, 0, 5, 12)], number, 3)
    if kind == "hdf5-items":
        items = [{"mel": rng.random((n + 1, 4), np.float32), "spk": n, "text": "la" * n} for n in range(6)]
        legacy_files.hdf5_items(folder, items, meta={"lengths": list(range(1, 7))})


@pytest.fixture(params=["pt-chunks", "hdf5-items", "zst-pickle", "pkl-segments", "npy-len"])
def kind(request, old):
    """Each legacy kind in turn, with its files written to `old`."""
    write_kind(request.param, old)
    return request.param
