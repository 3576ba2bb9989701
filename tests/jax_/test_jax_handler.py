"""The C handler: its interface to XLA, its threads, its handles and their plans."""

import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("jax")

import jax
from jax_checks import layer, ours, passes
from support import PATIENCE, ROOT, assert_same_bits, run_python

import pyconv
from pyconv import _native
from pyconv._core.problem import geometry_in
from pyconv._cpu import tuning_file

HERE, HANDLER = Path(__file__).parent, ROOT / "pyconv" / "_native" / "xla"
LARGE = layer(x=(4, 20, 20, 32), w=(3, 3, 32, 32), padding=[(1, 1), (1, 1)])
SAME_IN_NUMPY = {"padding": 1, "layout": "NHWC", "filter_layout": "HWIO"}


def compile_c(*arguments):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    includes = [f"-I{folder}" for folder in (HANDLER, ROOT / "include", ROOT / "csrc")]
    subprocess.run([*compiler, *includes, *arguments], check=True)


def test_the_declarations_agree_with_jaxlibs_header():
    compile_c("-fsyntax-only", f"-I{jax.ffi.include_dir()}", HERE / "abi.c")


def test_late_helpers_do_nothing_and_the_cache_is_capped(tmp_path):
    sources = HERE / "parts.c", HANDLER / "pool.c", HANDLER / "handles.c"
    system = [ROOT / "csrc" / "platform" / name for name in ("posix.c", "cgroup.c")]
    compile_c(*sources, *system, "-D_GNU_SOURCE", "-pthread", "-ldl", "-o", tmp_path / "parts")
    subprocess.run(tmp_path / "parts", check=True, timeout=PATIENCE)


def test_sharded_programs():
    assert run_python("-m", "jax_.on_devices") == "ok\n"


@pytest.mark.parametrize(("precision", "algorithm"), [(None, "auto"), ("highest", "direct")])
def test_the_bits_are_those_of_the_numpy_function(precision, algorithm):
    got = LARGE.of(ours)(LARGE.x, LARGE.w, precision=precision)
    want = pyconv.conv(LARGE.x, LARGE.w, algorithm=algorithm, **SAME_IN_NUMPY)
    assert_same_bits(np.asarray(got), want)


def test_a_tuned_plan_is_used(tuning_path):
    problem = pyconv.Problem(LARGE.x.shape, LARGE.w.shape, **SAME_IN_NUMPY)
    untuned = pyconv.conv(LARGE.x, LARGE.w, **SAME_IN_NUMPY)
    results = {
        each.config: pyconv.conv(LARGE.x, LARGE.w, config=each.config, **SAME_IN_NUMPY)
        for each in pyconv.solvers(problem, "forward")
        if each.config
    }
    config = next(config for config, y in results.items() if (y != untuned).any())
    key = tuning_file.problem_key(geometry_in(problem), True)
    tuning_file.store(tuning_file.cpu_model(), pyconv.available_isas()[0], key, "forward", config)
    assert_same_bits(np.asarray(jax.jit(LARGE.of(ours))(LARGE.x, LARGE.w)), results[config])


@pytest.mark.parametrize("threads", [1, 7])
def test_concurrent_calls_of_one_program(threads):
    """More calls than XLA has threads, so that helpers queue behind handlers and come late."""
    want = jax.jit(passes(LARGE.of(ours)))(LARGE.x, LARGE.w)
    pyconv.set_num_threads(threads)
    try:
        program = jax.jit(passes(LARGE.of(ours))).lower(LARGE.x, LARGE.w).compile()
    finally:
        pyconv.set_num_threads(None)

    def check(power):
        scale = np.float32(2.0**power)
        got = program(LARGE.x * scale, LARGE.w)
        for each, exact, factor in zip(got, want, (scale, 1, scale), strict=True):
            assert_same_bits(np.asarray(each), np.asarray(exact) * factor)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, [*range(8)] * 20, timeout=PATIENCE))


def test_scratch_comes_from_xla():
    problem = pyconv.Problem(LARGE.x.shape, LARGE.w.shape, **SAME_IN_NUMPY)
    memory = jax.jit(LARGE.of(ours)).lower(LARGE.x, LARGE.w).compile().memory_analysis()
    assert memory.temp_size_in_bytes >= pyconv.Handle(problem).scratch_size("forward") > 0


def raw_call(attribute):
    """The handler on four elements, with no scratch."""
    results = jax.ShapeDtypeStruct((1,), np.float32), jax.ShapeDtypeStruct((0,), np.uint8)
    operand = np.arange(4, dtype=np.float32)
    return jax.ffi.ffi_call("pyconv", results)(operand, operand, call=attribute)[0].item()


def dot_product(isa="generic"):
    geometry = geometry_in(pyconv.Problem((1, 1, 4), (1, 1, 4)))
    slots = ("input", "weight", "output")
    tensors = [(slot, geometry.dtype, 0, [4, 4, 1], (0, 0)) for slot in slots]
    return _native.xla_attribute(geometry, 0, tensors, 1, isa, 0, "")


def test_the_library_makes_up_for_missing_scratch():
    assert raw_call(dot_product()) == 14


@pytest.mark.parametrize(
    ("attribute", "message"),
    [(dot_product()[:-8], "this version of pyconv"), (dot_product(isa="abacus"), "abacus")],
    ids=["version", "isa"],
)
def test_a_program_from_elsewhere_gets_an_error(attribute, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=message):
        raw_call(attribute)
