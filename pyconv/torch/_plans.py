"""Plans for the CPU's kernels: made for one set of shapes, strides and settings, and then reused.

A layer's data pushes all of this code out of the caches, so that in a model each line costs many
times what it does in a loop. A call therefore only finds its plan, allocates, and passes addresses.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .._core.arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, per_axis
from .._core.geometry import Geometry, Options, Shaped, geometry_of
from .._core.layout import is_channels_last, memory_order
from .._cpu.engine import make_engine, stand_ins
from .._cpu.signature import SIGNATURES, remember
from .._native import SLOTS, Engine, Launch, options_key
from ._aten import Gradients, Settings
from ._memory import DTYPES, Allocate, readable
from ._strides import backend_switches

T = TypeVar("T")
Given = dict[str, Tensor]  # by slot
# Where a pass's result of this shape goes: its strides, and what allocates it.
Place = Callable[[int, tuple[int, ...], Given, Settings], tuple[Sequence[int], Allocate]]

_RESULTS = {
    FORWARD: "output",
    BACKWARD_DATA: "grad_input",
    BACKWARD_WEIGHT: "grad_weight",
    BACKWARD_BIAS: "grad_bias",
}


class Refusal(RuntimeError):
    """pyconv has no plan for a call. PyTorch may have one, or an error of its own."""


class Plan(NamedTuple):
    allocate: Allocate
    launch: Launch  # takes the result's address first


def key_of(kind: object, tensors: Sequence[Tensor | None], *options: Any) -> object:
    key = [kind, options_key(options, backend_switches())]
    for tensor in tensors:
        key += (None,) if tensor is None else (tensor.dtype, *tensor.shape, *tensor.stride())
    return tuple(key)


def planned(make: Callable[..., T], place: object, tensors: Sequence[Any], *options: Any) -> T:
    """make(place, tensors, *options), once. A refusal is remembered too."""
    key = key_of((make, place), tensors, *options)
    plan: T | str | None = SIGNATURES.get(key)
    if plan is None:
        try:
            plan = make(place, tensors, *options)
        except (ValueError, RuntimeError) as error:
            plan = str(error)
        remember(key, plan)
    if isinstance(plan, str):
        raise Refusal(plan)
    return plan


def check_output_padding(settings: Settings) -> None:
    """pyconv takes any, but a model that works here must work without it too."""
    stride, _, dilation, _, output_padding, _, _ = settings
    if any(extra >= max(stride[i], dilation[i]) for i, extra in enumerate(output_padding)):
        raise Refusal(
            f"output_padding is {output_padding}, but must be smaller than either stride "
            f"{stride} or dilation {dilation}"
        )


def _geometry(given: Given, settings: Settings, activation: Sequence[Any]) -> Geometry:
    dtype = given["input"].dtype
    if dtype not in DTYPES or any(tensor.dtype != dtype for tensor in given.values()):
        types = ", ".join(f"{slot} is {tensor.dtype}" for slot, tensor in given.items())
        raise Refusal(f"{types}; they need one type, out of {', '.join(map(str, DTYPES))}")
    shapes = {slot: Shaped(slot, tuple(tensor.shape)) for slot, tensor in given.items()}
    x, w = shapes.pop("input"), shapes.pop("weight")
    named = dict(zip(Settings._fields, settings.of_aten, strict=False))
    options = Options(
        **named, **dict(zip(("activation", "negative_slope"), activation, strict=False))
    )
    per_axis("padding", options.padding, len(w.shape) - 2)  # pyconv takes pairs, but PyTorch not
    geometry = geometry_of(x, w, DTYPES[dtype], options, shapes)
    check_output_padding(settings)
    return geometry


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


def _plan(
    pass_: int, place: Place, given: Given, rest: Sequence[Any], activation: Sequence[Any] = ()
) -> Plan:
    settings = Settings(*rest).per_axis(given["weight"].dim() - 2)
    geometry, result = _geometry(given, settings, activation), _RESULTS[pass_]
    own, allocate = place(pass_, geometry.shape_of(result), given, settings)
    strides = {result: tuple(own)} | {slot: tensor.stride() for slot, tensor in given.items()}
    by_index = {SLOTS.index(slot): each for slot, each in strides.items()}
    engine = _engine(pass_, geometry, given["input"], settings.algorithm)
    return Plan(allocate, Launch(engine, pass_, geometry.dtype, by_index))


def plan_forward(place: Place, tensors: Sequence[Any], settings: Any, *activation: Any) -> Plan:
    slots = zip(("input", "weight", "bias", "residual"), tensors, strict=False)
    given = {slot: tensor for slot, tensor in slots if tensor is not None}
    return _plan(FORWARD, place, given, settings, activation)


def plan_backward(place: Place, tensors: Sequence[Tensor], settings: Any, needs: Any) -> Any:
    """The plans for dx, dw and db. Beside dw, db needs only to be allocated."""
    given = dict(zip(("input", "weight", "grad_output"), tensors, strict=True))
    dx = _plan(BACKWARD_DATA, place, given, settings) if needs[0] else None
    if not needs[1]:
        return dx, None, _plan(BACKWARD_BIAS, place, given, settings) if needs[2] else None
    db = place(BACKWARD_BIAS, tensors[2].shape[1:2], given, settings)[1] if needs[2] else None
    if db:
        given["grad_bias"] = db()
    return dx, _plan(BACKWARD_WEIGHT, place, given, settings), db


def execute(plan: Plan, *addresses: int) -> Tensor:
    allocate, launch = plan
    try:
        result = allocate()
        launch(result.data_ptr(), *addresses)
    except (ValueError, MemoryError) as error:
        raise RuntimeError(str(error)) from None  # what PyTorch's users catch
    return result


def gradients(
    place: Place, dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], settings: Sequence[Any]
) -> Gradients:
    x, w, dy = readable(x) if needs[1] else x, readable(w) if needs[0] else w, readable(dy)
    dx, dw, db = planned(plan_backward, place, (x, w, dy), settings, needs)
    addresses = x.data_ptr(), w.data_ptr(), dy.data_ptr()
    if dw and db:
        db = db()
        dw = execute(dw, *addresses, db.data_ptr())
    else:
        dw, db = dw and execute(dw, *addresses), db and execute(db, *addresses)
    return dx and execute(dx, *addresses), dw, db  # last, so that the layer below finds it in cache
