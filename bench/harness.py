"""What the scripts here share: options, the environment, timing two calls, and the report."""

import functools
import json
import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from pyconv._cli import options
from pyconv._cli.comparison import Comparison, Measured, Times, conditions, heading
from pyconv._cli.output import exit_status, show
from pyconv._cli.suite import Row
from pyconv._cpu.machine import isa_name, thread_count
from pyconv._tune.timing import Timed, medians
from pyconv._tune.workload import Workload

# What keeps oneDNN, ATen and MKL to the instructions that each of our ISAs may use.
CAP_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")
CAPS = {
    "amx": ("AVX512_CORE_AMX", "avx512", "AVX512_E4"),
    "avx512_bf16": ("AVX512_CORE_BF16", "avx512", "AVX512_E3"),
    "avx512": ("AVX512_CORE", "avx512", "AVX512"),
    "avx2": ("AVX2", "avx2", "AVX2"),
    "neon": ("ALL", "default", ""),
    "generic": ("SSE41", "default", "SSE4_2"),
}


def new_parser(
    description: str | None, *suites: str, budget: float = 0.1, algorithm: str = "auto"
) -> ArgumentParser:
    """A script that names default suites also gets the options that choose rows."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    if suites:
        options.add_rows(parser, *suites)
    options.add_machine(parser, "for pyconv, and as a cap on its peers")
    options.add_algorithm(parser, algorithm)
    options.add_budget(parser, budget, "comparison")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def restart_with(variables: Mapping[str, str]) -> None:
    """For settings that libraries read once, as they load."""
    if any(os.environ.get(name) != value for name, value in variables.items()):
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **variables})


def run(parser: ArgumentParser, script: Callable[[Namespace], int]) -> NoReturn:
    """Runs a script on default plans, whatever the user has tuned.

    `args.how` has the options for pyconv's calls, and `args.facts` what the report opens with.
    """
    args = parser.parse_args()

    def start() -> int:
        isa, threads = isa_name(args.isa), thread_count(args.threads)
        caps = dict(zip(CAP_VARIABLES, CAPS[isa], strict=True)) if args.isa else {}
        untuned = str(Path(__file__).with_name("no-tuning-file"))
        restart_with({"OMP_NUM_THREADS": str(threads), "PYCONV_TUNING_FILE": untuned, **caps})
        args.how = {"isa": isa, "threads": threads, "algorithm": args.algorithm}
        args.facts = conditions(args, isa, threads)
        return script(args)

    sys.exit(exit_status(parser.prog, start))


def load_jax(args: Namespace) -> str:
    """Gives its version. pyconv.jax has no options, so both sides are set up by the environment."""
    if args.isa or args.algorithm != "auto":
        raise ValueError("a comparison with JAX takes neither --isa nor --algorithm")
    restart_with({"PJRT_NPROC": str(args.how["threads"]), "JAX_PLATFORMS": "cpu"})
    import jax

    jax.config.update("jax_enable_x64", vars(args).get("dtype") == "float64")
    return jax.__version__


def both_orders(row: Row) -> dict[str, Workload]:
    first = Workload.random(row.problem)
    return {"NHWC": first.to_channels_last(), "NCHW": first}


def versus(ours: Timed, theirs: Timed, budget: float) -> Times:
    our_seconds, their_seconds = medians([ours, theirs], budget, warm_up=True)
    return Times(our_seconds, their_seconds)


def save(args: Namespace, comparisons: Sequence[Comparison]) -> None:
    if args.json:
        suites: list[Any] = [comparison.as_json() for comparison in comparisons]
        args.json.write_text(json.dumps({"machine": args.facts, "suites": suites}, indent=1))


def report(args: Namespace, comparison: Comparison) -> Comparison:
    title = f"{comparison.suite}: {heading(args.facts)}"
    show("", title, comparison.table(), *comparison.worst())
    return comparison


def compare_suites(args: Namespace, measure: Callable[[Row], Measured]) -> None:
    suites = options.chosen_suites(args).items()
    save(args, [report(args, Comparison.measured(*suite, measure)) for suite in suites])


def run_on_suites(
    parser: ArgumentParser, measure: Callable[[Namespace, Row], Measured]
) -> NoReturn:
    def script(args: Namespace) -> int:
        compare_suites(args, functools.partial(measure, args))
        return 0

    run(parser, script)
