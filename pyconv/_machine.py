"""ISAs and threads."""

from . import _pyconv
from ._arguments import as_int, as_text


def available_isas() -> list[str]:
    """The instruction sets that can be used here, best first."""
    _pyconv.choose_isa(None)  # refuses a misspelled PYCONV_MAX_ISA
    return [name for name, obstacle in _pyconv.isa_obstacles().items() if obstacle is None]


def get_num_threads() -> int:
    """The default thread count.

    Until `set_num_threads` is called, it follows the CPU affinity, the cgroup quota,
    OMP_NUM_THREADS and threadpoolctl.
    """
    return _pyconv.get_num_threads()


def set_num_threads(n: int | None) -> None:
    """Sets the default thread count for the whole process. None restores the automatic one."""
    _pyconv.set_num_threads(0 if n is None else thread_count(n))


def thread_count(threads: object) -> int:
    if threads is None:
        return get_num_threads()
    count = as_int("threads", threads)
    if not 1 <= count <= _pyconv.MAX_THREADS:
        raise ValueError(f"threads must be from 1 to {_pyconv.MAX_THREADS}, got {count}")
    return count


def isa_name(isa: object) -> str:
    return _pyconv.choose_isa(None if isa is None else as_text("isa", isa))
