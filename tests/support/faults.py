"""System calls that fail on cue."""

import itertools


def failing_at(step, real, error):
    """Stands in for `real`, and raises `error` instead of the call of that number."""
    calls = itertools.count()

    def failing(*args):
        if next(calls) == step:
            raise error
        return real(*args)

    return failing
