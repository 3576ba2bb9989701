"""vmap of a pass: one larger pass, with the mapped axis folded into an axis that is there already.

    mapped    the convolution has more
    x, y      images
    w, y      output channels in each group
    x, w      input channels in each group
    x, w, y   groups

The result is always mapped, so the table serves all three passes.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from ._convolution import Convolution, Pass, Role, Shape

X, W, Y = Role


def _folds(conv: Convolution, mapped: set[Role]) -> dict[Role, tuple[int, int]]:
    """For each role, an axis and its number of equal parts. The mapped axis leads each part."""
    (x_n, x_c, *_), (w_k, w_c, *_), (y_n, y_k, *_) = conv.dimension_numbers
    groups = conv.feature_group_count
    if W not in mapped:
        return {X: (x_n, 1), Y: (y_n, 1)}
    if X not in mapped:
        return {W: (w_k, groups), Y: (y_k, groups)}
    if Y not in mapped:
        return {X: (x_c, groups), W: (w_c, 1)}
    return {X: (x_c, 1), W: (w_k, 1), Y: (y_k, 1)}


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _fold(array: jax.Array, mapped_axis: int, axis: int, parts: int) -> jax.Array:
    array = jnp.moveaxis(array, mapped_axis, 0)
    count, shape = array.shape[0], array.shape[1:]
    split = array.reshape(count, *_with(shape, axis, parts, shape[axis] // parts))
    return jnp.moveaxis(split, 0, axis + 1).reshape(_with(shape, axis, count * shape[axis]))


def _unfold(array: jax.Array, shape: Shape, count: int, axis: int, parts: int) -> jax.Array:
    """The mapped axis comes out just before `axis`."""
    split = array.reshape(_with(shape, axis, parts, count, shape[axis] // parts))
    return split.swapaxes(axis, axis + 1).reshape(_with(shape, axis, count, shape[axis]))


def batched(
    bind: Callable[..., jax.Array],
    operands: Sequence[jax.Array],
    mapped_axes: Sequence[int | None],
    *,
    pass_: Pass,
) -> tuple[jax.Array, int]:
    arrays = dict(zip(pass_.role.others, operands, strict=True))
    mapped = {role: at for role, at in zip(arrays, mapped_axes, strict=True) if at is not None}
    (count,) = {arrays[role].shape[at] for role, at in mapped.items()}
    conv, shape = pass_.conv, pass_.shape
    if count == 0:
        return jnp.zeros_like(operands[0], pass_.dtype, (0, *shape)), 0

    folds = _folds(conv, {*mapped, pass_.role})
    arrays |= {role: _fold(arrays[role], at, *folds[role]) for role, at in mapped.items()}
    if len(folds) == len(Role):
        conv = conv._replace(feature_group_count=count * conv.feature_group_count)
    axis, parts = folds[pass_.role]
    larger = pass_._replace(conv=conv, shape=_with(shape, axis, count * shape[axis]))
    return _unfold(bind(*arrays.values(), pass_=larger), shape, count, axis, parts), axis
