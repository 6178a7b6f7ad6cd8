"""The helper process's main loop."""

import os
import pickle
import signal

from ....format import ShardsetError
from .library import Hdf5File


def serve() -> None:
    """Answers the calls of `process.call` until there are no more."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then frees a thread that waits for an answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A filter plugin may print.
    calls = os.fdopen(0, "rb")
    while calls.peek(1):
        function, (path, *arguments) = pickle.load(calls)
        try:
            with Hdf5File(path) as file:
                answer = pickle.dumps(getattr(file, function)(*arguments), 5)
        except ShardsetError as error:
            answer = pickle.dumps(error)
        except Exception as error:
            answer = pickle.dumps(ShardsetError(f"cannot be read ({type(error).__name__}: {error})."))
        answers.write(answer)
        answers.flush()
