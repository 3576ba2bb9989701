"""All three gradients in one call: none is written until all have been checked."""

from typing import Any

import numpy as np

from .._core.arguments import BACKWARD_BIAS, BACKWARD_DATA, BACKWARD_WEIGHT, is_sequence
from .._core.dtypes import FLOAT32, Array, check_real, is_integer
from .._core.geometry import Options, Shaped, geometry_of
from .._core.layout import parse_layout
from .call import Call, as_operand, check_apart

Gradients = tuple[Array | None, Array | None, Array | None]


def _triple(name: str, value: Any) -> tuple[Any, Any, Any]:
    if (isinstance(value, np.ndarray) and name == "out") or not is_sequence(value):
        raise TypeError(f"{name} must be a triple, for dx, dw and db, got {type(value).__name__}")
    if len(value) != 3:
        raise ValueError(f"{name} must have 3 entries, for dx, dw and db, got {len(value)}")
    return value[0], value[1], value[2]


def _is_blocked(filter_layout: object) -> bool:
    return filter_layout is not None and bool(
        parse_layout("filter_layout", filter_layout, "OI").blocks
    )


def run_backward(
    x: Any,
    w: Any,
    dy: Any,
    needs: Any,
    out: Any,
    out_dtype: Any,
    accumulate: bool,
    threads: Any,
    options: tuple[Any, ...],
) -> Gradients:
    need_dx, need_dw, need_db = needs = _triple("needs", needs)
    dx, dw, db = outs = _triple("out", (None,) * 3 if out is None else out)
    types = _triple("out_dtype", out_dtype if is_sequence(out_dtype) else (out_dtype,) * 3)
    x, w, dy = as_operand("x", x), as_operand("w", w), as_operand("dy", dy)
    for name, operand in (("x", x), ("w", w), ("dy", dy)):
        check_real(name, operand.dtype)
    together = need_dw and need_db and x.dtype == dy.dtype and not is_integer(dy.dtype)
    given = Options(*options[3:])
    if need_db and (not together or (db is not None and _is_blocked(given.filter_layout))):
        # One pass may lack the array that tells channels from spare lanes.
        others = {"grad_output": Shaped("dy", dy.shape)}
        if db is not None:
            others["grad_bias"] = Shaped("bias out", as_operand("bias out", db).shape)
        g = geometry_of(Shaped("x", x.shape), Shaped("w", w.shape), FLOAT32, given, others)
        options = (*options[:3], *given._replace(channels=(g.c, g.k)))
    common = (accumulate, threads, options)

    calls = []
    if need_dx:
        arguments = {"dy": dy, "w": w, "out": dx}
        calls.append(Call(BACKWARD_DATA, arguments, x.shape, types[:1], *common, model=x))
    if need_dw:
        arguments = {"x": x, "dy": dy, "out": dw, "bias out": db if together else None}
        calls.append(
            Call(BACKWARD_WEIGHT, arguments, w.shape, types[1 : 2 + bool(together)], *common)
        )
    if need_db and not together:
        calls.append(Call(BACKWARD_BIAS, {"dy": dy, "out": db}, None, types[2:], *common))

    written = {f"out[{i}]": outs[i] for i in range(3) if needs[i] and outs[i] is not None}
    for name, array in written.items():
        check_apart(name, array, {"x": x, "w": w, "dy": dy, **written})
    for call in calls if written else ():
        call.check_plan()
    results = iter([result for call in calls for result in call.run()])
    dx, dw, db = (next(results) if need else None for need in needs)
    return dx, dw, db
