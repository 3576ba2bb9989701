"""Handles: bind once, then execute, on the library's threads or on the caller's."""

from collections.abc import Iterable, Mapping
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

import numpy as np

from .._core.arguments import PASSES, Algorithm, Pass, as_choice, as_int, check_unmasked
from .._core.dtypes import Array
from .._core.geometry import Shaped
from .._core.layout import is_channels_last
from .._core.problem import Problem, geometry_in
from .._native import REQUIRED_SLOTS, SLOTS, WRITTEN_SLOTS, bind_checked
from .engine import Bindings, make_engine, stand_in
from .frozen import Frozen, packing_key, thaw
from .machine import thread_count

Binding: TypeAlias = Array | EllipsisType | None
_RESULT_SLOTS = {slot for slots in WRITTEN_SLOTS for slot in slots}


def _view_of(name: str, value: Any, *, writeable: bool) -> Array:
    """A view of its own, which later changes to the user's array object cannot reshape."""
    try:
        array = np.array(value, copy=False, subok=True)
    except ValueError:
        raise TypeError(
            f"{name} must be an array, got {type(value).__name__}: a handle never copies one"
        ) from None
    check_unmasked(name, array)
    if writeable and not array.flags.writeable:
        raise ValueError(f"{name} is read-only, but must be writeable")
    return np.asarray(array).view()


class Handle:
    """A problem, its plans, and the tensors that are bound to it.

    `config` forces plans: a string from `solvers`, or a mapping from passes to such strings.
    """

    def __init__(
        self,
        problem: Problem,
        threads: int | None = None,
        isa: str | None = None,
        algorithm: Algorithm = "auto",
        *,
        config: str | Mapping[Pass, str] | None = None,
    ) -> None:
        self._geometry = geometry = geometry_in(problem)
        self._problem = problem
        self._threads = thread_count(threads)
        self._ports = {slot: geometry.port(slot) for slot in SLOTS}
        self._needs = tuple(
            (slot, port, geometry.shape_of(slot), geometry.dtype, slot in _RESULT_SLOTS)
            for slot, port in self._ports.items()
        )
        self._engine = make_engine(
            geometry,
            range(len(PASSES)),
            threads=self._threads,
            isa=isa,
            algorithm=algorithm,
            config=config,
            channels_last=is_channels_last(geometry.x_layout, range(geometry.x_layout.ndim)),
        )
        if algorithm != "auto" or config is not None:
            self.explain()  # refuses now what would fail at the first execution

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Handle cannot be copied or pickled; make another from its problem")

    @property
    def problem(self) -> Problem:
        return self._problem

    @property
    def threads(self) -> int:
        return self._threads

    def _checked(self, slot: str, value: object) -> Array:
        array = _view_of(slot, value, writeable=slot in _RESULT_SLOTS)
        dtype = self._geometry.dtype
        allowed = [dtype]
        if dtype.itemsize == 2 and slot not in ("input", "weight", "grad_output"):
            allowed.append(np.dtype(np.float32))
        if array.dtype not in allowed:
            needed = " or ".join(each.name for each in allowed)
            raise TypeError(f"{slot} has dtype {array.dtype}, but the problem needs {needed}")
        self._geometry.check_shape(slot, Shaped(slot, array.shape))
        if not array.flags.aligned:
            raise ValueError(f"{slot} is not aligned to its {array.itemsize}-byte elements")
        return array

    def bind(
        self,
        *,
        input: Binding = ...,
        weight: Binding | Frozen = ...,
        bias: Binding = ...,
        residual: Binding = ...,
        output: Binding = ...,
        grad_output: Binding = ...,
        grad_input: Binding = ...,
        grad_weight: Binding = ...,
        grad_bias: Binding = ...,
    ) -> None:
        """Checks tensors and keeps them alive, without copying any. None unbinds.

        If it fails, nothing changes.
        """
        packed = None
        if isinstance(weight, Frozen):
            _, packed = thaw(weight, weight.dtype, packing_key(self._geometry))
        # fmt: off
        bind_checked(
            self._engine, self._needs, self._checked, packed, input, weight, bias, residual, output,
            grad_output, grad_input, grad_weight, grad_bias,
        )
        # fmt: on

    def scratch_size(self, pass_: Pass | None = None) -> int:
        """The bytes of scratch that suffice for one pass, or for any, whatever is bound."""
        passes = PASSES if pass_ is None else [pass_]
        return max(self._engine.scratch_size(as_choice("pass_", each, PASSES)) for each in passes)

    def bind_scratch(self, scratch: Array | bytearray | memoryview | None) -> None:
        """Uses the caller's memory as scratch, of any alignment and contents. None unbinds."""
        array = None if scratch is None else _view_of("scratch", scratch, writeable=True)
        if array is not None and (array.dtype.hasobject or not array.flags.forc):
            raise ValueError(
                f"scratch has strides {array.strides} and dtype {array.dtype}, but must be one "
                "contiguous block of numbers"
            )
        self._engine.bind_scratch(array)

    def _bound(self, slots: Iterable[str]) -> dict[str, Array]:
        arrays = {slot: self._engine.bound.get(SLOTS.index(slot)) for slot in slots}
        return {slot: array for slot, array in arrays.items() if array is not None}

    def execute(self, pass_: Pass, *, accumulate: bool = False) -> None:
        """Runs a pass on the library's threads."""
        self._engine.execute(as_choice("pass_", pass_, PASSES), accumulate)

    def execute_thread(
        self, pass_: Pass, tid: int, start_thread: int = 0, *, accumulate: bool = False
    ) -> None:
        """Runs a pass on the caller's threads, without the GIL.

        `tid` runs from `start_thread` to `start_thread + threads - 1`, and a tid's n-th call
        belongs to execution n. Calls may come together, late, or one after another; when any
        returns, the whole result is there.
        """
        self._engine.execute_thread(
            as_choice("pass_", pass_, PASSES),
            as_int("start_thread", start_thread, bits=31),
            as_int("tid", tid, bits=31),
            accumulate,
        )

    def explain(self) -> str:
        """For each pass: the solver, ISA, blocking and scratch, given what is bound now."""
        lines = []
        for number, pass_ in enumerate(PASSES):
            bound = self._bound(REQUIRED_SLOTS[number])
            bindings: Bindings = [
                (self._ports[slot], bound.get(slot, stand_in(self._geometry, slot)))
                for slot in REQUIRED_SLOTS[number]
            ]
            plan = self._engine.explain(number, bindings, self._engine.packed)
            lines.append(
                f"{pass_}: solver {plan['solver']}, isa {plan['isa']}, config {plan['config']}, "
                f"{plan['tasks']} tasks on {plan['threads']} threads, "
                f"scratch {plan['scratch_bytes']} bytes"
            )
        return "\n".join(lines)
