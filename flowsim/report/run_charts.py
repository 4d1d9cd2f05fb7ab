"""Charts of how a run went: the refining, the bonds, the memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from flowsim.archive.reader import Archive
from flowsim.records.results import PointResult
from flowsim.records.text import MIB
from flowsim.report.cells import rung_size
from flowsim.report.charts import Axis, Bars, Chart, Curves, Series
from flowsim.report.output_charts import MOST_CURVES, series_labels, spread, sweep_axis

_MOST_POINTS, _MOST_LADDERS = 2000, 4


def run_charts(archive: Archive) -> list[Chart]:
    points = bare_points(archive)
    return [*_ladders(archive), *_bonds(points), *_memory(points)]


def bare_points(archive: Archive) -> list[PointResult]:
    """Evenly spaced ones, without their outputs."""
    stride = -(-len(archive.points) // _MOST_POINTS) or 1
    return [
        replace(point, outputs={})
        for point in islice(archive.points, 0, None, stride)
        if point.status == "ok"
    ]


def _ladders(archive: Archive) -> Iterator[Chart]:
    """Of the first outputs that were refined."""
    ladders = (
        (f"{name} at {point.label()}" if point.settings else name, output.ladder)
        for point in archive.points
        for name, output in point.outputs.items()
        if output.ladder and output.tolerance
    )
    for name, ladder in islice(ladders, _MOST_LADDERS):
        rungs = sorted(
            ladder, key=lambda one: (one.method, one.max_bond or one.max_terms or 0, one.trajectories or 0)
        )
        values = Series("", [one.value for one in rungs], [one.error or 0.0 for one in rungs])
        axis = Axis("run", [f"{one.method}, {rung_size(one)}" for one in rungs])
        yield Curves(f"How {name} was refined", axis, "value and error", [values])


def _bonds(points: Sequence[PointResult]) -> Iterator[Chart]:
    losses = {point.index: point.truncation for point in points if point.truncation}
    points = [point for point in points if point.index in losses]
    profiles = [list(losses[point.index].bonds or ()) for point in some_points(points)]
    if any(profiles):
        chart = ragged_curves(
            "Bond dimensions of the final state", "bond", "dimension", some_points(points), profiles
        )
        yield replace(chart, from_zero=True)
    if len(points) > 1:
        axis = sweep_axis(points)
        reached = Series("", [loss.max_bond for loss in losses.values()])
        estimate = Series("estimate", [loss.fidelity_estimate for loss in losses.values()])
        bound = Series("lower bound", [loss.fidelity_bound for loss in losses.values()])
        yield Curves("Fidelity after truncation", axis, "fidelity", [estimate, bound])
        if axis.label != "mps.max_bond":
            yield Curves("The largest bond reached", axis, "dimension", [reached], from_zero=True)


def _memory(points: Sequence[PointResult]) -> Iterator[Chart]:
    title = "Memory: planned against measured"
    spaces = list(dict.fromkeys(space for point in points for space in point.memory))
    if len(points) == 1 and spaces:
        uses = points[0].memory.values()
        planned = Series("planned", [use.planned / MIB for use in uses])
        measured = Series("measured peak", [use.peak / MIB for use in uses])
        yield Bars(title, Axis("", spaces), "MiB", [planned, measured])
    elif spaces:
        series = []
        for space in spaces:
            found = [point.memory.get(space) for point in points]
            series += [
                Series(f"{space}, planned", [use.planned / MIB if use else math.nan for use in found]),
                Series(f"{space}, measured peak", [use.peak / MIB if use else math.nan for use in found]),
            ]
        yield Curves(title, sweep_axis(points), "MiB", series, from_zero=True)


def some_points(points: list[PointResult]) -> list[PointResult]:
    return [points[position] for position in spread(len(points), MOST_CURVES)]


def ragged_curves(
    title: str, x_label: str, y_label: str, points: list[PointResult], curves: Sequence[Sequence[float]]
) -> Curves:
    """A curve for each point, each of its own length."""
    length = max(map(len, curves))
    series = [
        Series(label, [*curve, *[math.nan] * (length - len(curve))])
        for label, curve in zip(series_labels(points), curves, strict=True)
    ]
    return Curves(title, Axis(x_label, range(1, length + 1)), y_label, series)
