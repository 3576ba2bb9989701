"""One function call: converting its inputs, allocating its results, and running it."""

from typing import Any

import numpy as np

from . import _pyconv
from ._arguments import hashable
from ._dtypes import Array
from ._engine import Bindings
from ._frozen import Frozen, thaw
from ._signature import Result, Signature, signature_of


def as_operand(name: str, value: Any) -> Array | Frozen:
    if isinstance(value, Frozen):
        return value if name == "w" else np.asarray(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def check_apart(name: str, result: Array, others: dict[str, Any]) -> None:
    """For results that C does not see together with these arrays."""
    for other_name, other in others.items():
        if isinstance(other, np.ndarray) and other_name != name and np.shares_memory(result, other):
            raise ValueError(f"{name} overlaps {other_name} in memory; a result needs its own")


def _cached_signature(key: tuple[Any, ...]) -> Signature:
    try:
        return signature_of(*key)
    except TypeError:
        pass  # an option may be a list; a real error comes again below
    key = hashable(key)
    try:
        hash(key)
    except TypeError:
        return signature_of.__wrapped__(*key)
    return signature_of(*key)


class Call:
    """Everything is checked when it is made, and nothing is written until it runs."""

    __slots__ = ("_accumulate", "_bindings", "_copy_back", "_engine", "_forms", "_pass", "results")

    def __init__(
        self,
        pass_: int,
        arguments: dict[str, Any],
        shape: Any,
        out_dtypes: tuple[Any, ...],
        accumulate: bool,
        threads: Any,
        options: tuple[Any, ...],
        model: Array | None = None,
    ) -> None:
        """`arguments` has no entry for what is absent, and starts with x or dy. `options` are
        isa, algorithm, config and then the fields of Options."""
        arrays = {
            name: value if type(value) is np.ndarray else as_operand(name, value)
            for name, value in arguments.items()
        }
        first: Any = next(iter(arrays.values())) if model is None else model
        signature = _cached_signature(
            (
                pass_,
                tuple([(name, array.shape, array.dtype) for name, array in arrays.items()]),
                (first.shape, first.strides),
                shape,
                out_dtypes,
                _pyconv.environment(),
                _pyconv.get_num_threads() if threads is None else threads,
                *options,
            )
        )
        self._pass, self._engine, self._accumulate = pass_, signature.engine, accumulate
        self._forms: _pyconv.Forms | None = None
        self._copy_back: list[tuple[Array, Array]] = []
        self._bindings: Bindings = []
        self.results = [self._bind_result(result, arguments) for result in signature.results]
        for name, port, dtype in signature.inputs:
            array = arrays[name]
            if isinstance(array, Frozen):
                array, self._forms = thaw(array, dtype, signature.form_key)
            elif array.dtype != dtype or not array.flags.aligned:
                array = array.astype(dtype)
            self._bindings.append((port, array))

    def _bind_result(self, result: Result, arguments: dict[str, Any]) -> Array:
        name, port, dtype, shape, strides = result
        out = target = arguments.get(name)
        if out is None:
            if self._accumulate:
                raise ValueError("accumulate=True needs out, the array to add to")
            out = target = _pyconv.empty(shape, strides, dtype)
        elif not isinstance(out, np.ndarray):
            raise TypeError(f"{name} must be a NumPy array, got {type(out).__name__}")
        elif not out.flags.writeable:
            raise ValueError(f"{name} is read-only, but must be writeable")
        elif out.dtype != dtype or not out.flags.aligned:
            check_apart(name, out, {**arguments, "residual": None})
            target = out.astype(dtype)
            self._copy_back.append((out, target))
        self._bindings.append((port, target))
        return out

    def check_plan(self) -> None:
        """Raises what `run` would for want of a plan, or for a result that overlaps itself."""
        self._engine.explain(self._pass, self._bindings, self._forms)

    def run(self) -> list[Array]:
        self._engine.execute_with(self._pass, self._bindings, self._forms, self._accumulate)
        for out, target in self._copy_back:
            out[...] = target
        return self.results
