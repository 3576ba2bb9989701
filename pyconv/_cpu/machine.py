"""Settings of the whole process: ISAs, threads, subnormals and memory."""

from collections.abc import Callable

from .. import _native
from .._core.arguments import as_bool, as_int, as_text
from .._core.dtypes import FLOAT32, DType

ON_RELEASE: list[Callable[[], None]] = []  # for the layers above that keep memory


def available_isas() -> list[str]:
    """The instruction sets that can be used here, best first."""
    isa_name(None)  # refuses a misspelled PYCONV_MAX_ISA
    return [name for name, obstacle in _native.isa_obstacles().items() if obstacle is None]


def get_num_threads() -> int:
    """The default thread count.

    Until `set_num_threads` is called, it follows the CPU affinity, the cgroup quota,
    OMP_NUM_THREADS and threadpoolctl.
    """
    return _native.get_num_threads()


def set_num_threads(n: int | None) -> None:
    """Sets the default thread count for the whole process. None restores the automatic one."""
    _native.set_num_threads(0 if n is None else thread_count(n))


def set_flush_subnormals(on: bool) -> None:
    """Whether subnormal numbers count as zero, inside pyconv's calls only. Off at first.

    Intel cores multiply subnormals, such as weights that have decayed to 1e-40, far more slowly.
    """
    _native.set_flush_subnormals(as_bool("on", on))


def release_memory() -> None:
    """Gives back what pyconv keeps for reuse: up to 192 MiB of scratch and freed results, and the
    intermediates of compiled PyTorch models."""
    _native.release_memory()
    for release in ON_RELEASE:
        release()


def thread_count(threads: object) -> int:
    if threads is None:
        return get_num_threads()
    count = as_int("threads", threads)
    if not 1 <= count <= _native.MAX_THREADS:
        raise ValueError(f"threads must be from 1 to {_native.MAX_THREADS}, got {count}")
    return count


def isa_name(isa: object, dtype: DType = FLOAT32) -> str:
    """For bfloat16, this asks the system for AMX, and passes over it if that is refused."""
    return _native.choose_isa(None if isa is None else as_text("isa", isa), dtype)
