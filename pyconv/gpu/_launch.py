"""Plans: a few kernel launches, and the temporaries between them."""

# mypy: disable-error-code="import, no-untyped-def, untyped-decorator"

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait
from triton.language.target_info import cuda_capability_geq

from ._interpreter import INTERPRETED, inline

_INTERPRETED = tl.constexpr(INTERPRETED)
_LAST_GLUON = 3, 9  # Gluon changes with each Triton; _hopper is known to compile up to this one

Tensors = dict[str, torch.Tensor]


class Chip(NamedTuple):
    name: str
    multiprocessors: int
    shared_bytes: int  # that one block may have
    has_tma: bool  # and so can run the kernels of _hopper


@functools.cache
def chip_of(device: torch.device) -> Chip:
    if INTERPRETED:
        return Chip("Triton interpreter", 4, 2**16, False)
    name = torch.cuda.get_device_name(device)  # starts the driver, which Triton does not
    limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
    is_hopper = torch.version.hip is None and torch.cuda.get_device_capability(device) == (9, 0)
    has_tma = is_hopper and tuple(map(int, triton.__version__.split(".")[:2])) <= _LAST_GLUON
    return Chip(name, limits["multiprocessor_count"], limits["max_shared_mem"], has_tma)


@inline
def follow_previous():
    """Every kernel starts with this. From Hopper on, its blocks are set up while the kernel before
    it ends, which hides the launch. They must wait here before they touch memory.
    Starting them any earlier, by `gdc_launch_dependents`, slows weight gradients."""
    if not _INTERPRETED and cuda_capability_geq(9):
        gdc_wait()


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
    arguments: tuple[str | Callable[[Tensors], object] | None, ...]
    description: object
    warps: int = 4
    stages: int = 1
    registers: int | None = None  # for each thread, at most
    _compiled: Callable[..., None] | None = None

    def bind(self, tensors: Tensors) -> list[object]:
        return [
            tensors.get(each) if isinstance(each, str) else each and each(tensors)
            for each in self.arguments
        ]

    def options(self) -> dict[str, object]:
        options: dict[str, object] = {"num_warps": self.warps, "num_stages": self.stages}
        options["enable_fp_fusion"] = True  # Triton 3.9 warns that this default will change
        if cuda_capability_geq(9):
            options |= {"launch_pdl": True, "maxnreg": self.registers}
        return options

    def __call__(self, tensors: Tensors) -> None:
        arguments, grid = self.bind(tensors), (self.blocks, 1, 1)
        if self._compiled:
            self._compiled(*arguments, None)
        elif INTERPRETED:
            self.kernel[grid](*arguments, self.description)
        else:
            compiled = self.kernel[grid](*arguments, Constants(self.description), **self.options())
            self._compiled = compiled[grid]


@dataclass
class Plan:
    launches: list[Callable[[Tensors], None]] = field(default_factory=list)
    temporaries: dict[str, tuple[int, torch.dtype]] = field(default_factory=dict)

    def __add__(self, other: "Plan") -> "Plan":
        return Plan(self.launches + other.launches, self.temporaries | other.temporaries)

    def run(self, tensors: Tensors) -> None:
        """On the current device and stream. PyTorch's allocator keeps streams apart."""
        for name, (size, dtype) in self.temporaries.items():
            tensors[name] = tensors["target"].new_empty(size, dtype=dtype)
        for launch in self.launches:
            launch(tensors)


@dataclass
class Part:
    """Runs a plan on other tensors: for each role, a name and the element at which to start."""

    plan: Plan
    roles: dict[str, tuple[str, int]]

    def __call__(self, tensors: Tensors) -> None:
        own = {}
        for role, (name, start) in self.roles.items():
            if (tensor := tensors.get(name)) is not None:
                offset = tensor.storage_offset() + start
                own[role] = tensor.detach().as_strided((), (), offset) if start else tensor
        self.plan.run(own)
