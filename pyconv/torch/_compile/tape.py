"""The kernels of a segment, noted one by one and then run as one node of autograd.

A layer's data pushes Python and PyTorch out of the caches, so the same lines take several times
as long between two kernels as in a row. A tape does all such work before its first kernel starts.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._native import PackedWeights
from .._autograd import Function, needed_gradients
from .._eager import is_direct
from .._plans import planned
from .kernels import Kernel, Needs, Normalize, Values
from .launches import Layout, NormOptions, normalize
from .program import Draft, Program


class Placement(NamedTuple):
    """Where a block's results go."""

    layout: Layout
    hidden: bool  # whether y may lie in the arena,
    hidden_dx: bool = False  # and the gradients
    hidden_dresidual: bool = False


def as_type(operand: Any, dtype: torch.dtype) -> Any:
    return operand if getattr(operand, "dtype", dtype) == dtype else operand.to(dtype)


def is_plain(*gradients: Tensor | None) -> bool:
    """False where a backward pass is itself differentiated, mapped or traced."""
    return not (torch.is_grad_enabled() or is_dynamo_compiling()) and is_direct(*gradients)


def _spread(kernels: Sequence[Kernel], of_inputs: Needs) -> Needs:
    needs = [*of_inputs]
    for kernel in kernels:
        needs[kernel.y] = any(needs[i] for i in kernel[:4])
    return needs


class _Forward:
    """The plan of a tape's forward pass."""

    def __init__(self, tape: Any, tensors: Sequence[Tensor | None]) -> None:
        self.kernels, self.hidden, needs, extras = tape
        draft, needs = Draft(tensors), _spread(self.kernels, needs)
        self.outlines = values = [*draft.inputs]
        for kernel in self.kernels:
            kernel.forward(draft, values)
        saved = {i for kernel in self.kernels if needs[kernel.y] for i in kernel.saves(needs)}
        self.saved = sorted(saved - {0})
        # A saved result is an output too, so that higher derivatives find their way through it.
        *inner, last = (kernel.y for kernel in self.kernels)
        self.outputs = [last, *(i for i in inner if i in saved)]
        norms = [kernel for kernel in self.kernels if isinstance(kernel, Normalize)]
        statistics = [i for kernel in norms for i in (kernel.mean, kernel.variance) if i]
        results = {i: values[i] for i in (*self.outputs, *self.saved, *statistics)}
        self.program = Program(draft, results, self.hidden, extras)

    def restore(self, tensors: Sequence[Any]) -> tuple[Values, dict[int, Tensor]]:
        """From what was saved and the outputs' gradients. Outlines stand in for other values."""
        values, count = [*self.outlines], len(self.saved)
        for i, tensor in zip(self.saved, tensors, strict=False):
            values[i] = tensor
        given = zip(self.outputs, tensors[count:], strict=True)
        return values, {i: dy for i, dy in given if dy is not None}


def _plan_sum(draft: Draft, old: Tensor, new: Tensor) -> Tensor:
    old, new = (new, old) if old in draft.made else (old, new)
    return normalize(draft, NormOptions(), ["y"], spare=new, x=old, residual=new)["y"]


def _plan_backward(how: tuple[_Forward, Needs], tensors: Sequence[Tensor | None]) -> Program:
    """No two gradients share an outline, so one that the program made may be overwritten."""
    forward, draft = how[0], Draft(tensors)
    needs, (values, found) = _spread(forward.kernels, how[1]), forward.restore(draft.inputs)
    for kernel in reversed(forward.kernels):
        if (dy := found.pop(kernel.y, None)) is not None and needs[kernel.y]:
            gradients = kernel.backward(draft, values, dy, needs, found.get(kernel.x))
            for i, new in zip(kernel[:4], gradients, strict=True):
                if needs[i]:
                    old = found.get(i, new)
                    found[i] = new if old is new else _plan_sum(draft, old, new)
    return Program(draft, found, forward.hidden)


def _backward_on_pytorch(forward: _Forward, needs: Needs, tensors: Any) -> Mapping[int, Tensor]:
    needs, (values, found) = _spread(forward.kernels, needs), forward.restore(tensors)
    for kernel in reversed(forward.kernels):
        if (dy := found.pop(kernel.y, None)) is not None and needs[kernel.y]:
            gradients = kernel.backward_on_pytorch(values, dy, needs)
            for i, new in zip(kernel[:4], gradients, strict=True):
                if needs[i]:
                    found[i] = found[i] + new if i in found else new
    return found


def _track(norm: Any, x: Tensor, mean: Tensor, variance: Tensor) -> None:
    """Through `data`, as PyTorch's own update leaves the versions alone too."""
    unbiasing = norm.momentum / (x.numel() // mean.numel() - 1)
    if norm.groups is None:
        mean, variance = mean.mean(0), variance.mean(0)
    stored = norm.running_mean.data, norm.running_var.data
    wide = as_type(stored[0], mean.dtype), as_type(stored[1], mean.dtype)
    wide[0].lerp_(mean, norm.momentum)
    wide[1].lerp_(variance, norm.momentum).add_(variance, alpha=unbiasing)
    for running, new in zip(stored, wide, strict=True):
        if new is not running:
            running.copy_(new)


class Tape:
    """Each input and each result has a place on it, and place 0 stands for none."""

    def __init__(self) -> None:
        self._tensors: list[Tensor | None] = [None]
        self._hidden = [False]  # whether a result, or an input's gradient, may lie in the arena
        self.kernels: list[Kernel] = []
        self.packed: list[PackedWeights] = []
        self.tracked: list[tuple[Normalize, Any]] = []  # with what holds the running statistics
        self.recording = False
        self.rows: Sequence[int] = ()  # the leading axes of its linear layers

    def place_of(self, operand: Tensor | int | None, hidden: bool = False) -> int:
        if operand is None or isinstance(operand, int):
            return operand or 0
        return self.new_place(hidden, operand)

    def new_place(self, hidden: bool = False, tensor: Tensor | None = None) -> int:
        self._tensors.append(tensor)
        self._hidden.append(hidden)
        return len(self._hidden) - 1

    def forward(self, needs: Needs) -> tuple[_Forward, dict[int, Tensor]]:
        how = tuple(self.kernels), tuple(self._hidden), needs, len(self.packed)
        plan = planned(_Forward, how, self._tensors)
        results = plan.program.run(self._tensors, self.packed)
        for kernel, norm in self.tracked:
            _track(norm, plan.outlines[kernel.x], results[kernel.mean], results[kernel.variance])
        return plan, results

    def run(self) -> Any:
        """The last kernel's result."""
        if self.recording:
            return _Play.apply(*self._tensors, self)[0]
        return self.forward((False,) * len(self._hidden))[1][self.kernels[-1].y]


class _Play(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        plan, results = arguments[-1].forward(ctx.needs_input_grad)
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(
            *(results[i] if arguments[i] is None else arguments[i] for i in plan.saved)
        )
        return tuple(map(results.__getitem__, plan.outputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        needs, tensors = tuple(needed_gradients(ctx)), (*ctx.saved_tensors, *gradients)
        if is_plain(*gradients):
            found: Any = planned(_plan_backward, (ctx.plan, needs), tensors).run(tensors)
        else:
            found = _backward_on_pytorch(ctx.plan, needs, tensors)
        return tuple(map(found.get, range(len(needs))))
