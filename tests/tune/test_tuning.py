import re

import numpy as np
import pytest
import reference

import pyconv
from pyconv._tune import search
from pyconv._tune.workload import Workload

pytestmark = pytest.mark.usefixtures("tuning_path")

PROBLEM = pyconv.Problem((2, 16, 12, 10), (24, 16, 3, 3), padding=1)
QUICK = {"budget": 0.02, "threads": 1}


def plans(problem, **how):
    text = pyconv.Handle(problem, **how).explain()
    return dict(re.findall(r"^(\w+): .*config (\S+),", text, re.MULTILINE))


@pytest.fixture
def clock(monkeypatch):
    """Replaces the search's timings by a function of the config."""

    def install(cost):
        make_runner = search.Search._runner

        def runner(self, config):
            run = make_runner(self, config)
            run.seconds = cost(config)
            return run

        monkeypatch.setattr(search.Search, "_runner", runner)
        monkeypatch.setattr(search, "seconds_of", lambda run: run.seconds)
        monkeypatch.setattr(search, "medians", lambda runs, *_: [run.seconds for run in runs])

    return install


def knob(config, name):
    found = re.search(rf"^direct:.*\b{name}=(\d+)", config)
    return int(found[1]) if found else 10**6


def test_nothing_is_written_unless_asked(tuning_path):
    Workload.random(PROBLEM).function("forward")()
    pyconv.solvers(PROBLEM, "forward")
    assert not tuning_path.parent.exists()


@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        pyconv.Problem(
            (1, 9, 9, 32), (3, 3, 1, 32), "bfloat16", groups=32, layout="NHWC", filter_layout="HWIO"
        ),
        pyconv.Problem((1, 2, 6, 6, 8), (16, 16, 1, 1), layout="NCHW8c", activation="relu"),
        pyconv.Problem((200,), (9,), "float64"),
        pyconv.Problem((0, 4, 9), (4, 4, 3)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_later_handles_use_the_winners(problem):
    winners = pyconv.tune(problem, frozen=True, **QUICK)
    assert list(winners) == ["forward", "backward_data", "backward_weight"]
    assert plans(problem) == winners


def test_the_search_climbs_past_the_proposals_and_later_calls_follow(clock):
    work = Workload.random(PROBLEM)
    before = work.function("forward")()
    clock(lambda config: knob(config, "depth"))
    winner = pyconv.tune(PROBLEM, "forward", budget=600)["forward"]
    assert knob(winner, "depth") == 16
    after = work.function("forward")()
    assert np.array_equal(after, work.function("forward", config=winner)())
    assert not np.array_equal(after, before)
    reference.assert_close(after, reference.conv(work.x, work.w, padding=1))


def test_a_short_search_keeps_the_winner_of_a_long_one(clock):
    clock(lambda config: knob(config, "depth"))
    winner = pyconv.tune(PROBLEM, "forward", budget=600)
    assert pyconv.tune(PROBLEM, "forward", budget=0) == winner


def test_a_gain_within_the_noise_keeps_the_default(clock):
    default = plans(PROBLEM)["forward"]
    clock(lambda config: 1 if config == default else 0.99)
    assert pyconv.tune(PROBLEM, "forward", budget=600) == {"forward": default}


def test_entries_are_kept_apart(clock):
    last = pyconv.Problem((2, 12, 10, 16), (24, 16, 3, 3), padding=1, layout="NHWC")
    half = pyconv.Problem((2, 12, 10, 16), (24, 16, 3, 3), "float16", padding=1, layout="NHWC")
    others = [(PROBLEM, "generic"), (half, "generic")]
    others += [(last, isa) for isa in pyconv.available_isas()[:-1]]
    defaults = [plans(problem, isa=isa) for problem, isa in others]
    default = plans(last, isa="generic")
    clock(lambda config: knob(config, "depth"))
    winner = pyconv.tune(PROBLEM, "forward", budget=600, isa="generic", channels_last=True)
    assert plans(last, isa="generic") == default | winner != default
    assert [plans(problem, isa=isa) for problem, isa in others] == defaults


@pytest.mark.parametrize("channels", [7, 8])
def test_a_stored_winograd_plan_does_not_show(clock, channels):
    clock(lambda config: 1 if config.startswith("winograd") else 2)
    problem = pyconv.Problem((1, 2 * channels, 24, 24), (32, channels, 3, 3), groups=2)
    winner = pyconv.tune(problem, "forward", budget=600)["forward"]
    assert winner.startswith("winograd")
    assert plans(problem)["forward"] == winner
    x, w = np.ones(problem.input_shape, "f4"), np.ones(problem.weight_shape, "f4")
    assert (pyconv.conv(x, w, groups=2) == 9 * channels).all()
    assert plans(problem, algorithm="direct")["forward"].partition(":")[0] != "winograd"


def test_a_fast_but_wrong_candidate_loses(clock, monkeypatch):
    default, make_runner = plans(PROBLEM)["forward"], search.Search._runner

    def idle_unless_default(self, config):
        return make_runner(self, config) if config == default else lambda: None

    monkeypatch.setattr(search.Search, "_runner", idle_unless_default)
    clock(lambda config: 2 if config == default else 1)
    with pytest.warns(RuntimeWarning, match="its result differs"):
        assert pyconv.tune(PROBLEM, "forward", budget=600) == {"forward": default}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"problem": (1, 2, 3)}, TypeError),
        ({"passes": ["forward", "backward"]}, ValueError),
        ({"budget": -1}, ValueError),
        ({"budget": "long"}, TypeError),
        ({"threads": 0}, ValueError),
        ({"isa": "sse"}, ValueError),
        ({"device": "tpu"}, ValueError),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(tuning_path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        pyconv.tune(**{"problem": PROBLEM} | options)
    assert not tuning_path.exists()
