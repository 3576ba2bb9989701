"""Bad input gets an error that names it, and outputs stay as they were."""

import re

import numpy as np
import pytest
from support import Layer, every_pass, nans, noise

import pyconv

LAYER = Layer((2, 4, 7, 7), (6, 4, 3, 3))
SELF_CONTAINING = []
SELF_CONTAINING += [SELF_CONTAINING, SELF_CONTAINING]


def assert_refused(error, name, pass_="forward", **given):
    LAYER.run(pass_)  # nothing that a good call caches may let a bad one through
    out = given.setdefault("out", LAYER.blank(pass_))
    before = np.array(out)
    with pytest.raises(error, match=name):
        LAYER.run(pass_, **given)
    np.testing.assert_array_equal(out, before)


@every_pass
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("stride", 0),
        ("stride", (1, 1, 1)),
        ("stride", 2**31),
        ("stride", 2**64 + 1),
        ("dilation", -1),
        ("dilation", 4),
        ("padding", -1),
        ("padding", [(0, -1), 0]),
        ("padding", [(1, 2, 3), 0]),
        ("padding", (1, 1, 1, 1)),
        ("padding", "reflect"),
        ("padding", "causal"),
        ("groups", 0),
        ("groups", 3),
        ("layout", "NCHH"),
        ("layout", "nchw"),
        ("layout", "NCHW0c"),
        ("layout", "NCHW4h"),
        ("layout", "NCW"),
        ("layout", "NCHW16c"),
        ("out_layout", "NCDHW"),
        ("filter_layout", "NCHW"),
        ("threads", 0),
        ("threads", -1),
        ("threads", 10**6),
        ("isa", "sse9"),
        ("isa", "generic\0"),
        ("algorithm", "fft"),
    ],
)
def test_a_bad_value(name, value, pass_):
    assert_refused(ValueError, name, pass_, **{name: value})


@every_pass
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("stride", 1, 1.0),
        ("stride", 1, True),
        ("stride", 1, None),
        ("stride", 1, "1"),
        ("stride", (1, 1), (1.0, 1.0)),
        ("stride", (1, 1), (True, True)),
        ("stride", [1, 1], [1, np.float32(1)]),
        ("stride", np.ones(2, int), np.ones(2)),
        ("stride", np.ones(2, int), np.ones(2, bool)),
        ("stride", 1, SELF_CONTAINING),
        ("dilation", (1, 1), {1}),
        ("padding", ((0, 0), (0, 0)), ((0, 0), (0, False))),
        ("padding", "valid", b"valid"),
        ("groups", 1, 1.0),
        ("threads", 1, True),
        ("layout", "NCHW", list("NCHW")),
        ("isa", None, 2),
        ("config", None, 2),
        ("out_dtype", np.float32, np.float64),
        ("out_dtype", "float32", "int32"),
        ("out_dtype", "float32", "no type"),
        ("out_dtype", "float32", "f4,,"),
        ("out_dtype", "float32", ("f4", -1)),
    ],
)
def test_a_bad_type_after_a_good_call(name, good, bad, pass_):
    LAYER.run(pass_, **{name: good})
    assert_refused(TypeError, name, pass_, **{name: bad})


def test_a_shape_must_be_of_integers_after_a_good_call():
    pyconv.conv_backward_data(LAYER.dy, LAYER.w, (2, 4, 7, 7))
    with pytest.raises(TypeError, match="input_shape"):
        pyconv.conv_backward_data(LAYER.dy, LAYER.w, (2, 4, 7.0, 7))
    with pytest.raises(TypeError, match="weight_shape"):
        pyconv.conv_backward_weight(LAYER.x, LAYER.dy, None)


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "x", noise((2, 5, 7, 7))),
        (ValueError, "x", noise((4, 7, 7))),
        (ValueError, "x", noise((1,) * 6)),
        (ValueError, "x", [[1.0], [1.0, 2.0]]),
        (TypeError, "x", None),
        (TypeError, "x", "image"),
        (TypeError, "x", noise((2, 4, 7, 7), np.complex64)),
        (ValueError, "w", noise((6, 4, 3))),
        (TypeError, "w", noise((6, 4, 3, 3), object)),
        (ValueError, "bias", noise((5,))),
        (ValueError, "bias", noise((6, 1, 1))),
        (TypeError, "bias", noise((6,), np.complex64)),
        (ValueError, "residual", noise((1, 6, 5, 5))),
        (TypeError, "residual", noise((2, 6, 5, 5), np.complex64)),
        (ValueError, "activation", "tanh"),
        (TypeError, "negative_slope", "0.1"),
        (ValueError, "negative_slope", np.nan),
        pytest.param(ValueError, "negative_slope", 10**400, id="huge slope"),
        (ValueError, "out", nans((2, 6, 5, 4))),
        (TypeError, "out", nans((2, 6, 5, 5), np.float16)),
        (TypeError, "out", np.zeros((2, 6, 5, 5), np.int32)),
        (TypeError, "out", nans((2, 6, 5, 5)).tolist()),
        (ValueError, "out", np.broadcast_to(np.float32(0), (2, 6, 5, 5))),
        (ValueError, "out", np.lib.stride_tricks.as_strided(nans(99), (2, 6, 5, 5), (4,) * 4)),
    ],
)
def test_a_bad_argument_of_conv(error, name, value):
    assert_refused(error, rf"\b{name}(put)?\b", **{name: value})


@pytest.mark.parametrize("function", ["conv_transpose", "conv_gemm"])
@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "bias", noise((3,))),
        (ValueError, "bias", [1.0]),
        (TypeError, "bias", "none"),
        (ValueError, "residual", noise((2, 3, 7, 7))),
        (ValueError, "residual", noise((4, 1, 1))),
        (TypeError, "residual", noise((2, 4, 7, 7), np.complex64)),
        (ValueError, "activation", "ReLU"),
        (TypeError, "activation", np.tanh),
    ],
)
def test_a_bad_fused_argument(function, error, name, value):
    """Those of conv_gemm belong to the convolution's 4 channels, and not to the product's 3."""
    matrix, k = ([noise((4, 3))], 3) if function == "conv_gemm" else ([], 4)
    call, out = getattr(pyconv, function), nans((2, k, 7, 7))
    with pytest.raises(error, match=name):
        call(LAYER.x, LAYER.w[:4], *matrix, padding=1, out=out, **{name: value})
    assert np.isnan(out).all()


def test_the_matrix_of_conv_gemm_is_an_input_like_any_other():
    out = nans((2, 3, 5, 5))
    for error, matrix in [
        *((ValueError, noise(shape)) for shape in ((5, 3), (6,), (6, 0), (6, 3, 1))),
        (ValueError, out.reshape(-1)[:18].reshape(6, 3)),
        (TypeError, noise((6, 3), np.complex64)),
        (TypeError, None),
    ]:
        with pytest.raises(error, match="matrix"):
            pyconv.conv_gemm(LAYER.x, LAYER.w, matrix, out=out)
    assert np.isnan(out).all()


def test_an_array_in_place_of_its_shape_is_not_printed():
    with pytest.raises(TypeError, match=r"^input_shape must be a shape, .* \(2, 4, 7, 7\)$"):
        pyconv.conv_backward_data(LAYER.dy, LAYER.w, LAYER.x)


@pytest.mark.parametrize("shape", [(), (2, 0, 5), (2, 3, 0), (1,) * 6])
def test_a_bias_gradient_needs_the_result_of_a_convolution(shape):
    with pytest.raises(ValueError, match=r"^dy has shape [^w]*$"):
        pyconv.conv_backward_bias(np.ones(shape))


@pytest.mark.parametrize(
    "function", [pyconv.freeze, pyconv.vnni_transpose, lambda a: pyconv.reorder(a, "NCW", "NWC")]
)
def test_ragged_lists(function):
    with pytest.raises(ValueError, match=r"^[wa] is not an array"):
        function([[1.0], [1.0, 2.0]])


def test_a_message_says_what_it_got_and_what_it_needs():
    message = "dy has shape (2, 6, 4, 4), but this convolution needs (2, 6, 5, 5)"
    assert_refused(ValueError, re.escape(message), "backward_data", dy=noise((2, 6, 4, 4)))


@every_pass
def test_accumulate_needs_out(pass_):
    assert_refused(ValueError, "accumulate", pass_, out=None, accumulate=True)


def test_an_activation_is_for_the_forward_pass_without_accumulate():
    assert_refused(ValueError, "accumulate", activation="relu", accumulate=True)
    assert_refused(TypeError, "activation", "backward_data", activation="relu")


def test_conv_transpose_refuses():
    x, w = noise((1, 2, 3)), noise((2, 2, 3))
    for padding in (0, "same"):
        with pytest.raises(ValueError, match="output_padding"):
            pyconv.conv_transpose(x, w, output_padding=-1, stride=4, padding=padding)
    with pytest.raises(ValueError, match="padding"):
        pyconv.conv_transpose(x, w, padding=3)


@pytest.mark.parametrize("name", ["x", "w", "bias", "residual"])
@pytest.mark.parametrize(("own", "of_out"), [("=f4", "=f4"), (">f4", "=f4"), ("=f4", ">f4")])
def test_out_may_not_overlap_an_input(name, own, of_out):
    memory = np.zeros(1000, np.float32)
    shape = {"x": LAYER.x.shape, "w": LAYER.w.shape, "bias": (6,), "residual": LAYER.dy.shape}[name]
    given = memory[: np.prod(shape)].reshape(shape).view(own)
    out = memory[5:305].reshape(LAYER.dy.shape).view(of_out)
    assert_refused(ValueError, "overlaps", out=out, **{name: given})


def test_conv_backward_writes_nothing_unless_all_is_well():
    x, w, dy = LAYER.operands().values()
    dx, dw = nans(x.shape), nans(w.shape)
    repeated = np.lib.stride_tricks.as_strided(nans(1), (6,), (0,))
    for db in (nans(5), dx.reshape(-1)[:6], w.reshape(-1)[:6], repeated):
        with pytest.raises(ValueError, match=r"out|grad_bias"):
            pyconv.conv_backward(x, w, dy, out=(dx, dw, db))
    with pytest.raises(ValueError, match="accumulate"):
        pyconv.conv_backward(x, w, dy, out=(dx, dw, None), accumulate=True)
    with pytest.raises(TypeError, match="out must be a triple"):
        pyconv.conv_backward(x, w, dy, out=dx)
    with pytest.raises(ValueError, match="needs"):
        pyconv.conv_backward(x, w, dy, needs=(True, True))
    assert np.isnan(dx).all()
    assert np.isnan(dw).all()
