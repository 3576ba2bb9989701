"""The memory of CPU tensors: what C can read, and where results lie."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from .._dtypes import SUPPORTED
from .._pyconv import aligned_empty

DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED}

_CPU = torch.device("cpu")
_ALIGNMENT = 64  # PyTorch's
_LARGE = 1 << 20  # bytes, from which fresh pages cost far more than a detour through NumPy


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself, unless its elements are unaligned, as torch.frombuffer's may be."""
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    return tensor.clone() if address % tensor.itemsize else tensor


def allocator(model: Tensor) -> Callable[[], Tensor]:
    """Makes CPU tensors that are like `model`."""
    return partial(torch.empty_strided, model.shape, model.stride(), dtype=model.dtype, device=_CPU)


@cache
def _let_the_heap_keep_pages() -> None:
    """glibc trims its heap when the free top is twice the largest block yet freed, counting those
    under 32 MiB. Small activations alone would so have their pages taken away in every step."""
    np.empty(31 << 20, np.uint8)  # never touched


def activation_allocator(model: Tensor) -> Callable[[], Tensor]:
    """Like `allocator`, for dense tensors that should get pages which the process has already.

    PyTorch allocates with posix_memalign, which in glibc searches for the size plus up to twice
    the alignment, and so passes over the hole that a tensor of the same size has left. A training
    step then keeps growing and trimming the heap. NumPy's plain malloc reuses such a block, and
    the spare bytes here let posix_memalign reuse it too.
    """
    if model.nbytes < _LARGE:
        return allocator(model)
    _let_the_heap_keep_pages()
    size, dtype, item = model.nbytes + 2 * _ALIGNMENT, model.dtype, model.itemsize
    strides = tuple(stride * item for stride in model.stride())
    words = np.dtype("i2") if dtype == torch.bfloat16 else DTYPES[dtype]  # from_numpy has no bf16
    new = partial(aligned_empty, size, _ALIGNMENT, tuple(model.shape), strides, words)
    if dtype == torch.bfloat16:
        return lambda: torch.from_numpy(new()).view(dtype)
    return lambda: torch.from_numpy(new())
