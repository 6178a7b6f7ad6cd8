"""Functions that a name, or the function that they wrap, would not tell apart."""

import functools
import json

import pytest

from shardset.converters.jobs.fingerprint import digest_of


def disguised(number):
    namespace = {"__name__": "json"}
    exec(f"def function(batch): return {number}", namespace)
    return namespace["function"]


def wrapping_a_library(number):
    return functools.wraps(json.dumps)(disguised(number))


class Scaled:
    def __init__(self, number):
        functools.update_wrapper(self, json.dumps)
        self.number = number

    def __call__(self, batch):
        return self.number


def named_partial(number):
    return functools.update_wrapper(functools.partial(json.dumps, indent=number), json.dumps)


@pytest.mark.parametrize("make", [disguised, wrapping_a_library, Scaled, named_partial])
def test_only_equal_functions_share_a_name(make):
    assert digest_of(make(1)) == digest_of(make(1)) != digest_of(make(2))
