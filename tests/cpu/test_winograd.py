import numpy as np
import pytest
from support import PASSES, Layer, channels_last, every_dtype, every_isa, every_pass, noise

import pyconv


def check_all(layer, **options):
    for pass_ in PASSES:
        layer.check(pass_, algorithm="winograd", **options)


@every_isa
@pytest.mark.parametrize(
    "kernel", [(2, 2), (3, 3), (2, 3), (4, 4), (5, 5), (7, 7), (1, 7), (7, 1), (3, 8), (11, 6)]
)
def test_any_filter_size(kernel, isa):
    check_all(Layer((2, 17, 14, 19), (18, 17, *kernel), padding=[(1, 2), (3, 0)]), isa=isa)


@every_dtype
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 16, 150), (9, 16, 41), {"padding": 20}),
        ((1, 16, 17, 19), (16, 16, 3, 3), {"dilation": (2, 3), "padding": 2}),
        ((1, 9, 5, 9, 10), (12, 9, 3, 3, 3), {"padding": 1}),
        ((1, 27, 9, 10), (30, 9, 3, 3), {"groups": 3}),
        ((3, 16, 3, 3), (16, 16, 3, 3), {}),
        ((1, 16, 2, 2), (16, 16, 3, 3), {"padding": 5}),
        ((1, 20, 9, 9), (20, 20, 3, 3), {"layout": "NCHW16c"}),
        ((1, 20, 9, 9), (20, 20, 3, 3), {"layout": "NHWC", "filter_layout": "OIHW8i16o2i"}),
        ((3, 20, 9, 9), (20, 20, 3, 3), {"layout": "CHWN", "filter_layout": "HWIO"}),
    ],
)
def test_ranks_dilation_groups_and_layouts(x, w, options, dtype):
    check_all(Layer(x, w, dtype, **options))


@every_dtype
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 17, 23, 30), (18, 17, 3, 3), {"stride": 2, "padding": 1}),
        ((1, 16, 20, 21), (16, 16, 4, 4), {"stride": 2, "layout": "NHWC"}),
        ((1, 9, 30, 31), (17, 9, 7, 5), {"stride": (2, 3), "padding": [(3, 0), (1, 2)]}),
        ((1, 16, 19, 12), (8, 16, 5, 3), {"stride": (2, 1), "dilation": (1, 2)}),
        ((2, 8, 15, 13, 14), (8, 8, 3, 3, 3), {"stride": 2, "padding": 1, "layout": "NDHWC"}),
        ((2, 16, 100), (8, 8, 9), {"stride": 4, "groups": 2}),
    ],
)
def test_strides(x, w, options, dtype):
    layer = Layer(x, w, dtype, **options)
    for pass_ in ("forward", "backward_weight"):
        layer.check(pass_, algorithm="winograd")
    with pytest.raises(ValueError, match="phases"):
        layer.run("backward_data", algorithm="winograd")


@every_pass
def test_it_is_refused_where_it_does_not_apply(pass_):
    with pytest.raises(ValueError, match="winograd"):
        Layer((1, 8, 9, 9), (8, 8, 1, 1), stride=2).run(pass_, algorithm="winograd")


@pytest.mark.parametrize(
    ("pass_", "large", "small"),
    [("forward", "x", "w"), ("backward_data", "dy", "w"), ("backward_weight", "x", "dy")],
)
def test_large_finite_values_do_not_overflow_in_the_transforms(pass_, large, small):
    layer = Layer((1, 16, 12, 12), (16, 16, 3, 3))
    getattr(layer, large)[...] *= 5e37
    getattr(layer, small)[...] *= 1e-10
    layer.check(pass_, algorithm="winograd")


@pytest.mark.parametrize("size", [3, 5, 7])
@pytest.mark.parametrize(
    ("channels", "groups"), [(1, 1), (3, 1), (7, 1), (8, 1), (32, 1), (3, 3), (64, 64)]
)
def test_a_blur_of_a_non_negative_image_stays_non_negative(size, channels, groups):
    image = np.maximum(noise((2, channels, 96, 96)) - 2.5, 0) * 1000
    blur = abs(noise((channels, channels // groups, size, size)))
    for w in (blur, pyconv.freeze(blur)):
        assert pyconv.conv(image, w, padding="same", groups=groups).min() == 0


@pytest.mark.parametrize("pass_", ["forward", "backward_weight"])
@pytest.mark.parametrize("order", [np.ascontiguousarray, channels_last])
def test_pixels_that_no_sum_reaches_leave_no_error(order, pass_):
    """The one row of outputs sees rows 0 to 2, but its tile covers six."""
    x, w = noise((1, 16, 6, 8), "f4"), noise((16, 16, 3, 3), "f4")
    dy = noise((1, 16, 1, 6), "f4")
    listed = pyconv.solvers(pyconv.Problem(x.shape, w.shape, stride=(4, 1)), pass_)
    config = next(solver.config for solver in listed if solver.name == "winograd")
    options = {"stride": (4, 1), "config": config.replace("points_h=4", "points_h=6")}

    def run():
        if pass_ == "forward":
            return pyconv.conv(order(x), w, **options)
        return pyconv.conv_backward_weight(order(x), order(dy), w.shape, **options)

    before = run()
    x[:, :, 3:] = 1e20
    np.testing.assert_array_equal(run(), before)
