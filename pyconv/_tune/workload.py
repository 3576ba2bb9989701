"""A problem with random operands, ready to be run: what timing, verifying and tuning share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._core.arguments import Pass
from .._core.dtypes import Array, DType, sum_type
from .._core.problem import Problem
from .._cpu.frozen import freeze
from .._cpu.functional import conv, conv_backward_data, conv_backward_weight
from .._cpu.handle import Handle

Run: TypeAlias = Callable[[], Array]  # does one pass, and returns its result


def random_array(shape: tuple[int, ...], dtype: DType, seed: int) -> Array:
    """Of mean zero, so that no common part hides a misplaced element."""
    values = np.random.default_rng(seed).random(shape, sum_type(dtype))
    values -= 0.5
    return values.astype(dtype, copy=False)


def channels_last_copy(array: Array) -> Array:
    """The same axes and values, with axis 1 innermost in memory."""
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


@dataclass(frozen=True)
class Workload:
    """The axes are always channels first. `channels_last` says how they lie in memory."""

    problem: Problem
    x: Array
    w: Array
    dy: Array
    channels_last: bool = False

    @classmethod
    def random(cls, problem: Problem) -> "Workload":
        shapes = problem.input_shape, problem.weight_shape, problem.output_shape
        x, w, dy = (random_array(shape, problem.dtype, seed) for seed, shape in enumerate(shapes))
        return cls(problem, x, w, dy)

    def to_channels_last(self) -> "Workload":
        x, w, dy = map(channels_last_copy, (self.x, self.w, self.dy))
        return Workload(self.problem, x, w, dy, channels_last=True)

    @property
    def options(self) -> dict[str, Any]:
        names = ("stride", "padding", "dilation", "groups")
        return {name: getattr(self.problem, name) for name in names}

    def blank(self, pass_: Pass) -> Array:
        """Room for a result, lying as a new one would. NaN shows what was never written."""
        if pass_ == "backward_weight":
            return np.full(self.w.shape, np.nan, self.w.dtype)
        return np.full_like(self.dy if pass_ == "forward" else self.x, np.nan)

    def function(self, pass_: Pass, **how: Any) -> Run:
        """The pass as a function call, with further options."""
        how |= self.options
        if pass_ == "forward":
            return functools.partial(conv, self.x, self.w, **how)
        if pass_ == "backward_data":
            return functools.partial(conv_backward_data, self.dy, self.w, self.x.shape, **how)
        return functools.partial(conv_backward_weight, self.x, self.dy, self.w.shape, **how)

    def handle(self, pass_: Pass, **how: Any) -> Run:
        """The pass on a handle, with frozen weights and its result allocated once."""
        spatial = "DHW"[5 - self.x.ndim :]
        layout = f"N{spatial}C" if self.channels_last else f"NC{spatial}"
        result = self.blank(pass_)
        x, dy, moved = (np.moveaxis(a, 1, layout.index("C")) for a in (self.x, self.dy, result))
        problem = Problem(x.shape, self.w.shape, x.dtype, layout=layout, **self.options)
        handle = Handle(problem, **how)
        if pass_ == "forward":
            handle.bind(input=x, weight=freeze(self.w), output=moved)
        elif pass_ == "backward_data":
            handle.bind(grad_output=dy, weight=freeze(self.w), grad_input=moved)
        else:
            handle.bind(input=x, grad_output=dy, grad_weight=result)

        def run() -> Array:
            handle.execute(pass_)
            return result

        return run
