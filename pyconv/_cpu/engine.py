"""Making C handles: with the user's config, or a tuned one, or none."""

from collections.abc import Mapping, Sequence

import numpy as np

from .. import _native
from .._core.arguments import ALGORITHMS, BACKWARD_BIAS, PASSES, as_choice, as_text
from .._core.dtypes import Array
from .._core.geometry import Geometry
from .._core.layout import dense_strides
from .machine import isa_name
from .tuning_file import tuned_configs

Bindings = list[tuple[_native.Port, Array | None]]


def stand_in(geometry: Geometry, slot: str) -> Array:
    """An array with the strides of a C-contiguous tensor and no memory: for planning only."""
    shape = geometry.shape_of(slot)
    strides = dense_strides(shape, geometry.dtype.itemsize, range(len(shape)))
    words = np.zeros(1, f"u{geometry.dtype.itemsize}")
    return np.lib.stride_tricks.as_strided(words, shape, strides, writeable=False).view(
        geometry.dtype
    )


def stand_ins(geometry: Geometry, pass_: int) -> Bindings:
    return [
        (geometry.port(slot), stand_in(geometry, slot)) for slot in _native.REQUIRED_SLOTS[pass_]
    ]


def config_error(
    geometry: Geometry, isa: str, algorithm: int, pass_: int, config: str
) -> ValueError | None:
    """Why a config cannot run a pass, or None if it can."""
    try:
        engine = _native.Engine(geometry, 1, isa, algorithm, {pass_: config})
        engine.explain(pass_, stand_ins(geometry, pass_), None)
    except ValueError as error:
        return error
    return None


def _forced_configs(
    geometry: Geometry, isa: str, algorithm: int, passes: Sequence[int], config: object
) -> dict[int, str]:
    """A mapping names the passes. A string is for each of them that it can run."""
    if isinstance(config, Mapping):
        return {
            as_choice("a key of config", key, PASSES): as_text("config", text)
            for key, text in config.items()
        }
    text = as_text("config", config)
    errors = {pass_: config_error(geometry, isa, algorithm, pass_, text) for pass_ in passes}
    if all(errors.values()):
        raise next(error for error in errors.values() if error)
    return {pass_: text for pass_, error in errors.items() if not error}


def usable_configs(
    geometry: Geometry, passes: Sequence[int], isa: str, algorithm: int, channels_last: bool
) -> dict[int, str]:
    """The tuned ones, but for those that `algorithm`, PYCONV_DISABLE or this version rule out."""
    tuned = tuned_configs(geometry, isa, channels_last)
    return {
        pass_: text
        for pass_ in passes
        if (text := tuned.get(PASSES[pass_]))
        and not config_error(geometry, isa, algorithm, pass_, text)
    }


def make_engine(
    geometry: Geometry,
    passes: Sequence[int],
    *,
    threads: int,
    isa: object,
    algorithm: object,
    config: object,
    channels_last: bool,
) -> _native.Engine:
    name = isa_name(isa, geometry.dtype)
    code = as_choice("algorithm", algorithm, ALGORITHMS)
    passes = [pass_ for pass_ in passes if pass_ != BACKWARD_BIAS]
    configs = usable_configs(geometry, passes, name, code, channels_last)
    if config is not None and passes:
        configs |= _forced_configs(geometry, name, code, passes, config)
    return _native.Engine(geometry, threads, name, code, configs)
