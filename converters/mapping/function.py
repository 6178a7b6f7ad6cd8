"""A function of the user's, on its way to the workers."""

import functools
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import cloudpickle

from ...format import UsageError
from ..jobs.fingerprint import Fingerprint, fingerprint, is_installed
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
        self.batch_size, self.call = batch_size, call
        digest, files = fingerprint(call)
        self.fingerprint = Fingerprint(f"{digest} {batch_size}", files)
        self._pickled = b"" if workers.stay_here else self._pickle()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "call"}

    @functools.cached_property
    def call(self) -> BatchFunction:
        """In a worker. The process that made it has the function itself."""
        return _loaded(self._pickled)

    def _pickle(self) -> bytes:
        """A worker may be unable to import the user's module, or find it in another state, so that goes along."""
        home = sys.modules.get(getattr(getattr(self.call, "func", self.call), "__module__", ""))
        try:
            with _by_value(home):
                return bytes(cloudpickle.dumps(self.call))
        except Exception as error:
            raise UsageError(
                f"The function {self.name} can't be sent to workers ({type(error).__name__}: {error}). "
                "Open such things inside it, or pass workers=0 to run it in this process."
            ) from error


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    with ExitStack() as stack:
        if module and not is_installed(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@functools.lru_cache(maxsize=1)
def _loaded(pickled: bytes) -> BatchFunction:
    try:
        call: BatchFunction = pickle.loads(pickled)
    except Exception as error:
        raise UsageError(
            f"A worker can't load the function ({type(error).__name__}: {error}). "
            "Install what it uses there, or pass workers=0 to run it in this process."
        ) from error
    return call
