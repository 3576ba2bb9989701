"""Norms and activations from NumPy. tests/c/norms.c sweeps the layouts and schedules."""

import norm_reference
import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    assert_same_bits,
    channels_last,
    every_dtype,
    every_isa,
    lay_out,
    nans,
    noise,
)

import pyconv
from pyconv import _native

ACTIVATIONS = [None, "relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid"]
every_activation = pytest.mark.parametrize("activation", ACTIVATIONS)
every_kind = pytest.mark.parametrize("groups", [None, 1, 3, 12])
both_orders = pytest.mark.parametrize("order", [np.asarray, channels_last], ids=["first", "last"])


def operands(shape, dtype=np.float32):
    """x, dy, scale and shift."""
    real = np.promote_types(np.float32, np.float32 if dtype == BFLOAT16 else dtype)
    parameters = (noise(shape[1:2], real, seed) for seed in (3, 4))
    return noise(shape, dtype, 1), noise(shape, dtype, 2), *parameters


def both_passes(module, x, dy, scale, shift, statistics=None, **options):
    y, mean, variance = module.norm(x, scale, shift, statistics=statistics, **options)
    fixed = statistics is not None
    gradients = module.norm_backward(x, dy, mean, variance, scale, shift, fixed, **options)
    return y, mean, variance, *gradients


def check(*arrays, isa=None, **options):
    got = both_passes(pyconv, *arrays, isa=isa, **options)
    for ours, exact in zip(got, both_passes(norm_reference, *arrays, **options), strict=True):
        assert (ours is None) == (exact is None)
        if ours is not None:
            reference.assert_close(ours, exact)
    return got


@every_isa
@every_dtype
@every_activation
def test_activations(isa, dtype, activation):
    x, dy, scale, shift = operands((2, 12, 5, 7), dtype)
    residual = noise(x.shape, dtype)
    y, *_ = check(x, dy, 2 * scale, shift, residual=residual, activation=activation, isa=isa)
    assert y.dtype == dtype
    z = (4 * x).astype(dtype)
    want = reference.exact(dy) * reference.slope(reference.exact(z), activation)
    reference.assert_close(pyconv.activation_backward(z, dy, activation, isa=isa), want)


@every_activation
def test_reference_agrees_with_pytorch(activation):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    arrays = *operands((2, 6, 9), np.float64), 3 * noise((2, 6, 9), np.float64)
    x, dy, scale, shift, residual = (torch.tensor(each, requires_grad=True) for each in arrays)
    activate = getattr(functional, activation) if activation else torch.clone
    for groups, normed in (
        (None, functional.batch_norm(x, None, None, scale, shift, training=True)),
        (2, functional.group_norm(x, 2, scale, shift)),
    ):
        y = activate(normed + residual)
        want = y, *torch.autograd.grad(y, (x, scale, shift, residual), dy)
        options = {"groups": groups, "residual": arrays[4], "activation": activation}
        got = both_passes(norm_reference, *arrays[:4], **options)
        for ours, theirs in zip((got[0], *got[3:]), want, strict=True):
            reference.assert_close(ours, theirs.detach().numpy())


@every_kind
@both_orders
@pytest.mark.parametrize("shape", [(9, 60), (3, 12, 50), (2, 12, 70, 90), (2, 12, 3, 4, 5)])
def test_kinds_and_ranks(groups, order, shape):
    x, dy, scale, shift = operands(shape)
    y, *_, dx, _, _, _ = check(order(x), dy, scale, shift, groups=groups, activation="silu")
    assert y.strides == dx.strides == order(x).strides


@every_kind
def test_given_statistics(groups):
    x, dy, scale, _ = operands((2, 12, 30))
    mean = noise((2, groups) if groups else (12,))
    check(x, dy, scale, None, (mean, 1 + mean**2), groups=groups, activation="gelu")


@both_orders
@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_mean(order, groups, dtype):
    x, dy, scale, _ = operands((4, 8, 100, 100), dtype)
    check(order(x + 1000), dy + 1, scale, None, groups=groups, activation="relu")


@both_orders
def test_first_pixel_far_from_the_rest(order):
    x, dy, scale, shift = operands((1, 8, 300, 300))
    x[..., 0, 0] = 1e4
    check(order(x), dy, scale, shift)


@every_dtype
@both_orders
@pytest.mark.parametrize("groups", [None, 1])
def test_constant_channels_give_the_shift(dtype, order, groups):
    x, dy, scale, shift = operands((3, 8, 61, 67), dtype)
    x[...] = 123.456
    y, mean, variance, *_ = check(order(x), dy, scale, shift, groups=groups)
    assert (mean == x.flat[0]).all()
    assert not variance.any()
    assert (y == shift.astype(dtype)[:, None, None]).all()


@every_activation
@both_orders
def test_nan_stays_in_its_channel(activation, order):
    x, dy, scale, shift = operands((2, 5, 9))
    x[1, 3, 4] = np.nan
    y, _, _, dx, *_ = both_passes(pyconv, order(x), dy, scale, shift, activation=activation)
    assert (np.isnan(y) == (np.arange(5) == 3)[:, None]).all()
    assert (np.isnan(dx) == np.isnan(y)).all()


@every_kind
@both_orders
def test_same_bits_for_any_thread_count(groups, order):
    x, dy, scale, shift = operands((3, 12, 80, 80))
    arrays, options = (order(x), order(dy), scale, shift), {"groups": groups, "activation": "silu"}
    first, *others = (both_passes(pyconv, *arrays, threads=n, **options)[:-1] for n in (1, 2, 7))
    for results in others:
        for got, want in zip(results, first, strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16], ids=str)
def test_more_channels_than_a_kernel_takes(groups, dtype):
    x, dy, scale, shift = operands((2, 4500, 9), dtype)
    check(channels_last(x), channels_last(dy), scale, shift, groups=groups, activation="silu")


@every_isa
def test_any_nan_survives_rounding_to_bfloat16(isa):
    scale = np.uint32([0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    assert np.isnan(pyconv.norm(noise((2, 2, 256), BFLOAT16), scale, isa=isa)[0]).all()


def test_more_samples_than_scratch_holds():
    check(*operands((700, 128, 5)), groups=4)


@pytest.mark.parametrize("layout", ["NHWC", "CHWN", "NCHW8c", "NCHW16c"])
@pytest.mark.parametrize("groups", [None, 3])
def test_layouts(layout, groups):
    x, dy, scale, shift = operands((2, 12, 5, 6))
    want = both_passes(norm_reference, x, dy, scale, shift, groups=groups)
    x, dy = (lay_out(each, layout, np.nan) for each in (x, dy))
    got = both_passes(pyconv, x, dy, scale, shift, groups=groups, layout=layout)
    for ours, exact in zip(got[:-1], want, strict=False):
        reference.assert_close(ours, lay_out(exact, layout) if exact.ndim == 4 else exact)


def test_blocked_groups_need_the_channels():
    x = noise((2, 12, 5, 6))
    blocked, options = lay_out(x, "NCHW16c", np.nan), {"groups": 4, "layout": "NCHW16c"}
    with pytest.raises(ValueError, match="channels"):
        pyconv.norm(blocked, **options)
    for channels in (12, (12, 12)):
        mean = pyconv.norm(blocked, channels=channels, **options)[1]
        reference.assert_close(mean, norm_reference.norm(x, groups=4)[1])


def test_inputs_that_need_converting():
    x = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    want = norm_reference.norm(x, [1, 2, 3])[0]
    reference.assert_close(pyconv.norm(x.tolist(), [1, 2, 3])[0], want)
    out = nans(x.shape, ">f4")
    assert pyconv.norm(x.astype(">f4"), [1, 2, 3], out=out)[0] is out
    reference.assert_close(out.astype(np.float32), want)


def test_out():
    x, dy, scale, shift = operands((2, 4, 33), BFLOAT16)
    residual = noise(x.shape)
    want = both_passes(norm_reference, x, dy, scale, shift, residual=residual)
    outs = nans(x.shape), None, nans((8,))[::-2], nans(x.shape)
    got = pyconv.norm_backward(x, dy, *want[1:3], scale, shift, residual=residual, out=outs)
    assert all(out is None or out is each for out, each in zip(outs, got, strict=True))
    y = pyconv.norm(x, scale, shift, residual=residual, out=residual)[0]
    assert y is residual
    for ours, exact in zip((y, *got), (want[0], *want[3:]), strict=True):
        reference.assert_close(ours, exact)


def test_empty():
    x, dy, scale, shift = operands((0, 4, 3))
    for options in ({"groups": 2}, {"statistics": (shift, scale**2)}):
        y, _, _, dx, dscale, dshift, _ = both_passes(pyconv, x, dy, scale, shift, **options)
        assert y.shape == dx.shape == x.shape
        assert dscale.tolist() == dshift.tolist() == [0] * 4


@pytest.mark.parametrize("shape", [(), (7,), (3, 0), (2, 3, 4, 5, 6), (2, 1, 2, 3, 2, 4)])
def test_activation_backward_takes_any_shape(shape):
    z, dy, out = np.asarray(noise(shape)), np.asarray(noise(shape, seed=1)), nans(shape[::-1]).T
    assert pyconv.activation_backward(z, dy, "relu", out=out) is out
    np.testing.assert_array_equal(out, dy * (z > 0))
    np.testing.assert_array_equal(pyconv.activation_backward(z, dy, "relu"), out)


def test_slopes_at_the_kinks_are_pytorchs():
    z, dy = np.float32([-3, 0, 3, 6]), np.ones(4, np.float32)
    for activation, want in {
        "relu": [0, 0, 1, 1],
        "relu6": [0, 0, 1, 0],
        "leaky_relu": [0.5, 0.5, 1, 1],
        "hardswish": [0, 0.5, 1, 1],
    }.items():
        assert pyconv.activation_backward(z, dy, activation, negative_slope=0.5).tolist() == want


@pytest.mark.parametrize(
    ("error", "words", "change"),
    [
        (ValueError, "x has shape", {"x": noise((5,))}),
        (ValueError, "x is empty", {"x": noise((0, 4, 5))}),
        (ValueError, "x is empty", {"x": noise((2, 4, 0)), "groups": 2}),
        (TypeError, "x has dtype", {"x": noise((2, 4, 5), complex)}),
        (TypeError, "x must be an array", {"x": None}),
        (TypeError, "dtype of out", {"x": noise((2, 4, 5), np.float64)}),
        (ValueError, "out has shape", {"x": noise((2, 4, 6))}),
        (ValueError, "scale of shape", {"scale": noise((3,))}),
        (ValueError, "shift has shape", {"shift": noise((4, 1))}),
        (ValueError, "residual has shape", {"residual": noise((4, 5))}),
        (ValueError, "groups=3 must divide", {"groups": 3}),
        (ValueError, "groups must be", {"groups": 0}),
        (ValueError, "eps must be", {"eps": -1}),
        (ValueError, "activation is", {"activation": "tanh"}),
        (ValueError, "mean has shape", {"statistics": (noise((4,)),) * 2, "groups": 2}),
        (ValueError, "statistics has 1", {"statistics": (noise((4,)),)}),
        (ValueError, "isa", {"isa": "mmx"}),
    ],
)
def test_errors_leave_out_untouched(error, words, change):
    out = nans((2, 4, 5))
    with pytest.raises(error, match=words):
        pyconv.norm(**{"x": noise(out.shape), **change}, out=out)
    assert np.isnan(out).all()


def test_results_need_their_own_memory():
    x, dy, scale, _ = operands((2, 4, 5))
    with pytest.raises(ValueError, match="overlaps x"):
        pyconv.norm(x, out=x)
    with pytest.raises(ValueError, match="overlaps dy"):
        pyconv.norm_backward(x, dy, scale, scale**2, out=dy)
    with pytest.raises(ValueError, match="scale is None"):
        pyconv.norm_backward(x, dy, scale, scale**2, out=(None, nans((4,)), None, None))
    with pytest.raises(ValueError, match="read-only"):
        pyconv.norm(x, out=np.broadcast_to(dy, dy.shape))


def test_launch_takes_the_slope_from_y():
    x, dy, scale, shift = operands((2, 4, 5, 6))
    residual = noise(x.shape)
    y, mean, variance, *want = check(x, dy, scale, shift, residual=residual, activation="relu")
    results = {name: nans(x.shape) for name in ("dx", "dresidual")}
    arrays = {"x": x, "y": y, "dy": dy, "mean": mean, "variance": variance, "scale": scale}
    arrays |= results
    strides = {name: tuple(step // 4 for step in each.strides) for name, each in arrays.items()}

    def launch(activation):
        norm = _native.Norm(x.dtype, x.shape, backward=True, activation=activation)
        _native.NormLaunch(norm, strides)(*(each.ctypes.data for each in arrays.values()))

    launch(ACTIVATIONS.index("relu"))
    assert_same_bits(results["dx"], want[0])
    assert_same_bits(results["dresidual"], want[3])
    with pytest.raises(ValueError, match="y does not show"):
        launch(ACTIVATIONS.index("silu"))
