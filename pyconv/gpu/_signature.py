"""What a call does, as far as that follows from shapes, strides, types and options.

Working it out takes far longer than a launch, so it is done once and cached.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._core.arguments import as_choice, as_shape, as_text
from .._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from .._core.geometry import Geometry, Options, Shaped, bias_geometry, geometry_of
from .._core.layout import dense_strides, is_channels_last, memory_order
from .._cpu import tuning_file
from .._cpu.signature import slot_of
from ._chain import is_chained, plan_two_steps
from ._choice import default_config
from ._config import Config, parse_config
from ._interpreter import INTERPRETED
from ._launch import Chip, Plan, chip_of
from ._nest import Nest, Operand, nest_of, operand_of
from ._planner import can_run, plan_of

DTYPES: dict[torch.dtype, DType] = {
    torch.float32: FLOAT32,
    torch.float16: FLOAT16,
    torch.bfloat16: BFLOAT16,
}

# Each pass's tensors, with their roles in a Nest. The passes are in pyconv.h's order.
ROLES = {
    "forward": {
        "x": "source",
        "w": "weight",
        "bias": "bias",
        "residual": "residual",
        "matrix": "matrix",
        "out": "target",
    },
    "backward_data": {"dy": "source", "w": "weight", "out": "target"},
    "backward_weight": {"x": "source", "dy": "target", "out": "weight"},
    "backward_bias": {"dy": "target", "out": "weight"},
}


def slots_of(pass_: str) -> dict[str, str]:
    """Each tensor's slot in a Geometry."""
    return {name: slot_of([*ROLES].index(pass_), name) for name in ROLES[pass_]}


class Described(NamedTuple):
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    aligned: bool  # to 16 bytes, which compiled kernels rely on


class Signature(NamedTuple):
    geometry: Geometry
    nest: Nest
    plan: Plan | None  # None if there is nothing to add up
    out: Described
    roles: dict[str, str]
    spare_lanes: torch.Tensor | None  # of a blocked result
    tuning_key: tuple[str, str, str]


def check_device(name: str, device: torch.device) -> None:
    if device.type == "cuda" or (INTERPRETED and device.type == "cpu"):
        return
    if not torch.cuda.is_available():
        raise ValueError(
            f"{name} is on {device}, but pyconv.gpu needs a GPU, and PyTorch finds none. "
            "On the CPU, use pyconv or pyconv.torch"
        )
    raise ValueError(f"{name} is on {device}, but pyconv.gpu needs it on a GPU; use .cuda()")


def _common_device(tensors: list[Described]) -> torch.device:
    first = tensors[0]
    for other in tensors:
        if other.device != first.device:
            raise ValueError(
                f"{other.name} is on {other.device}, but {first.name} is on {first.device}; "
                "all tensors must be on one GPU"
            )
    check_device(first.name, first.device)
    return first.device


def check_dtype(name: str, dtype: object) -> None:
    if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
        raise TypeError(f"{name} is {dtype!r}; it must be torch.float32, float16 or bfloat16")


def _result_type(operands: torch.dtype, out: Described | None, out_dtype: Any) -> torch.dtype:
    if out and out_dtype is not None and out.dtype != out_dtype:
        raise TypeError(f"out_dtype is {out_dtype}, but out has dtype {out.dtype}")
    dtype = out.dtype if out else operands if out_dtype is None else out_dtype
    if dtype not in (operands, torch.float32):
        name = "the dtype of out" if out else "out_dtype"
        allowed = " or ".join(map(str, dict.fromkeys([operands, torch.float32])))
        raise TypeError(f"{name} is {dtype!r}, but {operands} operands give {allowed}")
    return dtype


def _check_distinct_elements(out: Described) -> None:
    reached = 0
    for stride, size in sorted(zip(out.strides, out.shape, strict=True)):
        if size > 1 and stride <= reached and all(out.shape):
            raise ValueError(
                f"out has shape {out.shape} and strides {out.strides}, so it may overlap itself; "
                "each element needs its own memory"
            )
        reached += (size - 1) * stride


def _spare_lanes(g: Geometry, slot: str, device: torch.device) -> torch.Tensor | None:
    """A mask of the lanes in a last block that hold no channel."""
    layout, shape = g.layout_of(slot), g.shape_of(slot)
    spare = None
    for letter, size in zip(layout.logical, g.sizes_of(slot), strict=True):
        if size % layout.block(letter):
            axes = [layout.axes.find(letter), *layout.block_axes(letter)]
            sizes = [each if axis in axes else 1 for axis, each in enumerate(shape)]
            beyond = torch.arange(torch.Size(sizes).numel(), device=device).view(sizes) >= size
            spare = beyond if spare is None else spare | beyond
    return spare


def _config(nest: Nest, chip: Chip, key: tuple[str, str, str], forced: object) -> Config:
    if forced is not None:
        config = parse_config(as_text("config", forced))
        if not config or not can_run(nest, config, chip):
            raise ValueError(f"config is {forced!r}, which cannot run this {nest.pass_} on a GPU")
        return config
    # A stored config may be from a newer pyconv.
    tuned = parse_config(tuning_file.lookup(*key).get(nest.pass_, ""))
    return (
        tuned
        if tuned and not nest.matrix and can_run(nest, tuned, chip)
        else default_config(nest, chip)
    )


def _plan(nest: Nest, chip: Chip, key: tuple[str, str, str], forced: object) -> Plan | None:
    if not nest.pixels:
        return None
    if nest.matrix and forced is None and not is_chained(nest):
        return plan_two_steps(nest, chip, lambda first: _config(first, chip, key, None))
    return plan_of(nest, _config(nest, chip, key, forced), chip)


def _geometry(pass_: str, tensors: dict[str, Described], given: Mapping[str, Any]) -> Geometry:
    options, dtype = Options.among(given), DTYPES[next(iter(tensors.values())).dtype]
    arrays = {name: Shaped(name, each.shape) for name, each in tensors.items()}
    if pass_ == "backward_bias":
        return bias_geometry(arrays["dy"], dtype, options, arrays.get("out"))
    x, w = (
        arrays.pop(name) if name in arrays else Shaped(shape, as_shape(shape, given[shape]))
        for name, shape in (("x", "input_shape"), ("w", "weight_shape"))
    )
    if "bias" in arrays and not arrays["bias"].shape:
        del arrays["bias"]
    others = {slots_of(pass_)[name]: array for name, array in arrays.items()}
    return geometry_of(x, w, dtype, options, others)


def _check_options(given: Mapping[str, Any], has_out: bool, activation: str | None) -> None:
    if (isa := given.get("isa")) is not None:
        raise ValueError(f"isa is {isa!r}, but names a CPU's instructions; on a GPU leave it out")
    as_choice("algorithm", given.get("algorithm", "auto"), ("auto", "direct"))
    if given.get("accumulate") and not has_out:
        raise ValueError("accumulate=True needs out, the tensor to add to")
    if given.get("accumulate") and activation:
        raise ValueError(f"accumulate=True takes no activation, got {activation!r}")


def _new_strides(g: Geometry, slot: str, order: Sequence[int], x_strides: Any) -> tuple[int, ...]:
    """A new y or dx lies as the source does, in `order`, or as x where that is known."""
    shape = g.shape_of(slot)
    if x_strides:
        order = memory_order(g.x_layout, shape, x_strides)
    elif g.x_layout != g.y_layout or slot in ("grad_weight", "grad_bias"):
        order = range(len(shape))
    return dense_strides(shape, 1, order)


def signature_of(
    pass_: str, described: Sequence[tuple[Any, ...]], tf32: bool, given: Mapping[str, Any]
) -> Signature:
    """`described` starts with x or dy, and the convolved operands have one type."""
    tensors = {name: Described(name, tuple(size), *rest) for name, size, *rest in described}
    first, out = next(iter(tensors.values())), tensors.get("out")
    device = _common_device([*tensors.values()])
    dtype = _result_type(first.dtype, out, given.get("out_dtype"))
    g = _geometry(pass_, tensors, given)
    _check_options(given, bool(out), g.activation)

    slots, roles = slots_of(pass_), dict(ROLES[pass_])
    if pass_ == "backward_weight" and g.transposed:
        roles |= {"x": "target", "dy": "source"}
    model = g.layout_of(slots[first.name])
    order = memory_order(model, first.shape, first.strides)
    if out:
        _check_distinct_elements(out)
    else:
        strides = _new_strides(g, slots["out"], order, given.get("x_strides"))
        out = Described("out", g.shape_of(slots["out"]), strides, dtype, device, True)
    operands = {
        roles[name]: operand_of(g.layout_of(slots[name]), each.shape, each.strides, each.aligned)
        if each.shape
        else Operand((), (), (0, 0, 0))
        for name, each in (tensors | {"out": out}).items()
    }
    forced = given.get("config")
    if pass_ == "backward_bias":  # the weight gradient of a depthwise filter whose x is all ones
        pass_, operands["source"], forced = "backward_weight", operands["target"], None
    types = first.dtype, dtype, tensors["matrix"].dtype if "matrix" in tensors else None
    nest = nest_of(g, pass_, *types, tf32, bool(given.get("accumulate")), operands)
    chip = chip_of(device)
    problem = tuning_file.problem_key(
        dataclasses.replace(g, matrix_columns=0), is_channels_last(model, order)
    )
    key = chip.name, "triton_tf32" if tf32 else "triton", problem
    plan = _plan(nest, chip, key, forced)
    return Signature(g, nest, plan, out, roles, _spare_lanes(g, slots["out"], device), key)
