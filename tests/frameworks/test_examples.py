"""Each example trains on two ranks, is killed, and resumes."""

import importlib
import json

import pytest
import torch
from frameworks.jobs import EXAMPLES, HERE, torchrun

from shardset.converters import convert
from shardset.readers import Items

pytestmark = pytest.mark.slow
NOTHING = [[], 0.0]


@pytest.fixture
def toy(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES / "frameworks")
    toy = importlib.import_module("toy")
    toy.write(tmp_path / "data")
    return toy


def steps_of(example, folder, ranks, killed_after=-1):
    """For each rank, the items and the loss of each of its steps."""
    records = folder / f"records{killed_after}"
    records.mkdir()
    script = EXAMPLES / "frameworks" / f"{example}.py"
    status, output = torchrun(ranks, HERE / "watched.py", killed_after, records, script, folder)
    assert status == 0 if killed_after < 0 else "SIGKILL" in output, output
    return [list(map(json.loads, (records / str(rank)).read_text().splitlines())) for rank in range(ranks)]


def in_epochs(runs, size):
    """Epochs, as lists of all ranks' steps. A rank is left out of a step once the epoch has `size` items."""
    epochs, count = [], size
    for ranks in runs:
        while any(ranks):
            if count == size:
                epochs, count = [*epochs, []], 0
            step = []
            for rank in ranks:
                step.append(rank.pop(0) if rank and (count < size or not rank[0][0]) else None)
                count += len((step[-1] or NOTHING)[0])
            epochs[-1].append(step)
    return epochs


def items_of(epoch):
    return [item for step in epoch for items, _ in filter(None, step) for item in items]


def assert_trained_on_just_those(toy, reader, steps):
    """The losses are those of one process which takes the same steps, with no filler and no checkpoint."""
    model = toy.Classifier()
    optimizer = torch.optim.SGD(model.parameters(), toy.LEARNING_RATE)
    for step in steps:
        optimizer.zero_grad()
        for items, found in (taken for taken in step if taken and taken[0]):
            loss = model(reader[items])
            assert found == pytest.approx(loss.item(), abs=1e-6)
            (loss / len(step)).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("example", "killed_after", "ranks", "tail"),
    [
        ("torchrun_ddp", 3, 3, [NOTHING, NOTHING]),
        ("stock_dataloader", 3, 3, [None, None]),
        ("stateful_dataloader", 3, 2, [None]),
        ("with_accelerate", 3, 2, [NOTHING]),
        ("with_lightning", 7, 2, [NOTHING]),
    ],
)
def test_each_epoch_holds_each_sample_once_and_filler_has_no_weight(toy, tmp_path, example, killed_after, ranks, tail):
    reader = Items(tmp_path / "data", **toy.KEYS)
    wanted = (reader.split(1 / 3)[0] if example == "with_lightning" else reader)[:]["index"].tolist()
    runs = [steps_of(example, tmp_path, 2, killed_after), steps_of(example, tmp_path, ranks)]
    first, second = in_epochs(runs, len(wanted))
    assert sorted(items_of(first)) == sorted(items_of(second)) == wanted and items_of(first) != items_of(second)
    assert first[-1][1:] == second[-1][1:] == tail  # only rank 0 has a sample for the last step
    assert_trained_on_just_those(toy, reader, first + second)


def test_the_trainer_splits_a_reader_once(toy, tmp_path):
    runs = [steps_of("with_trainer", tmp_path, 2, killed_after=8), steps_of("with_trainer", tmp_path, 2)]
    kept = toy.ITEMS - toy.ITEMS % (2 * toy.BATCH_SIZE)
    first, second = map(items_of, in_epochs(runs, kept))
    assert len(set(first)) == len(set(second)) == kept and first != second


def test_the_sparse_autoencoder_learns_from_converted_chunks(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("sparse_autoencoder")
    torch.manual_seed(0)
    states = torch.randn(40, 50, 4) @ torch.randn(4, 64)
    for first in (0, 20):
        torch.save(states[first : first + 20].bfloat16(), tmp_path / f"h.3_{first}_{first + 19}.pt")
    convert(sorted(tmp_path.glob("*.pt")), tmp_path / "data", workers=1)
    shares = example.train(tmp_path / "data")
    assert shares[-1] < min(shares[0] / 2, 0.5)


def test_mistakes_on_two_ranks_are_harmless_or_refused():
    status, output = torchrun(2, "-m", "pytest", "-xq", "-p", "no:cacheprovider", HERE / "on_two_ranks.py")
    assert status == 0, output
