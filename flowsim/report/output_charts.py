"""Which charts show an output best, by its shape and the sweep's."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, cast

from flowsim.outputs.registry import KINDS
from flowsim.records.results import Entry, Output, PointResult, Verdict
from flowsim.records.text import format_value, shorten
from flowsim.report.cells import largest
from flowsim.report.charts import Axis, Bars, Chart, Curves, HeatMap, Series

MOST_CURVES = 8
_MOST_BARS = 32
_MOST_SINGLE_POINTS = 4
_MOST_CELLS = 1_000_000
_GAP = (math.nan,) * 3


@dataclass(frozen=True)
class _Sample:
    """One step of an output at one point, with what `expect` asked of it."""

    output: Output
    expected: Any = None
    shots: int = 0
    """Of counts, whose errors are binomial."""

    def numbers(self) -> dict[Any, tuple[float, float, float]]:
        """For each key: the value, its errors together, and the expected value."""
        targets = self._targets()
        everywhere = self.expected if isinstance(self.expected, int | float) else math.nan
        return {
            entry.key: (_height(entry), self._error(entry) or math.nan, targets.get(entry.key, everywhere))
            for entry in self.output.entries()
        }

    def _error(self, entry: Entry) -> float:
        scatter = math.sqrt(entry.value * (1 - entry.value / self.shots)) if self.shots else entry.stderr
        return (scatter or 0.0) + (entry.error or 0.0)

    def _targets(self) -> dict[Any, float]:
        try:
            return {entry.key: _height(entry) for entry in Output(self.expected).entries()}
        except (TypeError, ValueError):
            return {}


def output_charts(
    name: str, quantity: str, points: Sequence[PointResult], verdicts: Sequence[Verdict]
) -> list[Chart]:
    """`quantity` labels the axis of its values."""
    points = [point for point in points if name in point.outputs and not point.outputs[name].files()]
    judged = {verdict.point: verdict for verdict in verdicts if verdict.output == name}
    limits = {(verdict.minimum, verdict.maximum) for verdict in judged.values()}
    bounds = [bound for bound in limits.pop() if bound is not None] if len(limits) == 1 else []
    samples = [_samples(point.outputs[name], judged.get(point.index)) for point in points]
    if not points or not all(samples):
        return []
    if matrices := [point for point in points if point.outputs[name].is_matrix()]:
        return list(_matrix_charts(name, quantity, matrices))
    if any(point.outputs[name].at is not None for point in points):
        return list(_time_charts(name, quantity, points, samples, bounds))
    return list(_sweep_charts(name, quantity, points, [steps[0] for steps in samples], bounds))


def time_axis(output: Output) -> Axis:
    if output.times:
        return Axis("time", output.times)
    return Axis(f"pass of the snapshot “{output.at}”", range(len(output.steps())))


def sweep_axis(points: Sequence[PointResult]) -> Axis:
    """The first setting that tells all the points apart, or else their numbers."""
    for name in _varying(points):
        axis = _axis(name, [point.settings.get(name) for point in points])
        if len(set(axis.values)) == len(points):
            return axis
    return Axis("point", [point.index for point in points])


def series_labels(points: Sequence[PointResult]) -> list[str]:
    names = _varying(points) if points[1:] else [name for point in points for name in point.settings]
    return [
        shorten(", ".join(f"{name} = {format_value(point.settings.get(name), 4)}" for name in names))
        for point in points
    ]


def spread(count: int, most: int) -> list[int]:
    """Up to `most` positions, from the first to the last.

    >>> spread(10, 4), spread(2, 4)
    ([0, 3, 6, 9], [0, 1])
    """
    return sorted({round(step * (count - 1) / (most - 1)) for step in range(most)}) if count else []


def _samples(output: Output, verdict: Verdict | None) -> list[_Sample]:
    steps, expected = output.steps(), verdict.expected if verdict else None
    is_for_each = output.at is not None and isinstance(expected, list) and len(expected) == len(steps)
    return [
        _Sample(step, own, sum(step.value.values()) if output.is_counts() else 0)
        for step, own in zip(
            steps, cast(list[Any], expected) if is_for_each else repeat(expected), strict=False
        )
    ]


def _matrix_charts(name: str, quantity: str, points: Sequence[PointResult]) -> Iterator[Chart]:
    """Over time: its first, middle and last pass, and how its middle row changes."""
    for position in spread(len(points), _MOST_SINGLE_POINTS if len(points) <= _MOST_SINGLE_POINTS else 2):
        output, title = points[position].outputs[name], _title(name, points, position)
        steps = output.steps()
        side = len(steps[0].value)
        axis = _positions(output, range(side))

        def heights(step: Output, side: int = side) -> list[list[float]]:
            flat = list(map(_height, step.entries()))
            return [flat[start : start + side] for start in range(0, len(flat), side)]

        for turn in spread(len(steps), 3):
            when = "" if output.at is None else f", {_moment(output, turn)}"
            yield HeatMap(title + when, axis, axis, quantity, heights(steps[turn]))
        if output.at is not None and steps[1:]:
            rows = list(zip(*(heights(step)[side // 2] for step in steps), strict=True))
            yield HeatMap(
                f"{title}, row {output.label_of(side // 2)}", time_axis(output), axis, quantity, rows
            )


def _moment(output: Output, turn: int) -> str:
    return f"at time {output.times[turn]:.6g}" if output.times else f"at pass {turn}"


def _positions(output: Output, keys: Iterable[int]) -> Axis:
    """Along a list, or a side of a matrix."""
    name = KINDS[output.kind].axis if output.kind in KINDS else "item"
    values: Any = [output.label_of(key) for key in keys]
    return Axis(name if output.labels else "qubit", values)


def _sweep_charts(
    name: str, quantity: str, points: Sequence[PointResult], samples: list[_Sample], bounds: list[float]
) -> Iterator[Chart]:
    is_scalar = all(_is_scalar(sample) for sample in samples)
    if len(points) > 1:
        grid = list(_grid_charts(name, quantity, points, samples)) if is_scalar else []
        yield from grid or [_along(name, quantity, sweep_axis(points), samples, bounds)]
    if not is_scalar:
        for position in spread(len(points), _MOST_SINGLE_POINTS if len(points) <= _MOST_SINGLE_POINTS else 2):
            yield _bars(_title(name, points, position), quantity, samples[position])


def _time_charts(
    name: str, quantity: str, points: Sequence[PointResult], samples: list[list[_Sample]], bounds: list[float]
) -> Iterator[Chart]:
    axes = [time_axis(point.outputs[name]) for point in points]
    if not all(_is_scalar(sample) for steps in samples for sample in steps):
        for position in spread(len(points), _MOST_SINGLE_POINTS):
            title, first = _title(name, points, position), samples[position][0].output
            chart = _along(title, quantity, axes[position], samples[position], bounds)
            yield chart
            if isinstance(chart, Curves) and _is_profile(first) and samples[position][1:]:
                rows = [one.values for one in chart.series]
                yield HeatMap(
                    title, axes[position], _positions(first, range(len(first.value))), quantity, rows
                )
        return
    if len({axis.label for axis in axes}) > 1:
        axes = [time_axis(replace(point.outputs[name], times=None)) for point in points]
    labels, chosen = series_labels(points), spread(len(points), MOST_CURVES)

    def curves(positions: Sequence[int]) -> tuple[Axis, list[Series]]:
        """On one axis, with a gap wherever a point has no value."""
        time = Axis(axes[0].label, _distinct([one for place in positions for one in axes[place].values]))
        found = (dict(zip(axes[place].values, samples[place], strict=True)) for place in positions)
        rows = ([own[one].numbers()[None] if one in own else _GAP for one in time.values] for own in found)
        return time, [_series(labels[place], row) for place, row in zip(positions, rows, strict=True)]

    time, series = curves(chosen)
    yield Curves(
        name + f": {len(chosen)} of {len(points):,} points" * (len(points) > len(chosen)),
        time,
        quantity,
        series,
        bounds,
    )
    if len(points) > len(chosen) and len({tuple(axis.values) for axis in axes}) == 1:
        yield HeatMap(
            name, time, sweep_axis(points), quantity, [one.values for one in curves(range(len(points)))[1]]
        )


def _along(title: str, quantity: str, axis: Axis, samples: list[_Sample], bounds: list[float]) -> Chart:
    """One sample for each place on the axis: a curve for each key, or a heat map for a long list."""
    first = samples[0].output
    numbers = [sample.numbers() for sample in samples]
    weights: Counter[Any] = Counter()
    for found in numbers:
        weights.update({key: abs(value) for key, (value, _, _) in found.items()})
    if all(isinstance(sample.output.value, list) for sample in samples) and len(weights) > MOST_CURVES:
        rows = [[found.get(key, (math.nan,))[0] for found in numbers] for key in sorted(weights)]
        return HeatMap(title, axis, _positions(first, sorted(weights)), quantity, rows)
    keys = sorted((key for key, _ in weights.most_common(MOST_CURVES)), key=str)
    absent = (0.0 if isinstance(first.value, dict) else math.nan, math.nan, math.nan)
    curves = [_series(_key_label(key, first), [found.get(key, absent) for found in numbers]) for key in keys]
    title += f": the {len(keys)} largest of {len(weights):,}" * (len(weights) > len(keys))
    return Curves(title, axis, quantity, curves, bounds)


def _grid_charts(
    name: str, quantity: str, points: Sequence[PointResult], samples: list[_Sample]
) -> Iterator[Chart]:
    """Nothing, unless two settings vary and the points fill most of their grid."""
    names = _varying(points)
    if len(names) != 2:
        return
    places = [_axis(setting, [point.settings.get(setting) for point in points]).values for setting in names]
    axes = [Axis(setting, _distinct(values)) for setting, values in zip(names, places, strict=True)]
    cells = dict(zip(zip(*places, strict=True), (sample.numbers()[None] for sample in samples), strict=True))
    if len(axes[0].values) < len(axes[1].values):
        axes.reverse()
        cells = {(second, first): numbers for (first, second), numbers in cells.items()}
    x, y = axes
    if len(x.values) * len(y.values) > min(1.5 * len(cells), _MOST_CELLS):
        return
    rows = [
        _series(
            f"{y.label} = {format_value(row, 4)}", [cells.get((column, row), _GAP) for column in x.values]
        )
        for row in y.values
    ]
    yield HeatMap(name, x, y, quantity, [row.values for row in rows])
    shown = rows if len(rows) <= MOST_CURVES else [rows[position] for position in spread(len(rows), 6)[1:-1]]
    yield Curves(f"{name}, along {x.label}", x, quantity, shown)


def _bars(title: str, quantity: str, sample: _Sample) -> Bars:
    output = sample.output
    axis = _positions(output, range(len(output.value)))
    if isinstance(output.value, dict):
        shown = {entry.key: output.value[entry.key] for entry in largest(output, _MOST_BARS)}
        sample = replace(sample, output=replace(output, value=shown))
        axis = Axis("bitstring", [_key_label(key, output) for key in shown])
        title += f": the {len(shown)} largest of {len(output.value):,}" * (len(output.value) > len(shown))
    return Bars(title, axis, quantity, [_series("", list(sample.numbers().values()))])


def _series(label: str, numbers: Sequence[Sequence[float]]) -> Series:
    values, errors, expected = ([row[column] for row in numbers] for column in range(3))
    return Series(label, values, _unless_empty(errors), _unless_empty(expected))


def _unless_empty(values: list[float]) -> list[float] | None:
    return None if all(map(math.isnan, values)) else values


def _height(entry: Entry) -> float:
    return abs(entry.value) if isinstance(entry.value, complex) else float(entry.value)


def _is_scalar(sample: _Sample) -> bool:
    return isinstance(sample.output.value, int | float)


def _key_label(key: Any, output: Output) -> str:
    if not isinstance(key, int):
        return str(key or "")
    axis = _positions(output, [key])
    return axis.values[0] if isinstance(axis.values[0], str) else f"{axis.label} {axis.values[0]}"


def _is_profile(output: Output) -> bool:
    """Whether it is a list along the qubits or the cuts."""
    return isinstance(output.value, list) and len(output.value) > 2 and isinstance(output.label_of(0), int)


def _title(name: str, points: Sequence[PointResult], position: int) -> str:
    return name if len(points) == 1 else f"{name} at {shorten(points[position].label(), 61)}"


def _varying(points: Sequence[PointResult]) -> list[str]:
    """Without the keys whose values follow from earlier ones', as in a table of coefficients."""
    names, seen = [], [()] * len(points)
    for name in dict.fromkeys(name for point in points for name in point.settings):
        finer: list[Any] = [
            (*own, repr(point.settings.get(name))) for own, point in zip(seen, points, strict=True)
        ]
        if len(set(finer)) > len(set(seen)):
            names.append(name)
            seen = finer
    return names


def _axis(label: str, values: list[Any]) -> Axis:
    is_numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    return Axis(label, values if is_numeric else [format_value(value) for value in values])


def _distinct(values: Sequence[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    return distinct if isinstance(distinct[0], str) else sorted(distinct)
