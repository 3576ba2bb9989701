"""Import the package and compute on a CPU without AVX, where one such instruction would fault.

`make check-nehalem` runs this under qemu-user.
"""

import ml_dtypes
import numpy as np
import pytest

import pyconv

assert list(pyconv.available_isas()) == ["generic"]

rng = np.random.default_rng(0)
x, w = rng.integers(-2, 3, (2, 9, 10, 11)), rng.integers(-2, 3, (12, 9, 3, 3))
dy = rng.integers(-2, 3, (2, 12, 8, 9))
windows = np.lib.stride_tricks.sliding_window_view
padded_dy = np.pad(dy, [(0, 0), (0, 0), (2, 2), (2, 2)])
exact = (
    np.einsum("nchwrs,kcrs->nkhw", windows(x, (3, 3), (2, 3)), w),
    np.einsum("nkhwrs,kcrs->nchw", windows(padded_dy, (3, 3), (2, 3)), w[..., ::-1, ::-1]),
    np.einsum("nchwrs,nkhw->kcrs", windows(x, (3, 3), (2, 3)), dy),
    dy.sum((0, 2, 3)),
)

for dtype in np.float32, np.float64, np.float16, ml_dtypes.bfloat16:
    xs, ws, dys = (a.astype(dtype) for a in (x, w, dy))
    for algorithm in "direct", "winograd":
        y = pyconv.conv(xs, ws, algorithm=algorithm)
        results = (y, *pyconv.conv_backward(xs, ws, dys, algorithm=algorithm))
        for got, expected in zip(results, exact, strict=True):
            np.testing.assert_array_equal(np.rint(got.astype(np.float64)), expected)

with pytest.raises(ValueError, match="avx2"):
    pyconv.conv(xs, ws, isa="avx2")

print("pyconv computes without AVX")
