"""Threads, processes and devices under Loader."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support.batches import assert_resumes_anywhere, run
from support.datasets import assert_same, write

from shardset.format import ShardsetError, system
from shardset.readers import Items, Loader
from shardset.readers.loading import loader
from shardset.readers.sampling import ranks


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_GROUP_BATCHES", 3)
    return Items(write(tmp_path, [{"x": np.arange(n % 5), "n": n, "s": str(n)} for n in range(100)]))


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("shardset")]


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 4, "prefetch": 9}, {"pin_memory": True}])
def test_threads_change_nothing(reader, options):
    assert_same(run(Loader(reader, 3, **options), 80), run(Loader(reader, 3, threads=0), 80))


def test_plans_of_many_spans_are_cut_short(reader, monkeypatch):
    wanted, sizes, plan = run(Loader(reader, 3), 80), [], reader.plan
    monkeypatch.setattr(loader, "_PLAN_SPANS", 30)
    monkeypatch.setattr(reader, "plan", lambda samples, *rest: sizes.append(len(samples)) or plan(samples, *rest))
    assert_same(run(Loader(reader, 3), 80), wanted)
    assert max(sizes) == 9


def test_an_error_in_a_thread_reaches_the_loop_at_its_batch_which_is_not_skipped(reader):
    failing = {30}

    def transform(batch):
        if failing & set(batch["n"].tolist()):
            raise KeyError("bad batch")
        return batch["n"].tolist()

    batches, seen = Loader(reader, 2, transform=transform, order="blocks", block_size=1), []
    with pytest.raises(KeyError, match="bad batch"):
        for batch in batches:
            seen += batch
    assert not our_threads() and batches.position == len(seen)
    failing.clear()
    rest = [n for batch in batches for n in batch]
    assert 30 in rest[:2] and sorted(seen + rest) == list(range(100))


def test_an_error_in_planning_reaches_the_loop(tmp_path):
    store = write(tmp_path, [{"x": None if n == 90 else n} for n in range(100)])
    with pytest.raises(ShardsetError, match="item 90 has no value"):
        list(Loader(Items(store), 1, shuffle=False))
    assert not our_threads()


def test_break_leaves_no_thread(reader):
    for number, _ in enumerate(Loader(reader, 2, epochs=None)):
        if number == 9:
            assert our_threads()
            break
    assert not our_threads()


def test_ctrl_c_and_exit_leave_no_thread(reader):
    script = """if True:
        import signal, sys, threading
        from shardset.readers import Items, Loader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = Loader(Items(sys.argv[1]), 2, epochs=None)
        try:
            for step, batch in enumerate(loader):
                if step == 50:
                    print("running", flush=True)
        except KeyboardInterrupt:
            pass
        print(threading.active_count())
        alive = iter(loader)
        next(alive), next(alive)
    """
    with subprocess.Popen([sys.executable, "-c", script, reader.store.path], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"running\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == b"1\n" and process.returncode == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_carries_on_with_a_live_iterator(reader):
    batches, context = iter(Loader(reader, 2)), multiprocessing.get_context("fork")
    next(batches), next(batches)
    results = context.Queue()
    child = context.Process(target=lambda: results.put([batch["s"] for batch in batches]))
    child.start()
    assert results.get(timeout=60) == [batch["s"] for batch in batches]
    child.join()


def test_ranks_on_a_node_share_its_cpus(monkeypatch):
    monkeypatch.setattr(system, "usable_cpus", lambda: 12)
    for local, share in (("1", 12), ("4", 3), ("16", 1)):
        monkeypatch.setenv("LOCAL_WORLD_SIZE", local)
        assert ranks.own_cpus() == share


def test_loader_threads_start_no_pools_and_leave_other_threads_theirs():
    script = """if True:
        import threading, torch
        from shardset.readers.loading.prefetch import prefetched
        torch.set_num_threads(3)
        seen, ran = {}, threading.Event()
        def note():
            seen[threading.current_thread().name[:8]] = torch.get_num_threads()
        def work():
            note()
            ran.wait(60) if threading.current_thread() is threading.main_thread() else ran.set()
        list(prefetched(iter([[note, work, work]]), 2, 3))
        (later := threading.Thread(target=note, name="later")).start(), later.join(), note()
        print(sorted(seen.items()))
    """
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "[('MainThre', 3), ('later', 3), ('shardset', 1)]\n"


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_randomly_timed_interrupts_hang_nothing(reader, count):
    command = [sys.executable, Path(__file__).with_name("interrupted.py"), reader.store.path, str(count)]
    assert subprocess.check_output(command, text=True).split()[0] == "100"


@pytest.mark.parametrize("threads", [0, 3])
def test_a_transform_runs_as_the_loops_own_code_would(reader, threads):
    log = []

    def transform(batch):
        log.append((threading.get_ident(), torch.is_grad_enabled(), torch.rand(()).item()))
        return batch

    torch.manual_seed(0)
    with torch.no_grad():
        steps = [len(log) for _ in Loader(reader, 2, threads=threads, transform=transform)]
    torch.manual_seed(0)
    assert steps == list(range(1, 51))
    assert log == [(threading.get_ident(), False, torch.rand(()).item()) for _ in steps]


def noise(batch, generator):
    assert threading.current_thread() is not threading.main_thread() and torch.is_grad_enabled()
    return torch.rand(len(batch["n"]), generator=generator, dtype=torch.float64)


def test_augment_draws_from_the_batchs_place_whatever_the_threads(reader):
    with torch.no_grad():
        runs = [run(Loader(reader, 7, augment=noise, threads=threads, seed=1), 30) for threads in (0, 1, 3)]
    assert_same(runs[1:], runs[:1] * 2)
    ranks = [run(Loader(reader, 5, augment=noise, rank=rank, world_size=2), 20) for rank in range(2)]
    assert len(set(np.concatenate(runs[0] + ranks[0] + ranks[1]))) == 400
    assert_resumes_anywhere(lambda: Loader(reader, 40, augment=noise), 7)


def test_augment_comes_before_transform(reader):
    loader = Loader(reader, 4, shuffle=False, augment=lambda batch, _: batch["n"] + 1, transform=lambda n: n * 2)
    assert next(iter(loader)).tolist() == [2, 4, 6, 8]
