"""Launches that are planned together, and then run with no other work between them.

A program is written on *outlines*: meta tensors, which have a shape, strides and a type. Each is
an input, a result, or else a place in one block of memory that lasts as long as the run.
"""

import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._memory import readable
from .arena import Gaps, allocator_like, padded

_Launch = Callable[..., None]


def outline(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def _readable(tensors: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
    addresses = [*map(Tensor.data_ptr, tensors)]
    if 0 in addresses or math.gcd(*addresses) % torch.float64.itemsize:  # rare: look closer
        tensors = [*map(readable, tensors)]
        addresses = [*map(Tensor.data_ptr, tensors)]
    return tensors, addresses


class Draft:
    """A program while it is written."""

    def __init__(self, tensors: Sequence[Tensor | None]) -> None:
        self.inputs: list[Any] = [
            None if each is None else outline(each.shape, each.stride(), each.dtype)
            for each in tensors
        ]
        self.calls: list[tuple[_Launch, Sequence[Any]]] = []
        self.made = set[Tensor]()  # only these may be written

    def call(self, launch: _Launch, operands: Sequence[object], results: Sequence[Tensor]) -> None:
        """The launch gets an address for each outline, which is 0 for one that it cannot read.
        For a number it gets that one of the run's extras."""
        self.calls.append((launch, operands))
        self.made.update(results)


def _lay_out(draft: Draft, temporary: set[Tensor]) -> tuple[dict[object, int], int]:
    """Their offsets, and the bytes that all need. Each has its place from its first call to its
    last, and takes the lowest, which is likely to be in cache."""
    last = {each: i for i, (_, operands) in enumerate(draft.calls) for each in operands}
    gaps, offsets, size = Gaps(sys.maxsize), dict[object, Any](), 0
    for i, (_, operands) in enumerate(draft.calls):
        used = {t: padded(t.nbytes) for t in operands if t in temporary}
        for each, length in used.items():
            if each not in offsets:
                offsets[each] = gaps.take(length)
                size = max(size, offsets[each] + length)
        for each, length in used.items():
            if last[each] == i:
                gaps.give(offsets[each], offsets[each] + length)
    return offsets, size


class Program:
    def __init__(
        self, draft: Draft, results: Mapping[int, Tensor], hidden: Sequence[bool], extras: int = 0
    ) -> None:
        """`hidden` tells for each key of `results` whether it may lie in the arena."""
        inputs = [each for each in draft.inputs if each is not None]
        new = {each: hidden[i] for i, each in results.items() if each in draft.made}
        offsets, size = _lay_out(draft, draft.made - new.keys())
        table = [None, *inputs, *new, *offsets, *range(extras)]
        places: dict[object, int] = {each: i for i, each in enumerate(table)}
        self._allocators = [allocator_like(*each) for each in new.items()]
        self._allocate = size and allocator_like(outline((size,), (1,), torch.uint8), True)
        self._offsets = [*offsets.values()]
        self._results = {i: places[each] - 1 for i, each in results.items()}
        self._calls = [
            (launch, operator.itemgetter(*(places.get(each, 0) for each in operands)))
            for launch, operands in draft.calls
        ]

    def run(self, given: Sequence[Tensor | None], extras: Sequence[Any] = ()) -> dict[int, Tensor]:
        tensors, addresses = _readable([each for each in given if each is not None])
        results = [allocate() for allocate in self._allocators]
        table = [0, *addresses, *map(Tensor.data_ptr, results)]
        if self._allocate:
            memory = self._allocate()
            table += map(memory.data_ptr().__add__, self._offsets)
        table += extras
        try:
            for launch, operands_in in self._calls:
                launch(*operands_in(table))
        except (ValueError, MemoryError) as error:
            raise RuntimeError(str(error)) from None  # what PyTorch's users catch
        tensors += results
        return {i: tensors[place] for i, place in self._results.items()}
