"""A real S3 server for the slow tests: SeaweedFS, on loopback, with dummy keys and no telemetry."""

import os
import random
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

WEED = Path(__file__).parents[2] / ".venv/seaweedfs/bin/weed"
BUCKET = "data"
KEYS = {"access_key_id": "dummy-key", "secret_access_key": "dummy-secret"}
_GRPC = 10_000  # each service also listens this far above its port
_PORTS = range(12_000, 22_000)  # so both lie below the ports that the system hands to clients
_STARTS, _PATIENCE = 3, 120


@contextmanager
def seaweedfs(folder):
    """Gives the `storage_options` of a server that has taken a write to BUCKET."""
    if not WEED.exists():
        pytest.fail("These tests need SeaweedFS. Install micromamba, and run `make seaweedfs`.", pytrace=False)
    for start in range(_STARTS):  # another process may take a port before the server does
        home = folder / str(start)
        with _started(home) as (server, options):
            if _becomes_ready(server, options):
                yield options
                return
    pytest.fail(f"SeaweedFS did not start:\n{(home / 'log').read_text(errors='replace')[-4000:]}", pytrace=False)


@contextmanager
def _started(home):
    home.mkdir()
    master, volume, filer, s3 = ports = _free_ports(4)
    command = f"""server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.port={master}
        -volume.port={volume} -filer.port={filer} -master.volumeSizeLimitMB=256 -volume.max=20
        -s3 -s3.port={s3} -s3.port.iceberg=0"""
    environment = {"HOME": str(home), **{f"AWS_{name.upper()}": value for name, value in KEYS.items()}}
    with open(home / "log", "wb") as log:
        server = subprocess.Popen([WEED, *command.split()], cwd=home, env=environment, stdout=log, stderr=log)
    try:
        yield server, {"endpoint": f"http://127.0.0.1:{s3}", "region": "us-east-1", **KEYS}
    finally:
        server.kill()  # asked politely, it waits ten seconds
        server.wait()
        for port in (*ports, *(port + _GRPC for port in ports)):
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink(missing_ok=True)


def _free_ports(count):
    ports = []
    while len(ports) < count:
        port = random.SystemRandom().choice(_PORTS)
        with suppress(OSError), ExitStack() as stack:
            for each in (port, port + _GRPC):
                stack.enter_context(socket.create_server(("127.0.0.1", each)))
            ports += [port] * (port not in ports)
    return ports


def _becomes_ready(server, options):
    """The port opens before the volumes are there. The first write makes the bucket, and the second may wait 20 s."""
    client = {"allow_http": True, "timeout": timedelta(seconds=30)}
    store = S3Store(BUCKET, config=options, client_options=client, retry_config={"max_retries": 0})
    deadline = time.monotonic() + _PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(BaseError, OSError):
            for _ in range(3):
                store.put("ready", os.urandom(2**16))
            return True
        time.sleep(0.2)
    return False
