"""Loader and Sampler under Lightning, on one rank."""

from itertools import chain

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


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize(("before", "after"), [(2, 4), (2, 11), (4, 1)])
def test_a_resume_with_another_batch_size_trains_on_every_sample_of_every_epoch(
    fit, reader, tmp_path, before, after, validated
):
    """To Lightning, that is the same as a resume on more or fewer ranks."""
    validation, wanted = Loader(reader, 4) if validated else None, [*chain(*plain_loop(Loader(reader, 4), 3))]
    stopped = fit(Loader(reader, before), validation, checkpoints=tmp_path, max_epochs=1)
    for steps, path in stopped.saved:
        resumed = fit(Loader(reader, after), validation, resume=path, max_epochs=3)
        assert [*chain(*stopped.batches[:steps], *resumed.batches)] == wanted
        assert not validated or len(resumed.validations) >= 2


def test_a_resume_with_limit_train_batches_is_exact(fit, reader, tmp_path):
    options = {"max_epochs": 3, "limit_train_batches": 3}
    unbroken = fit(Loader(reader, 2), checkpoints=tmp_path, **options)
    for steps, path in unbroken.saved:
        assert fit(Loader(reader, 2), resume=path, **options).batches == unbroken.batches[steps:]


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
    seed = next(seed for seed in range(100) if len(set(counts(reader, seed))) > 1)
    options = {"validation": Loader(reader, 4), "max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    unbroken = fit(varying(reader, seed), checkpoints=tmp_path, **options)
    assert unbroken.batches == plain_loop(varying(reader, seed), 3) and len(unbroken.validations) == 4
    for steps, path in unbroken.saved:
        batches = unbroken.batches[:steps] + fit(varying(reader, seed), resume=path, **options).batches
        assert batches == unbroken.batches


@pytest.mark.filterwarnings("ignore:::torchdata")
@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize(("role", "workers"), [("sampler", 0), ("sampler", 1), ("batch_sampler", 1)])
def test_a_dataloader_over_a_sampler_resumes_exactly_or_is_refused(fit, reader, tmp_path, role, workers, stateful):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        options = {role: Sampler(reader, 3), "num_workers": workers} | (
            {"batch_size": None} if role == "sampler" else {}
        )
        return (StatefulDataLoader if stateful else DataLoader)(reader, **options)

    unbroken = fit(make(), checkpoints=tmp_path, max_epochs=3)
    assert unbroken.batches == plain_loop(Loader(reader, 3), 3)
    for steps, path in unbroken.saved[:10]:
        if stateful or steps % 4 == 0:
            assert fit(make(), resume=path, max_epochs=3).batches == unbroken.batches[steps:]
        else:
            with pytest.raises(UsageError, match="holds no state"):
                fit(make(), resume=path, max_epochs=3)
