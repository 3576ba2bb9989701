"""Plots the totals of compare.py's JSON files: pyconv's speed as a multiple of each peer's."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyconv._core.text import printable

COLOURS = {"PyTorch NCHW": "#e69f00", "PyTorch NHWC": "#d55e00", "oneDNN": "#0072b2"}


def draw(axes: Axes, results: dict[str, Any]) -> None:
    names = [printable(Path(suite["suite"]).stem) for suite in results["suites"]]
    totals = [suite["totals"]["all"] for suite in results["suites"]]
    peers = [peer for peer in COLOURS if any(peer in ratios for ratios in totals)]
    for place, peer in enumerate(peers):
        offset = (place - (len(peers) - 1) / 2) * 0.27
        ratios = {i + offset: each[peer] for i, each in enumerate(totals) if peer in each}
        bars = axes.barh(list(ratios), list(ratios.values()), 0.25, color=COLOURS[peer], label=peer)
        axes.bar_label(bars, fmt="%.2f\N{MULTIPLICATION SIGN}", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(totals)), names)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("the peer's time over pyconv's, all three passes")
    title = "{cpu}, {isa}, {threads} threads".format(**results["machine"])
    axes.set_title(printable(title), fontsize=10)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", metavar="FILE.json", help="a panel each")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.svg")
    args = parser.parse_args()
    # Suites are named by users' files, so no label is a formula.
    rcParams.update({"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False})
    runs = [json.loads(path.read_text()) for path in args.results]
    height = 1.4 + 0.6 * max(len(run["suites"]) for run in runs)
    figure = Figure((2.5 + 4.5 * len(runs), height), layout="constrained")
    for axes, run in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
        draw(axes, run)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(args.output)


if __name__ == "__main__":
    main()
