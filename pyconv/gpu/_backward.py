"""All three gradients in one call: none is written until all have been checked."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .._core.arguments import PASSES, as_choice, as_triple, is_sequence
from .._core.dtypes import FLOAT32
from .._core.geometry import Options, Shaped, geometry_of
from ._call import Call, as_real_tensor, check_apart

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _configs(config: Any) -> Mapping[str, Any]:
    if not isinstance(config, Mapping):
        return dict.fromkeys(PASSES, config)
    for pass_ in config:
        as_choice("a key of config", pass_, PASSES)
    return config


def run_backward(arguments: dict[str, Any]) -> Gradients:
    """`arguments` are those of `conv_backward`, by name."""
    options = dict(arguments)
    inputs = {name: as_real_tensor(name, options.pop(name)) for name in ("x", "w", "dy")}
    x, w, dy = inputs.values()
    needs, out, dtype, config = map(options.pop, ("needs", "out", "out_dtype", "config"))
    needs, configs = as_triple("needs", needs), _configs(config)
    outs = as_triple("out", (None,) * 3 if out is None else out)
    types = as_triple("out_dtype", dtype if is_sequence(dtype) else (dtype,) * 3)
    if needs[2] and (any(options[name] for name in ("layout", "out_layout")) or not any(needs[:2])):
        # By itself, dy cannot tell channels from spare lanes, nor whether it fits x and w.
        shapes = [Shaped(name, tuple(each.shape)) for name, each in inputs.items()]
        others = {"grad_output": shapes.pop()}
        if outs[2] is not None:
            others["grad_bias"] = Shaped("out[2]", tuple(as_real_tensor("out[2]", outs[2]).shape))
        g = geometry_of(shapes[0], shapes[1], FLOAT32, Options.among(options), others)
        options["channels"] = g.c, g.k

    passes: dict[str, dict[str, Any]] = {
        "backward_data": {"dy": dy, "w": w, "input_shape": x.shape, "x_strides": x.stride()},
        "backward_weight": {"x": x, "dy": dy, "weight_shape": w.shape},
        "backward_bias": {"dy": dy},
    }
    calls: dict[int, Call] = {}
    for i, (pass_, own) in enumerate(passes.items()):
        own |= {"out": outs[i], "out_dtype": types[i], "config": configs.get(pass_)}
        if i == 2 and calls and not dy.is_floating_point() and outs[i] is types[i] is None:
            own["out_dtype"] = calls[max(calls)].signature.out.dtype
        if needs[i]:
            calls[i] = Call(pass_, options | own)
    written = {f"out[{i}]": outs[i] for i in calls if outs[i] is not None}
    for name, tensor in written.items():
        check_apart(name, tensor, inputs | written)
    dx, dw, db = (calls[i].run() if i in calls else None for i in range(3))
    return dx, dw, db
