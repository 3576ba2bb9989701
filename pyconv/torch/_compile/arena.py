"""Memory for the tensors that no user's code sees, kept from one step to the next.

malloc hands large blocks back to the system, and to touch their pages anew takes longer than a
norm does. A step frees its tensors in about the opposite order to their making, so the lowest gap
that fits wastes little, whatever their sizes.
"""

import bisect
import collections
import contextlib
import functools
import math
import mmap
import os
import threading
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._cpu.machine import ON_RELEASE
from .._memory import Allocate, allocator

_SMALL = 128 << 10  # under this, malloc reuses memory well by itself
_SLAB = 1 << 30  # of addresses: only the pages that are touched count
_HUGE_PAGE = 2 << 20
# Whole pages and a few cache lines, so that a kernel's streams fall on different sets of L1.
_PAGE, _STAGGER = 4096, 5 * 64


def _advise(memory: mmap.mmap, advice: str) -> None:
    with contextlib.suppress(AttributeError, OSError):  # not every system takes it
        memory.madvise(getattr(mmap, advice))


class _Slab:
    def __init__(self, size: int) -> None:
        try:
            self.memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"could not allocate {size} bytes: {error.strerror}") from None
        _advise(self.memory, "MADV_HUGEPAGE")
        self.edges = [0, size]  # of the gaps: start, end, start, end...

    def is_idle(self) -> bool:
        return self.edges == [0, len(self.memory)]

    def take(self, size: int) -> int | None:
        edges = self.edges
        for i in range(0, len(edges), 2):
            start = edges[i]
            if start + size <= edges[i + 1]:
                edges[i : i + 2] = [start + size, edges[i + 1]] * (start + size < edges[i + 1])
                return start
        return None

    def give(self, start: int, end: int) -> None:
        for edge in (start, end):  # where two gaps meet, there is no edge
            i = bisect.bisect_left(self.edges, edge)
            if self.edges[i : i + 1] == [edge]:
                del self.edges[i]
            else:
                self.edges.insert(i, edge)


class _Arena:
    def __init__(self) -> None:
        self._start_anew()
        os.register_at_fork(after_in_child=self._start_anew)

    def _start_anew(self) -> None:
        """The old slabs go with their last tensors."""
        self._slabs: list[_Slab] = []
        self._lock = threading.Lock()

    def release(self) -> None:
        self._slabs = []

    def empty(
        self, size: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
    ) -> Tensor:
        length = -(-size // _PAGE) * _PAGE + _STAGGER
        with self._lock:
            while _returned:
                slab, *span = _returned.pop()
                slab.give(*span)
            for slab in self._slabs:
                if (start := slab.take(length)) is not None:
                    break
            else:
                slab = _Slab(max(_SLAB, -(-length // _HUGE_PAGE) * _HUGE_PAGE))
                self._slabs = [*(each for each in self._slabs if not each.is_idle()), slab]
                start = slab.take(length) or 0
        lease = memoryview(slab.memory)[start : start + size]
        weakref.finalize(lease, _returned.append, (slab, start, start + length))
        return torch.frombuffer(lease, dtype=dtype).as_strided_(shape, strides)


_returned: collections.deque[tuple[_Slab, int, int]] = collections.deque()
_ARENA = _Arena()
ON_RELEASE.append(_ARENA.release)


def arena_allocator(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Allocate:
    """For dense strides."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALL:
        return allocator(shape, strides, dtype)
    return functools.partial(_ARENA.empty, size, shape, strides, dtype)
