"""The tables of the HTML report."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from flowsim.archive.reader import Archive
from flowsim.records.results import Output, PointResult
from flowsim.records.text import format_value
from flowsim.report.cells import (
    error_note,
    flat_optimum,
    grid,
    point_cells,
    search_note,
    summary,
    summary_cells,
)
from flowsim.report.gallery import MOST_CHARTED_OUTPUTS
from flowsim.report.output_charts import time_axis

_MOST_ROWS, _MOST_SERIES, _MOST_SEARCHES, _MOST_PARAMETERS = 500, 8, 24, 10_000


class Table(NamedTuple):
    title: str
    length: int
    """Its rows, of which `cells` may hold only the first."""
    cells: list[list[str]]
    """The headings come first."""


def tables(archive: Archive) -> Iterator[Table]:
    points = list(islice(archive.points, _MOST_ROWS))
    for name, rows in islice(archive.summaries.items(), MOST_CHARTED_OUTPUTS):
        cells = grid([summary_cells(name, *pair) for pair in enumerate(rows[:_MOST_ROWS])])
        yield Table(f"Summary {name}", len(rows), cells)
        for number, row in enumerate(rows[:_MOST_SERIES]):
            yield from _time_series(row.as_point(name, number), "row")
    yield from _optima([point for point in points if point.optimisation][:_MOST_SEARCHES])
    for point in points[:_MOST_SERIES]:
        yield from _time_series(point, "point")
    yield Table("Points", len(archive.points), grid([point_cells(point) for point in points]))


def _optima(points: Sequence[PointResult]) -> Iterator[Table]:
    optima = [flat_optimum(point) for point in points]
    names = list(dict.fromkeys(name for optimum in optima for name in optimum))
    headings = ["parameter", *(point.label() if point.settings else "value" for point in points)]
    rows = [
        [name, *(format_value(own.get(name, ""), 8) for own in optima)] for name in names[:_MOST_PARAMETERS]
    ]
    if names:
        search = (
            "" if points[1:] or not points[0].optimisation else f": {search_note(points[0].optimisation)}"
        )
        yield Table(f"The optimum{search}", len(names), [headings, *rows])


def _time_series(point: PointResult, noun: str) -> Iterator[Table]:
    """A table for each snapshot, with a column for each output that is taken there."""
    by_snapshot: dict[str, dict[str, Output]] = {}
    for name, output in point.outputs.items():
        if output.at is not None and not output.is_matrix() and not output.files():
            by_snapshot.setdefault(output.at, {})[name] = output
    for snapshot, outputs in by_snapshot.items():
        time = time_axis(next(iter(outputs.values())))
        columns = [
            [format_value(place) for place in time.values[:_MOST_ROWS]],
            *(
                [summary(step) + error_note(step) for step in one.steps()[:_MOST_ROWS]]
                for one in outputs.values()
            ),
        ]
        rows = map(list, zip(*columns, strict=False))
        where = f", {point.label(noun)}" if point.settings else ""
        yield Table(f"Values at each “{snapshot}”{where}", len(time.values), [[time.label, *outputs], *rows])
