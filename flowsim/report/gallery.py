"""The charts of an archive's results, for the page and for separate figures alike."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from flowsim.archive.reader import Archive
from flowsim.records.results import PointResult, Seconds
from flowsim.report.captions import error_notes, output_notes, quantity
from flowsim.report.charts import Chart, HeatMap
from flowsim.report.output_charts import output_charts
from flowsim.report.search_charts import search_charts
from flowsim.report.summary_charts import summary_charts

MOST_CHARTED_OUTPUTS = 24
_MOST_CHARTED_NUMBERS = 1 << 17
_NOT_CHARTED: dict[str, Any] = {"memory": {}, "seconds": Seconds(), "truncation": None, "optimum": None}


def result_charts(archive: Archive) -> Iterator[Chart]:
    """Made one output at a time, so that only that output's numbers are held."""
    for name in islice(archive.summaries, MOST_CHARTED_OUTPUTS):
        yield from summary_charts(archive, name)
    names = dict.fromkeys(name for point in archive.points for name in point.outputs)
    for name in islice(names, MOST_CHARTED_OUTPUTS):
        points, stride = _charted_points(archive, name)
        notes, thinned = output_notes(archive, name, points), [f"one point in {stride}"] * (stride > 1)
        outputs = [point.outputs[name] for point in points]
        errors = {has_bars: tuple(error_notes(outputs, has_bars)) for has_bars in (False, True)}
        for chart in output_charts(name, quantity(archive, name), points, archive.checks):
            yield replace(chart, notes=(*notes, *errors[not isinstance(chart, HeatMap)], *thinned))
    yield from search_charts(archive)


def _charted_points(archive: Archive, name: str) -> tuple[list[PointResult], int]:
    """Of an output with very many numbers, only evenly spaced points. Also gives their spacing."""
    stride, weight, kept = 1, 0, list[tuple[int, PointResult]]()
    for position, point in enumerate(point for point in archive.points if name in point.outputs):
        if position % stride == 0:
            steps = point.outputs[name].steps()
            size = sum(len(step.value) if isinstance(step.value, dict | list) else 1 for step in steps)
            kept.append((size, replace(point, outputs={name: point.outputs[name]}, **_NOT_CHARTED)))
            weight += size
        while weight > _MOST_CHARTED_NUMBERS and len(kept) > 2:
            stride, kept = 2 * stride, kept[::2]
            weight = sum(size for size, _ in kept)
    return [point for _, point in kept], stride
