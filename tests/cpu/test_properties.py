"""Random geometry, layouts, types, ISAs and thread counts against the reference."""

import numpy as np
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PASSES, Layer, assert_same_bits, channels_last, lay_out, nans, noise

import pyconv

isas = st.sampled_from(pyconv.available_isas())
dtypes = st.sampled_from(reference.DTYPES)
threads = st.sampled_from([2, 3, 7])
activations = st.sampled_from(
    [None, "relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid"]
)


@st.composite
def geometries(draw):
    """The shapes of x and w, and the options."""
    rank = draw(st.sampled_from([2, 1, 3]))

    def per_axis(values):
        return draw(st.tuples(*[values] * rank))

    groups = draw(st.sampled_from([1, 1, 1, 2, 3, 8, 21]))
    channels = st.sampled_from([1, 2, 3, 4, 8, 16, 17, 35, 66] if groups < 4 else [1, 1, 2, 3, 4])
    kernel = per_axis(st.integers(1, {1: 33, 2: 5, 3: 3}[rank]))
    stride = per_axis(st.integers(1, draw(st.sampled_from([1, 4]))))
    dilation = per_axis(st.sampled_from([1, 1, 2, 3]))
    padding = per_axis(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    slack = per_axis(st.integers(0, {1: 200, 2: 20, 3: 5}[rank]))
    space = [
        max((taps - 1) * step + 1 - sum(pad), 1) + extra
        for taps, step, pad, extra in zip(kernel, dilation, padding, slack, strict=True)
    ]
    n, c, k = draw(st.integers(1, 3)), draw(channels), draw(channels)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (n, groups * c, *space), (groups * k, c, *kernel), options


def layouts(letters, blocks=("",)):
    orders = st.sampled_from([letters, letters[0] + letters[2:] + letters[1]])
    any_order = orders | st.permutations(letters).map("".join)
    return st.tuples(any_order, st.sampled_from(blocks)).map("".join)


@st.composite
def layers(draw):
    x, w, options = draw(geometries())
    space = "DHW"[5 - len(x) :]
    activations = layouts("NC" + space, ["", "", "16c", "8c", "3c"])
    names = draw(activations), draw(layouts("OI" + space)), draw(st.none() | activations)
    return Layer(x, w, draw(dtypes), *names, **options)


@settings(max_examples=300)
@given(layers(), isas, threads)
def test_every_solver_is_right_and_gives_the_same_bits_on_any_threads(layer, isa, threads):
    for pass_ in PASSES:
        for config in [None, *layer.configs(pass_, isa)]:
            alone = layer.check(pass_, isa=isa, config=config, threads=1)
            assert_same_bits(layer.run(pass_, isa=isa, config=config, threads=threads), alone)


@settings(max_examples=100)
@given(geometries(), dtypes, isas, st.sampled_from(["16i16o", "8i16o2i", "4o", "2o3i2o"]))
def test_blocked_filters(geometry, dtype, isa, blocks):
    x, w, options = geometry
    space = "DHW"[5 - len(x) :]
    layer = Layer(x, w, dtype, f"N{space}C", f"OI{space}{blocks}", **options)
    for pass_ in PASSES:
        layer.check(pass_, isa=isa)
    for pass_ in PASSES[:2]:
        layer.check(pass_, isa=isa, w=pyconv.freeze(layer.laid_out("w")))


@settings(max_examples=100)
@given(layers(), isas, threads)
def test_handles_accumulate_with_dirty_scratch(layer, isa, threads):
    handle, results = layer.bound(isa=isa, threads=threads)
    for pass_, result in results.items():
        handle.bind_scratch(np.full(handle.scratch_size(pass_) + 1, 0xFF, np.uint8)[1:])
        handle.execute(pass_)
        layer.assert_right(pass_, result)
        before = reference.exact(result)
        handle.execute_thread(pass_, 0, accumulate=True)
        for tid in range(1, threads):
            handle.execute_thread(pass_, tid, accumulate=True)
        reference.assert_close(result, before + layer.exact(pass_), layer.exact(pass_, abs))


@settings(max_examples=150)
@given(geometries(), dtypes, isas, st.integers(0, 5), activations, st.booleans())
def test_conv_transpose(geometry, dtype, isa, output_padding, activation, last):
    layer = Layer(*geometry[:2], dtype, **geometry[2])
    x, w, bias = layer.dy, layer.w, noise(layer.x.shape[1:2], dtype)
    # Enough to leave an output whatever the padding takes.
    extras = [output_padding + step - 1 for step in layer.geometry["stride"]]
    options = dict(layer.geometry, output_padding=extras)
    magnitude = reference.conv_transpose(abs(x), abs(w), abs(bias), **options)
    options.update(activation=activation, residual=noise(magnitude.shape, dtype))
    got = pyconv.conv_transpose(channels_last(x) if last else x, w, bias, isa=isa, **options)
    want = reference.conv_transpose(x, w, bias, **options)
    reference.assert_close(got, want, magnitude + 1 if want.size < 64 else None)


@settings(max_examples=100)
@given(layers(), isas, activations, st.integers(1, 40))
def test_conv_gemm(layer, isa, activation, columns):
    k, layout = len(layer.w), layer.layouts["dy"]
    matrix, bias = noise((k, columns), layer.dtype), noise((k,), layer.dtype)
    fused = dict(layer.geometry, activation=activation, residual=layer.dy)
    want = lay_out(reference.conv_gemm(layer.x, layer.w, matrix, bias, **fused), layout)
    sizes = (abs(each) for each in (layer.x, layer.w, matrix, bias))
    magnitude = reference.conv_gemm(*sizes, residual=abs(layer.dy), **layer.geometry)
    x, w, residual = layer.operands().values()
    options = dict(layer.options, activation=activation, residual=residual, isa=isa)
    got = pyconv.conv_gemm(x, w, matrix, bias, out=nans(want.shape, layer.dtype), **options)
    reference.assert_close(got, want, magnitude if layer.dy.size < 64 else None)
