"""Long sums, rounding, and the corners."""

import numpy as np
import pytest
import reference
from support import HALVES, PASSES, Layer, channels_last, every_dtype, every_isa, nans, noise

import pyconv

every_half = pytest.mark.parametrize("dtype", HALVES, ids=str)


@every_isa
@pytest.mark.parametrize(("channels", "groups"), [(8, 1), (1, 1), (8, 8)])
def test_weight_gradient_of_a_large_batch_of_positive_data(channels, groups, isa):
    """One running float32 sum of these 200,000 terms would be off by 1e-4 or more."""
    x, w = (64, channels, 58, 58), (channels, channels // groups, 3, 3)
    x, dy = np.full(x, 0.7, np.float32), np.full((64, channels, 56, 56), 0.1, np.float32)
    db = np.full(channels, 64 * 56 * 56 * float(dy.flat[0]))
    dw = np.full(w, db[0] * float(x.flat[0]))
    listed = pyconv.solvers(pyconv.Problem(x.shape, w, groups=groups), "backward_weight", isa=isa)
    for arrays in ((x, np.ones(w), dy), (channels_last(x), np.ones(w), channels_last(dy))):
        for config in [None, *(each.config for each in listed if each.config)]:
            options = {"groups": groups, "isa": isa, "config": config}
            _, got_dw, got_db = pyconv.conv_backward(*arrays, (False, True, True), **options)
            reference.assert_close(got_dw, dw)
            reference.assert_close(got_db, db)
        reference.assert_close(pyconv.conv_backward_bias(arrays[2], isa=isa), db)


@every_dtype
def test_random_positive_data_under_a_constant_gradient(dtype):
    layer = Layer((64, 16, 14, 14), (16, 16, 3, 3), dtype, padding=1)
    layer.x, layer.w = abs(layer.x), abs(layer.w)
    layer.dy[...] = 0.1
    for pass_ in PASSES:
        for config in layer.configs(pass_):
            layer.check(pass_, config=config)


@every_isa
@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((1, 1, 100_019), (1, 1, 100_000)),
        ((1, 1, 26, 26, 28), (1, 1, 25, 25, 25)),
        ((1, 8192, 4, 4), (17, 8192, 3, 3)),
    ],
)
def test_long_sums_in_the_forward_pass(x, w, isa):
    x, w = np.full(x, 0.7, np.float32), np.full(w, 0.1, np.float32)
    listed = pyconv.solvers(pyconv.Problem(x.shape, w.shape), "forward", isa=isa)
    for config in [None, *(each.config for each in listed if each.config)]:
        y = pyconv.conv(x, w, isa=isa, config=config)
        reference.assert_close(y, np.full(y.shape, w[0].size * float(x.flat[0]) * float(w.flat[0])))


@every_isa
@every_half
def test_half_types_round_once_to_nearest_even(dtype, isa):
    """Sums of small integers are exact in float32, so every bit of each result is known."""
    layer = Layer((6, 70, 16, 16), (40, 70, 3, 3), dtype, padding=1)
    for array in (layer.x, layer.w, layer.dy):
        array[...] = np.round(abs(reference.exact(array)) * 3)
    for pass_ in PASSES:
        want, start = layer.exact(pass_), np.full_like(layer.blank(pass_), 3)
        assert (want.astype(dtype) != want).any()
        for config in layer.configs(pass_, isa):
            if "winograd" in config and pass_ == "backward_weight":
                continue  # dw has the accuracy promise only
            options = {"isa": isa, "config": config}
            np.testing.assert_array_equal(layer.run(pass_, **options), want.astype(dtype))
            added = layer.run(pass_, out=start.copy(), accumulate=True, **options)
            np.testing.assert_array_equal(added, (want + 3).astype(dtype))
            wide = layer.run(pass_, out=None, out_dtype=np.float32, **options)
            np.testing.assert_array_equal(wide, want.astype(np.float32), strict=True)
    db = reference.conv_backward_bias(layer.dy).astype(dtype)
    np.testing.assert_array_equal(pyconv.conv_backward_bias(layer.dy, isa=isa), db)
    together = pyconv.conv_backward(layer.x, layer.w, layer.dy, padding=1, isa=isa)
    np.testing.assert_array_equal(together[2], db)


@every_isa
@every_half
def test_every_half_value_passes_through_an_identity_filter(dtype, isa):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        wide = values.astype(np.float32)
    kept = ~(abs(wide) < np.finfo(np.float32).tiny)  # bfloat16 subnormals may be flushed
    got = pyconv.conv(values, np.ones(1, dtype), isa=isa).astype(np.float32)
    np.testing.assert_array_equal(got[kept], wide[kept])


@every_dtype
def test_an_empty_batch(dtype):
    x, w = np.empty((0, 4, 6, 6), dtype), noise((5, 4, 3, 3), dtype)
    y = pyconv.conv(x, w)
    assert (y.shape, y.dtype) == ((0, 5, 4, 4), dtype)
    assert pyconv.conv_transpose(y, w).shape == x.shape
    out = (None, nans(w.shape, dtype), nans(5, dtype))
    dx, dw, db = pyconv.conv_backward(x, w, y, out=out)
    assert dx.shape == x.shape
    assert not dw.any()
    assert not db.any()
    assert not pyconv.conv_backward_bias(y, out=nans(5, dtype)).any()
    kept = pyconv.conv_backward_weight(x, y, w.shape, out=w.copy(), accumulate=True)
    np.testing.assert_array_equal(kept, w)


@pytest.mark.parametrize("groups", [1, 32])
def test_outputs_that_see_only_padding_equal_the_bias(groups):
    layer, bias = (
        Layer((1, 32, 9, 9), (32, 32 // groups, 3, 3), padding=7, groups=groups),
        noise((32,)),
    )
    border = np.pad(np.zeros((11, 11), bool), 5, constant_values=True)
    y = layer.run("forward", bias=bias)
    assert (y[0][:, border] == bias[:, None]).all()


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("image", [(0,), (0, 6), (6, 0), (0, 0), (0, 4, 4), (4, 4, 0)])
def test_every_solver_takes_an_empty_image(image, stride, groups):
    x, w = np.empty((2, 8, *image), np.float32), noise((8, 8 // groups, *[3] * len(image)), "f4")
    options = {"padding": 2, "stride": stride, "groups": groups}
    problem = pyconv.Problem(x.shape, w.shape, **options)
    dy = noise(problem.output_shape, "f4")
    passes = {
        "forward": (pyconv.conv, (x, w), dy),
        "backward_data": (pyconv.conv_backward_data, (dy, w, x.shape), x),
        "backward_weight": (pyconv.conv_backward_weight, (x, dy, w.shape), w),
    }
    for pass_, (function, operands, like) in passes.items():
        for config in {None} | {solver.config for solver in pyconv.solvers(problem, pass_)}:
            result = function(*operands, config=config, **options)
            np.testing.assert_array_equal(result, np.zeros_like(like), strict=True)


def test_an_empty_image_with_padding_gives_the_bias():
    y = pyconv.conv(np.empty((1, 2, 0)), np.ones((1, 2, 3)), [5], padding=2)
    assert y.tolist() == [[[5, 5]]]


@pytest.mark.parametrize("groups", [1, 8])
def test_input_that_no_window_covers_gets_gradient_zero(groups):
    layer = Layer((2, 8, 12, 12), (8, 8 // groups, 2, 2), stride=4, groups=groups)
    covered = np.arange(12) % 4 < 2
    for config in layer.configs("backward_data"):
        dx = layer.check("backward_data", config=config)
        assert not dx[..., ~np.outer(covered, covered)].any()
