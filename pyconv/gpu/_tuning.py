"""`pyconv.tune` on a GPU: times the default config and its neighbours, and stores the winner."""

# mypy: disable-error-code="import"

import functools
import math
import time
from collections.abc import Sequence

import torch
from triton.runtime.errors import OutOfResources

from .._core.geometry import Geometry, Options
from .._core.problem import Problem, geometry_in
from .._cpu import tuning_file
from .._cpu.signature import OPERAND_SLOTS, SIGNATURES
from ._call import run, signature_for
from ._choice import candidates
from ._config import Config
from ._launch import Tensors, chip_of
from ._planner import plan_of
from ._signature import DTYPES, Signature, slots_of
from ._timing import device_seconds

_MARGIN = 0.97  # a smaller gain over the default may be noise


def _random(g: Geometry, slot: str, channels_last: bool) -> torch.Tensor:
    dtype = next(ours for ours, theirs in DTYPES.items() if theirs == g.dtype)
    # The user's stream of random numbers is left alone.
    generator = torch.Generator("cuda")
    values = torch.randn(g.shape_of(slot), dtype=dtype, device="cuda", generator=generator)
    axis = g.layout_of(slot).axes.find("I" if slot == "weight" else "C")
    if channels_last and axis >= 0:
        return values.movedim(axis, -1).contiguous().movedim(-1, axis)
    return values


def _fastest(signature: Signature, tensors: Tensors, budget: float) -> Config:
    """The default comes first, and is timed whatever the budget."""
    deadline, chip = time.monotonic() + budget, chip_of(signature.out.device)
    configs = candidates(signature.nest, chip)
    best, least = configs[0], math.inf
    for config in configs if signature.plan else ():
        plan = plan_of(signature.nest, config, chip)
        try:
            (seconds,) = device_seconds([functools.partial(run, signature, plan, tensors)])
        except OutOfResources:
            continue
        if seconds < least * _MARGIN:
            best, least = config, seconds
        if time.monotonic() > deadline:
            break
    return best


def _tune_pass(problem: Problem, pass_: str, budget: float, channels_last: bool) -> str:
    g, slots = geometry_in(problem), slots_of(pass_)
    tensors = {
        name: _random(g, slots[name], channels_last) for name in slots if name in OPERAND_SLOTS
    }
    options = {name: getattr(problem, name) for name in Options._fields if hasattr(problem, name)}
    options |= {"input_shape": problem.input_shape, "weight_shape": problem.weight_shape}
    signature = signature_for(pass_, tensors, options)
    config = str(_fastest(signature, tensors, budget))
    tuning_file.store(*signature.tuning_key, pass_, config)
    SIGNATURES.clear()
    return config


def tune(
    problem: Problem, passes: Sequence[str], budget: float, device: str, channels_last: bool = False
) -> dict[str, str]:
    if problem.dtype not in DTYPES.values():
        raise TypeError(f"the problem is {problem.dtype}; a GPU needs float32, float16 or bfloat16")
    if not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but PyTorch finds no GPU")
    with torch.cuda.device(device):
        return {pass_: _tune_pass(problem, pass_, budget, channels_last) for pass_ in passes}
