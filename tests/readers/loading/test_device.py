"""`device=` and pinning. The meta device stands for any but CUDA."""

import collections
import contextlib
import dataclasses
import threading
import types
from unittest import mock

import numpy as np
import pytest
import torch
from support.datasets import write
from torch.nn.utils.rnn import pack_sequence

from shardset.readers import Items, Loader
from shardset.readers.loading import device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
Pair = collections.namedtuple("Pair", "x note")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    size: int = dataclasses.field(init=False, default=3)


@pytest.fixture
def reader(tmp_path):
    return Items(write(tmp_path, [{"x": np.full(20_000, n)} for n in range(100)]), bare=True)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: ([x], "text", range(10**12)), lambda batch: batch[0][0]),
        (lambda x: Pair(x, None), lambda batch: batch.x),
        (lambda x: collections.UserDict(x=x), lambda batch: batch["x"]),
        (lambda x: collections.defaultdict(list, x=x), lambda batch: batch["x"]),
        (lambda x: types.MappingProxyType({"x": x}), lambda batch: batch["x"]),
        (lambda x: collections.deque([x], 5), lambda batch: batch[0]),
        (lambda x: collections.UserList([Frozen({"x": x})]), lambda batch: batch[0].x["x"]),
        (lambda x: pack_sequence(list(x[:, :2])), lambda batch: batch.batch_sizes.is_cpu and batch.data),
    ],
)
def test_device_reaches_into_any_container_and_keeps_its_type(reader, wrap, unwrap):
    batch = next(iter(Loader(reader, 4, device="meta", transform=wrap)))
    assert unwrap(batch).is_meta and type(batch) is type(wrap(reader[:4]))


def test_copies_to_other_devices_happen_in_the_loops_thread(reader, monkeypatch):
    threads, to = set(), torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda *arguments: threads.add(threading.get_ident()) or to(*arguments))
    assert all(batch.is_meta for batch in Loader(reader, 1, device="meta", threads=2))
    assert threads == {threading.get_ident()}


def test_each_gpu_gets_one_side_stream(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", made := mock.Mock())
    with contextlib.ExitStack() as stack:
        stack.callback(device._side_stream.cache_clear)
        device._side_stream.cache_clear()
        for number in (0, 1, 0, 1, 0):
            device.Transfer(torch.device("cuda", number), False)
    assert made.call_args_list == [mock.call(0), mock.call(1)]


@needs_gpu
@pytest.mark.parametrize("transform", [None, lambda x: Frozen(x + 0)])
def test_pinning(reader, transform):
    assert all(getattr(b, "x", b).is_pinned() for b in Loader(reader, 4, pin_memory=True, transform=transform))


@needs_gpu
def test_under_load_cuda_batches_are_right_and_reserve_no_more_memory(reader):
    on_gpu, on_cpu, reserved = Loader(reader, 4, device="cuda"), Loader(reader, 4), []
    load = torch.eye(2048, device="cuda")
    for _ in range(100):
        sums = [((load @ load)[0, 0].long() * batch).sum(1) for batch in on_gpu]
        assert torch.equal(torch.cat(sums).cpu(), torch.cat([batch.sum(1) for batch in on_cpu]))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= 1.5 * reserved[4]
