"""The memory of CPU tensors: what C can read, and where results lie."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from .._core.dtypes import SUPPORTED

DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED}

Allocate = Callable[[], Tensor]

_CPU = torch.device("cpu")


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself, unless its elements are unaligned, as torch.frombuffer's may be."""
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    return tensor.clone() if address % tensor.itemsize else tensor


def allocator(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Allocate:
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=_CPU)
