"""Loader and Sampler under Lightning, on one rank."""

import pytest
from torch.utils.data import DataLoader

from shardset.format import UsageError
from shardset.readers import Loader, Mix, Sampler

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*multi-threaded")]
ALL = list(range(11))


def plain_loop(loader, epochs):
    return [batch["index"].tolist() for _ in range(epochs) for batch in loader]


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize(
    ("first", "then"),
    [({"max_epochs": 3},) * 2, ({"max_epochs": 3, "val_check_interval": 2},) * 2, ({"max_steps": 4}, {"max_steps": 9})],
    ids=str,
)
@pytest.mark.parametrize("shuffle", [True, False])
def test_every_checkpoint_resumes_exactly(fit, reader, tmp_path, shuffle, first, then, validated):
    def loaders():
        return Loader(reader, 4, shuffle=shuffle), Loader(reader, 4) if validated else None

    wanted, stopped = plain_loop(loaders()[0], 3), fit(*loaders(), checkpoints=tmp_path, **first)
    assert len(stopped.saved) > len(stopped.batches) == first.get("max_steps", 9)
    for steps, path in stopped.saved:
        assert stopped.batches[:steps] + fit(*loaders(), resume=path, **then).batches == wanted


def test_a_resume_with_larger_batches_finishes_the_epoch(fit, reader, tmp_path):
    """Lightning ends that epoch early, as it does on more ranks."""
    stopped = fit(Loader(reader, 1), checkpoints=tmp_path, max_epochs=1)
    resumed = fit(Loader(reader, 4), resume=stopped.saved[1][1], max_epochs=2)
    assert sorted(item for batch in stopped.batches[:2] + resumed.batches for item in batch) == ALL


@pytest.mark.parametrize("every", [{"val_check_interval": 1}, {"check_val_every_n_epoch": 2}], ids=str)
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("stock", [False, True])
def test_the_sanity_check_takes_nothing_from_validation(fit, reader, stock, shuffle, every):
    batches = (Sampler if stock else Loader)(reader, 3, shuffle=shuffle)
    validation = DataLoader(reader, sampler=batches, batch_size=None) if stock else batches
    sanity, *validations = fit(Loader(reader, 4), validation, max_epochs=2, **every).validations
    assert len(sanity) == 6 and validations and all(sorted(items) == ALL for items in validations)


def test_a_peek_before_training_costs_no_batch(fit, reader):
    loader = Loader(reader, 4)
    next(iter(loader))
    assert fit(loader, max_epochs=2).batches == plain_loop(Loader(reader, 4), 2)


def test_a_place_chosen_by_hand_is_kept(fit, reader):
    loader = Loader(reader, 4)
    loader.seek(1, 4)
    assert fit(loader, max_epochs=2).batches == plain_loop(Loader(reader, 4), 3)[4:]


@pytest.mark.parametrize("epochs", [None, 2])
def test_a_loader_of_several_epochs_is_refused(fit, reader, epochs):
    with pytest.raises(UsageError, match="Leave epochs out"):
        fit(Loader(reader, 4, epochs=epochs), max_steps=5)


def test_budget_batches_of_a_steady_count_need_nothing(fit, reader):
    wanted = plain_loop(Loader(reader, max_rows={"x": 20}), 3)
    assert fit(Loader(reader, max_rows={"x": 20}), max_epochs=3).batches == wanted


def varying(reader, seed):
    return Loader(Mix([reader], [1], 6), max_rows={"x": 16}, seed=seed)


def counts(reader, seed):
    loader = varying(reader, seed)
    return [len(plain_loop(loader, 1)) for _ in range(3)]


@pytest.mark.parametrize("changes_at", [1, 2])
def test_a_count_that_changes_is_refused_before_a_sample_is_lost(fit, reader, changes_at):
    found = ((seed, counts(reader, seed)) for seed in range(100))
    seed = next(seed for seed, steps in found if len(set(steps[:changes_at])) == 1 and steps[changes_at] > steps[0])
    loader = varying(reader, seed)
    with pytest.raises(UsageError, match=f"Epoch {changes_at} has .* reload_dataloaders_every_n_epochs"):
        fit(loader, max_epochs=3)
    assert (loader.epoch, loader.position) == (0 if changes_at == 1 else 2, 0)


def test_a_count_that_changes_neither_skips_nor_repeats_when_reloaded(fit, reader, tmp_path):
    """From an epoch's last batch, Lightning takes a longer epoch for two, so that run ends one epoch sooner."""
    seed = next(seed for seed in range(100) if len(set(counts(reader, seed))) > 1)
    options = {"validation": Loader(reader, 4), "max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    unbroken = fit(varying(reader, seed), checkpoints=tmp_path, **options)
    assert unbroken.batches == plain_loop(varying(reader, seed), 3) and len(unbroken.validations) == 4
    two_epochs = sum(counts(reader, seed)[:2])
    for steps, path in unbroken.saved:
        batches = unbroken.batches[:steps] + fit(varying(reader, seed), resume=path, **options).batches
        assert batches == unbroken.batches[: max(len(batches), two_epochs)]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("role", ["sampler", "batch_sampler"])
def test_a_dataloader_over_a_sampler_gives_whole_epochs(fit, reader, tmp_path, role, workers):
    """Its workers start before Lightning sets the epoch, so after a resume they keep the first epoch's order once."""

    def stock():
        batching = {"batch_size": None} if role == "sampler" else {}
        return DataLoader(reader, num_workers=workers, **{role: Sampler(reader, 2)}, **batching)

    unbroken = fit(stock(), checkpoints=tmp_path, max_epochs=3)
    assert unbroken.batches == plain_loop(Loader(reader, 2), 3)
    resumed = fit(stock(), resume=unbroken.saved[6][1], max_epochs=3)
    assert resumed.epochs == {1: unbroken.epochs[0 if workers else 1], 2: unbroken.epochs[2]}
