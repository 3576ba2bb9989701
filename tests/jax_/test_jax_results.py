"""The arguments, results and errors are those of jax.lax.conv_general_dilated."""

import inspect
import re

import numpy as np
import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
from jax import lax
from jax_checks import (
    assert_close,
    assert_like_lax,
    engines,
    layer,
    ours,
    passes,
    random_call,
    theirs,
)
from support import assert_same_bits


def test_the_signature():
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize("seed", range(32))
def test_random_calls(seed):
    assert_like_lax(passes, random_call(seed))


@pytest.mark.parametrize(
    ("seed", "dtype", "preferred"),
    [
        (0, "float64", None),
        (1, "bfloat16", None),
        (2, "float16", None),
        (3, "bfloat16", "float32"),
        (4, "float32", "float64"),
        (5, "float16", "bfloat16"),
    ],
)
def test_types_round_once(seed, dtype, preferred):
    call = random_call(seed, jnp.dtype(dtype))
    with jax.enable_x64():
        exact = jax.jit(passes(call.of(theirs)))(call.x.astype(float), call.w.astype(float))
        call.options["preferred_element_type"] = preferred
        assert engines(passes(call.of(ours)), call.x, call.w) == (3, 0)
        got = jax.jit(passes(call.of(ours)))(call.x, call.w)
    assert [each.dtype for each in got] == [preferred or dtype, dtype, dtype]
    assert_close(got, exact)


@pytest.mark.parametrize(
    "options",
    [
        {"padding": "SAME", "window_strides": (2, 3)},
        {"padding": "SAME_LOWER", "rhs_dilation": (2, 1)},
        {"padding": "valid", "dimension_numbers": ["NHWC", "WHIO", "CWNH"]},
        {"padding": np.array([[0, 1], [2, -3]]), "window_strides": np.array([2, 1])},
        {"window_strides": [np.int32(1), 2], "precision": "highest"},
        {"x": (2, 6, 5, 5), "w": (4, 6, 3, 3), "dimension_numbers": None},
        {"x": (2, 1, 1, 6), "lhs_dilation": (2, 2), "padding": [(5, 0), (0, 7)]},
    ],
    ids=str,
)
def test_spellings(options):
    assert_like_lax(passes, layer(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": np.int32},
        {"dtype": np.complex64},
        {"batch_group_count": 2},
        {"x": (0, 9, 8, 6)},
        {"x": (4, 1, 8, 6), "padding": "VALID"},
        {"x": (4, 9, 8, 0), "w": (3, 2, 0, 4)},
        {"window_strides": (9, 8), "lhs_dilation": (2, 2)},
        {"x": (3, 4), "w": (5, 4), "window_strides": (), "padding": (), "dimension_numbers": None},
        {
            "x": (1, 2, 3, 3, 3, 3),
            "w": (2,) * 6,
            "window_strides": (1,) * 4,
            "padding": "SAME",
            "dimension_numbers": None,
        },
    ],
    ids=str,
)
def test_the_rest_goes_to_lax(options):
    call = layer(**options)
    assert engines(call.of(ours), call.x, call.w)[0] == 0
    np.testing.assert_array_equal(
        *(call.of(f)(call.x, call.w) for f in (ours, theirs)), strict=True
    )


@pytest.mark.parametrize(
    "options",
    [
        {"w": (3, 2, 5, 4)},
        {"w": (3, 6, 4)},
        {"feature_group_count": 4},
        {"feature_group_count": 0},
        {"window_strides": (1,)},
        {"window_strides": 1},
        {"padding": "FULL"},
        {"padding": (1, 1)},
        {"padding": [(-9, -1), (0, 0)]},
        {"padding": "SAME", "lhs_dilation": (2, 2)},
        {"rhs_dilation": (0, 1)},
        {"dimension_numbers": ("NHWC", "HWIO", "NHWD")},
        {"precision": "utmost"},
        {"preferred_element_type": "nothing"},
    ],
    ids=str,
)
def test_errors(options):
    call = layer(**options)
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        call.of(theirs)(call.x, call.w)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call.of(ours)(call.x, call.w)


@pytest.mark.parametrize("options", [{}, {"lhs_dilation": (1, 2)}])
def test_padding_that_crops_all_of_the_input_gives_zeros(options):
    """XLA's own convolution gives other numbers here."""
    call = layer(padding=[(-9, 5), (0, 0)], **options)
    want = jax.eval_shape(passes(call.of(theirs)), call.x, call.w)
    for got, like in zip(jax.jit(passes(call.of(ours)))(call.x, call.w), want, strict=True):
        np.testing.assert_array_equal(got, np.zeros(like.shape, like.dtype), strict=True)


def test_operands_of_two_types_are_refused():
    call = layer()
    with pytest.raises(TypeError, match="same dtypes"):
        call.of(ours)(call.x, call.w.astype(np.float16))


def test_eager_calls_give_the_bits_of_jitted_ones():
    call = layer()
    run = passes(call.of(ours))
    want = jax.jit(run)(call.x, call.w)
    with jax.disable_jit():
        stepwise = run(call.x, call.w)
    for got, each in zip((*run(call.x, call.w), *stepwise), want * 2, strict=True):
        assert_same_bits(np.asarray(got), np.asarray(each))


def test_weak_types_stay_weak():
    call = layer()
    x, w = (lax.broadcast(1.0, each.shape) for each in (call.x, call.w))
    assert_like_lax(lambda conv: conv, call, x, w)


@pytest.mark.parametrize("options", [{}, {"lhs_dilation": (2, 3), "feature_group_count": 2}])
def test_xla_rearranges_nothing(options):
    call = layer(w=(3, 2, 6 // options.get("feature_group_count", 1), 4), **options)
    text = jax.jit(passes(call.of(ours))).lower(call.x, call.w).compile().as_text()
    operations = re.findall(r"= (?:\(.*?\)|\S+) ([a-z-]+)\(", text)
    assert operations.count("custom-call") == 3
    assert {*operations} <= {"parameter", "constant", "custom-call", "get-tuple-element", "tuple"}
