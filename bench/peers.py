"""The peers, each with the way of calling pyconv that is fair to it."""

import dataclasses
import functools
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from harness import both_orders, load_jax, restart_with, versus

from pyconv._cli.comparison import Measured, Times
from pyconv._cli.suite import Row
from pyconv._core.arguments import PASSES, Pass
from pyconv._core.dtypes import Array
from pyconv._core.text import printable
from pyconv._tune.reference import TOLERANCE, relative_error
from pyconv._tune.timing import best_calls, copy_bandwidth, fma_loop
from pyconv._tune.workload import Workload

PEERS = ("torch-nhwc", "torch-nchw", "onednn", "limit", "jax")

# Peers do not make pyconv's promise of accuracy. This only shows that both do the same job.
AGREEMENT = 10


def check_one_thread_pool() -> None:
    """Two OpenMP runtimes would spin against each other, and spoil both sides' times."""
    loaded = set(re.findall(r"\S*/lib[gi]?omp5?[-.]\S*", Path("/proc/self/maps").read_text()))
    if len(loaded) > 1:
        raise OSError(f"more than one OpenMP runtime is loaded: {', '.join(sorted(loaded))}")


class Peers:
    """Loads the chosen peers. A result that differs from ours is reported, and counted."""

    def __init__(self, args: Namespace, names: Sequence[str]) -> None:
        self.args, self.names, self.disagreements = args, names, 0
        if unknown := [name for name in names if name not in PEERS]:
            raise ValueError(f"{unknown[0]!r} is no peer; they are {', '.join(PEERS)}")
        if "onednn" in self.names:
            args.facts["oneDNN"] = self._load_onednn()
        if any(name.startswith("torch") for name in self.names):
            import torch

            args.facts["PyTorch"] = torch.__version__
        if "jax" in self.names:
            args.facts["JAX"] = load_jax(args)
        if "limit" in self.names:
            self.bandwidth = copy_bandwidth(args.how["threads"])
            args.facts["copy GB/s"] = round(self.bandwidth / 1e9, 1)
        check_one_thread_pool()

    def _load_onednn(self) -> str:
        if not self.args.onednn or not (self.args.onednn / "lib" / "libdnnl.so").exists():
            raise ValueError("--onednn or ONEDNN_PREFIX must name a folder with lib/libdnnl.so")
        self.prefix = self.args.onednn.resolve()
        # A oneDNN that brings its own C++ runtime needs that one, and NumPy has loaded another.
        if (runtime := self.prefix / "lib" / "libstdc++.so.6").exists():
            restart_with({"LD_PRELOAD": str(runtime)})
        import onednn

        return str(onednn.extension(self.prefix).version)

    def _check(self, what: str, row: Row, pass_: Pass, ours: Array, theirs: Array) -> None:
        error = relative_error(ours, theirs)
        if error > AGREEMENT * TOLERANCE[ours.dtype]:
            self.disagreements += 1
            print(
                f"{printable(row.name)} {pass_}: {what} differs from us by {error:.1e}",
                file=sys.stderr,
            )

    def pytorch(self, row: Row, workload: Workload, pass_: Pass) -> dict[str, Times]:
        """Functions on both sides: each allocates its result and packs its weights."""
        from pyconv._cli.pytorch import PyTorchPass

        column = "PyTorch NHWC" if workload.channels_last else "PyTorch NCHW"
        ours = workload.function(pass_, **self.args.how)
        theirs = PyTorchPass(workload, pass_, self.args.how["threads"])
        self._check(column, row, pass_, ours(), theirs.result())
        return {column: versus(ours, theirs.run, self.args.budget)}

    def onednn(self, row: Row, workload: Workload, pass_: Pass) -> dict[str, Times]:
        """A handle against a primitive: both have their buffers, and their weights packed."""
        from onednn import OneDnnPass

        try:
            theirs = OneDnnPass(self.prefix, workload, pass_, self.args.budget / 2)
        except NotImplementedError:
            print(f"{printable(row.name)} {pass_}: oneDNN has no implementation", file=sys.stderr)
            return {}
        ours = workload.handle(pass_, **self.args.how)
        self._check("oneDNN", row, pass_, ours(), theirs.result())
        times = versus(ours, theirs.run, self.args.budget)
        columns = {"oneDNN": dataclasses.replace(times, note=theirs.implementation)}
        if self.args.best_call:
            columns["by best call"] = Times(*best_calls([ours, theirs.run]))
        return columns

    def jax(self, row: Row, workload: Workload, pass_: Pass) -> dict[str, Times]:
        """pyconv.jax against jax.lax: each is a compiled program, which XLA runs."""
        from jax import lax
        from jax_pass import JaxPass

        from pyconv.jax import conv_general_dilated

        ours = JaxPass(conv_general_dilated, workload, pass_)
        theirs = JaxPass(lax.conv_general_dilated, workload, pass_)
        self._check("JAX", row, pass_, ours.result(), theirs.result())
        return {"JAX": versus(ours.run, theirs.run, self.args.budget)}

    def limit(self, row: Row, workload: Workload, pass_: Pass) -> dict[str, Times]:
        """The peak is taken between the handle's own calls, since clock rates drift."""
        how = self.args.how
        peak = fma_loop(how["isa"], workload.problem.dtype, how["threads"])
        times = versus(workload.handle(pass_, **how), peak, self.args.budget / 2)
        at_peak = times.theirs * row.flops / peak()
        return {
            "of peak": Times(times.ours, at_peak),
            "of limit": Times(times.ours, max(at_peak, row.bytes / self.bandwidth)),
        }

    def measure(self, row: Row) -> Measured:
        last, first = both_orders(row).values()
        columns = {
            "torch-nhwc": functools.partial(self.pytorch, row, last),
            "torch-nchw": functools.partial(self.pytorch, row, first),
            "onednn": functools.partial(self.onednn, row, last),
            "jax": functools.partial(self.jax, row, last),
            "limit": functools.partial(self.limit, row, last),
        }
        for pass_ in PASSES:
            yield pass_, dict(cell for name in self.names for cell in columns[name](pass_).items())
