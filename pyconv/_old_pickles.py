"""Opens what 0.1.0 pickled. It named three private modules, for which this one answers."""

import sys
from typing import Any

from ._core import problem
from ._core.geometry import Options, Shaped, possible_channels
from ._cpu.frozen import Frozen
from ._cpu.solvers import Solver

__all__ = ["Frozen", "Problem", "Solver"]


def Problem(**arguments: Any) -> problem.Problem:
    """Where shapes left the channel counts open, a stored problem meant the largest."""
    x, w = (Shaped(name, arguments[name]) for name in ("input_shape", "weight_shape"))
    c, k = possible_channels(x, w, Options.among(arguments), {})
    channels = (c[-1], k[-1]) if len(c) * len(k) > 1 else None
    return problem.Problem(**arguments, channels=channels)


for _name in ("_frozen", "_problem", "_solvers"):
    sys.modules[f"{__package__}.{_name}"] = sys.modules[__name__]
