"""Axis orders, blocked layouts and their spare lanes, `reorder` and `vnni_transpose`."""

import functools
import itertools

import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    PASSES,
    Layer,
    assert_same_bits,
    every_dtype,
    every_isa,
    lay_out,
    nans,
    noise,
)

import pyconv


def orders(letters):
    return ["".join(order) for order in itertools.permutations(letters)]


@pytest.mark.parametrize(
    ("layout", "filter_layout"), list(zip(orders("NCHW"), orders("IWOH"), strict=True))
)
def test_every_order_of_axes(layout, filter_layout):
    geometry = {"stride": (2, 1), "padding": [(1, 0), 2]}
    for out_layout in (None, layout[::-1]):
        layer = Layer(
            (2, 3, 9, 8), (5, 3, 4, 2), "f4", layout, filter_layout, out_layout, **geometry
        )
        for pass_ in PASSES:
            layer.check(pass_, out=None)


@pytest.mark.parametrize(("alias", "name"), [("KCRS", "OIHW"), ("RSCK", "HWIO"), ("KRSC", "OHWI")])
def test_other_spellings_of_filter_layouts(alias, name):
    Layer((1, 3, 7, 7), (5, 3, 4, 2), filter_layout=name).check("forward", filter_layout=alias)


@every_isa
@every_dtype
@pytest.mark.parametrize(
    ("layout", "filter_layout", "groups"),
    [
        ("NCHW16c", "OIHW16i16o", 1),
        ("NCHW16c", "OIHW8i16o2i", 1),
        ("NHWC", "OIHW8i16o2i", 1),
        ("NHWC", "OIHW16i16o", 7),
        ("NHWC", "HWIO", 1),
        ("NCHW16c", "OIHW", 1),
        ("NCHW16c", "OIHW", 7),
        ("NCHW5c", "OIHW", 21),
    ],
)
def test_spare_lanes_are_ignored_and_zeroed(layout, filter_layout, groups, dtype, isa):
    x, w = (2, 21, 6, 7), (42, 21 // groups, 3, 3)
    layer = Layer(x, w, dtype, layout, filter_layout, padding=1, groups=groups)
    for pass_ in PASSES:
        result = layer.result_like(pass_)
        spare = lay_out(np.zeros(getattr(layer, result).shape, bool), layer.layouts[result], True)
        assert not layer.check(pass_, isa=isa)[spare].any()


@pytest.mark.parametrize("layouts", [("NCHW16c", "OIHW"), ("NHWC", "OIHW8i16o2i")])
def test_spare_lanes_in_every_solver_and_function(layouts):
    layer = Layer((2, 21, 6, 7), (19, 21, 3, 3), np.float32, *layouts, padding=1)
    x, w, dy = layer.operands().values()
    for pass_ in PASSES:
        for config in layer.configs(pass_):
            layer.check(pass_, config=config)

    want_db = reference.conv_backward_bias(layer.dy)
    dx, dw, db = pyconv.conv_backward(x, w, dy, **layer.options)
    layer.assert_right("backward_data", dx)
    layer.assert_right("backward_weight", dw)
    reference.assert_close(db, want_db)
    alone = pyconv.conv_backward(x, w, dy, (False, False, True), **layer.options)[2]
    reference.assert_close(alone, want_db)
    reference.assert_close(pyconv.conv_backward_bias(dy, out=nans(19), **layer.options), want_db)

    bias = noise((21,))
    want = reference.conv_transpose(layer.dy, layer.w, bias, padding=1, activation="silu")
    got = pyconv.conv_transpose(dy, w, bias, activation="silu", **layer.options)
    reference.assert_close(got, lay_out(want, layouts[0]))


def test_a_bias_gives_the_channel_count_of_a_blocked_filter():
    x, w, bias = noise((1, 3, 6, 6)), noise((5, 3, 3, 3)), noise((5,))
    blocked = lay_out(w, "OIHW16i16o", np.nan)
    got = pyconv.conv(x, blocked, bias, filter_layout="OIHW16i16o")
    reference.assert_close(got, reference.conv(x, w, bias))


BOTH_BLOCKED = [("NCHW16c", "OIHW16i16o"), ("NCHW8c", "OIHW8i16o2i"), ("NCHW4c4c", "HWIO16o8i")]


@pytest.mark.parametrize("layouts", BOTH_BLOCKED)
@pytest.mark.parametrize(
    ("c", "k", "groups"), [(32, 64, 2), (12, 16, 4), (30, 15, 3), (21, 21, 21), (5, 19, 1)]
)
def test_channels_give_the_counts_of_blocked_operands(c, k, groups, layouts):
    layer = Layer((2, c, 5, 5), (k, c // groups, 3, 3), np.float32, *layouts, groups=groups)
    assert layer.problem().channels == (c, k)
    handle, results = layer.bound()
    for pass_ in PASSES:
        layer.check(pass_)
        handle.execute(pass_)
        layer.assert_right(pass_, results[pass_])
    x, w, dy = layer.operands().values()
    transposed = dict(layer.options, channels=(k, c))
    layer.assert_right("backward_data", pyconv.conv_transpose(dy, pyconv.freeze(w), **transposed))
    want_db = reference.conv_backward_bias(layer.dy)
    reference.assert_close(pyconv.conv_backward_bias(dy, **layer.options), want_db)
    reference.assert_close(pyconv.conv_backward(x, w, dy, **layer.options)[2], want_db)


@pytest.mark.parametrize("layouts", BOTH_BLOCKED)
@pytest.mark.parametrize("fill", [0, 1])
def test_groups_that_the_shapes_leave_open_are_refused_whatever_the_values(layouts, fill):
    layer = Layer((2, 32, 5, 5), (32, 16, 3, 3), np.float32, *layouts, groups=2)
    del layer.options["channels"]
    operands = {name: np.full_like(array, fill) for name, array in layer.operands().items()}
    x, w, dy = operands.values()
    calls = [
        layer.problem,
        functools.partial(pyconv.conv_backward, x, w, dy, **layer.options),
        functools.partial(pyconv.conv_transpose, dy, w, **layer.options),
        *(functools.partial(layer.run, pass_, **operands) for pass_ in PASSES),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"Pass channels=\(c, k\), which is \(32, 32\)"):
            call()


@pytest.mark.parametrize(("c", "groups"), [(32, 1), (21, 21)])
def test_blocked_operands_that_need_no_channels(c, groups):
    layer = Layer((2, c, 5, 5), (c, c // groups, 3, 3), "f4", *BOTH_BLOCKED[0], groups=groups)
    for pass_ in PASSES:
        layer.check(pass_, channels=None)


@pytest.mark.parametrize("channels", [12, "ck", (12,), (12.0, 16), (0, 16), (17, 16), (12, -16)])
def test_bad_channels(channels):
    for layouts in ((), BOTH_BLOCKED[0]):
        layer = Layer((1, 12, 5, 5), (16, 3, 3, 3), np.float32, *layouts, groups=4)
        with pytest.raises((TypeError, ValueError), match="channels"):
            layer.run("forward", channels=channels)


def test_the_bias_gradient_gives_its_count_to_every_pass():
    layer = Layer((1, 4, 5, 5), (12, 1, 3, 3), np.float32, "NCHW", "OIHW16o", "NCHW16c", groups=4)
    out = None, None, nans(12)
    dx, _, _ = pyconv.conv_backward(*layer.operands().values(), out=out, **layer.options)
    layer.assert_right("backward_data", dx)


def test_a_plain_input_does_not_give_the_groups_of_a_blocked_filter_but_a_bias_does():
    x, w, bias = noise((1, 8, 5, 5)), noise((12, 2, 3, 3)), noise((12,))
    blocked, options = lay_out(w, "OIHW16o"), {"filter_layout": "OIHW16o", "groups": 4}
    with pytest.raises(ValueError, match="true number of output channels"):
        pyconv.conv(x, blocked, **options)
    got = pyconv.conv(x, blocked, bias, **options)
    reference.assert_close(got, reference.conv(x, w, bias, groups=4))


@every_dtype
@pytest.mark.parametrize(
    ("plain", "layout"),
    [
        ("NCHW", "NHWC"),
        ("NCHW", "NCHW16c"),
        ("NCW", "NWC3c"),
        ("NCDHW", "NCDHW8c"),
        ("OIHW", "HWIO"),
        ("OIHW", "OIHW16i16o"),
        ("OIHW", "OIHW8i16o2i"),
    ],
)
def test_reorder_there_and_back(plain, layout, dtype):
    array = noise((18, 19, 2, 3, 4)[: len(plain)], dtype)
    there = pyconv.reorder(array, plain, layout)
    assert there.flags.c_contiguous
    assert_same_bits(there, lay_out(array, layout))
    assert_same_bits(pyconv.reorder(there, layout, plain, shape=array.shape), array)


def test_reorder_between_blocked_layouts():
    array = noise((2, 19, 3, 3))
    blocked, want = lay_out(array, "NCHW16c"), lay_out(array, "NCHW8c")
    assert blocked.shape == (2, 2, 3, 3, 16)
    assert_same_bits(pyconv.reorder(blocked, "NCHW16c", "NCHW8c", shape=want.shape), want)
    assert pyconv.reorder(blocked, "NCHW16c", "NCHW").shape == (2, 32, 3, 3)


def test_reorder_always_copies():
    array = noise((1, 2, 3, 4))
    assert not np.shares_memory(pyconv.reorder(array, "NCHW", "NCHW"), array)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("NCHW16c", "OIHW"), "to_layout"),
        (("NCHW16c", "NCW"), "to_layout"),
        (("NCHW16", "NCHW"), "from_layout"),
        (("nchw16c", "NCHW"), "from_layout .* N, C"),
        (("NCHW8c", "NCHW"), "a has shape"),
        (("NCHW16c", "NCHW", (1, 16, 3, 3)), "shape"),
        (("NCHW16c", "NCHW", (1, 33, 3, 3)), "shape"),
        (("NCHW16c", "NCHW", (1, 20, 2, 3)), "shape"),
    ],
)
def test_reorder_refuses(arguments, name):
    with pytest.raises(ValueError, match=name):
        pyconv.reorder(noise((1, 2, 3, 3, 16)), *arguments)


def in_pairs(matrices):
    *batch, rows, columns = matrices.shape
    return matrices.reshape(*batch, rows // 2, 2, columns).swapaxes(-1, -2)


@every_isa
@pytest.mark.parametrize("shape", [(2, 2), (16, 16), (32, 32), (3, 34, 70), (2, 2, 66, 6), (0, 4)])
def test_vnni_transpose_keeps_every_bit(shape, isa):
    matrices = np.random.default_rng(0).integers(2**16, size=shape, dtype=np.uint16).view(BFLOAT16)
    assert_same_bits(pyconv.vnni_transpose(in_pairs(matrices), isa=isa), in_pairs(matrices.mT))


def test_vnni_transpose_refuses():
    with pytest.raises(TypeError, match="float32"):
        pyconv.vnni_transpose(noise((2, 4, 2)))
    for shape in ((4, 2), (2, 3, 2), (2, 4, 3)):
        with pytest.raises(ValueError, match="shape"):
            pyconv.vnni_transpose(noise(shape, BFLOAT16))
