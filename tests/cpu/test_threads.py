"""The library's own threads. Tests that change the process run in a new one."""

import contextlib
import ctypes.util
import multiprocessing
import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import (
    PASSES,
    PATIENCE,
    Layer,
    assert_same_bits,
    in_new_process,
    needs_linux,
    needs_posix,
    process_status,
    run_python,
)

import pyconv

CGROUPS = "/sys/fs/cgroup"
# Where fenv_t has its flush-to-zero bit: the index of a 32-bit word, and a mask.
FLUSH_BIT = {"x86_64": (7, 1 << 15), "aarch64": (0, 1 << 24)}


def busy_layer():
    return Layer((4, 32, 32, 32), (32, 32, 3, 3), padding=1)


def check_all_passes(threads):
    layer = busy_layer()
    for pass_ in PASSES:
        assert_same_bits(layer.check(pass_, threads=threads), layer.run(pass_, threads=1))


def test_eight_python_threads_call_at_once():
    layers = [Layer((2, 16 + i, 12, 12 + i), (24, 16 + i, 3, 3), padding=i % 2) for i in range(4)]
    calls = [(layer, pass_) for layer in layers for pass_ in PASSES] * 20
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: call[0].run(call[1], threads=2), calls))
    for (layer, pass_), got in zip(calls, results, strict=True):
        assert_same_bits(got, layer.check(pass_, threads=1))


def test_set_num_threads_sets_the_default():
    automatic = pyconv.get_num_threads()
    try:
        pyconv.set_num_threads(5)
        assert pyconv.Handle(busy_layer().problem()).threads == 5
        for bad, error in ((0, ValueError), (-1, ValueError), (2.0, TypeError)):
            with pytest.raises(error, match="threads"):
                pyconv.set_num_threads(bad)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(pyconv.get_num_threads).result() == 5
    finally:
        pyconv.set_num_threads(None)
    assert pyconv.get_num_threads() == automatic


def count_threads_used():
    layer, idle = busy_layer(), process_status("Threads")
    pyconv.conv(np.ones((1, 1, 4, 4)), np.ones((1, 1, 3, 3)), threads=64)
    layer.run("forward", threads=1)
    assert process_status("Threads") == idle
    for default in (2, 3, 64):
        pyconv.set_num_threads(default)
        layer.run("forward")
        cpus = len(os.sched_getaffinity(0))
        assert min(default, cpus, 3) <= process_status("Threads") - idle + 1 <= min(default, cpus)
    assert not re.search(r"/lib[gi]?omp", Path("/proc/self/maps").read_text())
    for task in os.listdir("/proc/self/task"):
        assert os.sched_getaffinity(int(task)) == os.sched_getaffinity(os.getppid())


@needs_linux
def test_as_many_threads_run_as_are_asked_for_and_have_a_cpu_and_none_is_pinned():
    in_new_process(count_threads_used)


def test_64_library_threads():
    in_new_process(check_all_passes, 64)


@needs_linux
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="libgomp is not installed")
@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_DYNAMIC": "true"}], ids=str)
def test_openmp_grants_fewer_threads_than_asked_for(limit):
    in_new_process(check_all_passes, 7, LD_PRELOAD="libgomp.so.1", **limit)


def expect_default(count):
    assert pyconv.get_num_threads() == count


@pytest.mark.parametrize("count", [1, 3])
def test_the_default_follows_omp_num_threads(count):
    in_new_process(expect_default, count, OMP_NUM_THREADS=str(count))


def narrow_the_affinity():
    assert 1 <= pyconv.get_num_threads() <= len(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    expect_default(1)


@needs_linux
def test_the_default_follows_the_affinity():
    in_new_process(narrow_the_affinity)


@needs_linux
@pytest.mark.parametrize("text", ["", " ", "0", "many", "2,"])
def test_an_omp_num_threads_that_openmp_ignores_leaves_the_affinity_in_force(text):
    in_new_process(narrow_the_affinity, OMP_NUM_THREADS=text)


def test_the_default_follows_omp_thread_limit():
    in_new_process(expect_default, 2, OMP_NUM_THREADS="5", OMP_THREAD_LIMIT="2")


def limit_with_a_quota():
    Path(CGROUPS, "cpu.max").write_text("50000 100000\n")
    expect_default(1)


@needs_linux
def test_the_default_follows_the_cgroup_quota():
    """In a mount namespace of its own, where an empty folder stands in for the cgroups."""
    mock = f'mount -t tmpfs none {CGROUPS} && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", mock, "sh"]
    if pyconv.get_num_threads() == 1 or "0::" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("needs two cores and cgroups of version 2")
    if not shutil.which("unshare") or subprocess.run([*under, "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    in_new_process(limit_with_a_quota, under=under)


LIMIT_WITH_THREADPOOLCTL = """
import {imports}
for limit, api in ((1, None), (2, "openmp"), (5, None)):
    with threadpoolctl.threadpool_limits(limit, api):
        print(pyconv.get_num_threads(), end=" ")
with threadpoolctl.threadpool_limits(1, "blas"):
    print(pyconv.get_num_threads())
"""


@pytest.mark.parametrize("imports", ["pyconv, threadpoolctl", "threadpoolctl, pyconv"])
def test_the_default_follows_threadpoolctl(imports):
    script = LIMIT_WITH_THREADPOOLCTL.format(imports=imports)
    assert run_python("-c", script, OMP_NUM_THREADS="3") == "1 2 5 3\n"


def use_children(method):
    layer = busy_layer()
    want = layer.check("forward", threads=3)
    call = (layer.x, pyconv.freeze(layer.w)), {"padding": 1, "threads": 3}
    with multiprocessing.get_context(method).Pool(2) as pool:
        for result in [pool.apply_async(pyconv.conv, *call) for _ in range(4)]:
            layer.assert_right("forward", result.get(PATIENCE / 2))
    assert_same_bits(layer.run("forward", threads=3), want)


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_posix), "spawn"])
def test_multiprocessing_after_threaded_use(method):
    in_new_process(use_children, method)


def fork_while_another_thread_computes(how):
    layer, forking = busy_layer(), [True]
    handle, results = layer.bound(threads=3)
    want = layer.check("forward", threads=3)

    def compute():
        while forking:
            if how == "function":
                layer.run("forward", threads=2)
            elif how == "execute":
                handle.execute("forward")
            else:
                for tid in range(3):
                    handle.execute_thread("forward", tid)

    def child():
        handle.bind(output=results["forward"])
        handle.execute("forward")
        assert_same_bits(results["forward"], want)
        assert_same_bits(layer.run("forward", threads=3), want)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(compute)
        try:
            for _ in range(5):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(PATIENCE / 2)
                assert process.exitcode == 0
        finally:
            forking.clear()


@needs_posix
@pytest.mark.parametrize("how", ["function", "execute", "execute_thread"])
def test_a_child_forked_in_the_middle_of_a_call(how):
    in_new_process(fork_while_another_thread_computes, how)


@contextlib.contextmanager
def flushing_to_zero():
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 16)()
    libm.fegetenv(saved)
    mode, (word, mask) = type(saved)(*saved), FLUSH_BIT[platform.machine()]
    mode[word] |= mask
    libm.fesetenv(mode)
    try:
        yield
    finally:
        libm.fesetenv(saved)


@needs_linux
@pytest.mark.skipif(platform.machine() not in FLUSH_BIT, reason="the layout of fenv_t is unknown")
def test_workers_use_the_callers_flush_to_zero_mode():
    x, w = np.full((16, 16, 64, 64), 1e-21, np.float32), np.full((16, 16, 1, 1), 1e-21, np.float32)
    for _ in range(3):
        assert pyconv.conv(x, w, threads=4).all()
        with flushing_to_zero():
            flushed = pyconv.conv(x, w, threads=4)
        assert not flushed.any()


@pytest.mark.skipif(platform.machine() not in FLUSH_BIT, reason="it has no such mode")
def test_subnormals_are_flushed_on_request_and_only_inside_calls():
    x, tiny = np.ones((16, 16, 64, 64), np.float32), np.full((16, 16, 1, 1), 1e-40, np.float32)
    w = pyconv.freeze(tiny)
    pyconv.set_flush_subnormals(True)
    try:
        assert not pyconv.conv(x, w, threads=4).any()
        assert (tiny * 2).all()
    finally:
        pyconv.set_flush_subnormals(False)
    assert pyconv.conv(x, w, threads=4).all()
    with pytest.raises(TypeError, match="True or False"):
        pyconv.set_flush_subnormals("off")
