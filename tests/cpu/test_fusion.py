"""Bias, residual, activation, and the GEMM after a convolution."""

import numpy as np
import pytest
import reference
from support import HALVES, Layer, assert_same_bits, channels_last, every_dtype, every_isa, noise

import pyconv

every_activation = pytest.mark.parametrize(
    "activation", ["relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid"]
)


@every_isa
@every_dtype
@every_activation
def test_activations_over_their_range(activation, dtype, isa):
    options = {"activation": activation, "negative_slope": 0.3}
    for reach in (0.01, 1, 10, 1000):
        x = np.linspace(-reach, reach, 1001).astype(dtype)
        got = pyconv.conv(x, np.ones(1, dtype), isa=isa, **options)
        reference.assert_close(got, reference.activate(reference.exact(x), **options))


@every_isa
@every_activation
def test_activations_pass_nan_on(activation, isa):
    x = np.tile(np.float32([np.nan, np.inf, 0]), 23)
    got = pyconv.conv(x, np.ones(1, np.float32), activation=activation, isa=isa)
    want = {"relu6": np.minimum(x, 6), "sigmoid": np.minimum(x + 0.5, 1)}.get(activation, x)
    np.testing.assert_array_equal(got, want)


def test_the_default_negative_slope():
    assert pyconv.conv([-100.0, 3.0], [1.0], activation="leaky_relu").tolist() == [-1, 3]


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_out_may_be_exactly_the_residual(algorithm):
    layer = Layer((2, 300, 9, 9), (40, 300, 3, 3))
    layer.x[0, 0, 4, 4] = np.nan  # makes Winograd do a tile twice
    want = np.maximum(layer.exact("forward") + layer.dy, 0)
    for y in (layer.dy.copy(), channels_last(layer.dy), layer.dy.astype(">f4")):
        layer.run("forward", residual=y, out=y, activation="relu", algorithm=algorithm)
        np.testing.assert_array_equal(np.isnan(y), np.isnan(want))
        reference.assert_close(np.nan_to_num(y), np.nan_to_num(want))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_float32_bias_and_residual_are_not_rounded_to_half(dtype):
    layer = Layer((1, 5, 6, 6), (7, 5, 3, 3), dtype)
    fused = {"bias": noise((7,)) * 100, "residual": noise(layer.dy.shape) * 100}
    got = layer.run("forward", out=None, out_dtype="float32", **fused)
    reference.assert_close(got, reference.conv(layer.x, layer.w, **fused))


@every_isa
@every_dtype
@pytest.mark.parametrize(("groups", "stride"), [(72, 1), (72, 2), (1, 1)])
def test_conv_gemm_on_network_blocks(groups, stride, dtype, isa):
    x, w = noise((2, 72, 15, 15), dtype), noise((72, 72 // groups, 3, 3), dtype)
    matrix, bias = noise((72, 27), dtype), noise((72,), dtype)
    options = {"padding": 1, "stride": stride, "groups": groups, "activation": "relu6"}
    want = reference.conv_gemm(x, w, matrix, bias, **options)
    for each in (x, channels_last(x)):
        got = pyconv.conv_gemm(each, w, matrix, bias, isa=isa, threads=1, **options)
        reference.assert_close(got, want)
        assert_same_bits(
            pyconv.conv_gemm(each, w, matrix, bias, isa=isa, threads=3, **options), got
        )


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_conv_gemm_accumulates_with_frozen_weights_and_a_strided_matrix(algorithm):
    x, w, matrix = noise((1, 16, 9, 9)), noise((24, 16, 3, 3)), noise((5, 24)).T
    want = reference.conv_gemm(x, w, matrix) + 1
    out = np.ones(want.shape, np.float32)
    pyconv.conv_gemm(x, pyconv.freeze(w), matrix, out=out, accumulate=True, algorithm=algorithm)
    reference.assert_close(out, want)


@pytest.mark.parametrize("groups", [1, 24])
def test_nan_stays_in_its_window_through_the_gemm_and_through_a_transposed_filter(groups):
    x, w, matrix = noise((1, 24, 9, 9)), noise((24, 24 // groups, 3, 3)), noise((24, 5))
    x[0, 3, 4, 4] = np.nan
    for name, operands in (("conv_gemm", (w, matrix)), ("conv_transpose", (w,))):
        options = {"groups": groups, "stride": 2, "activation": "relu"}
        want = np.isnan(getattr(reference, name)(x, *operands, **options))
        for each in (x, channels_last(x)):
            got = getattr(pyconv, name)(each, *operands, **options)
            np.testing.assert_array_equal(np.isnan(got), want)
