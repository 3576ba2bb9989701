"""Random calls of conv_general_dilated, and comparing what two functions give."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from support import noise

import pyconv.jax
from pyconv._tune.reference import TOLERANCE

NHWC = ("NHWC", "HWIO", "NHWC")
ours, theirs = pyconv.jax.conv_general_dilated, lax.conv_general_dilated


class Call(NamedTuple):
    x: np.ndarray
    w: np.ndarray
    options: dict

    def of(self, function):
        return functools.partial(function, **self.options)


def layer(x=(4, 9, 8, 6), w=(3, 2, 6, 4), dtype=np.float32, **options):
    defaults = {"window_strides": (1, 1), "padding": [(1, 0), (1, 1)], "dimension_numbers": NHWC}
    return Call(noise(x, dtype), noise(w, dtype, seed=1), defaults | options)


def random_call(seed, dtype=np.float32):
    """Of any axis order, and never empty. Half are transposed, and some of those have strides."""
    rng = np.random.default_rng(seed)
    rank, transposed = rng.integers(1, 4), seed % 2

    def per_axis(low, high):
        return rng.integers(low, high + 1, rank)

    groups, group_c, group_k = (int(rng.choice(each)) for each in ([1, 1, 2, 9], *[[1, 3, 8]] * 2))
    size, kernel, rhs_dilation = per_axis(3, 24 // rank), per_axis(1, 4), per_axis(1, 2)
    lhs_dilation = per_axis(1, 3 if transposed else 1)
    strides = per_axis(1, 1 if seed % 4 == 1 else 3)
    before = per_axis(-1, 4)
    least = (kernel - 1) * rhs_dilation - (size - 1) * lhs_dilation - before
    after = np.maximum(per_axis(-1, 4), least)
    specs = [rng.permutation(rank + 2) for _ in range(3)]
    x_sizes = np.array([rng.integers(1, 4), groups * group_c, *size])
    w_sizes = np.array([groups * group_k, group_c, *kernel])
    options = {
        "window_strides": strides.tolist(),
        "padding": np.stack([before, after], 1).tolist(),
        "lhs_dilation": lhs_dilation.tolist(),
        "rhs_dilation": rhs_dilation.tolist(),
        "dimension_numbers": lax.ConvDimensionNumbers(*(tuple(each.tolist()) for each in specs)),
        "feature_group_count": groups,
    }
    x = noise(x_sizes[np.argsort(specs[0])], dtype, seed)
    return Call(x, noise(w_sizes[np.argsort(specs[1])], dtype, seed + 1), options)


def passes(conv):
    """A function of x and w that gives y, dx and dw. bfloat16 holds its dy exactly."""

    def run(x, w):
        y, pull_back = jax.vjp(conv, x, w)
        dy = noise(y.shape, jax.numpy.bfloat16, seed=2).astype(y.dtype)
        return y, *pull_back(dy)

    return run


def engines(function, *operands):
    """How many of pyconv's passes, and of XLA's convolutions, the program has."""
    return _engines(jax.jit(function).lower(*operands))


def _engines(lowered):
    text = lowered.as_text()
    return text.count("custom_call @pyconv"), text.count("stablehlo.convolution")


def assert_close(got, want):
    """To pyconv's promise of accuracy for the type of each of `got`."""
    for each, exact in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert each.shape == exact.shape
        exact = np.asarray(exact, np.float64)
        error = np.linalg.norm(np.asarray(each, np.float64) - exact)
        assert error <= TOLERANCE[each.dtype] * np.linalg.norm(exact)


def assert_like_lax(transform, call, *operands):
    """`transform` of the convolution runs wholly on pyconv, and gives what it does of JAX's."""
    operands = operands or (call.x, call.w)
    got, want = (jax.jit(transform(call.of(each))).lower(*operands) for each in (ours, theirs))
    served, left = _engines(got)
    assert served
    assert not left
    got, want = got.compile()(*operands), want.compile()(*operands)
    assert jax.tree.map(jax.typeof, got) == jax.tree.map(jax.typeof, want)
    assert_close(got, want)
