"""Integer operands: their sum is exact, and is rounded once."""

import numpy as np
import pytest
import reference
from support import BFLOAT16, Layer, assert_same_bits, every_dtype, every_pass, lay_out, noise

import pyconv

TYPES = ["?", "u1", "i1", "i2", ">i4", "u4", "i8", "u8"]


def whole_range(shape, dtype, seed):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).bytes(np.prod(shape) * dtype.itemsize)
    return (
        np.frombuffer(data, "i1") > 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    ).reshape(shape)


@every_dtype
@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000 * 10**9, -(2**63)])
def test_differences_of_large_numbers(start, dtype):
    x = [start + 1, start + 2, start + 4]
    for w in ([-1, 1], pyconv.freeze([-1, 1])):
        assert_same_bits(pyconv.conv(x, w, out_dtype=dtype), np.array([1, 2], dtype))


@pytest.mark.parametrize("first", TYPES)
@pytest.mark.parametrize("second", ["i1", "i8"])
def test_every_gradient_against_pythons_integers(first, second):
    x, w = whole_range((2, 3, 4), first, 1), whole_range((5, 3, 1), second, 2)
    dy = whole_range((2, 5, 4), first, 3)
    got = pyconv.conv(x, w, out_dtype="f8"), *pyconv.conv_backward(x, w, dy, out_dtype="f8")
    x, w, dy = (np.vectorize(int, [object])(each) for each in (x, w[..., 0], dy))
    want = w @ x, w.T @ dy, (dy @ x.mT).sum(0)[..., None], dy.sum((0, 2))
    for ours, exact in zip(got, want, strict=True):
        assert np.array_equal(ours, exact.astype(np.float64))


@pytest.mark.parametrize(
    ("dtype", "digits", "scale"),
    [("f2", 11, 15), (BFLOAT16, 8, 40), (BFLOAT16, 8, 61), ("f4", 24, 40), ("f4", 24, 61)],
)
def test_a_sum_next_to_a_tie_is_rounded_once(dtype, digits, scale):
    tie = 2**scale + 2 ** (scale - digits)
    y = pyconv.conv([1, tie, -1], [1, 1], out_dtype=dtype)
    assert y.astype("f8").tolist() == [2**scale + 2 ** (scale - digits + 1), 2**scale]


@pytest.mark.parametrize("start", [2**30, 2**60])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_what_follows_the_sum(start, dtype):
    x, w = np.array([[[0, 5, 2, 4]]]) + start, [[[-1, 1]]]
    out = np.ones((1, 1, 3), dtype)
    pyconv.conv(x, w, [0.5], residual=out, out=out, activation="relu")
    assert out.tolist() == [[[6.5, 0, 3.5]]]
    pyconv.conv_gemm(x, w, [[2]], out=out, accumulate=True)
    assert out.tolist() == [[[16.5, -6, 7.5]]]
    pyconv.conv_backward_weight(x, w, out.shape, out=out, accumulate=True)
    assert out.tolist() == [[[21.5, -9, 9.5]]]
    y = pyconv.conv_transpose(x, w, padding=1, out_dtype=dtype)
    assert y.tolist() == [[[-5, 3, -2]]]


def test_wide_sums_in_blocked_layouts():
    x = lay_out(np.array([[[1, 2, 4]] * 3]) + 2**60, "NCW4c", 7)
    w = lay_out(np.array([[[-1, 1]] * 3]), "OIW4i", 7)
    options = {"layout": "NCW4c", "filter_layout": "OIW4i", "channels": (3, 1)}
    y = pyconv.conv(x, w, out_dtype="f4", **options)
    assert y.tolist() == [[[[3, 0, 0, 0], [6, 0, 0, 0]]]]


@every_pass
@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_counts_are_plain_sums_where_floats_get_winograd(pass_, dtype):
    layer = Layer((4, 64, 24, 24), (64, 64, 3, 3), np.float64, padding=1)
    operands = {name: (array > 0).astype(dtype) for name, array in layer.operands().items()}
    vars(layer).update({name: array.astype("f8") for name, array in operands.items()})
    for out_dtype in ("f4", "f8"):
        got = layer.run(pass_, out=None, out_dtype=out_dtype, **operands)
        assert np.array_equal(got, layer.exact(pass_))


@every_dtype
@pytest.mark.parametrize("filter_type", [np.float64, np.float32, BFLOAT16])
def test_an_integer_image_gives_any_type(filter_type, dtype):
    image, w = whole_range((9, 9), "u1", 1), noise((3, 3), filter_type)
    y = pyconv.conv(image, w, out_dtype=dtype)
    assert y.dtype == dtype
    reference.assert_close(y[None, None], reference.conv(image[None, None], w[None, None]))


@pytest.mark.parametrize(("x_type", "out_dtype"), [("i2", ("f4", "f4", None)), ("f4", None)])
def test_the_bias_gradient_of_an_integer_dy_follows_the_other_gradients(x_type, out_dtype):
    x, w, dy = np.ones((2, 1, 5), x_type), np.ones((1, 1, 3), "f4"), np.ones((2, 1, 3), "i2")
    _, _, db = pyconv.conv_backward(x, w, dy, out_dtype=out_dtype)
    assert_same_bits(db, np.array([6], "f4"))
