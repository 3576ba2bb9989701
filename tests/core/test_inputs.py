"""Whatever NumPy can view, in whatever type."""

import numpy as np
import pytest
import reference
from support import BFLOAT16, PASSES, Layer, channels_last, every_dtype, nans, noise

import pyconv


def unaligned(array):
    memory = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


def in_records(array):
    """Strides that are no multiple of the element's size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("tag", np.uint8)])
    records["value"] = array
    return records["value"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def window(array):
    buffer = channels_last(nans([size + 3 for size in array.shape], array.dtype))
    inner = buffer[(slice(1, -2),) * array.ndim]
    inner[...] = array
    return inner


def wild_unit_strides(array):
    """The stride of an axis of one element is never used, and so may be anything."""
    strides = [-(2**40) if n == 1 else s for n, s in zip(array.shape, array.strides, strict=True)]
    return np.lib.stride_tricks.as_strided(array, strides=strides)


VIEWS = [
    unaligned,
    in_records,
    window,
    channels_last,
    np.asfortranarray,
    wild_unit_strides,
    pytest.param(lambda array: np.flip(np.flip(array).copy()), id="reversed"),
    pytest.param(lambda array: np.repeat(array, 2, -1)[..., ::2], id="every other"),
    pytest.param(lambda array: array.astype(array.dtype.newbyteorder()), id="byte-swapped"),
]
SHAPES = [
    ((2, 18, 7, 9), (20, 18, 3, 3), {"padding": 1}),
    ((2, 18, 7, 9), (18, 1, 3, 3), {"groups": 18}),
    ((3, 1, 7, 9), (1, 1, 3, 3), {}),
    ((3, 18, 1, 1), (20, 18, 1, 1), {}),
    ((1, 5, 9, 1), (1, 5, 3, 1), {}),
    ((1, 1, 1, 1), (1, 1, 1, 1), {"padding": 1}),
]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("x", "w", "geometry"), SHAPES)
def test_odd_memory_in_every_operand_and_result(x, w, geometry, view):
    layer = Layer(x, w, **geometry)
    operands = {name: view(array) for name, array in layer.operands().items()}
    for pass_ in PASSES:
        layer.check(pass_, out=None, **operands)
        for config in layer.configs(pass_):
            layer.check(pass_, out=view(layer.blank(pass_)), config=config, **operands)
    bias = noise((w[0], 1))
    got = layer.run("forward", bias=view(bias)[:, 0], residual=operands["dy"])
    reference.assert_close(got, layer.exact("forward") + bias[..., None] + layer.dy)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (3,), (0, 1, 2, 3)])
def test_broadcast_operands(axes):
    layer = Layer((2, 18, 7, 9), (20, 18, 3, 3), padding=1)
    first = tuple(slice(1 if axis in axes else None) for axis in range(4))
    operands = {
        name: np.broadcast_to(abs(array[first]), array.shape)
        for name, array in layer.operands().items()
    }
    vars(layer).update(operands)
    for pass_ in PASSES:
        for config in layer.configs(pass_):
            layer.check(pass_, out=None, config=config, **operands)


@pytest.mark.parametrize("view", [read_only, memoryview, np.ndarray.tolist])
def test_other_kinds_of_array(view):
    x, w, bias = (noise(shape, np.float64) for shape in ((1, 2, 5, 5), (3, 2, 2, 2), (3,)))
    reference.assert_close(pyconv.conv(view(x), view(w), view(bias)), reference.conv(x, w, bias))


def test_empty_unaligned_arrays():
    x, w, y = np.frombuffer(bytearray(5), "f4", 0, 1), noise((3, 2, 2)), nans((0, 3, 4))
    x, dy = x.reshape(0, 2, 5), x.reshape(y.shape)
    assert x.ctypes.data % 4
    assert pyconv.conv(x, w, out=dy) is dy
    assert not pyconv.conv_backward_weight(x, dy, w.shape).any()
    handle = pyconv.Handle(pyconv.Problem(x.shape, w.shape))
    handle.bind(input=x, weight=w, output=y)
    handle.execute("forward")


@pytest.mark.parametrize(("dtype", "offset"), [("=f4", 0), ("=f4", 1), (">f4", 0)])
@pytest.mark.parametrize(
    ("strides", "overlaps"),
    [((0, 4), True), ((8, 4), True), ((16, 2), True), ((14, 5), False), ((12, 8), False)],
)
def test_an_out_that_overlaps_itself(dtype, offset, strides, overlaps):
    x, memory = noise((2, 3)), np.zeros(64, np.uint8)
    out = np.ndarray(x.shape, dtype, memory, offset, strides)
    if overlaps:
        with pytest.raises(ValueError, match="overlap each other"):
            pyconv.conv(x, np.ones((1, 1), "f4"), out=out)
        assert not memory.any()
    else:
        assert np.array_equal(pyconv.conv(x, np.ones((1, 1), "f4"), out=out), x)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: pyconv.conv(a, a.data),
        lambda a: pyconv.conv(a.data, a),
        lambda a: pyconv.conv(list(a), a.data),
        lambda a: pyconv.conv(a.data, a.data, a[0, 0]),
        lambda a: pyconv.conv(a.data, a.data, residual=a),
        lambda a: pyconv.conv([[[1.0]]], [[[1.0]]], out=a),
        lambda a: pyconv.conv_gemm(a.data, a.data, a[0]),
        lambda a: pyconv.conv_backward(a.data, a.data, a),
        lambda a: pyconv.freeze(a),
        lambda a: pyconv.reorder(a, "NCW", "NWC"),
        lambda a: pyconv.vnni_transpose(a.astype("f2").repeat(2, 1).repeat(2, 2)),
        lambda a: pyconv.Handle(pyconv.Problem(a.shape, a.shape, a.dtype)).bind(input=a),
    ],
)
def test_a_masked_array_is_refused_if_it_masks_anything(call):
    call(np.ma.array([[[2.0]]], mask=False))
    with pytest.raises(ValueError, match="masked"):
        call(np.ma.array([[[2.0]]], mask=True))


def test_memory_maps(tmp_path):
    layer = Layer((1, 2, 5, 5), (3, 2, 2, 2))
    np.save(tmp_path / "x.npy", layer.x)
    out = np.memmap(tmp_path / "y", np.float32, "w+", shape=layer.dy.shape)
    assert layer.check("forward", x=np.load(tmp_path / "x.npy", mmap_mode="r"), out=out) is out


@pytest.mark.parametrize(
    ("x", "w", "result"),
    [
        (np.uint8, np.float32, np.float32),
        (np.bool_, np.float32, np.float32),
        (np.uint8, np.float16, np.float16),
        (np.int8, BFLOAT16, BFLOAT16),
        (np.int32, np.float32, np.float64),
        (np.float16, np.float32, np.float32),
        (np.float16, BFLOAT16, np.float32),
        (np.int16, BFLOAT16, np.float32),
        (np.int32, BFLOAT16, np.float64),
        (BFLOAT16, np.float64, np.float64),
        (np.float32, np.float64, np.float64),
    ],
)
def test_the_convolved_operands_promote_as_in_numpy(x, w, result):
    x, w = abs(noise((1, 3, 8, 8)) * 20).astype(x), noise((4, 3, 3, 3), w)
    for weights in (w, pyconv.freeze(w)):
        y = pyconv.conv(x, weights)
        assert y.dtype == result
        reference.assert_close(y, reference.conv(x, w))


@every_dtype
def test_bias_and_residual_do_not_decide_the_type(dtype):
    layer = Layer((1, 3, 6, 6), (4, 3, 3, 3), dtype)
    fused = {"bias": [1, 2, 3, 4], "residual": noise(layer.dy.shape, np.float64)}
    y = layer.run("forward", out=None, **fused)
    assert y.dtype == dtype
    reference.assert_close(y, reference.conv(layer.x, layer.w, **fused))


@every_dtype
def test_integer_operands_need_a_result_type(dtype):
    with pytest.raises(TypeError, match="out_dtype"):
        pyconv.conv([1, 2, 3], [1, 10])
    y = pyconv.conv([1, 2, 3], [1, 10], out_dtype=dtype)
    assert (y.tolist(), y.dtype) == ([21, 32], dtype)
    assert pyconv.conv([1, 2, 3], [1, 10], out=nans(2, dtype)).tolist() == [21, 32]


def test_longdouble_is_float64_where_numpy_says_so():
    x, w = np.longdouble([1, 2, 3]), np.longdouble([1, 10])
    if x.dtype == np.float64:  # on Windows, and on Apple's Arm CPUs
        assert pyconv.conv(x, w).tolist() == [21, 32]
        assert pyconv.conv(x, w, out=nans(2, x.dtype)).tolist() == [21, 32]
    else:
        with pytest.raises(TypeError, match="x has dtype"):
            pyconv.conv(x, w)


def test_each_gradient_has_the_type_of_its_own_operands():
    x, w, dy = noise((1, 2, 5), np.float64), noise((3, 2, 2), np.float16), noise((1, 3, 4))
    dx, dw, db = pyconv.conv_backward(x, w, dy)
    assert (dx.dtype, dw.dtype, db.dtype) == (np.float32, np.float64, np.float32)
    reference.assert_close(dw, reference.conv_backward_weight(x, dy, w.shape))
    reference.assert_close(db, reference.conv_backward_bias(dy))
