"""The operators on the CPU.

A layer's data pushes all of this code out of the caches, so that in a model each line costs many
times what it does in a loop. A call therefore only finds its plan, allocates, and passes addresses.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, per_axis
from .._engine import make_engine
from .._geometry import SLOTS, Geometry, Options, Shaped, geometry_of
from .._layout import is_channels_last, memory_order
from .._pyconv import Launch, options_key
from .._signature import SIGNATURES, remember
from ._memory import DTYPES, activation_allocator, allocator, readable
from ._ops import Gradients, Settings, library, memory_format

# The slot of a pass's result, and those of its tensors. The bias and its gradient may be missing.
_SLOTS = {
    FORWARD: ("output", "input", "weight", "bias"),
    BACKWARD_DATA: ("grad_input", "input", "weight", "grad_output"),
    BACKWARD_WEIGHT: ("grad_weight", "input", "weight", "grad_output", "grad_bias"),
    BACKWARD_BIAS: ("grad_bias", "input", "weight", "grad_output"),
}

_Plan = tuple[Callable[[], Tensor], Launch]  # one makes the result, the other fills it


def _geometry(given: dict[str, Tensor], settings: Sequence[Any]) -> Geometry:
    dtype = given["input"].dtype
    if dtype not in DTYPES or any(tensor.dtype != dtype for tensor in given.values()):
        types = ", ".join(f"{slot} is {tensor.dtype}" for slot, tensor in given.items())
        raise RuntimeError(f"{types}; they need one type, out of {', '.join(map(str, DTYPES))}")
    shapes = {slot: Shaped(slot, tuple(tensor.shape)) for slot, tensor in given.items()}
    x, w = shapes.pop("input"), shapes.pop("weight")
    options = Options(**Settings(*settings)._asdict())
    per_axis("padding", options.padding, len(w.shape) - 2)  # pyconv takes pairs, but PyTorch not
    return geometry_of(x, w, DTYPES[dtype], options, shapes)


def _new_plan(pass_: int, tensors: Sequence[Tensor], settings: Sequence[Any]) -> _Plan:
    result, *slots = _SLOTS[pass_]
    given, (x, w, *_) = dict(zip(slots, tensors, strict=False)), tensors
    geometry = _geometry(given, settings)
    layout = geometry.x_layout
    engine = make_engine(
        geometry,
        [pass_],
        threads=torch.get_num_threads(),
        isa=None,
        algorithm="auto",
        config=None,
        channels_last=is_channels_last(layout, memory_order(layout, x.shape, x.stride())),
    )
    order = torch.contiguous_format if pass_ == BACKWARD_BIAS else memory_format(x, w)
    model = torch.empty(
        geometry.shape_of(result), dtype=x.dtype, device="meta", memory_format=order
    )
    strides = {SLOTS.index(slot): each.stride() for slot, each in {result: model, **given}.items()}
    make = activation_allocator if pass_ in (FORWARD, BACKWARD_DATA) else allocator
    return make(model), Launch(engine, pass_, geometry.dtype, strides)


def _key(pass_: int, tensors: Sequence[Tensor], settings: Sequence[Any]) -> object:
    key: tuple[object, ...] = (options_key(pass_, settings, torch.get_num_threads()),)
    for tensor in tensors:
        key += tensor.dtype, tensor.shape, tensor.stride()
    return key


def _execute(plan: _Plan, tensors: Sequence[Tensor]) -> Tensor:
    allocate, launch = plan
    try:
        result = allocate()
        launch(result.data_ptr(), *map(Tensor.data_ptr, tensors))
    except (ValueError, MemoryError) as error:
        raise RuntimeError(str(error)) from None  # what PyTorch's users catch
    return result


def _run(pass_: int, tensors: Sequence[Tensor], settings: Sequence[Any]) -> Tensor:
    key = _key(pass_, tensors, settings)
    if not (plan := SIGNATURES.get(key)):
        try:
            remember(key, plan := _new_plan(pass_, tensors, settings))
        except ValueError as error:
            raise RuntimeError(str(error)) from None
    return _execute(plan, tensors)


def _operands(x: Tensor, w: Tensor, bias: Tensor | None) -> Sequence[Tensor]:
    both = readable(x), readable(w)
    return both if bias is None else (*both, readable(bias))


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return _run(FORWARD, _operands(x, w, bias), settings)


def repeat_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor | None:
    """None unless `forward` has had such a call already, so the arguments need no checking."""
    tensors = _operands(x, w, bias)
    plan = SIGNATURES.get(_key(FORWARD, tensors, settings))
    return _execute(plan, tensors) if plan else None


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    need_dx, need_dw, need_db = needs
    tensors = readable(x) if need_dw else x, readable(w) if need_dx else w, readable(dy)
    dx = dw = db = None
    if need_dw and need_db:
        db = dy.new_empty(dy.shape[1])
        dw = _run(BACKWARD_WEIGHT, (*tensors, db), settings)
    elif need_dw:
        dw = _run(BACKWARD_WEIGHT, tensors, settings)
    elif need_db:
        db = _run(BACKWARD_BIAS, tensors, settings)
    if need_dx:  # last, so that the layer below finds dx in cache
        dx = _run(BACKWARD_DATA, tensors, settings)
    return dx, dw, db


library.impl("convolution", forward, "CPU")
library.impl("convolution_backward", backward, "CPU")
