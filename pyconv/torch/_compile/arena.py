"""Memory for the tensors that no user's code sees, kept from one step to the next.

malloc hands large blocks back to the system, and to touch their pages anew takes longer than a
norm does. A step frees its tensors in about the opposite order to their making, so the lowest gap
that fits wastes little, whatever their sizes.
"""

import bisect
import contextlib
import functools
import mmap
import os
import threading
import time
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._cpu.machine import ON_RELEASE
from .._memory import HUGE_PAGE, Allocate, allocator

_SMALL = 128 << 10  # under this, malloc reuses memory well by itself
_SLAB = 1 << 30  # of addresses: only the pages that are touched count
_KEEP_SECONDS = 60  # then it starts afresh between two steps, so no large one is held for good
# Whole pages and a few cache lines, so that a kernel's streams fall on different sets of L1.
_PAGE, _STAGGER = 4096, 5 * 64
# Private across a fork. Windows has none, and would charge for the copy too.
_ACCESS = mmap.ACCESS_COPY if hasattr(os, "fork") else mmap.ACCESS_WRITE


def padded(size: int) -> int:
    return -(-size // _PAGE) * _PAGE + _STAGGER


class Gaps:
    def __init__(self, size: int) -> None:
        self.edges = [0, size]  # start, end, start, end...

    def take(self, size: int) -> int | None:
        edges = self.edges
        for i in range(0, len(edges), 2):
            start = edges[i]
            if start + size < edges[i + 1]:
                edges[i] += size
                return start
            if start + size == edges[i + 1]:
                del edges[i : i + 2]
                return start
        return None

    def give(self, start: int, end: int) -> None:
        edges = self.edges
        for edge in (start, end):  # where two gaps meet, there is no edge
            i = bisect.bisect_left(edges, edge)
            if i < len(edges) and edges[i] == edge:
                del edges[i]
            else:
                edges.insert(i, edge)


class _Slab(Gaps):
    def __init__(self, size: int) -> None:
        super().__init__(size)
        memory = mmap.mmap(-1, size, access=_ACCESS)
        with contextlib.suppress(AttributeError, OSError):  # not every system takes this advice
            memory.madvise(mmap.MADV_HUGEPAGE)
        self.memory = memoryview(memory)


class _Arena:
    """A tensor may die at any moment and on any thread, so that only leaves a note in `_ended`."""

    def __init__(self) -> None:
        self._lock, self._renewed = threading.Lock(), time.monotonic()
        self._slabs: list[_Slab] = []
        self._leases: dict[int, tuple[object, _Slab, int, int]] = {}  # by id of a weak reference
        self._ended: list[object] = []

    def _new_slab(self, size: int) -> _Slab:
        in_use = {lease[1] for lease in self._leases.values()}
        self._slabs = [slab for slab in self._slabs if slab in in_use]
        self._slabs.append(_Slab(max(_SLAB, -(-size // HUGE_PAGE) * HUGE_PAGE)))
        return self._slabs[-1]

    def lease(self, size: int) -> memoryview:
        with self._lock:
            while self._ended:
                _, slab, begin, end = self._leases.pop(id(self._ended.pop()))
                slab.give(begin, end)
            if not self._leases and time.monotonic() > self._renewed + _KEEP_SECONDS:
                self._slabs, self._renewed = [], time.monotonic()
            for slab in self._slabs:
                if (start := slab.take(size)) is not None:
                    break
            else:
                slab, start = self._new_slab(size), 0
                slab.take(size)
            memory = slab.memory[start : start + size]
            watch = weakref.ref(memory, self._ended.append)
            self._leases[id(watch)] = watch, slab, start, start + size
        return memory


_arena = _Arena()


def release_arena() -> None:
    """Each slab then goes with its last tensor."""
    global _arena
    _arena = _Arena()


ON_RELEASE.append(release_arena)
if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=release_arena)


def _empty(size: int, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    try:
        memory = _arena.lease(size)
    except OSError:  # addresses are rationed
        return allocator(shape, strides, dtype)()
    return torch.frombuffer(memory, dtype=dtype).as_strided_(shape, strides)


def allocator_like(outline: Tensor, hidden: bool) -> Allocate:
    """For a dense outline."""
    form = outline.shape, outline.stride(), outline.dtype
    if not hidden or outline.nbytes < _SMALL:
        return allocator(*form)
    return functools.partial(_empty, padded(outline.nbytes), *form)
