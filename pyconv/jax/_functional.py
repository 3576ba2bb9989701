"""conv_general_dilated: JAX reads the arguments, and pyconv takes the convolutions that it can."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from .._core.dtypes import DType
from ._convolution import Convolution, Pass, Role, Shape
from ._primitive import primitive

_TYPES = (jnp.float32, jnp.float64, jnp.bfloat16, jnp.float16)
# A transposed convolution with strides computes this many outputs, at most, for one that it keeps.
_MOST_COMPUTED = 64


def conv_general_dilated(
    lhs: jax.Array,
    rhs: jax.Array,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: lax.ConvGeneralDilatedDimensionNumbers = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> jax.Array:
    """`jax.lax.conv_general_dilated` on pyconv, with the same arguments, results and errors.

    On the CPU, pyconv runs the convolution and its gradients, for floating-point operands with one
    to three spatial axes. Everything else goes to `jax.lax`. `precision="highest"` asks for plain
    sums, as `algorithm="direct"` does elsewhere.
    """
    lists = window_strides, padding, lhs_dilation, rhs_dilation, dimension_numbers
    others = feature_group_count, batch_group_count, _hashable(precision), preferred_element_type
    result: jax.Array = _convolve(lhs, rhs, (*map(_hashable, lists), *others, out_sharding))
    return result


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    if isinstance(value, lax.ConvDimensionNumbers):
        return lax.ConvDimensionNumbers(*map(_hashable, value))
    if np.iterable(value) and not isinstance(value, str):
        return tuple(map(_hashable, value))
    return value


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _convolve(x: jax.Array, w: jax.Array, arguments: tuple[Any, ...]) -> Any:
    """JAX's own function is traced, so it is JAX that checks the arguments and fills them in."""

    def by_lax(x: jax.Array, w: jax.Array) -> jax.Array:
        return lax.conv_general_dilated(x, w, *arguments)

    traced = jax.make_jaxpr(by_lax)(x, w).jaxpr
    *casts, equation = traced.eqns  # under shard_map, casts make both operands vary alike
    conv = Convolution(*(equation.params[name] for name in Convolution._fields))
    types: list[Any] = [each.aval for each in (*equation.invars, *equation.outvars)]
    if equation.params["batch_group_count"] > 1 or not _is_served(conv, *types):
        return by_lax(x, w)

    y_type = types[Role.Y]
    if y_type.sharding.mesh.explicit_axes:
        x_spec, w_spec, y_spec = (each.sharding.spec for each in types)
        part = functools.partial(_convolve_part, arguments=(*arguments[:-1], None))
        mesh = y_type.sharding.mesh
        return jax.shard_map(part, mesh=mesh, in_specs=(x_spec, w_spec), out_specs=y_spec)(x, w)
    x, w = jax.core.eval_jaxpr(traced.replace(eqns=casts, outvars=equation.invars), [], x, w)
    if not _sees_input(conv, x.shape):
        return jnp.zeros_like(x, y_type.dtype, y_type.shape)
    return (_transposed if conv.transposed else _plain)(conv, x, w, y_type.dtype)


def _convolve_part(x: jax.Array, w: jax.Array, arguments: tuple[Any, ...]) -> Any:
    """One device's images. A mesh axis that vmap has taken is still not split here."""
    if jax.typeof(x).sharding.mesh.explicit_axes:
        return lax.conv_general_dilated(x, w, *arguments)
    return _convolve(x, w, arguments)


def _is_served(conv: Convolution, x: Any, w: Any, y: Any) -> bool:
    """Nonsense that JAX refuses only when it compiles, such as a stride of 0, is left to it too."""
    sizes = (*x.shape, *w.shape, *y.shape)
    steps = conv.window_strides, conv.lhs_dilation, conv.rhs_dilation
    return (
        x.dtype in _TYPES
        and y.dtype in _TYPES
        and 1 <= x.ndim - 2 <= 3
        and all(len(each) == x.ndim - 2 for each in steps)
        and all(isinstance(each, int) and each > 0 for each in (*sizes, *sum(steps, ())))
        and isinstance(conv.precision, tuple | None)
        and not (conv.transposed and math.prod(conv.window_strides) > _MOST_COMPUTED)
        and _splits_only_batch(conv, x, w, y)
    )


def _sees_input(conv: Convolution, x_shape: Shape) -> bool:
    """Whether negative padding leaves some of the dilated input."""
    axes = zip(conv.sizes(Role.X, x_shape)[2:], conv.lhs_dilation, conv.padding, strict=True)
    return all(
        (size - 1) * step + sum(min(pad, 0) for pad in pads) >= 0 for size, step, pads in axes
    )


def _splits_only_batch(conv: Convolution, x: Any, w: Any, y: Any) -> bool:
    """Whether explicit shardings give each device some whole images, and all of the filter."""
    mesh = y.sharding.mesh
    if mesh.explicit_axes and not mesh.are_all_axes_explicit:
        return False  # JAX cannot differentiate a shard_map over part of a mesh inside another
    if any(each.sharding.spec.reduced or each.sharding.spec.unreduced for each in (x, w, y)):
        return False
    x_n, *x_rest = conv.sizes(Role.X, x.sharding.spec)
    y_n, *y_rest = conv.sizes(Role.Y, y.sharding.spec)
    return x_n == y_n and not any((*x_rest, *w.sharding.spec, *y_rest))


def _pad(array: jax.Array, spec: Sequence[int], pads: Sequence[tuple[int, int]]) -> jax.Array:
    """Pads or crops the spatial axes."""
    if not np.any(pads):
        return array
    by_axis = dict(zip(spec[2:], pads, strict=True))
    edges = [(*by_axis.get(axis, (0, 0)), 0) for axis in range(array.ndim)]
    return lax.pad(array, np.zeros((), array.dtype), edges)


def _forward(conv: Convolution, x: jax.Array, w: jax.Array, dtype: DType) -> jax.Array:
    shape = jax.eval_shape(conv.by_lax, x, w).shape
    y: jax.Array = primitive.bind(x, w, pass_=Pass(conv, Role.Y, shape, dtype))
    return y


def _plain(conv: Convolution, x: jax.Array, w: jax.Array, dtype: DType) -> jax.Array:
    """pyconv has no negative padding, so that crops x first."""
    crops = [(min(before, 0), min(after, 0)) for before, after in conv.padding]
    padding = tuple((max(before, 0), max(after, 0)) for before, after in conv.padding)
    x = _pad(x, conv.dimension_numbers.lhs_spec, crops)
    return _forward(conv._replace(padding=padding), x, w, dtype)


def _transposed(conv: Convolution, x: jax.Array, w: jax.Array, dtype: DType) -> jax.Array:
    """pyconv's has no strides, nor outputs before the first that x reaches. JAX adds both after."""
    spec = conv.dimension_numbers.out_spec
    axes = list(zip(conv.padding, conv.reaches(w.shape), strict=True))
    zeros = [(max(before - reach, 0), 0) for (before, _), reach in axes]
    padding = tuple((min(before, reach), after) for (before, after), reach in axes)
    dense = conv._replace(padding=padding, window_strides=(1,) * len(axes))
    y = _pad(_forward(dense, x, w, dtype), spec, zeros)
    strides = dict(zip(spec[2:], conv.window_strides, strict=True))
    return lax.slice(y, (0,) * y.ndim, y.shape, [strides.get(axis, 1) for axis in range(y.ndim)])
