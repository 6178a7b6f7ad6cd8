"""Finds who is calling, where they tell a sampler nothing of what they will do with the answer."""

import dis
import sys
from types import FrameType

_DEPTH = 8  # a few wrappers may stand between


def caller(packages: tuple[str, ...], function: str | None = None, depth: int = _DEPTH) -> FrameType | None:
    """The nearest frame of one of these packages, above whoever asks."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(depth):
        if (frame := frame and frame.f_back) is None:
            break
        if _package_of(frame) in packages and function in (None, frame.f_code.co_name):
            return frame
    return None


def is_called_for() -> bool:
    """Whether the user's code asks for this batch with a call, such as `next()`, and not with a `for` statement."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package_of(frame) in ("shardset", "torch", "torchdata"):
        frame = frame.f_back
    return frame is not None and "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def batches_ahead() -> int:
    """How many batches the calling DataLoader keeps with its workers. It asks for one more as it delivers each."""
    frame = caller(("torch", "torchdata"), "_next_index")
    iterator = frame and frame.f_locals.get("self")
    return int(getattr(iterator, "_num_workers", 0) * (getattr(iterator, "_prefetch_factor", None) or 0))


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
