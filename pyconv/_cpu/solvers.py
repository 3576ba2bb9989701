"""What each solver would do with a problem."""

from dataclasses import dataclass

from .. import _native
from .._core.arguments import ALGORITHMS, PASSES, Algorithm, Pass, as_choice
from .._core.problem import Problem, geometry_in
from .engine import stand_ins
from .machine import isa_name, thread_count


@dataclass(frozen=True)
class Solver:
    """A solver's default config and its scratch in bytes, or the reason why it does not apply."""

    __module__ = "pyconv"

    name: str
    config: str | None
    scratch_size: int | None
    reason: str | None


def proposed_plans(
    problem: Problem, pass_: Pass, threads: int | None, isa: str | None, algorithm: Algorithm
) -> "list[_native.PlanInfo]":
    """Every solver's proposals, cheapest first by the cost model, and then the refusals."""
    geometry = geometry_in(problem)
    number = as_choice("pass_", pass_, PASSES)
    code = as_choice("algorithm", algorithm, ALGORITHMS)
    engine = _native.Engine(
        geometry, thread_count(threads), isa_name(isa, geometry.dtype), code, {}
    )
    plans = engine.list_plans(number, stand_ins(geometry, number), None)
    return sorted(plans, key=lambda plan: (plan["reason"] is not None, plan["cycles"]))


def solvers(
    problem: Problem,
    pass_: Pass,
    *,
    threads: int | None = None,
    isa: str | None = None,
    algorithm: Algorithm = "auto",
) -> list[Solver]:
    """Each solver of a pass, the most promising first. Pass a `config` on to force its plan."""
    found: dict[str, Solver] = {}
    for plan in proposed_plans(problem, pass_, threads, isa, algorithm):
        name, reason = plan["solver"], plan["reason"]
        config, scratch = (None, None) if reason else (plan["config"], plan["scratch_bytes"])
        found.setdefault(name, Solver(name, config, scratch, reason))
    return list(found.values())
