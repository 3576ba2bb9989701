"""Scratch, copies, caches, and sizes that cannot be had."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
import reference
from support import (
    BFLOAT16,
    PASSES,
    Layer,
    every_dtype,
    in_new_process,
    lay_out,
    needs_linux,
    process_status,
)

import pyconv
from pyconv._cli.suite import read_suite, suite_names

MIB = 2**20


def scratch_bound(weight_shape, threads):
    return 32 * MIB + 2 * MIB * threads + 12 * 4 * math.prod(weight_shape)


def assert_scratch_is_bounded(problem):
    for isa, threads in itertools.product(pyconv.available_isas(), (1, 64)):
        bound = scratch_bound(problem.weight_shape, threads)
        for algorithm in ("auto", "direct"):
            assert pyconv.Handle(problem, threads, isa, algorithm).scratch_size() <= bound
        for pass_ in PASSES:
            listed = pyconv.solvers(problem, pass_, threads=threads, isa=isa)
            assert max(each.scratch_size or 0 for each in listed) <= bound


@pytest.mark.parametrize("suite", suite_names())
def test_scratch_of_the_suites_at_ten_times_the_batch(suite):
    for row in read_suite(suite):
        assert_scratch_is_bounded(dataclasses.replace(row, n=10 * row.n).problem)


@every_dtype
@pytest.mark.parametrize(
    ("x", "w", "geometry"),
    [
        ((1, 1, 256, 256, 256), (1, 1, 25, 25, 25), {"padding": "same"}),
        ((2, 16, 64, 64, 64), (16, 1, 25, 25, 25), {"padding": "same", "groups": 16}),
        ((1, 8, 64, 64, 64), (8, 8, 25, 25, 25), {}),
        ((1, 1, 10**7), (1, 1, 100_000), {}),
        ((4, 32, 10**6), (32, 1, 100_000), {"padding": "causal", "groups": 32}),
        ((1, 64, 10**5, 10**5), (64, 64, 3, 3), {"dilation": 1000}),
        ((10**6, 512, 7, 7), (512, 512, 3, 3), {"padding": 1}),
        ((1, 3, 10**5, 10**5), (8, 3, 2, 2), {"stride": 5000}),
    ],
)
def test_scratch_of_extreme_problems(x, w, geometry, dtype):
    assert_scratch_is_bounded(pyconv.Problem(x, w, dtype, **geometry))


@pytest.mark.parametrize(
    ("size", "kernel"), [((100_050,), (100_000,)), ((27, 26, 30), (25, 25, 25))], ids=["1D", "3D"]
)
@pytest.mark.parametrize("layout", ["NC{}", "N{}C"])
def test_huge_filters_run_in_bounded_scratch(size, kernel, layout):
    """Two depthwise channels, against SciPy's FFTs: the reference would loop over every tap."""
    layer = Layer(
        (1, 2, *size), (2, 1, *kernel), "f4", layout.format("DHW"[-len(size) :]), groups=2
    )
    from scipy.signal import convolve, correlate  # not in the processes that count their memory

    x, w, dy = map(reference.exact, (layer.x[0], layer.w[:, 0], layer.dy[0]))
    handle, results = layer.bound(threads=2)
    handle.bind_scratch(np.empty(scratch_bound(layer.w.shape, 2), np.uint8))
    wanted = {
        "forward": [correlate(*pair, "valid") for pair in zip(x, w, strict=True)],
        "backward_data": [convolve(*pair) for pair in zip(dy, w, strict=True)],
        "backward_weight": [correlate(*pair, "valid") for pair in zip(x, dy, strict=True)],
    }
    for pass_, channels in wanted.items():
        handle.execute(pass_)
        like = layer.result_like(pass_)
        want = np.reshape(channels, getattr(layer, like).shape)
        reference.assert_close(results[pass_], lay_out(want, layer.layouts[like]))


def convolve_large_tensors():
    """Each tensor is larger than the bound, so a copy of one would show."""
    memory = [np.ones(16 * 1030 * 1030, np.float32) for _ in range(2)]
    before = process_status("VmHWM")
    for dtype, layout, view in [
        ("f4", "NCHW", lambda a: a.reshape(1, 16, 1030, 1030)),
        ("f4", "NCHW", lambda a: a.reshape(1, 1030, 1030, 16).transpose(0, 3, 1, 2)),
        ("f4", "NHWC", lambda a: a.reshape(1, 1030, 1030, 16)[:, 1:-1, -2:0:-1]),
        ("f4", "NCHW8c", lambda a: a.reshape(1, 2, 1030, 1030, 8)),
        (BFLOAT16, "NHWC", lambda a: a.reshape(2, 1030, 1030, 16)),
    ]:
        x, y = (view(each.view(dtype)) for each in memory)
        w = np.zeros((16, 16, 3, 1), dtype)
        options = {"padding": "same", "layout": layout, "threads": 2}
        pyconv.conv(x, w, out=y, **options)
        pyconv.conv_gemm(x, w, np.zeros((16, 16), dtype), out=y, **options)
        pyconv.conv_backward_data(y, w, x.shape, out=x, **options)
        pyconv.conv_backward_weight(x, y, w.shape, **options)
    assert process_status("VmHWM") - before <= scratch_bound(w.shape, 2) < y.nbytes


@needs_linux
def test_no_whole_tensor_is_copied():
    in_new_process(convolve_large_tensors)


def convolve_many_shapes():
    x, w = np.ones((1, 2, 202, 102), np.float32), np.ones((2, 2, 3, 3), np.float32)
    frozen = pyconv.freeze(w)
    for i in range(20_000):
        if i == 5000:
            settled = process_status("VmHWM")
        pyconv.conv(x[..., : 3 + i % 200, : 3 + i // 200], frozen if i % 2 else w, threads=1)
    assert process_status("VmHWM") - settled < 8 * MIB


def make_many_large_results():
    x, before = np.ones(2**21, np.float32), process_status("VmHWM")
    for size in range(2**16, 2**21, 2**13):  # a gigabyte in all
        pyconv.conv(x[:size], x[:1], threads=1)
    assert process_status("VmHWM") - before < 160 * MIB


@needs_linux
@pytest.mark.parametrize("work", [convolve_many_shapes, make_many_large_results])
def test_ever_changing_shapes_do_not_grow_the_process(work):
    in_new_process(work)


def release_the_pools():
    x, w = np.ones((8, 64, 128, 128), np.float32), np.ones((64, 64, 1, 1), np.float32)
    kept = pyconv.conv(x, w)
    pyconv.conv(x, w)
    before = process_status("VmRSS")
    pyconv.release_memory()
    assert before - process_status("VmRSS") >= 0.9 * x.nbytes
    assert (kept == 64).all()
    assert (pyconv.conv(x, w) == 64).all()


@needs_linux
def test_release_memory_gives_back_what_is_not_in_use():
    in_new_process(release_the_pools)


def cap_memory(spare):
    import resource  # not on Windows

    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (process_status("VmSize") + spare, hard))


def ask_for_absurd_sizes():
    one = np.ones((1, 1, 1, 1), np.float32)
    cap_memory(256 * MIB)
    for call in [
        lambda: pyconv.conv(one, one, padding=10**5),
        lambda: pyconv.conv(one, one, padding=2**31 - 1),
        lambda: pyconv.conv(one, one, padding=2**62),
        lambda: pyconv.conv(one, one, padding=2**22, out_layout="NCHW9999c9999c"),
        lambda: pyconv.conv(np.broadcast_to(one, (2**30, 1, 2**15, 2**15)), one),
        lambda: pyconv.conv(np.broadcast_to(np.uint8(1), (2**20, 1, 2**10, 2**10)), one),
        lambda: pyconv.conv_transpose(np.ones((1, 1, 9, 9)), one, stride=2**30),
        lambda: pyconv.conv_transpose(one, one, output_padding=10**6),
        lambda: pyconv.conv_backward_data(one, one, (1, 1, 10**6, 10**6), stride=10**6),
        lambda: pyconv.conv_backward_weight(one, one, (1, 1, 200_001, 200_001), padding=10**5),
    ]:
        with pytest.raises((ValueError, MemoryError)):
            call()


@needs_linux
def test_absurd_sizes_are_refused_under_a_memory_cap():
    in_new_process(ask_for_absurd_sizes)


def run_out_of_scratch():
    layer = Layer((16, 768, 4, 4), (768, 768, 3, 3))
    handle, results = layer.bound(threads=1, algorithm="winograd")
    cap_memory(MIB)
    with pytest.raises(MemoryError, match="scratch"):
        handle.execute("forward")
    with pytest.raises(MemoryError, match="scratch"):
        handle.execute_thread("forward", 0)
    cap_memory(1024 * MIB)
    assert np.isnan(results["forward"]).all()
    handle.execute_thread("forward", 0)
    layer.assert_right("forward", results["forward"])


@needs_linux
def test_a_failed_allocation_leaves_the_output_and_the_handle_as_they_were():
    in_new_process(run_out_of_scratch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "channels", "groups", "last"),
    [(1, 1, 1, False), (2, 8, 1, False), (2, 8, 1, True), (2, 16, 16, True)],
)
def test_tensors_past_2_to_the_31_elements(n, channels, groups, last):
    """All is zero but the far end, which needs the largest offsets. It takes 4 GiB."""
    end = Layer(
        (1, channels, 64), (channels, channels // groups, 3), "f2", padding=1, groups=groups
    )
    end.x[..., :2] = end.dy[..., :2] = 0
    length = 2**31 // (n * channels) + 4096
    shape, axes = ((n, length, channels), (0, 2, 1)) if last else ((n, channels, length), (0, 1, 2))
    x, dy = (np.zeros(shape, np.float16).transpose(axes) for _ in range(2))
    x[-1:, :, -64:], dy[-1:, :, -64:] = end.x, end.dy

    for pass_ in PASSES[:2]:
        result = end.run(pass_, x=x, dy=dy, out=None)
        end.assert_right(pass_, result[-1:, :, -64:])
        result[-1:, :, -64:] = 0
        assert not np.bitwise_or.reduce(result.view(np.uint16), None) & 0x7FFF
        del result
    end.check("backward_weight", x=x, dy=dy)
    reference.assert_close(pyconv.conv_backward_bias(dy), reference.conv_backward_bias(end.dy))
