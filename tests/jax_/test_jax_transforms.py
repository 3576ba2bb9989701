"""Each of JAX's transformations gives what it does of jax.lax's convolution."""

import itertools

import numpy as np
import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
from jax import lax
from jax_checks import assert_close, assert_like_lax, engines, layer, ours, passes, theirs
from support import noise

GROUPED = layer(w=(3, 2, 3, 4), feature_group_count=2, window_strides=(2, 1))
TRANSPOSED = layer(w=(3, 2, 3, 4), feature_group_count=2, lhs_dilation=(2, 1))
both_kinds = pytest.mark.parametrize("call", [GROUPED, TRANSPOSED], ids=["grouped", "transposed"])


def squares(function):
    return lambda *operands: sum((each**2).mean() for each in jax.tree.leaves(function(*operands)))


def gradients(function):
    return jax.grad(squares(function), (0, 1))


@both_kinds
def test_third_derivatives(call):
    assert_like_lax(lambda conv: gradients(gradients(gradients(conv))), call)


@both_kinds
def test_jvp_of_every_pass(call):
    assert_like_lax(lambda conv: lambda x, w: jax.jvp(passes(conv), (x, w), (x**2, w**2)), call)


def test_a_gradient_runs_only_its_own_pass():
    for operand in range(2):
        gradient = jax.grad(lambda x, w: GROUPED.of(ours)(x, w).sum(), operand)
        assert engines(gradient, GROUPED.x, GROUPED.w) == (1, 0)


@both_kinds
@pytest.mark.parametrize(
    "axes", list(itertools.product([1, None], [4, None], [0, None]))[:-1], ids=str
)
def test_vmap_of_every_pass(call, axes):
    def transform(conv):
        def run(x, w, dy):
            y, pull_back = jax.vjp(conv, x, w)
            return y, pull_back(dy)

        return jax.vmap(run, axes)

    shapes = call.x.shape, call.w.shape, jax.eval_shape(call.of(theirs), call.x, call.w).shape
    operands = [
        noise(shape if axis is None else np.insert(shape, axis, 3))
        for shape, axis in zip(shapes, axes, strict=True)
    ]
    assert_like_lax(transform, call, *operands)


def test_the_gradient_of_nested_vmaps():
    x, w = noise((2, *GROUPED.x.shape)), noise((3, 2, *GROUPED.w.shape))
    assert_like_lax(lambda conv: gradients(jax.vmap(jax.vmap(conv), (None, 0))), GROUPED, x, w)


def test_vmap_over_nothing():
    x, w = (np.zeros((0, *each.shape), np.float32) for each in GROUPED[:2])
    got, want = (jax.vmap(passes(GROUPED.of(function))) for function in (ours, theirs))
    assert [each.shape for each in got(x, w)] == [each.shape for each in jax.eval_shape(want, x, w)]


def test_checkpoint_inside_scan():
    def transform(conv):
        step = jax.checkpoint(lambda x, w: (jnp.tanh(conv(x, w) / 8), None))
        return gradients(lambda x, ws: lax.scan(step, x, ws)[0])

    call = layer(w=(3, 3, 3, 6, 6), padding="SAME")
    assert_like_lax(transform, call)


@both_kinds
def test_other_platforms_get_xlas_convolution(call):
    traced = jax.jit(passes(call.of(ours))).trace(call.x, call.w)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert (text.count("custom_call"), text.count("stablehlo.convolution")) == (0, 3)


@both_kinds
def test_an_exported_program_needs_no_pyconv(call):
    exported = jax.export.export(jax.jit(passes(call.of(ours))))(call.x, call.w)
    assert "custom_call" not in exported.mlir_module()
    assert_close(exported.call(call.x, call.w), jax.jit(passes(call.of(theirs)))(call.x, call.w))


def test_a_symbolic_batch():
    x, w, _ = GROUPED
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, ...", like=x.shape), x.dtype)
    exported = jax.export.export(jax.jit(GROUPED.of(ours)))(like, w)
    assert_close(exported.call(x, w), GROUPED.of(theirs)(x, w))
