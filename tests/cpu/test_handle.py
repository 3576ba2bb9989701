"""Problems, and binding and executing on the library's threads."""

import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
import reference
from support import HALVES, PASSES, Layer, channels_last, every_pass, nans, noise

import pyconv

GROUPS_IN_BLOCKS = {"groups": 4, "layout": "NCW16c", "filter_layout": "OIW4i16o"}


@pytest.fixture
def layer():
    return Layer((2, 16, 9, 9), (24, 16, 3, 3), padding=1)


def test_a_problem_knows_its_output_shape():
    options = {"stride": 2, "padding": 1, "layout": "NHWC", "filter_layout": "HWIO"}
    assert pyconv.Problem((2, 9, 7, 3), (3, 3, 3, 20), **options).output_shape == (2, 5, 4, 20)
    blocked = pyconv.Problem((2, 9, 7, 3), (3, 3, 3, 20), out_layout="NCHW16c", **options)
    assert blocked.output_shape == (2, 2, 5, 4, 16)
    assert pyconv.Problem((9,), (3,)).output_shape == (7,)


def test_a_problem_is_frozen_and_hashable():
    problem = pyconv.Problem((1, 2, 8, 8), (4, 2, 3, 3), padding=1)
    same = pyconv.Problem([1, 2, 8, 8], [4, 2, 3, 3], np.float32, padding="same", layout="NCHW")
    other = dataclasses.replace(problem, stride=2)
    assert len({problem, same, other}) == 2
    assert other.output_shape == (1, 4, 4, 4)
    with pytest.raises(AttributeError):
        problem.stride = 2


@pytest.mark.parametrize(
    "problem",
    [
        pyconv.Problem((9, 9), (3, 3), "float64", padding="same"),
        pyconv.Problem((1, 1, 9, 16), (4, 1, 3), "bfloat16", groups=4, layout="NCW16c"),
        pyconv.Problem((1, 2, 9), (4, 2, 3), activation="leaky_relu", negative_slope=0.2),
        pyconv.Problem((1, 1, 5, 16), (1, 1, 3, 4, 16), channels=(12, 8), **GROUPS_IN_BLOCKS),
    ],
)
def test_a_problem_survives_pickling_and_copying(problem):
    for other in (pickle.loads(pickle.dumps(problem)), copy.deepcopy(problem)):
        assert (other, hash(other)) == (problem, hash(problem))
        assert pyconv.Handle(other).explain() == pyconv.Handle(problem).explain()


@pytest.mark.parametrize(
    ("error", "name", "given"),
    [
        (TypeError, "dtype", {"dtype": "int8"}),
        (TypeError, "dtype", {"dtype": None}),
        (TypeError, "input_shape", {"input_shape": 7}),
        (ValueError, "input_shape", {"input_shape": (-1, 2, 8)}),
        (ValueError, "weight_shape", {"weight_shape": (4, 3, 3)}),
        (ValueError, "kernel", {"weight_shape": (4, 2, 0)}),
        (ValueError, "too large", {"input_shape": (2**40, 2, 2**40)}),
        (ValueError, "too large", {"input_shape": (2**70, 2, 8)}),
    ],
)
def test_a_bad_problem(error, name, given):
    with pytest.raises(error, match=name):
        pyconv.Problem(**{"input_shape": (1, 2, 8), "weight_shape": (4, 2, 3), **given})


def test_a_handle_has_no_copy_that_would_share_its_bindings(layer):
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            duplicate(pyconv.Handle(layer.problem()))


def test_bad_options_of_a_handle(layer):
    with pytest.raises(TypeError, match="problem"):
        pyconv.Handle((1, 2, 8))
    for name, value in (("threads", 0), ("isa", "sse9"), ("algorithm", "fft")):
        with pytest.raises(ValueError, match=name):
            pyconv.Handle(layer.problem(), **{name: value})
    with pytest.raises(ValueError, match="'backward_data'"):
        layer.bound()[0].execute("backward")


def test_bias_residual_and_activation(layer):
    handle = pyconv.Handle(dataclasses.replace(layer.problem(), activation="relu"))
    bias, y = noise((24,)), layer.blank("forward")
    handle.bind(input=layer.x, weight=layer.w, bias=bias, residual=layer.dy, output=y)
    handle.execute("forward")
    fused = {"residual": layer.dy, "activation": "relu", "padding": 1}
    reference.assert_close(y, reference.conv(layer.x, layer.w, bias, **fused))

    handle.bind(bias=None, residual=None)
    handle.execute("forward")
    reference.assert_close(y, np.maximum(layer.exact("forward"), 0))
    with pytest.raises(ValueError, match="accumulate"):
        handle.execute("forward", accumulate=True)


def test_the_bias_gradient(layer):
    (handle, results), db = layer.bound(), nans(24)
    handle.bind(grad_bias=db)
    handle.execute("backward_weight")
    handle.execute("backward_weight", accumulate=True)
    reference.assert_close(results["backward_weight"], 2 * layer.exact("backward_weight"))
    reference.assert_close(db, 2 * reference.conv_backward_bias(layer.dy))


@pytest.mark.parametrize("pass_", PASSES[1:])
def test_a_backward_pass_never_leaves_an_activation_out(layer, pass_):
    layer.options["activation"] = "relu"
    handle, results = layer.bound(threads=1, algorithm="direct")
    assert pass_ in handle.explain()
    handle.bind_scratch(np.empty(handle.scratch_size(), np.uint8))
    with pytest.raises(ValueError, match="activation=None"):
        handle.execute(pass_)
    with pytest.raises(ValueError, match="activation=None"):
        handle.execute_thread(pass_, 0)
    assert np.isnan(results[pass_]).all()
    handle.execute_thread("forward", 0)
    reference.assert_close(results["forward"], np.maximum(layer.exact("forward"), 0))


def test_bound_tensors_are_not_copied(layer):
    handle, results = layer.bound()
    x, w = channels_last(np.zeros_like(layer.x)), np.zeros_like(layer.w)
    handle.bind(input=x, weight=w)
    handle.execute("forward")
    x[...], w[...] = layer.x, layer.w
    handle.execute("forward")
    layer.assert_right("forward", results["forward"])


def test_bound_tensors_are_kept_alive_until_unbound(layer):
    handle = pyconv.Handle(layer.problem())
    x, scratch = layer.x.copy(), np.empty(handle.scratch_size(), np.uint8)
    handle.bind(input=x)
    handle.bind_scratch(scratch)
    alive = [weakref.ref(x), weakref.ref(scratch)]
    del x, scratch
    gc.collect()
    assert all(each() is not None for each in alive)
    handle.bind(input=None)
    handle.bind_scratch(None)
    assert all(each() is None for each in alive)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_float32_beside_half_operands(dtype):
    layer = Layer((2, 5, 6, 6), (7, 5, 3, 3), dtype)
    handle, _ = layer.bound()
    y, dx, dw, db = (nans(shape) for shape in (layer.dy.shape, layer.x.shape, layer.w.shape, 7))
    fused = {"bias": noise((7,)), "residual": noise(y.shape)}
    handle.bind(output=y, grad_input=dx, grad_weight=dw, grad_bias=db, **fused)
    for pass_ in PASSES:
        handle.execute(pass_)
    reference.assert_close(y, reference.conv(layer.x, layer.w, **fused))
    layer.assert_right("backward_data", dx)
    layer.assert_right("backward_weight", dw)
    reference.assert_close(db, reference.conv_backward_bias(layer.dy))


@pytest.mark.parametrize(
    ("error", "slot", "value"),
    [
        (ValueError, "weight", noise((24, 16, 3, 2))),
        (TypeError, "weight", noise((24, 16, 3, 3), np.float64)),
        (TypeError, "weight", noise((24, 16, 3, 3), ">f4")),
        (TypeError, "weight", pyconv.freeze(noise((24, 16, 3, 3), np.float64))),
        (TypeError, "bias", [0.0] * 24),
        (TypeError, "bias", noise((24,), np.float64)),
        (ValueError, "bias", noise((16,))),
        (TypeError, "residual", noise((2, 24, 9, 9), np.float16)),
        (ValueError, "residual", noise((1, 24, 9, 9))),
        (ValueError, "bias", np.zeros(97, np.uint8)[1:].view(np.float32)),
        (ValueError, "grad_bias", np.frombuffer(bytes(96), np.float32)),
        (ValueError, "grad_bias", np.lib.stride_tricks.as_strided(nans(1), (24,), (0,))),
        (TypeError, "weights", noise((24, 16, 3, 3))),
    ],
)
def test_a_failed_bind_changes_nothing(layer, error, slot, value):
    handle, results = layer.bound()
    with pytest.raises(error, match=slot):
        handle.bind(input=np.zeros_like(layer.x), output=None, **{slot: value})
    handle.execute("forward")
    layer.assert_right("forward", results["forward"])


@pytest.mark.parametrize(
    ("pass_", "slot"),
    [
        ("forward", "input"),
        ("forward", "output"),
        ("backward_data", "weight"),
        ("backward_weight", "grad_output"),
    ],
)
def test_a_tensor_that_is_not_bound(layer, pass_, slot):
    handle, results = layer.bound()
    handle.bind(**{slot: None})
    with pytest.raises(RuntimeError, match=f"{slot} is not bound"):
        handle.execute(pass_)
    with pytest.raises(RuntimeError, match=f"{slot} is not bound"):
        handle.execute_thread(pass_, 0)
    assert np.isnan(results[pass_]).all()


def test_a_result_may_not_overlap_an_input_of_its_pass(layer):
    handle, _ = layer.bound()
    x = layer.x.copy()
    handle.bind(input=x, grad_input=x)
    handle.execute("backward_data")  # which does not read the input
    layer.assert_right("backward_data", x)
    memory = np.zeros(layer.dy.size, np.float32)
    handle.bind(input=memory[: x.size].reshape(x.shape), output=memory.reshape(layer.dy.shape))
    with pytest.raises(ValueError, match="overlaps input"):
        handle.execute("forward")


@pytest.mark.parametrize("offset", [0, 1, 33, 63])
def test_handles_share_scratch_of_any_alignment_and_contents(layer, offset):
    layers = [layer, Layer((1, 8, 30), (8, 1, 5), groups=8)]
    bound = [each.bound(threads=3) for each in layers]
    memory = np.full(max(handle.scratch_size() for handle, _ in bound) + 64, 0xFF, np.uint8)
    for handle, _ in bound:
        handle.bind_scratch(memory[offset:][: handle.scratch_size()])
    for pass_ in PASSES:
        for each, (handle, results) in zip(layers, bound, strict=True):
            handle.execute(pass_)
            each.assert_right(pass_, results[pass_])
    assert (memory != 0xFF).any()
    assert (memory[:offset] == 0xFF).all()


@every_pass
def test_scratch_that_is_too_small(layer, pass_):
    handle, results = layer.bound()
    assert handle.scratch_size() == max(map(handle.scratch_size, PASSES))

    def run_with(size):
        handle.bind_scratch(bytearray(size))
        handle.execute(pass_)

    with pytest.raises(ValueError, match=r"scratch has .* too small"):
        run_with(handle.scratch_size(pass_) - 1)
    assert np.isnan(results[pass_]).all()
    run_with(handle.scratch_size(pass_))
    layer.assert_right(pass_, results[pass_])


def test_scratch_may_not_overlap_a_tensor(layer):
    handle, _ = layer.bound()
    memory = np.zeros(handle.scratch_size() + layer.x.nbytes, np.uint8)
    x = memory[: layer.x.nbytes].view(np.float32).reshape(layer.x.shape)
    handle.bind_scratch(memory)
    with pytest.raises(ValueError, match="scratch overlaps input"):
        handle.bind(input=x)
    handle.bind_scratch(None)
    handle.bind(input=x)
    with pytest.raises(ValueError, match="scratch overlaps input"):
        handle.bind_scratch(memory)


def test_scratch_must_be_one_writeable_block(layer):
    handle, _ = layer.bound()
    size = handle.scratch_size()
    for scratch in (np.empty(2 * size, np.uint8)[::2], np.empty(size, object), bytes(size), size):
        with pytest.raises((TypeError, ValueError), match="scratch"):
            handle.bind_scratch(scratch)


def test_explain_needs_nothing_bound(layer):
    lines = pyconv.Handle(layer.problem(), isa="generic").explain().splitlines()
    for pass_, line in zip(PASSES, lines, strict=True):
        assert all(word in line for word in (pass_, "solver", "isa generic", "config", "scratch"))
