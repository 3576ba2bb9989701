"""The memory of CPU tensors: what C can read, and where results lie."""

import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor

from .._core.dtypes import SUPPORTED

DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED}

Allocate = Callable[[], Tensor]

HUGE_PAGE = 2 << 20

_CPU = torch.device("cpu")


def readable(tensor: Tensor) -> Tensor:
    """The tensor itself, unless its elements are unaligned, as torch.frombuffer's may be."""
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    return tensor.clone() if address % tensor.itemsize else tensor


@cache
def _madvise() -> Callable[[int, int, int], int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


def _on_huge_pages(allocate: Allocate, size: int) -> Tensor:
    """Fresh small pages take several times as long to touch as a thin layer takes to fill them.
    Only pages that lie wholly inside the tensor are asked for, which wastes nothing."""
    tensor = allocate()
    skipped = -tensor.data_ptr() % HUGE_PAGE
    whole = (size - skipped) // HUGE_PAGE * HUGE_PAGE
    _madvise()(tensor.data_ptr() + skipped, whole, mmap.MADV_HUGEPAGE)
    return tensor


def allocator(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Allocate:
    allocate = partial(torch.empty_strided, shape, strides, dtype=dtype, device=_CPU)
    size = math.prod(shape) * dtype.itemsize
    if size >= 2 * HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        return partial(_on_huge_pages, allocate, size)
    return allocate
