"""Tests that both ranks of a torchrun job run together. test_examples.py starts them."""

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

from shardset.format import UsageError
from shardset.readers import Items, Loader, Mix, Sampler

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:.*multi-threaded")
ALL = list(range(11))


def of_both(items):
    both = [None, None]
    dist.all_gather_object(both, items)
    return sorted(both[0] + both[1])


def items_of(loader):
    return [item for batch in loader for item in batch["index"].tolist()]


def test_a_loader_may_be_made_before_the_process_group_but_not_used(reader):
    loader = Loader(reader, 2)
    for use in (len, items_of):
        with pytest.raises(UsageError, match="init_process_group"):
            use(loader)
    dist.init_process_group("gloo")  # for the tests that follow, too
    assert of_both(items_of(loader)) == ALL


@pytest.mark.parametrize("differing", ["seed", "subset"])
def test_ranks_with_different_orders_are_refused(reader, differing):
    rank = dist.get_rank()
    own = Items(reader.store, items=range(rank, 10, 2), extras="index")
    loader = Loader(reader, 2, seed=100 + rank) if differing == "seed" else Loader(own, 2)
    if rank == 0:
        items_of(loader)
    dist.barrier()
    if rank == 1:
        with pytest.raises(UsageError, match=f"{differing} is .* on another rank"):
            items_of(loader)


def test_a_mix_of_many_sources_is_compared_and_leaves_the_job_able_to_make_groups(reader):
    mix = Mix([reader] * 200, [1] * 200, 8)
    items_of(Loader(mix, 2))
    dist.barrier(dist.new_group([0, 1]))
    loader = Loader(mix, 2, seed=1 + dist.get_rank())
    if dist.get_rank() == 0:
        items_of(loader)
    dist.barrier()
    if dist.get_rank() == 1:
        with pytest.raises(UsageError, match="seed is 1 on another rank"):
            items_of(loader)


@pytest.mark.parametrize("shuffle", [True, False])
def test_looks_on_one_rank_hang_nothing(reader, shuffle):
    loader, other, seen = Loader(reader, 2, shuffle=shuffle, seed=20), Loader(reader, 3, seed=21), []
    if dist.get_rank() == 0:
        next(iter(other)), next(iter(loader))
    for batch in loader:
        seen += of_both([] if loader.filler else batch["index"].tolist())  # a collective at every step
        if dist.get_rank() == 0:
            next(iter(loader))
    assert sorted(seen) == ALL


def test_one_rank_may_look_at_data_alone(reader):
    if dist.get_rank() == 0:
        items_of(Loader(reader, 3))
        assert sorted(items_of(Loader(reader, 2, seed=7, rank=0, world_size=1))) == ALL
    assert of_both(items_of(Loader(reader, 2, seed=8))) == ALL


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_does_not_split_a_sampler_again(fit, reader, workers):
    stock = DataLoader(reader, sampler=Sampler(reader, 1, seed=1, drop_last=True), batch_size=None, num_workers=workers)
    run = fit(stock, Loader(reader, 5, even=False), devices=2, max_epochs=2)
    assert [len(set(of_both(items))) for items in run.epochs.values()] == [10, 10]
    assert [of_both(items) for items in run.validations[1:]] == [ALL, ALL]


def test_lightning_refuses_a_batch_sampler_unless_told_not_to_split(fit, reader):
    stock = DataLoader(reader, batch_sampler=Sampler(reader, 2))
    with pytest.raises(TypeError, match="use_distributed_sampler=False"):
        fit(stock, devices=2, max_epochs=1)
    assert of_both(fit(stock, devices=2, max_epochs=1, use_distributed_sampler=False).epochs[0]) == ALL


def test_lightning_resumes_from_every_checkpoint(fit, reader, tmp_path):
    shared, options = of_both([tmp_path])[0], {"devices": 2, "max_epochs": 2}
    unbroken = fit(Loader(reader, 2), Loader(reader, 4), checkpoints=shared, **options)
    assert [of_both(items) for items in unbroken.epochs.values()] == [ALL, ALL]
    for steps, path in unbroken.saved:
        assert fit(Loader(reader, 2), Loader(reader, 4), resume=path, **options).batches == unbroken.batches[steps:]


def test_accelerate_prepares_a_loader_but_not_a_sampler(reader):
    accelerator = Accelerator(cpu=True)
    assert of_both(items_of(accelerator.prepare(Loader(reader, 2)))) == ALL
    for roles in ({"sampler": Sampler(reader, 2), "batch_size": None}, {"batch_sampler": Sampler(reader, 2)}):
        with pytest.raises(UsageError, match="second time"):
            accelerator.prepare(DataLoader(reader, **roles))


def test_the_trainer_needs_a_callback_to_move_a_mix_on(reader, tmp_path):
    mix, seen = Mix([reader], [1], 4), []

    class Model(torch.nn.Linear):
        def forward(self, index):
            seen.extend(index.tolist())
            return {"loss": self.weight.sum() + self.bias.sum()}

    class SetEpoch(TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            mix.set_epoch(int(state.epoch))

    def train(*callbacks):
        options = {"use_cpu": True, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
        arguments = TrainingArguments(tmp_path, per_device_train_batch_size=1, num_train_epochs=2, **options)
        Trainer(Model(1, 1), arguments, mix.collate, mix, callbacks=list(callbacks)).train()

    with pytest.raises(UsageError, match="set_epoch"):
        train()
    train(SetEpoch())
    assert len(set(of_both(seen))) == 8
