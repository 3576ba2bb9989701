"""Lets threadpoolctl limit pyconv in a process without OpenMP, whichever is imported first.

pyconv does not import it, since that import sets an environment variable.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .. import _native

NAME = "threadpoolctl"


def register_with(threadpoolctl: ModuleType) -> None:
    if not hasattr(threadpoolctl, "register"):  # before 3.2, it takes no other libraries
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc, name-defined]
        user_api = "openmp"  # limits on OpenMP hold whichever pool a pass runs on
        internal_api = "pyconv"
        filename_prefixes = ("extension.",)
        check_symbols = ("pyconv_get_num_threads",)

        def get_num_threads(self) -> int:
            return _native.usual_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _native.set_usual_threads(max(1, min(num_threads, _native.MAX_THREADS)))

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


class RegisteringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        register_with(module)


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == NAME else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = RegisteringLoader(name, spec.loader.path)
        return spec


if NAME in sys.modules:
    register_with(sys.modules[NAME])
else:
    sys.meta_path.insert(0, Finder)
