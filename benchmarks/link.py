"""Object storage at a distance, simulated: the tests' stand-in server, slowed to a stated link, in its own process."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.bucket_server import BucketServer, Handler

_TURN = 2**19  # bytes that a connection sends before the next has the link


class Link(NamedTuple):
    latency: float = 0.03  # seconds to the first byte
    each: float = 80e6  # bytes a second, for one connection
    total: float = 500e6


class _Slow(Handler):
    def reply(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        server, link = self.server, self.server.link
        time.sleep(link.latency)
        self.send_head(status, len(body), headers)
        due = time.monotonic()
        for start in range(0, len(body) * (self.command != "HEAD"), _TURN):
            turn = memoryview(body)[start : start + _TURN]
            with server.lock:
                server.busy_until = max(server.busy_until, time.monotonic()) + len(turn) / link.total
                server.sent, due = server.sent + len(turn), max(server.busy_until, due + len(turn) / link.each)
            time.sleep(max(0, due - time.monotonic()))
            self.wfile.write(turn)


def _serve(root: Path, link: Link, pipe: Any) -> None:
    with BucketServer(root) as server:
        server.RequestHandlerClass, server.link, server.busy_until = _Slow, link, 0.0
        pipe.send(server.options())
        while pipe.recv():
            pipe.send((len(server.requests), server.sent))
            server.requests, server.sent = [], 0


class Remote(NamedTuple):
    """`options` name the loopback endpoint and dummy keys."""

    options: dict[str, str]
    pipe: Any

    def traffic(self) -> tuple[int, int]:
        """The requests and the bytes since the last call."""
        self.pipe.send(True)
        return self.pipe.recv()


@contextmanager
def serving(root: Path, link: Link) -> Iterator[Remote]:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=_serve, args=(root, link, theirs), daemon=True)
    server.start()
    try:
        yield Remote(ours.recv(), ours)
    finally:
        ours.send(False)
        server.join()
