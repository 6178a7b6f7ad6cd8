import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import torch
from support.bucket_server import BucketServer, Handler, flaky
from support.datasets import write

from shardset.format import Store, copy
from shardset.readers import Items, Loader, Windows

pytestmark = pytest.mark.slow

TRAINER = Path(__file__).with_name("trainer.py")


@pytest.fixture
def source(tmp_path):
    rng = np.random.default_rng(0)
    items = ({"tokens": rng.integers(0, 1000, rng.integers(1, 2000))} for _ in range(1500))
    return write(tmp_path / "source", items, shard_size=2**19).path


def train(*arguments):
    return subprocess.run([sys.executable, TRAINER, *map(str, arguments)], timeout=600).returncode


@pytest.mark.parametrize(("order", "is_cached"), [("lanes", False), ("shuffle", True)])
def test_copy_validate_train_kill_and_resume(shardset, source, url, tmp_path, order, is_cached):
    assert shardset("copy", source, url)[0] == 0
    assert shardset("validate", url) == (0, f"{url}: valid\n")
    local, remote, cache = tmp_path / "local.pt", tmp_path / "remote.pt", ["--cache", tmp_path / "cache"] * is_cached
    assert train(source, local, order) == 0
    assert train(url, remote, order, *cache, "--die-at", 37) == -signal.SIGKILL
    assert len(torch.load(remote)["losses"]) == 30
    assert train(url, remote, order, *cache) == 0
    wanted, found = torch.load(local), torch.load(remote)
    assert found["losses"] == wanted["losses"] and len(found["losses"]) > 90
    assert torch.equal(found["model"]["weight"], wanted["model"]["weight"])


@pytest.fixture
def proxy(options, tmp_path):
    """The stand-in's faults, with the real server's answers."""

    class Forwarder(Handler):
        def read(self, request, _):
            with closing(HTTPConnection(options["endpoint"].removeprefix("http://"), timeout=60)) as connection:
                connection.request(request.method, self.path, headers=request.headers)
                answer = connection.getresponse()
                return answer.status, answer.read(), {name.title(): value for name, value in answer.getheaders()}

    with BucketServer(tmp_path) as proxy:
        proxy.RequestHandlerClass, proxy.fault = Forwarder, flaky(seed=0, share=0.1)
        yield proxy


@pytest.mark.parametrize("order", ["lanes", "shuffle"])
@pytest.mark.parametrize("read", [lambda store: Windows(store, 2048), Items], ids=["windows", "items"])
def test_batches_through_a_faulty_proxy_equal_the_local_ones(source, url, options, proxy, read, order):
    copy(source, url, storage_options=options)
    remote = Store(url, storage_options=options | {"endpoint": proxy.endpoint, "timeout": 1})
    found, wanted = (
        [batch["tokens"].clone() for batch in Loader(read(store), 16, order=order)] for store in (remote, Store(source))
    )
    assert all(torch.equal(a, b) for a, b in zip(found, wanted, strict=True)) and len(proxy.requests) > 30
