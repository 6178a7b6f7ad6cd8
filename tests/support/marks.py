"""Marks for tests that an older library can't set up."""

import pytest
import torch

SAVES_UINT16 = pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch can't pickle uint16")
