"""The gradients of a transposed convolution, from the functions and on handles."""

import dataclasses
import pickle

import numpy as np
import pytest
import reference
from support import PASSES, assert_same_bits, every_dtype, lay_out, nans, noise

import pyconv


def exact_gradients(x, w, dy, output_padding=0, **options):
    """y is linear in x and in w, so each element's gradient is dy times what it alone gives."""

    def gradient(of, forward):
        units = np.eye(of.size).reshape(-1, *of.shape)
        return np.reshape([np.vdot(forward(unit), reference.exact(dy)) for unit in units], of.shape)

    def forward(x, w):
        return reference.conv_transpose(x, w, None, output_padding, **options)

    dx, dw = gradient(x, lambda x: forward(x, w)), gradient(w, lambda w: forward(x, w))
    return dx, dw, reference.conv_backward_bias(dy)


@every_dtype
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 4, 6), (4, 3, 5), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((2, 4, 6), (4, 3, 2), {"stride": 3, "padding": [(2, 0)], "output_padding": 5}),
        ((1, 4, 4, 5), (4, 2, 3, 3), {"stride": (2, 1), "dilation": 2, "groups": 2}),
        ((1, 2, 2, 3, 3), (2, 3, 2, 2, 2), {"stride": 2}),
    ],
)
def test_gradients(x, w, options, dtype):
    x, w = noise(x, dtype), noise(w, dtype)
    dy = noise(pyconv.conv_transpose(x, w, **options).shape, dtype)
    want = exact_gradients(x, w, dy, **options)
    options = options | {"transposed": True}
    alone = (
        pyconv.conv_backward_data(dy, w, x.shape, **options),
        pyconv.conv_backward_weight(x, dy, w.shape, **options),
        pyconv.conv_backward_bias(dy, **options),
    )
    for got, exact in zip(pyconv.conv_backward(x, w, dy, **options) + alone, want * 2, strict=True):
        reference.assert_close(got, exact)


@pytest.mark.parametrize("padding", ["same", "same_lower", "causal", "full"])
@pytest.mark.parametrize("stride", [2, 7])
def test_named_padding_and_layouts_are_the_forward_pass_s(padding, stride):
    x, w = lay_out(noise((2, 4, 6), np.float64), "NWC"), noise((4, 3, 5), np.float64)
    options = {"stride": stride, "padding": padding, "layout": "NWC", "out_layout": "NCW"}
    y = pyconv.conv_transpose(x, w, **options)
    dy = noise(y.shape, np.float64)
    dx, dw, _ = pyconv.conv_backward(x, w, dy, transposed=True, **options)
    assert [np.vdot(x, dx), np.vdot(w, dw)] == pytest.approx([np.vdot(y, dy)] * 2)


def test_integer_gradients_are_exact():
    x, w = np.arange(12).reshape(1, 2, 6) + 2**40, np.ones((2, 3, 2), int)
    dy = np.arange(36).reshape(1, 3, 12) + 2**20
    options = {"stride": 2, "transposed": True, "out_dtype": "float64"}
    want = np.einsum("ci,kit->ckt", x[0].astype(object), dy.reshape(3, 6, 2).astype(object))
    assert (pyconv.conv_backward_weight(x, dy, w.shape, **options) == want.astype(float)).all()


def test_a_handle_does_what_the_functions_do():
    x, w, bias = noise((2, 16, 7, 7)), noise((16, 24, 3, 3)), noise((24,))
    options = {"stride": 2, "padding": 1, "output_padding": 1}
    problem = pyconv.Problem(x.shape, w.shape, transposed=True, activation="silu", **options)
    assert problem.output_shape == (2, 24, 14, 14)
    assert pickle.loads(pickle.dumps(problem)) == problem
    dy, y = noise(problem.output_shape), nans(problem.output_shape)
    handle = pyconv.Handle(problem)
    handle.bind(input=x, weight=pyconv.freeze(w), bias=bias, residual=dy, output=y)
    handle.execute("forward")
    fused = {"residual": dy, "activation": "silu"}
    reference.assert_close(y, reference.conv_transpose(x, w, bias, **fused, **options))

    dx, dw, db = got = [nans(each.shape) for each in (x, w, bias)]
    handle = pyconv.Handle(dataclasses.replace(problem, activation=None), threads=1)
    handle.bind(input=x, weight=w, grad_output=dy, grad_input=dx, grad_weight=dw, grad_bias=db)
    handle.execute("backward_data")
    handle.execute_thread("backward_weight", 0)
    want = pyconv.conv_backward(x, w, dy, transposed=True, **options)
    for ours, theirs in zip(got, want, strict=True):
        assert_same_bits(ours, theirs)


@pytest.mark.usefixtures("tuning_path")
def test_it_can_be_tuned():
    problem = pyconv.Problem((1, 8, 6, 6), (8, 4, 2, 2), stride=2, transposed=True)
    configs = pyconv.tune(problem, budget=0.01, threads=1)
    assert all(configs[pass_] in pyconv.Handle(problem).explain() for pass_ in PASSES)


def test_bad_options():
    with pytest.raises(ValueError, match="needs transposed=True"):
        pyconv.Problem((1, 1, 5), (1, 1, 3), output_padding=1)
    with pytest.raises(TypeError, match="transposed must be"):
        pyconv.Problem((1, 1, 5), (1, 1, 3), transposed="no")
