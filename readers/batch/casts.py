"""From the dtype that rows were copied in to the one that was asked for."""

import torch

from ...format.dtypes import cast, is_integer
from ...format.errors import located
from .buffers import TORCH_DTYPES, as_numpy, to_tensor
from .spans import Output


def converted(tensor: torch.Tensor, output: Output, key: str) -> torch.Tensor:
    """torch's cast is quick, but wraps, rounds and overflows in silence. The checked one settles any doubt."""
    dtype, stored = output.dtype, output.gathered
    # Only a float of twice an integer's width holds all its values.
    may_round = is_integer(stored) and (dtype.itemsize <= stored.itemsize or dtype.kind == "c")
    if dtype.kind == "b" or (dtype.itemsize > 1 and not is_integer(dtype) and not may_round):
        result = tensor.to(TORCH_DTYPES[dtype])
        if dtype.kind == "b" or dtype.itemsize > stored.itemsize or not result.isinf().any():
            return result
    with located(field=key):
        return to_tensor(cast(as_numpy(tensor, stored), dtype))
