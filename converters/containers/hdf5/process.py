"""Calls functions of `library` in a helper process, so that a hang or a crash there becomes an error here."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from ....format import ShardsetError
from ...limits import HDF5_SECONDS

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; import {__package__}.helper as helper; helper.serve()"
_SETTINGS = ("SHARDSET_", "HDF5_", "TMPDIR")


class _Helper:
    """Answers one call at a time, and ends when its input does."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        command = [sys.executable, "-c", _SERVE, *sys.path]
        quiet = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=quiet
        )

    def ask(self, request: Any) -> Any:
        assert self.process.stdin is not None and self.process.stdout is not None
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self.process.wait()
        if -status == getattr(signal, "SIGVTALRM", None):
            raise HDF5_SECONDS.error(
                f"libhdf5 hung on it: it is damaged, unless one step really takes {HDF5_SECONDS.value} s."
            )
        raise ShardsetError(f"libhdf5 crashed on it, or was killed (exit status {status}). It is probably damaged.")

    def close(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


_idle: list[_Helper] = []


def call(function: str, *arguments: Any) -> Any:
    """Starting a helper takes as long as reading thousands of datasets, so helpers are kept for the next call."""
    helper = _take()
    try:
        result = helper.ask((function, arguments))
    except BaseException:
        helper.close()
        raise
    _idle.append(helper)
    if isinstance(result, ShardsetError):
        raise result
    return result


def _take() -> _Helper:
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    while True:
        try:
            helper = _idle.pop()
        except IndexError:
            return _Helper(settings)
        # In a forked child too, the parent's helpers count as ended.
        if helper.settings == settings and helper.process.poll() is None:
            return helper
        helper.close()


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()
