from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypedDict

from .._core.dtypes import Array, DType
from .._core.geometry import Geometry

MAX_THREADS: int

# Names, by their numbers in pyconv.h.
PASSES: tuple[str, ...]
SLOTS: tuple[str, ...]
NORM_SLOTS: tuple[str, ...]

# By pass: the slots that it cannot do without, those that it may read, and those that it may write.
REQUIRED_SLOTS: tuple[tuple[str, ...], ...]
READ_SLOTS: tuple[tuple[str, ...], ...]
WRITTEN_SLOTS: tuple[tuple[str, ...], ...]

class PlanInfo(TypedDict):
    solver: str
    isa: str
    reason: str | None
    config: str
    scratch_bytes: int
    threads: int
    tasks: int
    cycles: float

class CpuInfo(TypedDict):
    model: str
    family: int
    model_number: int
    l1_bytes: int
    l2_bytes: int

class PackedWeights:
    """The packed copies of one frozen filter, in one layout."""

class Port:
    """A slot, and the array axes that give its strides and its blocks; -1 where there is none."""

    def __init__(
        self, slot: int, axes: Sequence[int], block_axes: Sequence[Sequence[int]]
    ) -> None: ...

_Bindings: TypeAlias = list[tuple[Port, Array | None]]

class Engine:
    """A pyconv_handle. Passes, slots and algorithms go by their numbers in pyconv.h."""

    bound: dict[int, Array | None]
    packed: PackedWeights | None
    def __init__(
        self, geometry: Geometry, threads: int, isa: str, algorithm: int, configs: dict[int, str]
    ) -> None: ...
    def bind(self, bindings: _Bindings, packed: PackedWeights | None) -> None: ...
    def bind_scratch(self, scratch: Array | None) -> None: ...
    def scratch_size(self, pass_: int) -> int: ...
    def execute(self, pass_: int, accumulate: bool) -> None: ...
    def execute_thread(self, pass_: int, start_thread: int, tid: int, accumulate: bool) -> None: ...
    def execute_with(
        self, pass_: int, bindings: _Bindings, packed: PackedWeights | None, accumulate: bool
    ) -> None: ...
    def explain(
        self, pass_: int, bindings: _Bindings, packed: PackedWeights | None
    ) -> PlanInfo: ...
    def list_plans(
        self, pass_: int, bindings: _Bindings, packed: PackedWeights | None
    ) -> list[PlanInfo]: ...

class Launch:
    """A pass on unblocked tensors of which only the addresses change from call to call."""

    def __init__(
        self, engine: Engine, pass_: int, dtype: DType, strides: dict[int, tuple[int, ...]]
    ) -> None:
        """`strides` are by slot, and count elements."""

    def __call__(
        self, *addresses: int, packed: PackedWeights | None = None, accumulate: bool = False
    ) -> None:
        """In the order of `strides`. Only a tensor without elements may have the address 0."""

class Norm:
    """One pass of y = activation((x - mean) / sqrt(variance + eps) * scale + shift + residual).

    Its tensors go by the names in NORM_SLOTS. Those in brackets are optional:

        forward    reads x [residual scale shift]; writes y, which may be exactly the residual
        backward   reads x dy [residual or y] [scale shift]; writes [dx dresidual dscale dshift]

    "measured" statistics are written as mean and variance by the forward pass, and read by the
    backward one. "given" ones are read by both, as constants. With None there are none, and x is
    scaled and shifted as it is. The variance is the biased one.

    Without a residual, the backward pass needs only x, so leave y out: it would be one more tensor
    to read. With one, y can take its place if the activation is ReLU, ReLU6, or leaky ReLU with a
    slope >= 0, and without statistics or a scale it can be passed as x too. Without an activation
    neither is needed, and dresidual is just a copy of dy.
    """

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        *,
        backward: bool = False,
        groups: int = 0,
        statistics: str | None = "measured",
        eps: float = 1e-5,
        activation: int = 0,
        negative_slope: float = 0.01,
        threads: int = 0,
        isa: str | None = None,
    ) -> None:
        """`shape` is (n, c) and up to three spatial sizes. 0 groups is batch norm, and 0 threads
        the default. `activation` is an index into _core.arguments.ACTIVATIONS."""

    def run(self, bindings: list[tuple[Port, Array]]) -> None: ...

class NormLaunch:
    """A Norm on unblocked tensors of which only the addresses change from call to call."""

    def __init__(
        self, norm: Norm, strides: dict[str, tuple[int, ...]], wide: Collection[str] = ()
    ) -> None:
        """`strides` name the tensors that are there, and count elements. Each may have its own.
        Parameters are (c,), as are statistics; with groups those are (n, groups). They are float64
        beside float64 and otherwise float32, as are those of the rest that `wide` names."""

    def __call__(self, *addresses: int) -> None:
        """As for a Launch."""

class BaseCall:
    """The compiled part of _cpu.call.Call, whose attributes and methods it uses."""

    accumulate: bool
    arrays: dict[str, Any]
    bindings: _Bindings  # of two for one slot, the later holds
    results: list[Array]
    copy_back: tuple[tuple[Array, Array], ...]  # a result, and what C writes in its place
    packed: PackedWeights | None
    def __init__(self, pass_: int, arguments: dict[str, Any], model: Array | None = None) -> None:
        """`arguments` are arrays and options, named as the public functions name them; an option
        that is left out has its default. "bias out" and "bias out_dtype" ask the weight gradient
        for db too. A new result lies in memory like `model`, or else like the first array."""

    def check_plan(self) -> None:
        """Raises what `run` would for want of a plan, or for a result that overlaps itself."""

    def run(self) -> list[Array]: ...

def bind_checked(
    engine: Engine,
    needs: tuple[tuple[str, Port, tuple[int, ...], DType, bool], ...],
    checked: Callable[[str, object], Array],
    packed: PackedWeights | None,
    *values: object,
) -> None:
    """Binds a view of each value but `...`. `needs` has each one's slot, port, shape, type, and
    whether it is written. What is not plainly such an array goes through `checked`."""

def options_key(*options: object) -> object:
    """Equal only for the same options under the same PYCONV_ variables. A list is the same as
    its tuple, but 1.0 is not the same as 1."""

def new_array(shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType) -> Array:
    """Dense, with strides in bytes, on memory that is kept for reuse."""

def output_size(geometry: Geometry) -> tuple[int, ...]: ...
def isa_obstacles() -> dict[str, str | None]:
    """Every ISA, best first, with the reason why it cannot be used."""

def choose_isa(isa: str | None, dtype: DType) -> str: ...
def describe_cpu() -> CpuInfo: ...
def usual_threads() -> int: ...
def set_usual_threads(threads: int) -> None: ...
def get_num_threads() -> int: ...
def set_num_threads(threads: int) -> None: ...
def set_flush_subnormals(on: bool) -> None: ...
def release_memory() -> None: ...
def vnni_transpose(
    isa: str, to: Array, source: Array, count: int, rows: int, cols: int
) -> None: ...
def peak_fma(isa: str, dtype: DType, threads: int, rounds: int) -> float:
    """Runs a bare multiply-add loop on each thread, and returns the FLOPs done by all."""

def xla_handler_capsule() -> object: ...
def xla_attribute(
    geometry: Geometry,
    pass_: int,
    tensors: list[tuple[str, DType, int, list[int], tuple[int, int]]],
    threads: int,
    isa: str,
    algorithm: int,
    config: str,
) -> bytes:
    """An xla_call. Each of the two operands and the result has a slot, a type, the offset of its
    first element, strides, and the size and stride of a block on its first axis: in elements."""
