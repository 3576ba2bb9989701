"""What `pyconv bench` prints: a line for each layer, and a verdict."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence

from rich.table import Table

from .._core.arguments import PASSES
from .comparison import Comparison, Record, format_ratio
from .output import new_table
from .suite import Row

PEAK, PEER = "of peak", "PyTorch"
_STEADY = 1.15  # the most that the peak's upper decile may be of its lower


def _sizes(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _filter(row: Row) -> str:
    options = {"stride": row.stride, "dilation": row.dilation, "groups": (row.groups,)}
    unusual = [
        f"{name} {_sizes(*(values if len(set(values)) > 1 else values[:1]))}"
        for name, values in options.items()
        if max(values) > 1
    ]
    return ", ".join([f"{row.k} of {_sizes(*row.kernel)}", *unusual])


def _milliseconds(records: Sequence[Record]) -> float:
    return 1e3 * sum(each.row.count * each.seconds for each in records)


def _rate(records: Sequence[Record]) -> str:
    flops = sum(each.row.count * each.row.flops for each in records)
    return f"{flops / _milliseconds(records) / 1e6:.0f}"


def _cell(milliseconds: float, ratio: float | None) -> str:
    return f"{milliseconds:.3f}" + (f" ({ratio:.2f}x)" if ratio else "")


def layer_table(comparison: Comparison) -> Table:
    labels = ["layer", "count", "input", "filters", "type"]
    table = new_table(labels, [*PASSES, "GFLOP/s", PEAK])
    for _, group in itertools.groupby(comparison.records, lambda record: id(record.row)):
        records = list(group)
        row, totals = records[0].row, Comparison("", records).totals()
        table.add_row(
            *(row.name, str(row.count), _sizes(row.n, row.c, *row.input), _filter(row), row.dtype),
            *(_cell(1e3 * each.seconds, totals[each.pass_].get(PEER)) for each in records),
            _rate(records),
            format_ratio(PEAK, totals["all"][PEAK]),
        )
    return table


def legend(comparison: Comparison) -> Iterator[str]:
    brackets = ", and in brackets PyTorch's time over pyconv's" * (PEER in comparison.columns)
    yield f"Each pass shows the milliseconds of one call{brackets}."
    yield "GFLOP/s count the work of a direct convolution, so Winograd can pass the peak."


def _peaks(comparison: Comparison) -> dict[str, list[float]]:
    """The FMA loop's GFLOP/s beside each record, by the loop's type."""
    peaks: dict[str, list[float]] = {}
    for each in comparison.records:
        kind = "float64" if each.row.dtype == "float64" else "float32"
        peaks.setdefault(kind, []).append(each.row.flops / each.times[PEAK].theirs / 1e9)
    return peaks


def verdict(comparison: Comparison) -> Iterator[str]:
    totals, records = comparison.totals(), comparison.records
    how = "by geometric mean" if comparison.geometric else "each layer times its count"
    yield (
        f"All three passes take {_milliseconds(records):.1f} ms, at {_rate(records)} GFLOP/s: "
        f"{format_ratio(PEAK, totals['all'][PEAK])} of the FMA peak ({how})."
    )
    if overall := totals["all"].get(PEER):
        passes = ", ".join(f"{each} {format_ratio(PEER, totals[each][PEER])}" for each in PASSES)
        ranked = comparison.ranked(PEER)
        losses = sum(each.times[PEER].ratio < 1 for each in ranked)
        yield f"pyconv runs at {overall:.2f}x PyTorch's speed: {passes}."
        yield (
            f"It is slower in {losses} of {len(ranked)} timings. The lowest is "
            f"{ranked[0].times[PEER].ratio:.2f}x, {ranked[0].row.name} {ranked[0].pass_}."
        )
    for kind, peaks in _peaks(comparison).items():
        yield f"The FMA peak in {kind} measured {statistics.median(peaks):.0f} GFLOP/s."
        low, *_, high = statistics.quantiles(peaks, n=10, method="inclusive")
        if high > _STEADY * low:
            yield (
                f"Warning: it moved between {low:.0f} and {high:.0f} during the run, so the "
                "machine is busy or throttled. Trust the ratios, and not the times."
            )


def isa_table(runs: Mapping[str, Sequence[Comparison]]) -> Table:
    """The suites' totals, with a column for each ISA."""
    table = new_table(["suite", "figure"], list(runs))
    for alike in zip(*runs.values(), strict=True):
        figures = {
            "ms": [f"{_milliseconds(each.records):.1f}" for each in alike],
            "GFLOP/s": [_rate(each.records) for each in alike],
        } | {
            column: [format_ratio(column, each.totals()["all"][column]) for each in alike]
            for column in alike[0].columns
        }
        for name, cells in figures.items():
            table.add_row(alike[0].suite, name, *cells)
    return table
