"""A function of the user's, on its way to the workers."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from ...format import UsageError
from ..jobs.fingerprint import Fingerprint, fingerprint
from ..jobs.workers import Workers

BatchFunction = Callable[[dict[str, list[Any]]], Any]
BATCH_SIZE = 1000


class UserFunction:
    """It is pickled once for all tasks and loaded once in each worker, since it may hold a tokenizer or a model."""

    def __init__(self, call: BatchFunction, batch_size: int, workers: Workers) -> None:
        if not callable(call):
            raise UsageError(f"The function takes a dict of lists and returns one, but {call!r:.80} is no function.")
        if not isinstance(batch_size, int) or batch_size < 1:
            raise UsageError(f"batch_size is a number of items above 0, not {batch_size!r}.")
        self.name: str = getattr(call, "__qualname__", type(call).__qualname__)
        self.batch_size, self._call = batch_size, call
        digest, files = fingerprint(call)
        self.fingerprint = Fingerprint(f"{digest} {batch_size}", files)
        self._pickled = b"" if workers.stay_here else self._pickle()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_call": None}

    @property
    def call(self) -> BatchFunction:
        return _loaded(self._pickled) if self._call is None else self._call

    def _pickle(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self._call))
        except Exception as error:
            raise UsageError(
                f"The function {self.name} can't be sent to workers ({type(error).__name__}: {error}). "
                "Pass workers=0 to run it in this process."
            ) from error


@functools.lru_cache(maxsize=1)
def _loaded(pickled: bytes) -> BatchFunction:
    call: BatchFunction = pickle.loads(pickled)
    return call
