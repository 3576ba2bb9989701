"""CPU tensors as NumPy arrays, and the memory of results."""

import ctypes
import math
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._dtypes import SUPPORTED, Array

DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED}

Form = tuple[tuple[int, ...], tuple[int, ...]]  # a shape, and strides in elements

_Memory: Any = ctypes.c_char * sys.maxsize  # from some address on; the tensor knows how far
_ALIGNMENT = 64  # PyTorch's
_LARGE = 1 << 20  # bytes, from which fresh pages cost far more than a detour through NumPy


def view(tensor: Tensor) -> Array:
    """Valid while the tensor lives. Tensor.numpy() would refuse bfloat16, and would forbid
    resizing the storage ever after, which sharded training does to parameters."""
    dtype, address = DTYPES[tensor.dtype], tensor.data_ptr()
    if not address and tensor.numel():
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, _Memory.from_address(address), 0, strides)


def new_tensor(form: Form, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(*form, dtype=dtype, device="cpu")


def new_activation(form: Form, dtype: torch.dtype) -> Tensor:
    """A dense tensor that is likely to get pages which the process has already.

    PyTorch allocates with posix_memalign, which in glibc searches for the size plus up to twice
    the alignment, and so passes over the hole that a tensor of the same size has left. A training
    step then keeps growing and trimming the heap. NumPy's plain malloc reuses such a block, and
    the spare bytes here let posix_memalign reuse it too.
    """
    shape, strides = form
    item = dtype.itemsize
    size = math.prod(shape) * item
    if size < _LARGE:
        return new_tensor(form, dtype)
    block = np.empty(size + 2 * _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    words = np.ndarray(shape, f"i{item}", block, start, [stride * item for stride in strides])
    return torch.from_numpy(words).view(dtype)
