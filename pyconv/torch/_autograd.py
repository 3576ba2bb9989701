"""Derivatives of any order, in reverse and in forward mode.

y, dx and dw are the three partial derivatives of one trilinear form, sum(dy * conv(x, w)).
So the derivatives of the two operators are the same two operators, on other tensors.

torch.library.register_autograd has no forward mode and fails under torch.func.grad. A
single-level Function does what the kernels of aten do, and so composes as they do.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _cpu, _cuda, _ops, _private
from ._aten import Gradients
from ._eager import is_direct, is_eager, is_recording

Kernel = Callable[..., Any]


def _record(ctx: Any, kernel: Kernel, saved: Sequence[Tensor], *arguments: Any) -> Any:
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)
    if not _private.are_transforms_active():
        return kernel(*arguments)
    # A Function turns both modes off, but the transforms around this one have yet to record.
    with torch.enable_grad(), _private.set_forward_mode(True):
        return kernel(*arguments)


@contextlib.contextmanager
def _primals(ctx: Any) -> Iterator[list[Tensor]]:
    """The saved tensors without their tangents, so that forward mode can be on within a jvp:
    with it off, a forward transform around this one would silently miss the terms."""
    unpack: Callable[[Tensor], Any] = forward_ad.unpack_dual
    with _private.set_forward_mode(True):
        yield [unpack(tensor).primal for tensor in ctx.saved_tensors]


def _is_awaited(node: Any) -> bool:
    try:
        return bool(_private.will_execute(node))
    except RuntimeError:  # how it answers for a leaf that torch.autograd.grad is to return
        return True


def needed_gradients(ctx: Any) -> list[bool]:
    """Which arguments this backward run wants a gradient for: maybe not all that require one, as
    when a saliency map or a gradient penalty asks for dx alone."""
    nodes = (node for node, _ in ctx.next_functions if node is not None)
    return [required and _is_awaited(next(nodes)) for required in ctx.needs_input_grad]


def _sum(terms: Iterable[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return functools.reduce(torch.add, present) if present else None


def _output_tangent(
    ctx: Any, x: Tensor, w: Tensor, tangents: Sequence[Tensor | None], shape: Sequence[int]
) -> Tensor | None:
    """How y, which has this shape, moves when x, w and the bias move by `tangents`."""
    tx, tw, tb = tangents
    return _sum(
        [
            None if tx is None else convolution(tx, w, None, *ctx.settings),
            None if tw is None else convolution(x, tw, None, *ctx.settings),
            None if tb is None else tb.reshape(-1, *[1] * (x.dim() - 2)).expand(shape),
        ]
    )


def _gradients(ctx: Any, dy: Tensor | None, x: Tensor, w: Tensor, needs: list[bool]) -> Gradients:
    if dy is None or not any(needs):
        return None, None, None
    gradients: Gradients = convolution_backward(dy, x, w, needs, *ctx.settings)
    return gradients


def _crossed_gradients(
    ctx: Any, saved: Sequence[Tensor], tx: Tensor | None, tw: Tensor | None, needs: Sequence[bool]
) -> Gradients:
    """How dx moves when w moves by tw, and dw when x moves by tx."""
    dy, x, w = saved
    needs = [needs[0] and tw is not None, needs[1] and tx is not None, False]
    return _gradients(ctx, dy, x if tx is None else tx, w if tw is None else tw, needs)


class Function(_private.SingleLevelFunction):  # type: ignore[misc]
    """Its `apply` runs no Python of PyTorch's. The last argument holds all but the tensors."""

    _compiled_autograd_key = staticmethod(_private.compiled_autograd_key)


class Convolution(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Tensor | None, how: Any) -> Any:
        kernel, settings = how
        y = _record(ctx, kernel, (x, w), x, w, bias, *settings)
        ctx.settings, ctx.output_shape = settings, y.shape
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        x, w = ctx.saved_tensors
        return *_gradients(ctx, dy, x, w, needed_gradients(ctx)[:3]), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        with _primals(ctx) as (x, w):
            return _output_tangent(ctx, x, w, tangents[:3], ctx.output_shape)


class ConvolutionGradients(Function):
    @staticmethod
    def forward(ctx: Any, dy: Tensor, x: Tensor, w: Tensor, how: Any) -> Any:
        kernel, rest = how
        ctx.needs, *ctx.settings = rest
        return _record(ctx, kernel, (dy, x, w), dy, x, w, *rest)

    @staticmethod
    def backward(ctx: Any, tx: Tensor | None, tw: Tensor | None, tb: Tensor | None) -> Any:
        dy, x, w = ctx.saved_tensors
        need_dy, *needs = needed_gradients(ctx)[:3]
        dx, dw, _ = _crossed_gradients(ctx, (dy, x, w), tx, tw, needs)
        return _output_tangent(ctx, x, w, (tx, tw, tb), dy.shape) if need_dy else None, dx, dw, None

    @staticmethod
    def jvp(ctx: Any, ty: Tensor | None, tx: Tensor | None, tw: Tensor | None, _: None) -> Any:
        with _primals(ctx) as (dy, x, w):
            ty = torch.zeros_like(dy) if ty is None else ty  # every result must get a tangent
            through_dy = _gradients(ctx, ty, x, w, ctx.needs)
            crossed = _crossed_gradients(ctx, (dy, x, w), tx, tw, ctx.needs)
            return tuple(map(_sum, zip(through_dy, crossed, strict=True)))


def _operator(op: Any, function: Any, cpu_kernel: Kernel, gpu_kernel: Kernel) -> Kernel:
    """Registers the derivatives of `op`, and returns `op` with a way round the dispatcher."""

    def run(kernel: Kernel, arguments: Sequence[Any]) -> Any:
        tensors = arguments[:3]
        if not is_recording(*tensors):
            return kernel(*arguments)
        if not _private.are_transforms_active():
            return function.apply(*tensors, (kernel, arguments[3:]))
        with _private.allow_single_level():
            return function.apply(*tensors, (kernel, arguments[3:]))

    def redispatch(keys: Any, *arguments: Any) -> Any:
        """Calling `op` anew would put it in a profile twice."""
        with _private.below_autograd():
            return op.redispatch(keys & _private.AFTER_AUTOGRAD, *arguments)

    def autograd_kernel(keys: Any, *arguments: Any) -> Any:
        direct = is_direct(*arguments[:3])
        return run(cpu_kernel if direct else functools.partial(redispatch, keys), arguments)

    def call(*arguments: Any) -> Any:
        if arguments[0].is_cuda and is_eager(*arguments[:3], unusual=_private.UNUSUAL_ON_GPU):
            return run(gpu_kernel, arguments)
        return run(cpu_kernel, arguments) if is_eager(*arguments[:3]) else op(*arguments)

    if _private.CAN_DIFFERENTIATE:
        _ops.library.impl(op, autograd_kernel, "Autograd", with_keyset=True)
    return call


convolution = _operator(_ops.convolution, Convolution, _cpu.forward, _cuda.forward)
convolution_backward = _operator(
    _ops.convolution_backward, ConvolutionGradients, _cpu.backward, _cuda.backward
)
