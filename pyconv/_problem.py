"""Opens the Problems that 0.1.0 pickled. They name this module, so it must stay at this path."""

from typing import Any

from . import _description
from ._geometry import Options, Shaped, possible_channels


def Problem(**arguments: Any) -> _description.Problem:
    """Where shapes left the channel counts open, a stored problem meant the largest."""
    x, w = (Shaped(name, arguments[name]) for name in ("input_shape", "weight_shape"))
    options = Options(**{name: arguments[name] for name in arguments.keys() & Options._fields})
    c, k = possible_channels(x, w, options, {})
    channels = (c[-1], k[-1]) if len(c) * len(k) > 1 else None
    return _description.Problem(**arguments, channels=channels)
