"""Tuning: searching for the fastest plans, and remembering them."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

from .._core.arguments import PASSES, Pass, as_choice, as_float, as_text, is_sequence
from .._core.problem import Problem, geometry_in
from .._cpu import tuning_file
from .._cpu.signature import SIGNATURES
from .search import Outcome, Search

DEFAULT_BUDGET = 2.0


def tune_pass(problem: Problem, pass_: Pass, budget: float, **how: Any) -> tuple[Outcome, bool]:
    """What the search found, and whether it could be stored."""
    search = Search(problem, pass_, **how)
    earlier = tuning_file.tuned_configs(search.geometry, search.isa, search.channels_last)
    outcome = search.run(budget, earlier.get(pass_))
    key = tuning_file.problem_key(search.geometry, search.channels_last)
    stored = tuning_file.store(tuning_file.cpu_model(), search.isa, key, pass_, outcome.config)
    SIGNATURES.clear()
    return outcome, stored


def tune(
    problem: Problem,
    passes: Pass | Sequence[Pass] = PASSES,
    *,
    budget: float = DEFAULT_BUDGET,
    threads: int | None = None,
    isa: str | None = None,
    channels_last: bool = False,
    frozen: bool = False,
    device: str = "cpu",
) -> dict[Pass, str]:
    """Finds the fastest plan of each pass by timing, and stores it in the tuning file.

    Later calls, and handles made later, use the stored plans: in this process and in others.

    Args:
        problem: The convolution, whose arrays are taken to be C-contiguous.
        passes: One pass or several. By default all three.
        budget: About the most seconds to spend on each pass.
        threads, isa: As for `conv`.
        channels_last: The arrays are channels-first views of channels-last memory, as in PyTorch.
        frozen: Time with weights from `freeze`, whose packing then costs nothing.
        device: "cpu", or a GPU such as "cuda", where `threads`, `isa` and `frozen` do not apply.

    Returns:
        The winning config of each pass.
    """
    geometry_in(problem)
    given: Any = passes if is_sequence(passes) else [passes]
    chosen = tuple(dict.fromkeys(PASSES[as_choice("passes", each, PASSES)] for each in given))
    if not 0 <= as_float("budget", budget) < math.inf:
        raise ValueError(f"budget must be a number of seconds, 0 or more, got {budget}")
    if as_text("device", device).partition(":")[0] == "cuda":
        on_gpu = importlib.import_module("pyconv.gpu._tuning")
        return dict(on_gpu.tune(problem, chosen, budget, device, channels_last))
    if device != "cpu":
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or such as 'cuda:1'")

    from .progress import progress  # rich would slow `import pyconv` down

    how = {"threads": threads, "isa": isa, "channels_last": channels_last, "frozen": frozen}
    return {
        pass_: tune_pass(problem, pass_, budget, **how)[0].config
        for pass_ in progress(chosen, "tuning")
    }
