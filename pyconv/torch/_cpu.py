"""The operators on the CPU: `forward` and `backward` are PyTorch's only path to the kernels.

A layer's data pushes all of this code out of the caches, so that in a model each line costs many
times what it does in a loop. A call therefore only finds its plan, allocates, and passes addresses.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, per_axis
from .._core.geometry import Geometry, Options, Shaped, geometry_of
from .._core.layout import is_channels_last, memory_order
from .._cpu.engine import make_engine, stand_ins
from .._cpu.signature import SIGNATURES, remember
from .._native import SLOTS, Engine, Launch, options_key
from ._aten import Gradients, Settings
from ._memory import DTYPES, allocator, readable
from ._ops import library
from ._strides import backend_switches, result_strides

# The slot of a pass's result, and those of its tensors. The bias and its gradient may be missing.
_SLOTS = {
    FORWARD: ("output", "input", "weight", "bias"),
    BACKWARD_DATA: ("grad_input", "input", "weight", "grad_output"),
    BACKWARD_WEIGHT: ("grad_weight", "input", "weight", "grad_output", "grad_bias"),
    BACKWARD_BIAS: ("grad_bias", "input", "weight", "grad_output"),
}

_Plan = tuple[Callable[[], Tensor], Launch]  # one makes the result, the other fills it


def _geometry(given: dict[str, Tensor], settings: Settings) -> Geometry:
    dtype = given["input"].dtype
    if dtype not in DTYPES or any(tensor.dtype != dtype for tensor in given.values()):
        types = ", ".join(f"{slot} is {tensor.dtype}" for slot, tensor in given.items())
        raise RuntimeError(f"{types}; they need one type, out of {', '.join(map(str, DTYPES))}")
    shapes = {slot: Shaped(slot, tuple(tensor.shape)) for slot, tensor in given.items()}
    x, w = shapes.pop("input"), shapes.pop("weight")
    options = Options(**dict(zip(Settings._fields, settings.of_aten, strict=False)))
    per_axis("padding", options.padding, len(w.shape) - 2)  # pyconv takes pairs, but PyTorch not
    return geometry_of(x, w, DTYPES[dtype], options, shapes)


def _engine(pass_: int, geometry: Geometry, x: Tensor, algorithm: str) -> Engine:
    layout = geometry.x_layout
    engine = make_engine(
        geometry,
        [pass_],
        threads=torch.get_num_threads(),
        isa=None,
        algorithm=algorithm,
        config=None,
        channels_last=is_channels_last(layout, memory_order(layout, x.shape, x.stride())),
    )
    if algorithm == "winograd":
        try:
            engine.explain(pass_, stand_ins(geometry, pass_), None)
        except ValueError:  # the choice is for a whole model, and this layer has no such plan
            return _engine(pass_, geometry, x, "auto")
    return engine


def _new_plan(pass_: int, tensors: Sequence[Tensor], settings: Settings) -> _Plan:
    result, *slots = _SLOTS[pass_]
    given, (x, w, *_) = dict(zip(slots, tensors, strict=False)), tensors
    geometry = _geometry(given, settings)
    engine, shape = _engine(pass_, geometry, x, settings.algorithm), geometry.shape_of(result)
    own = result_strides(pass_, shape, x, w, given.get("grad_output"), settings)
    strides = {result: own} | {slot: tensor.stride() for slot, tensor in given.items()}
    by_index = {SLOTS.index(slot): each for slot, each in strides.items()}
    return allocator(shape, own, x.dtype), Launch(engine, pass_, geometry.dtype, by_index)


def _key(pass_: int, tensors: Sequence[Tensor], settings: Sequence[Any]) -> object:
    key: tuple[object, ...] = (options_key(pass_, settings, backend_switches()),)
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
            remember(key, plan := _new_plan(pass_, tensors, Settings(*settings)))
        except ValueError as error:
            raise RuntimeError(str(error)) from None
    return _execute(plan, tensors)


def _operands(x: Tensor, w: Tensor, bias: Tensor | None) -> Sequence[Tensor]:
    both = readable(x), readable(w)
    return both if bias is None else (*both, readable(bias))


def serves(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    """Whether strided tensors are pyconv's to run. PyTorch takes the others, or refuses them."""
    others = (w,) if bias is None else (w, bias)
    alike = all(each.dtype == x.dtype and each.device == x.device for each in others)
    return alike and x.dtype in DTYPES and x.numel() > 0 and w.numel() > 0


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
