"""A pass as a call of the C handler. All of this happens when JAX compiles, and not on each run.

XLA's buffers are in row-major order. Strides describe every order of axes, and also the mirrored
filter of a transposed convolution, so XLA has nothing to rearrange.
"""

import jax
import numpy as np
from jax import lax

from .. import _native
from .._core.arguments import ALGORITHMS, BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD
from .._core.dtypes import DType, sum_type
from .._core.geometry import Geometry, Options, Shaped, geometry_of
from .._core.layout import dense_strides
from .._cpu.engine import usable_configs
from .._cpu.machine import get_num_threads, isa_name
from ._convolution import Convolution, Pass, Role, Shape

TARGET = "pyconv"
jax.ffi.register_ffi_target(TARGET, _native.xla_handler_capsule(), platform="cpu")

# XLA allocates on every run, and from 32 MiB on, malloc maps fresh pages each time. Touching those
# adds half to a layer's time. So a pass that may need more than this uses pyconv's own scratch.
_MOST_SCRATCH = 16 << 20

# By the role of the result: the pass, and the slots of x, w and y.
_PASSES = {
    Role.X: (BACKWARD_DATA, ("grad_input", "weight", "grad_output")),
    Role.W: (BACKWARD_WEIGHT, ("input", "grad_weight", "grad_output")),
    Role.Y: (FORWARD, ("input", "weight", "output")),
}


def _geometry(conv: Convolution, x_shape: Shape, w_shape: Shape, dtype: DType) -> Geometry:
    x, w = conv.sizes(Role.X, x_shape), conv.sizes(Role.W, w_shape)
    groups = conv.feature_group_count
    options = Options(conv.window_strides, conv.padding, conv.rhs_dilation, groups)
    if conv.transposed:
        # JAX pads the dilated input, where pyconv trims the fullest output.
        axes = zip(conv.reaches(w_shape), conv.padding, strict=True)
        trims = [(reach - before, reach - after) for reach, (before, after) in axes]
        w = (x[1], w[0] // groups, *w[2:])
        options = options._replace(
            transposed=True,
            stride=conv.lhs_dilation,
            padding=[(before, max(after, 0)) for before, after in trims],
            output_padding=[max(-after, 0) for _, after in trims],
        )
    return geometry_of(Shaped("lhs", x), Shaped("rhs", w), dtype, options, {})


def _layout(conv: Convolution, role: Role, shape: Shape) -> tuple[int, list[int], tuple[int, int]]:
    """As `_native.xla_attribute` takes it: the first element, the strides, and a block."""
    strides = list(conv.sizes(role, dense_strides(shape, 1, range(len(shape)))))
    if role != Role.W or not conv.transposed:
        return 0, strides, (0, 0)
    # pyconv's axes are (c, k / groups), and JAX's (k, c / groups). So c is groups of blocks.
    k, group_c, *kernel = conv.sizes(role, shape)
    k_stride, c_stride, *steps = strides
    last_tap = sum((taps - 1) * step for taps, step in zip(kernel, steps, strict=True))
    mirrored = [-step for step in steps]
    if conv.feature_group_count == 1:
        return last_tap, [c_stride, k_stride, *mirrored], (0, 0)
    group_stride = k // conv.feature_group_count * k_stride
    return last_tap, [group_stride, k_stride, *mirrored], (group_c, c_stride)


def run(a: jax.Array, b: jax.Array, *, pass_: Pass) -> jax.Array:
    conv = pass_.conv
    dtype = pass_.operand_type(a.dtype, b.dtype)
    written = dtype if pass_.dtype == dtype else sum_type(dtype)
    roles = (*pass_.role.others, pass_.role)
    shapes = dict(zip(roles, (a.shape, b.shape, pass_.shape), strict=True))
    geometry = _geometry(conv, shapes[Role.X], shapes[Role.W], dtype)
    code, slots = _PASSES[pass_.role]
    tensors = [
        (slots[role], each, *_layout(conv, role, shapes[role]))
        for role, each in zip(roles, (dtype, dtype, written), strict=True)
    ]

    exact = lax.Precision.HIGHEST in (conv.precision or ())
    threads, isa = get_num_threads(), isa_name(None, dtype)
    algorithm = ALGORITHMS.index("direct" if exact else "auto")
    channels_last = conv.dimension_numbers.lhs_spec[1] == a.ndim - 1
    configs = usable_configs(geometry, [code], isa, algorithm, channels_last)
    scratch = _native.Engine(geometry, threads, isa, algorithm, configs).scratch_size(code)
    config = configs.get(code, "")
    call = _native.xla_attribute(geometry, code, tensors, threads, isa, algorithm, config)

    # As a result that nothing reads, scratch shares XLA's memory for intermediate values.
    room = jax.ShapeDtypeStruct((scratch if scratch <= _MOST_SCRATCH else 0,), np.uint8)
    results = jax.ShapeDtypeStruct(pass_.shape, written), room
    result, _ = jax.ffi.ffi_call(TARGET, results)(a.astype(dtype), b.astype(dtype), call=call)
    return result.astype(pass_.dtype)
