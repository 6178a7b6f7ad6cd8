"""Marks for tests that an older library can't set up, and for slow cases."""

import pytest
import torch

SAVES_UINT16 = pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch can't pickle uint16")


def slow(*values):
    """One case of a parametrized test."""
    return pytest.param(*values, marks=pytest.mark.slow)
