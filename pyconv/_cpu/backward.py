"""All three gradients in one call: none is written until all have been checked."""

from typing import Any

import numpy as np

from .._core.arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, as_triple, is_sequence
from .._core.dtypes import FLOAT32, Array, check_real, is_integer
from .._core.geometry import Options, Shaped, geometry_of
from .._core.layout import parse_layout
from .call import Call, as_operand, check_apart

Gradients = tuple[Array | None, Array | None, Array | None]


def _is_blocked(filter_layout: object) -> bool:
    return filter_layout is not None and bool(
        parse_layout("filter_layout", filter_layout, "OI").blocks
    )


def run_backward(arguments: dict[str, Any]) -> Gradients:
    """`arguments` are those of `conv_backward`, by name."""
    options = dict(arguments)
    need_dx, need_dw, need_db = needs = as_triple("needs", options.pop("needs"))
    out, out_dtype = options.pop("out"), options.pop("out_dtype")
    dx, dw, db = outs = as_triple("out", (None,) * 3 if out is None else out)
    dx_type, dw_type, db_type = as_triple(
        "out_dtype", out_dtype if is_sequence(out_dtype) else (out_dtype,) * 3
    )
    x, w, dy = [as_operand(name, options.pop(name)) for name in ("x", "w", "dy")]
    for name, operand in (("x", x), ("w", w), ("dy", dy)):
        check_real(name, operand.dtype)
    together = need_dw and need_db and x.dtype == dy.dtype and not is_integer(dy.dtype)
    if need_db and (not together or (db is not None and _is_blocked(options["filter_layout"]))):
        # One pass may lack the array that tells channels from spare lanes.
        shapes = Shaped("x", x.shape), Shaped("w", w.shape)
        others = {"grad_output": Shaped("dy", dy.shape)}
        if db is not None:
            others["grad_bias"] = Shaped("bias out", as_operand("bias out", db).shape)
        g = geometry_of(*shapes, FLOAT32, Options.among(options), others)
        options["channels"] = g.c, g.k

    calls = []
    if need_dx:
        own = {"dy": dy, "w": w, "input_shape": x.shape, "out": dx, "out_dtype": dx_type}
        calls.append(Call(BACKWARD_DATA, options | own, np.asarray(x)))
    if need_dw:
        own = {"x": x, "dy": dy, "weight_shape": w.shape, "out": dw, "out_dtype": dw_type}
        if together:
            own |= {"bias out": db, "bias out_dtype": db_type}
        calls.append(Call(BACKWARD_WEIGHT, options | own))
    if need_db and not together:
        if calls and is_integer(dy.dtype) and db is None and db_type is None:
            db_type = calls[-1].results[0].dtype
        calls.append(Call(BACKWARD_BIAS, {**options, "dy": dy, "out": db, "out_dtype": db_type}))

    written = {f"out[{i}]": outs[i] for i in range(3) if needs[i] and outs[i] is not None}
    for name, array in written.items():
        check_apart(name, array, {"x": x, "w": w, "dy": dy, **written})
    for call in calls if written else ():
        call.check_plan()
    results = iter([result for call in calls for result in call.run()])
    dx, dw, db = (next(results) if need else None for need in needs)
    return dx, dw, db
