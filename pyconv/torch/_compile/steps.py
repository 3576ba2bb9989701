"""Reading a node as a step that a block can take.

Each reader has the signature of the function that it reads, and gives the step's input and the
step, or None. A step's fields are nodes here; the compiled graph fills in their values.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from ..._native import describe_cpu
from .. import _ops, _routing
from .._aten import Settings, for_each_axis
from .block import Activation, Conv, Linear, Norm
from .gates import Gate
from .values import are_equal, hint, is_served, value_of


class Add(NamedTuple):
    other: Any
    in_place: bool


Step = Conv | Linear | Gate | Norm | Add | Activation
_Read = tuple[Any, Step] | None

# Under these, packing the weights or calling from Python takes longer than the product gains.
_LINEAR_ROWS, _LINEAR_MULTIPLIES = 64, 1 << 25
_GATE_ELEMENTS = 1 << 15  # of a sample, which costs a call


def _convolution(input: Any, weight: Any, bias: Any, *settings: Any) -> _Read:
    rank = value_of(weight).dim() - 2
    if value_of(input).dim() != rank + 2 or not 1 <= rank <= 3:
        return None
    return input, Conv(weight, bias, tuple(Settings(*settings).per_axis(rank)))


def _conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> _Read:
    if padding == "same":
        kernel = value_of(weight).shape[2:]
        sizes = zip(for_each_axis(dilation, len(kernel)), kernel, strict=True)
        totals = [value_of(step) * (taps - 1) for step, taps in sizes]
        if any(type(total) is not int or total % 2 for total in totals):
            return None
        padding = [total // 2 for total in totals]
    padding = 0 if padding == "valid" else padding
    return _convolution(input, weight, bias, stride, padding, dilation, False, 0, groups)


def _conv_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> _Read:
    return _convolution(
        input, weight, bias, stride, padding, dilation, True, output_padding, groups
    )


def _elements(shape: Sequence[int]) -> int:
    return math.prod(map(hint, shape))


@functools.cache
def _linear_is_faster() -> bool:
    """PyTorch multiplies matrices with MKL, which is tuned for Intel. The CPU decides, and not a
    trial run, so that every run gives the same bits."""
    return "AMD" in describe_cpu()["model"]


def _linear(input: Any, weight: Any, bias: Any = None) -> _Read:
    x, w = value_of(input), value_of(weight)
    if not (_linear_is_faster() and is_served(input) and w.dim() == 2):
        return None
    if bias is not None and not are_equal(value_of(bias).shape, w.shape[:1]):
        return None
    rows = _elements(x.shape[:-1])
    is_large = rows >= _LINEAR_ROWS and rows * _elements(w.shape) >= _LINEAR_MULTIPLIES
    return (input, Linear(weight, bias)) if is_large else None


def _mul(input: Any, other: Any) -> _Read:
    if not (is_served(input) and is_served(other)):
        return None
    if _elements(value_of(input).shape) < _elements(value_of(other).shape):
        input, other = other, input
    x, factors = value_of(input), value_of(other)
    if x.dim() not in (3, 4, 5) or x.dtype != factors.dtype:
        return None
    saves_more = x.requires_grad and not factors.requires_grad  # than eager PyTorch would
    if saves_more or _elements(x.shape[1:]) < _GATE_ELEMENTS:
        return None
    shape, pixel = (1,) * (x.dim() - factors.dim()) + factors.shape, (1,) * (x.dim() - 2)
    if are_equal(shape, (1, x.shape[1], *pixel)):
        return input, Norm(other, None, None, None, 0, False, 0.0, 0.0)
    is_gate = x.requires_grad and are_equal(factors.shape, (*x.shape[:2], *pixel))
    return (input, Gate(other)) if is_gate else None


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> _Read:
    if (running_mean is None) != (running_var is None) or value_of(input).dim() not in (3, 4, 5):
        return None
    return input, Norm(weight, bias, running_mean, running_var, 0, training, momentum, eps)


def _instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> _Read:
    read: Any = _batch_norm(
        input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
    )
    return (input, read[1]._replace(groups=None)) if read and use_input_stats else read


def _group_norm(
    input: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> _Read:
    read: Any = _batch_norm(input, None, None, weight, bias, True, 0.0, eps)
    return read and (input, read[1]._replace(groups=num_groups))


def _add(in_place: bool, input: Any, other: Any) -> _Read:
    if not (is_served(input) and is_served(other)) or input is other:
        return None
    x, y = value_of(input), value_of(other)
    alike = x.dtype == y.dtype and are_equal(x.shape, y.shape)
    return (input, Add(other, in_place)) if alike else None


def _activation(name: str, input: Any, inplace: bool = False) -> _Read:
    return input, Activation(name, 0.0, name == "relu")


def _leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> _Read:
    positive = not isinstance(negative_slope, fx.Node) and negative_slope >= 0
    return input, Activation("leaky_relu", negative_slope, inplace and positive)


def _hardtanh(input: Any, min_val: Any = -1, max_val: Any = 1, inplace: bool = False) -> _Read:
    return _activation("relu6", input) if (min_val, max_val) == (0, 6) else None


def _gelu(input: Any, approximate: str = "none") -> _Read:
    return _activation("gelu", input) if approximate == "none" else None


_CONVOLUTIONS: dict[object, tuple[Callable[..., _Read], Callable[..., Tensor], int]] = {
    getattr(F, f"{function.__name__}{rank}d"): (reader, function, rank)
    for reader, function in ((_conv, _routing.conv), (_conv_transpose, _routing.conv_transpose))
    for rank in (1, 2, 3)
}
_READERS: dict[object, Callable[..., _Read]] = {
    **{target: reader for target, (reader, _, _) in _CONVOLUTIONS.items()},
    _ops.convolution: _convolution,
    F.linear: _linear,
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    F.group_norm: _group_norm,
    **dict.fromkeys((operator.add, torch.add, "add"), functools.partial(_add, False)),
    **dict.fromkeys((operator.iadd, "add_"), functools.partial(_add, True)),
    **dict.fromkeys((operator.mul, torch.mul, "mul"), _mul),
    F.leaky_relu: _leaky_relu,
    F.hardtanh: _hardtanh,
    F.gelu: _gelu,
    **{
        target: functools.partial(_activation, name)
        for name, targets in {
            "relu": (F.relu, torch.relu, torch.relu_, "relu", "relu_"),
            "relu6": (F.relu6,),
            "silu": (F.silu,),
            "hardswish": (F.hardswish,),
            "sigmoid": (F.sigmoid, torch.sigmoid, "sigmoid", "sigmoid_"),
        }.items()
        for target in targets
    },
}


def read_step(node: fx.Node) -> _Read:
    reader = _READERS.get(node.target) if node.op.startswith("call") else None
    tensors = [each for each in node.all_input_nodes if isinstance(value_of(each), Tensor)]
    if reader is None or not all(map(is_served, (node, *tensors))):
        return None
    try:
        inspect.signature(reader).bind(*node.args, **node.kwargs)
    except TypeError:  # it has an argument that no step has, such as `alpha` or `out`
        return None
    read = reader(*node.args, **node.kwargs)
    casts = read and value_of(read[0]).dtype != value_of(node).dtype
    return None if read and casts and not isinstance(read[1], (Conv, Linear)) else read


def use_pyconv_functions(graph: fx.Graph, algorithm: str) -> None:
    """For the CPU's convolutions that no block has taken, such as those without a batch."""
    for node in graph.nodes:
        if node.target in _CONVOLUTIONS and is_served(node):
            reader, function, rank = _CONVOLUTIONS[node.target]
            call = inspect.signature(reader).bind(*node.args, **node.kwargs)
            call.apply_defaults()
            node.target, node.args, node.kwargs = function, (rank, *call.args, algorithm), {}
