"""Charts of an optimisation: how the objective fell or rose, and where the parameters ended."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from flowsim.archive.reader import Archive
from flowsim.records.results import PointResult
from flowsim.report.captions import quantity, qubit_notes
from flowsim.report.cells import flat_optimum, search_note
from flowsim.report.charts import Chart, Curves, Series
from flowsim.report.output_charts import MOST_CURVES, spread, sweep_axis
from flowsim.report.run_charts import bare_points, ragged_curves, some_points


def search_charts(archive: Archive) -> Iterator[Chart]:
    if points := [point for point in bare_points(archive) if point.optimisation]:
        notes = (*qubit_notes(archive, points), _outcome(points))
        yield from (replace(chart, notes=notes) for chart in (*_traces(archive, points), *_optima(points)))


def _outcome(points: Sequence[PointResult]) -> str:
    searches = [point.optimisation for point in points if point.optimisation]
    if not searches[1:]:
        return search_note(searches[0])
    optimisers = " or ".join(dict.fromkeys(search.optimizer for search in searches))
    return f"{optimisers} converged at {sum(one.converged for one in searches):,} of {len(searches):,} points"


def _traces(archive: Archive, points: list[PointResult]) -> Iterator[Chart]:
    first, shown = points[0], some_points(points)
    if not points[1:] and first.optimisation and first.optimisation.restarts:
        numbers = spread(len(first.optimisation.restarts), MOST_CURVES)
        shown = [replace(first, settings={"search": number}) for number in numbers]
        traces = [[one.value for one in archive.evaluations(first.index) if one.search == k] for k in numbers]
    else:
        traces = [[one.value for one in archive.evaluations(own.index) if not one.search] for own in shown]
    section = archive.config.get("minimize") or archive.config.get("maximize")
    name = str(section.get("output", "objective")) if isinstance(section, dict) else "objective"
    if any(traces):
        yield ragged_curves(f"{name} during the search", "evaluation", quantity(archive, name), shown, traces)


def _optima(points: Sequence[PointResult]) -> Iterator[Chart]:
    optima = [flat_optimum(point) for point in points]
    names = list(dict.fromkeys(name for optimum in optima for name in optimum))
    if points[1:] and 0 < len(names) <= MOST_CURVES:
        series = [Series(name, [optimum.get(name, math.nan) for optimum in optima]) for name in names]
        yield Curves("The parameters at the optimum", sweep_axis(points), "value", series)
