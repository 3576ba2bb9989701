"""The primitive that runs any of the three passes, and its rules."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from . import _cpu
from ._batching import batched
from ._convolution import Pass, Role

primitive = Primitive("pyconv")


def _result_type(a: Any, b: Any, *, pass_: Pass) -> Any:
    """Under shard_map it varies over the mesh axes that the operands do."""
    return a.update(shape=pass_.shape, dtype=pass_.dtype, weak_type=a.weak_type and b.weak_type)


def _transpose(index: int, cotangent: jax.Array, *operands: Any, pass_: Pass) -> Any:
    """The operand at `index` trades places with the result."""
    given = dict(zip(pass_.role.others, operands, strict=True)) | {pass_.role: cotangent}
    role, like = pass_.role.others[index], operands[index].aval
    transposed = Pass(pass_.conv, role, like.shape, like.dtype)
    return primitive.bind(*(given[other] for other in role.others), pass_=transposed)


def _by_lax(a: jax.Array, b: jax.Array, *, pass_: Pass) -> jax.Array:
    """The pass as JAX itself would run it."""
    dtype = pass_.operand_type(a.dtype, b.dtype)
    a, b = a.astype(dtype), b.astype(dtype)
    conv = pass_.conv.by_lax
    if pass_.role == Role.Y:
        return conv(a, b, pass_.dtype)
    like = jnp.zeros_like(a, shape=pass_.shape)
    linear = (lambda x: conv(x, a)) if pass_.role == Role.X else (lambda w: conv(a, w))
    (gradient,) = jax.linear_transpose(linear, like)(b)
    return lax.convert_element_type(gradient, pass_.dtype)


def _is_partitioned(context: Any) -> bool:
    """Whether XLA will spread the operation over devices, as it cannot a custom call."""
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape
        return math.prod(sizes[name] for name in sizes.keys() - context.manual_axes) > 1
    return isinstance(context, mlir.ShardingContext) and context.num_devices > 1


def _lower_on_cpu(ctx: mlir.LoweringRuleContext, *operands: Any, pass_: Pass) -> Any:
    """An exported program must run where there is no pyconv."""
    module = ctx.module_context
    portable = module.lowering_parameters.for_export or _is_partitioned(module.axis_context)
    run = _by_lax if portable else _cpu.run
    return mlir.lower_fun(run, multiple_results=False)(ctx, *operands, pass_=pass_)


primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
primitive.def_abstract_eval(_result_type)
ad.defbilinear(primitive, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
batching.primitive_batchers[primitive] = functools.partial(batched, primitive.bind)
mlir.register_lowering(primitive, mlir.lower_fun(_by_lax, multiple_results=False))
mlir.register_lowering(primitive, _lower_on_cpu, platform="cpu")
