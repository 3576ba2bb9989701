"""oneDNN at its best, as a peer to be timed. onednn.cpp is compiled when first needed."""

import functools
import importlib
import os
import shlex
import subprocess
import sys
import sysconfig
import zlib
from pathlib import Path
from types import ModuleType

import pybind11

from pyconv._core.arguments import Pass
from pyconv._core.dtypes import Array
from pyconv._tune.timing import medians
from pyconv._tune.workload import Workload

SOURCE = Path(__file__).resolve().with_suffix(".cpp")


@functools.cache
def extension(prefix: Path) -> ModuleType:
    """The module for the oneDNN that has its include/ and lib/ under `prefix`."""
    folder = SOURCE.parents[1] / "build" / f"onednn-{zlib.crc32(bytes(prefix)):08x}"
    target = folder / f"_onednn{sysconfig.get_config_var('EXT_SUFFIX')}"
    if not target.exists() or target.stat().st_mtime < SOURCE.stat().st_mtime:
        folder.mkdir(parents=True, exist_ok=True)
        includes = prefix / "include", pybind11.get_include(), sysconfig.get_path("include")
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-O1", "-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden"),
            *(f"-I{include}" for include in includes),
            *(str(SOURCE), str(prefix / "lib" / "libdnnl.so"), f"-Wl,-rpath,{prefix / 'lib'}"),
        ]
        subprocess.run([*command, "-o", target], check=True)
    sys.path.append(str(folder))
    return importlib.import_module("_onednn")


class OneDnnPass:
    """The faster of oneDNN's own layouts and NHWC. NotImplementedError if it has neither."""

    def __init__(self, prefix: Path, workload: Workload, pass_: Pass, budget: float) -> None:
        module, problem = extension(prefix), workload.problem
        self._result = workload.blank(pass_)
        x = self._result if pass_ == "backward_data" else workload.x
        w = self._result if pass_ == "backward_weight" else workload.w
        y = self._result if pass_ == "forward" else workload.dy
        if problem.groups > 1:
            w = w.reshape(problem.groups, -1, *w.shape[1:])
        gaps = [dilation - 1 for dilation in problem.dilation]
        before, after = zip(*problem.padding, strict=True)

        candidates, refusal = [], ""
        for nhwc in (False, True):
            try:
                candidates.append(
                    module.Pass(pass_, x, w, y, problem.stride, gaps, before, after, nhwc)
                )
                candidates[-1].run()
            except module.Error as error:
                refusal = str(error)
        if not candidates:
            raise NotImplementedError(refusal)
        seconds = medians([candidate.run for candidate in candidates], budget)
        self._best = candidates[seconds.index(min(seconds))]
        self.run = self._best.run
        self.implementation: str = self._best.implementation

    def result(self) -> Array:
        self._best.run()
        self._best.fetch()
        return self._result
