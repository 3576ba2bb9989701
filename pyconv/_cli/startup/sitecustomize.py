"""What every Python process under `pyconv run` imports as it starts, this folder being on its path.

It imports neither PyTorch nor pyconv until the program imports PyTorch: the program may set
their environment variables first, and many processes never need them.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


def _enable() -> None:
    if importlib.util.find_spec("pyconv") is None:
        print(f"pyconv run: {sys.executable} has no pyconv, so PyTorch runs alone", file=sys.stderr)
    # A program that imports pyconv.torch first is now in the middle of that.
    elif "pyconv.torch" not in sys.modules:
        importlib.import_module("pyconv.torch")


class _AfterTorch:
    """Finds PyTorch as the other finders would, with a loader that also starts pyconv."""

    def find_spec(self, name: str, *arguments: object) -> ModuleSpec | None:
        if name != "torch":
            return None
        specs = (each.find_spec(name, None) for each in sys.meta_path if each is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_enable(module: ModuleType) -> None:
                load(module)
                _enable()

            spec.loader.exec_module = load_and_enable  # type: ignore[method-assign]
        return spec


def _run_hidden_namesake() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    spec = PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
    _run_hidden_namesake()
