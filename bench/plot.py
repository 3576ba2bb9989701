"""Plots the totals of compare.py's JSON files: pyconv's speed as a multiple of each peer's."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = {"PyTorch NCHW": "#e69f00", "PyTorch NHWC": "#d55e00", "oneDNN": "#0072b2"}


def draw(axes: Axes, results: dict[str, Any]) -> None:
    totals = {Path(suite["suite"]).stem: suite["totals"]["all"] for suite in results["suites"]}
    peers = [peer for peer in COLOURS if any(peer in ratios for ratios in totals.values())]
    for place, peer in enumerate(peers):
        offset = (place - (len(peers) - 1) / 2) * 0.27
        ratios = {i + offset: each[peer] for i, each in enumerate(totals.values()) if peer in each}
        bars = axes.barh(list(ratios), list(ratios.values()), 0.25, color=COLOURS[peer], label=peer)
        axes.bar_label(bars, fmt="%.2f\N{MULTIPLICATION SIGN}", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(totals)), list(totals))
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("the peer's time over pyconv's, all three passes")
    axes.set_title("{cpu}, {isa}, {threads} threads".format(**results["machine"]), fontsize=10)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", metavar="FILE.json", help="a panel each")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.svg")
    args = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in args.results]
    height = 1.4 + 0.6 * max(len(run["suites"]) for run in runs)
    figure = Figure((2.5 + 4.5 * len(runs), height), layout="constrained")
    for axes, run in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
        draw(axes, run)
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=len(COLOURS), frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(args.output)


if __name__ == "__main__":
    main()
