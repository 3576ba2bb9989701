"""Plans: a few kernel launches, and the temporaries between them."""

# mypy: disable-error-code="import"

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ._interpreter import INTERPRETED

Tensors = dict[str, torch.Tensor]


class Chip(NamedTuple):
    name: str
    multiprocessors: int
    shared_bytes: int  # that one block may have


@functools.cache
def chip_of(device: torch.device) -> Chip:
    if INTERPRETED:
        return Chip("Triton interpreter", 4, 2**16)
    limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
    name = torch.cuda.get_device_name(device)
    return Chip(name, limits["multiprocessor_count"], limits["max_shared_mem"])


@dataclass(frozen=True)
class Constants:
    """A dataclass as a kernel sees it: Triton passes on only what is marked as constant."""

    _fields: object

    @property
    def type(self) -> Any:
        return tl.constexpr(self).type

    def __getattr__(self, name: str) -> Any:
        return _constant(getattr(self._fields, name))


def _constant(value: object) -> Any:
    if isinstance(value, tuple):
        return tl.tuple([_constant(each) for each in value])
    return tl.constexpr(Constants(value) if is_dataclass(value) else value)


@dataclass
class Launch:
    """A kernel takes tensors, or None for those absent, and then one compile-time description.

    It is compiled at the first call, and later ones skip Triton's look-up, which costs more than
    a small convolution. So every call must have the same device, types and 16-byte alignment.
    """

    kernel: Any
    blocks: int
    arguments: tuple[str, ...]
    description: object
    warps: int = 4
    stages: int = 1
    _compiled: Callable[..., None] | None = None

    def __call__(self, tensors: Tensors) -> None:
        arguments, grid = map(tensors.get, self.arguments), (self.blocks, 1, 1)
        if self._compiled:
            self._compiled(*arguments, None)
        elif INTERPRETED:
            self.kernel[grid](*arguments, self.description)
        else:
            threads = {"num_warps": self.warps, "num_stages": self.stages}
            compiled = self.kernel[grid](*arguments, Constants(self.description), **threads)
            self._compiled = compiled[grid]


@dataclass
class Plan:
    launches: list[Launch] = field(default_factory=list)
    temporaries: dict[str, tuple[int, torch.dtype]] = field(default_factory=dict)

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.launches + other.launches, self.temporaries | other.temporaries)

    def run(self, tensors: Tensors) -> None:
        """On the current device and stream. PyTorch's allocator keeps streams apart."""
        for name, (size, dtype) in self.temporaries.items():
            tensors[name] = tensors["source"].new_empty(size, dtype=dtype)
        for launch in self.launches:
            launch(tensors)
