"""The functions' options, one by one."""

import inspect
import itertools

import numpy as np
import pytest
import reference
from support import Layer, assert_same_bits, channels_last, every_pass, nans, noise, run_python

import pyconv
from pyconv._cpu.signature import SIGNATURES


def test_a_signal_and_an_image_are_cross_correlated():
    assert pyconv.conv([1.0, 2, 3, 4], [1, 10]).tolist() == [21, 32, 43]
    assert pyconv.conv([[1.0, 2, 3], [4, 5, 6]], [[1, 0], [0, 10]]).tolist() == [[51, 62]]


def test_the_other_passes_take_a_bare_signal():
    x, w, dy = [1.0, 2, 3], [1.0, 10], [1.0, 2]
    dx, dw, db = pyconv.conv_backward(x, w, dy)
    assert (dx.tolist(), dw.tolist(), db.tolist()) == ([1, 12, 20], [5, 8], [3])
    assert pyconv.conv_backward_data(dy, w, [3]).tolist() == [1, 12, 20]
    assert pyconv.conv_backward_weight(x, dy, [2]).tolist() == [5, 8]
    assert pyconv.conv_backward_bias(dy).tolist() == [3]
    assert pyconv.conv_transpose(dy, w).tolist() == [1, 12, 20]


@pytest.mark.parametrize(
    ("name", "size", "taps", "options", "pair"),
    [
        ("valid", 9, 4, {}, (0, 0)),
        ("same", 9, 4, {}, (1, 2)),
        ("same_lower", 9, 4, {}, (2, 1)),
        ("same", 8, 3, {"stride": 2}, (0, 1)),
        ("same_lower", 8, 3, {"stride": 2}, (1, 0)),
        ("same", 9, 3, {"stride": 2}, (1, 1)),
        ("same", 8, 2, {"stride": 4}, (0, 0)),
        ("same", 9, 2, {"dilation": 3}, (1, 2)),
        ("causal", 9, 3, {"dilation": 2}, (4, 0)),
        ("causal", 8, 3, {"stride": 2}, (2, 0)),
    ],
)
@every_pass
def test_named_padding(name, size, taps, options, pair, pass_):
    Layer((2, 3, size), (4, 3, taps), padding=[pair], **options).check(pass_, padding=name)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ((1, 2), [(1, 1), (2, 2)]),
        ([1, (0, 2)], [(1, 1), (0, 2)]),
        (np.array([[1, 0], [3, 2]]), [(1, 0), (3, 2)]),
        (np.int8(2), 2),
        (np.array(2), 2),
        (range(2), [0, 1]),
    ],
)
def test_spellings_of_padding(given, meant):
    Layer((1, 2, 6, 7), (3, 2, 3, 3), padding=meant).check("forward", padding=given)


def test_an_option_is_read_anew_when_its_list_changes():
    x, w, stride = noise((1, 1, 9, 9)), noise((1, 1, 3, 3)), [1, 1]
    assert pyconv.conv(x, w, stride=stride).shape == (1, 1, 7, 7)
    stride[1] = 2
    assert pyconv.conv(x, w, stride=stride).shape == (1, 1, 7, 4)


def test_a_mapping_of_configs_is_planned_once_and_read_anew_when_it_changes():
    x, w, dy = noise((1, 2, 6)), noise((3, 2, 3)), noise((1, 3, 4))
    best = pyconv.solvers(pyconv.Problem(x.shape, w.shape), "backward_data")[0]
    config = {"backward_data": best.config}
    SIGNATURES.clear()
    for _ in range(2):
        pyconv.conv_backward(x, w, dy, (True, False, False), config=config)
        assert len(SIGNATURES) == 1
    config["backward_data"] = "nonsense"
    with pytest.raises(ValueError, match="nonsense"):
        pyconv.conv_backward(x, w, dy, (True, False, False), config=config)


@pytest.mark.parametrize("name", ["x", "w", "matrix"])
def test_none_is_no_operand(name):
    operands = {"x": noise((1, 2, 6)), "w": noise((3, 2, 3)), "matrix": noise((3, 4))}
    with pytest.raises(TypeError, match=f"{name} must be an array, got None"):
        pyconv.conv_gemm(**operands | {name: None})


def test_options_arrive_from_a_function_that_pytorch_compiles():
    """Its compiler rewrites the frames from which the functions take their arguments."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")

    def smooth(signal):
        return pyconv.conv((2 * signal).numpy(), np.ones(3, "f4"), stride=2, padding=1)

    assert torch.compile(smooth, backend="eager")(torch.ones(5)).tolist() == [4, 6, 4]


def test_a_plain_filter_is_read_anew_on_every_call():
    x, w = noise((1, 32, 9, 9)), noise((32, 32, 3, 3))
    first = pyconv.conv(x, w)
    w *= 2
    assert_same_bits(pyconv.conv(x, w), first * 2)


@every_pass
def test_out_of_any_strides_is_written_and_nothing_around_it(pass_):
    layer = Layer((2, 18, 7, 8), (20, 18, 3, 3))
    buffer = nans([2 * size + 1 for size in reversed(layer.blank(pass_).shape)])
    out = buffer[1::2, -2::-2, 1::2, -2::-2].T
    for config in layer.configs(pass_):
        buffer.fill(np.nan)
        assert layer.check(pass_, out=out, config=config) is out
        assert np.isfinite(buffer).sum() == out.size


@every_pass
@pytest.mark.parametrize("dtype", ["=f4", ">f4"])
def test_accumulate_adds_to_out(pass_, dtype):
    layer = Layer((2, 5, 9, 9), (6, 5, 2, 2), stride=3)
    start = noise(layer.blank(pass_).shape)
    got = layer.run(pass_, out=start.astype(dtype), accumulate=True)
    reference.assert_close(got, layer.exact(pass_) + start)


def test_out_may_interleave_with_an_input():
    both, w = noise((1, 8, 5, 5)), noise((4, 4, 1, 1))
    want = reference.conv(both[:, ::2], w)
    reference.assert_close(pyconv.conv(both[:, ::2], w, out=both[:, 1::2]), want)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_a_new_result_lies_in_memory_as_its_input_does(order):
    def arranged(array):
        return array.transpose(order).copy().transpose(np.argsort(order))

    layer = Layer((2, 3, 6, 7), (4, 3, 3, 3))
    x, w, dy = map(arranged, (layer.x, layer.w, layer.dy))
    dx, dw, _ = pyconv.conv_backward(x, w, dy)
    results = [pyconv.conv(x, w), pyconv.conv_backward_data(dy, w, x.shape), dx]
    for result in [*results, pyconv.conv_transpose(dy, w)]:
        assert result.transpose(order).flags.c_contiguous
    assert dw.flags.c_contiguous
    assert pyconv.conv_backward_weight(x, dy, w.shape).flags.c_contiguous


@pytest.mark.parametrize("size", [5_000, 50_000, 5_000_000])
def test_a_result_that_is_not_small_starts_on_a_cache_line(size):
    x = np.ones(size, np.float32)
    results = [pyconv.conv(x[extra:], x[:1]) for extra in range(0, 16, 4)]
    assert {result.ctypes.data % 64 for result in results} == {0}


def test_a_large_result_is_an_ordinary_array():
    x = noise((300, 300))
    first, second = pyconv.conv(x, [[1]]), pyconv.conv(x, [[2]])
    assert type(first) is np.ndarray
    first.flags.writeable = False
    first.flags.writeable = True
    row = first[7]
    del first
    pyconv.conv(x, [[3]])  # would reuse the memory, if the view did not hold it
    np.testing.assert_array_equal(row * 2, second[7])


@pytest.mark.parametrize("needs", list(itertools.product([False, True], repeat=3)))
def test_conv_backward_gives_what_is_needed(needs):
    layer = Layer((2, 4, 7, 7), (6, 2, 3, 3), groups=2, stride=2)
    got = pyconv.conv_backward(layer.x, layer.w, layer.dy, needs, **layer.options)
    db = reference.conv_backward_bias(layer.dy)
    wanted = (layer.exact("backward_data"), layer.exact("backward_weight"), db)
    for need, each, want in zip(needs, got, wanted, strict=True):
        assert (each is not None) == need
        if need:
            reference.assert_close(each, want)


def test_conv_backward_takes_triples():
    layer = Layer((2, 4, 7, 7), (6, 4, 3, 3), np.float16)
    operands = layer.x, layer.w, layer.dy
    got = pyconv.conv_backward(*operands, out_dtype=(None, "float32", np.float32))
    assert [each.dtype for each in got] == [np.float16, np.float32, np.float32]
    out = tuple(np.ones_like(each) for each in got)
    returned = pyconv.conv_backward(*operands, out=out, accumulate=True)
    for each, given, plain in zip(returned, out, got, strict=True):
        assert each is given
        reference.assert_close(each, reference.exact(plain) + 1)


def test_the_bias_gradient_takes_the_options_of_the_other_passes():
    dy = noise((3, 6, 5, 4))
    want, options = reference.conv_backward_bias(dy), {"stride": 2, "padding": "same", "groups": 3}
    last = dy.transpose(0, 2, 3, 1)
    reference.assert_close(pyconv.conv_backward_bias(channels_last(dy), **options), want)
    reference.assert_close(pyconv.conv_backward_bias(last, layout="NHWC"), want)
    reference.assert_close(pyconv.conv_backward_bias(last, layout="CHWN", out_layout="NHWC"), want)


@pytest.mark.parametrize("taps", [1, 2, 3, 4, 7])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_conv_transpose_with_named_padding_multiplies_the_length(taps, stride):
    x, w, bias = noise((1, 3, 6)), noise((3, 2, taps)), noise((2,))
    full = reference.conv_transpose(x, w, bias, stride, stride=stride)
    excess = max(taps - stride, 0)
    for name, start in (("same", excess // 2), ("same_lower", (excess + 1) // 2), ("causal", 0)):
        got = pyconv.conv_transpose(x, w, bias, stride=stride, padding=name)
        reference.assert_close(got, full[..., start : start + 6 * stride])


def test_conv_transpose_puts_the_bias_where_nothing_reaches():
    got = pyconv.conv_transpose([[[1.0, 2]]], [[[10.0]]], [0.5], 4, stride=2)
    assert got.tolist() == [[[10.5, 0.5, 20.5, 0.5, 0.5, 0.5, 0.5]]]


def test_conv_transpose_names_the_filter_of_the_convolution_it_transposes():
    x, w = noise((2, 4, 5, 5)), noise((4, 3, 3, 2))
    options = {"layout": "NHWC", "filter_layout": "HWIO", "stride": 2}
    got = pyconv.conv_transpose(x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), **options)
    reference.assert_close(got.transpose(0, 3, 1, 2), reference.conv_transpose(x, w, stride=2))


@pytest.mark.parametrize("name", [name for name in pyconv.__all__ if name.startswith("conv")])
def test_options_are_typed_keyword_only_parameters(name):
    parameters = inspect.signature(getattr(pyconv, name)).parameters
    for option in ("stride", "padding", "dilation", "groups", "layout", "out", "threads", "isa"):
        assert parameters[option].kind is inspect.Parameter.KEYWORD_ONLY
    assert all(each.annotation is not each.empty for each in parameters.values())


def test_importing_pyconv_loads_no_torch():
    assert run_python("-c", "import sys, pyconv; print('torch' in sys.modules)") == "False\n"
