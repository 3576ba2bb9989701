"""Filtering signals and images, as people who come from SciPy do."""

import re

import numpy as np
import pytest
import reference
from support import assert_same_bits, channels_last, every_dtype, noise

import pyconv


@pytest.mark.parametrize("taps", [1, 4, 9])
def test_full_padding_is_numpys(taps):
    x, w = noise((6,), np.float64), noise((taps,), np.float64)
    reference.assert_close(pyconv.conv(x, w[::-1], padding="full"), np.convolve(x, w))


def test_full_padding_counts_the_dilation():
    problem = pyconv.Problem((9, 9), (3, 2), padding="full", dilation=(2, 3))
    assert problem.padding == ((4, 4), (3, 3))


@every_dtype
@pytest.mark.parametrize("order", [np.asarray, channels_last])
@pytest.mark.parametrize("groups", [1, 20])
def test_a_scalar_bias_serves_every_channel(dtype, order, groups):
    x, w = order(noise((2, 20, 9, 9), dtype)), noise((20, 20 // groups, 3, 3), dtype)
    for function in (pyconv.conv, pyconv.conv_transpose):
        want = function(x, w, np.full(20, 3.0), groups=groups)
        for bias in (3, 3.0, np.float32(3), np.array(3, dtype)):
            assert_same_bits(function(x, w, bias, groups=groups), want)


def test_a_scalar_bias_on_a_bare_signal():
    assert pyconv.conv([1.0, 2.0, 3.0], [1.0, 10.0], 0.5).tolist() == [21.5, 32.5]


def advised(x, w):
    """The result of the call that the error shows."""
    with pytest.raises(ValueError, match="write conv") as error:
        pyconv.conv(x, w)
    return eval(re.search("write (.*)", str(error.value))[1], {"conv": pyconv.conv, "x": x, "w": w})


def test_a_volume_is_shown_the_call_to_write():
    x, w = noise((5, 6, 7)), noise((2, 3, 3))
    reference.assert_close(advised(x, w), reference.conv(x[None, None], w[None, None])[0, 0])


def test_a_colour_image_is_shown_the_call_to_write():
    x, w = noise((8, 9, 3)), noise((3, 2))
    want = np.stack([pyconv.conv(x[..., colour], w) for colour in range(3)], -1)
    reference.assert_close(advised(x, w), want)
