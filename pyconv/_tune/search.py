"""The search for the fastest config of one pass.

It starts from the solvers' own proposals, and then varies one knob at a time of the best few.
Every candidate is timed in alternation with the best so far, and has to beat it twice.
"""

import dataclasses
import itertools
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._core.arguments import ALGORITHMS, PASSES, Algorithm, Pass, as_choice
from .._core.dtypes import Array
from .._core.layout import is_channels_last
from .._core.problem import Problem, geometry_in
from .._cpu.engine import config_error
from .._cpu.machine import isa_name, thread_count
from .reference import TOLERANCE, relative_error
from .timing import Timed, medians, seconds_of
from .workload import random_array

_WINNING = 0.98  # of the best time so far; anything nearer to it is noise
_PROMISING = 1.25  # a config this near the best is worth varying
_HOPELESS = 4.0  # times the default's cycles by the cost model: one run could eat the budget
_FRUITLESS_CLIMBS = 4
_SHORTEST_TIMING = 2e-3  # seconds


@dataclass(frozen=True)
class Outcome:
    config: str
    default: str
    seconds: float
    default_seconds: float
    tried: int


def neighbours(config: str) -> Iterator[str]:
    """The config with one knob changed: long steps for every knob first, then short ones."""
    solver, _, settings = config.partition(":")
    pairs = (setting.split("=") for setting in settings.split(",") if setting)
    knobs = {name: int(value) for name, value in pairs}
    for factor, (name, value) in itertools.product((2, 1 / 2, 3 / 2, 2 / 3), knobs.items()):
        moved = round(value * factor)
        if moved == value:
            moved += 1 if factor > 1 else -1
        yield f"{solver}:" + ",".join(f"{k}={v}" for k, v in (knobs | {name: moved}).items())


class Search:
    """`channels_last` puts a channels-first layout in channels-last memory, filter included."""

    def __init__(
        self,
        problem: Problem,
        pass_: Pass,
        *,
        threads: int | None = None,
        isa: str | None = None,
        algorithm: Algorithm = "auto",
        channels_last: bool = False,
        frozen: bool = False,
    ) -> None:
        g = geometry_in(problem)
        self.geometry = g if pass_ == "forward" else dataclasses.replace(g, activation=None)
        self.isa, self._threads = isa_name(isa, g.dtype), thread_count(threads)
        self._pass = as_choice("pass_", pass_, PASSES)
        self._algorithm = as_choice("algorithm", algorithm, ALGORITHMS)
        self._frozen, self._move_channels = frozen, channels_last
        self.channels_last = is_channels_last(g.x_layout, self._memory_order("input"))

        slots = _native.REQUIRED_SLOTS[self._pass]
        arrays = [self._array(slot, seed) for seed, slot in enumerate(slots)]
        self._result = arrays[slots.index(_native.WRITTEN_SLOTS[self._pass][0])]
        self._bindings: Any = list(zip(map(g.port, slots), arrays, strict=True))
        self._default = self._engine({}).explain(self._pass, self._bindings, self._packed())

        self._best = self._default["config"]
        self._run_best = self._runner(self._best)
        self._wanted = self._result_of(self._run_best).copy()
        self._scores = {self._best: 1.0}  # times as shares of the default's

    def _memory_order(self, slot: str) -> list[int]:
        layout = self.geometry.layout_of(slot)
        moves = self._move_channels and not layout.blocks and slot != "grad_weight"
        channels = layout.axes.find(layout.logical[1]) if moves else -1
        return sorted(range(layout.ndim), key=lambda axis: axis == channels)

    def _array(self, slot: str, seed: int) -> Array:
        order, shape = self._memory_order(slot), self.geometry.shape_of(slot)
        in_memory = random_array(tuple(shape[axis] for axis in order), self.geometry.dtype, seed)
        return in_memory.transpose(np.argsort(order))

    def _engine(self, configs: dict[int, str]) -> _native.Engine:
        return _native.Engine(self.geometry, self._threads, self.isa, self._algorithm, configs)

    def _packed(self) -> _native.PackedWeights | None:
        return _native.PackedWeights() if self._frozen else None

    def _runner(self, config: str) -> Timed:
        engine, packed = self._engine({self._pass: config}), self._packed()
        return lambda: engine.execute_with(self._pass, self._bindings, packed, False)

    def _result_of(self, run: Timed) -> Array:
        self._result[...] = np.nan
        run()
        return self._result

    def _plan(self, config: str) -> "_native.PlanInfo | None":
        if config_error(self.geometry, self.isa, self._algorithm, self._pass, config):
            return None
        return self._engine({self._pass: config}).explain(
            self._pass, self._bindings, self._packed()
        )

    def _is_right(self, config: str, run: Timed) -> bool:
        error = relative_error(self._result_of(run), self._wanted)
        if error > TOLERANCE[self.geometry.dtype]:
            warnings.warn(
                f"{PASSES[self._pass]} config {config} is left out: its result differs from the "
                f"default plan's by {error:.1e}",
                RuntimeWarning,
                stacklevel=1,
            )
            return False
        return True

    def _ratio(self, run: Timed) -> float:
        """Its time over the best one's. The closer the race, the longer it goes on."""
        ratio = seconds_of(run) / seconds_of(self._run_best)
        for rounds, worth_going_on in ((3, _PROMISING), (7, _WINNING)):
            if ratio < worth_going_on:
                ours, best = medians([run, self._run_best], rounds * _SHORTEST_TIMING, rounds)
                ratio = ours / best
        return ratio

    def _challenge(self, config: str) -> bool:
        """Whether a config is valid, new, right, and the fastest yet."""
        plan = self._plan(config)
        if not plan or plan["config"] in self._scores:
            return False
        config = plan["config"]
        if plan["cycles"] > _HOPELESS * self._default["cycles"]:
            return False
        run = self._runner(config)
        ratio = self._ratio(run) if self._is_right(config, run) else np.inf
        self._scores[config] = ratio * self._scores[self._best]
        if ratio < _WINNING:
            self._best, self._run_best = config, run
        return ratio < _WINNING

    def _proposals(self) -> list[str]:
        """The solvers take turns, cheapest first: the model ranks best within one solver."""
        plans = self._engine({}).list_plans(self._pass, self._bindings, self._packed())
        by_solver: dict[str, list[str]] = {}
        for plan in sorted(plans, key=lambda plan: plan["cycles"]):
            if not plan["reason"]:
                by_solver.setdefault(plan["solver"], []).append(plan["config"])
        turns = itertools.zip_longest(*by_solver.values())
        return [config for turn in turns for config in turn if config]

    def _climb(self, deadline: float) -> None:
        varied: set[str] = set()
        fruitless = 0
        while fruitless < _FRUITLESS_CLIMBS:
            limit = _PROMISING * self._scores[self._best]
            starts = [c for c, score in self._scores.items() if score < limit and c not in varied]
            if not starts:
                return
            start = min(starts, key=self._scores.__getitem__)
            varied.add(start)
            improved = any(map(self._challenge, _until(deadline, neighbours(start))))
            fruitless = 0 if improved else fruitless + 1

    def run(self, budget: float, earlier: str | None = None) -> Outcome:
        """Spends at most about `budget` seconds. The default stays unless it loses a last race.

        An earlier winner always runs, so that a short search does not undo a long one.
        """
        start, default = time.perf_counter(), self._default["config"]
        run_default = self._run_best
        if earlier:
            self._challenge(earlier)
        for config in _until(start + 0.4 * budget, iter(self._proposals())):
            self._challenge(config)
        self._climb(start + 0.9 * budget)

        seconds, default_seconds = medians([self._run_best, run_default], min(0.1 * budget, 0.2))
        kept = Outcome(default, default, default_seconds, default_seconds, len(self._scores))
        won = self._best != default and seconds < default_seconds
        return dataclasses.replace(kept, config=self._best, seconds=seconds) if won else kept


def _until(deadline: float, configs: Iterator[str]) -> Iterator[str]:
    return itertools.takewhile(lambda _: time.perf_counter() < deadline, configs)
