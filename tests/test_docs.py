"""Runs the Python blocks of the manual, in order, beside small legacy data; and follows its links."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import legacy_files, recipe_files

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RECIPES, REMOTE = ROOT / "docs/recipes.md", ROOT / "docs/remote.md"


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def write_old_data(old):
    legacy_files.pt_chunk(old / "activations", torch.ones(3, 7, 8))
    note = {
        "mel": np.ones((5, 4), "f4"),
        "note_midi": np.ones(2),
        "uv": np.ones(5, bool),
        "note_rest": np.ones(2, bool),
    }
    for split in ("train", "valid"):
        legacy_files.hdf5_items(old / "binary", [note] * 3, split)
    legacy_files.zst_pickle(old / "cache", [dict.fromkeys(["src", "tgt", "label"], np.arange(4, dtype="i2"))] * 3)
    (old / "cache/buckets_meta.json").write_text("{}")
    tokens = torch.arange(9000, dtype=torch.int32) % 50
    legacy_files.pkl_segment(old / "tokens", {"sequence": tokens})
    pairs = {"chosen": tokens, "rejected": tokens, "chosen_mask": tokens > 9, "rejected_mask": tokens > 9}
    legacy_files.pkl_segment(old / "preferences", pairs)
    legacy_files.npy_len(old / "features", [np.ones((100, 8), "f4")] * 3)


def run(page):
    """Gives the names that its blocks leave."""
    names = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), names)
    return names


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p not in (RECIPES, REMOTE)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_old_data(tmp_path / "old")
    run(page)


def test_the_page_on_buckets_runs_against_a_stand_in(server, monkeypatch):
    monkeypatch.chdir(server.root / "bucket")  # so that what it writes is in the bucket
    run(REMOTE)
    assert server.requests


@pytest.mark.slow
def test_recipes_reach_every_weight_of_their_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe_files.write(tmp_path)
    names = run(RECIPES)
    weights = [
        weight for name in ("model", "probe", "vocoder", "encoder", "decoder") for weight in names[name].parameters()
    ]
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in weights)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
