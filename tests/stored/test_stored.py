"""What 0.1.0 stored opens whole, and works."""

import json
import pickle
import pickletools
import re

import numpy as np
import pytest
import reference
from stored import samples
from support import PASSES, assert_same_bits, nans, noise, run_python

import pyconv
from pyconv._native import describe_cpu

pytestmark = pytest.mark.filterwarnings("error")

(PLANS,) = json.loads((samples.RELEASED / "tuning.json").read_text())["entries"].values()
MISSING_PASSES = {"planar": PASSES[2:], "dotwise": PASSES[1:]}


def load(name):
    return pickle.loads((samples.RELEASED / f"{name}.pickle").read_bytes())


def meaning(config):
    """The solver, and the value of each knob."""
    return {"solver": re.match(r"\w+", config)[0], **dict(re.findall(r"(\w+)=(\d+)", config))}


def plans(handle):
    found = re.findall(r"^(\w+): .*config (\S+),", handle.explain(), re.MULTILINE)
    return {pass_: meaning(config) for pass_, config in found}


def results(handle, passes):
    problem = handle.problem
    shapes = problem.input_shape, problem.weight_shape, problem.output_shape
    x, w, dy = (noise(shape, problem.dtype) for shape in shapes)
    dx, dw, y = (nans(shape, problem.dtype) for shape in shapes)
    handle.bind(input=x, weight=w, grad_output=dy, output=y, grad_input=dx, grad_weight=dw)
    for pass_ in passes:
        handle.execute(pass_)
    return [result for pass_, result in zip(PASSES, (y, dx, dw), strict=True) if pass_ in passes]


@pytest.mark.parametrize("isa", [isa for isa in pyconv.available_isas() if isa in PLANS])
@pytest.mark.parametrize("solver", samples.TUNED)
def test_tuned_plans_are_used_and_right(solver, isa, tmp_path, monkeypatch):
    problem = samples.TUNED[solver]
    stored = dict(zip(samples.TUNED, PLANS[isa].values(), strict=True))[solver]
    assert list(stored) == [each for each in PASSES if each not in MISSING_PASSES.get(solver, ())]
    untuned = pyconv.Handle(problem, isa=isa)
    defaults = plans(untuned)

    file = tmp_path / "tuning.json"
    file.write_text(json.dumps({"version": 1, "entries": {describe_cpu()["model"]: PLANS}}))
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(file))
    tuned = pyconv.Handle(problem, isa=isa)
    for pass_, config in stored.items():
        assert plans(tuned)[pass_] == meaning(config) != defaults[pass_]
        assert meaning(config)["solver"] == solver
    for got, wanted in zip(results(tuned, stored), results(untuned, stored), strict=True):
        reference.assert_close(got, reference.exact(wanted))


def test_problems():
    for problem, wanted in zip(load("problems"), samples.PROBLEMS, strict=True):
        assert (problem, hash(problem)) == (wanted, hash(wanted))
        (got,), (fresh,) = (results(pyconv.Handle(each), ["forward"]) for each in (problem, wanted))
        assert_same_bits(got, fresh)


def test_a_problem_whose_shapes_leave_its_groups_open_has_the_most_channels():
    options = {"groups": 4, "layout": "NCW16c", "filter_layout": "OIW4i16o", "channels": (16, 16)}
    assert load("open_groups") == pyconv.Problem((1, 1, 5, 16), (1, 1, 3, 4, 16), **options)


def test_frozen_filters():
    for frozen, w in zip(load("frozen"), samples.FILTERS, strict=True):
        assert isinstance(frozen, pyconv.Frozen)
        assert_same_bits(np.asarray(frozen), w)
        x = noise((2, 4, 9, 9), w.dtype)
        reference.assert_close(pyconv.conv(x, frozen), reference.conv(x, w))


def test_solvers():
    solvers = load("solvers")
    assert {type(solver) for solver in solvers} == {pyconv.Solver}
    refusing = {solver.name for solver in solvers if solver.reason}
    assert refusing == {"lanewise", "rowwise", "dotwise"}
    applying = [solver for solver in solvers if solver.config]
    assert {solver.name for solver in applying} == {"direct", "planar", "winograd"}
    for solver in applying:
        assert solver.scratch_size >= 0
        config = {"forward": solver.config}
        handle = pyconv.Handle(samples.TUNED["direct"], isa="generic", config=config)
        assert plans(handle)["forward"] == meaning(solver.config)


@pytest.mark.parametrize("name", ["problems", "frozen", "solvers"])
def test_new_pickles_name_only_public_paths(name):
    again = pickle.dumps(load(name))
    texts = {text for _, text, _ in pickletools.genops(again) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("pyconv")} == {"pyconv"}
    assert list(map(type, pickle.loads(again))) == list(map(type, load(name)))


def test_a_pickle_opens_before_pyconv_is_imported():
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
    assert "pyconv.Frozen" in run_python("-c", program, samples.RELEASED / "frozen.pickle")
