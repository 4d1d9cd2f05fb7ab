"""Charts of a summary: its rows with their error bars, and the curves that were fitted."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowsim.archive.reader import Archive
from flowsim.records.results import PointResult, SummaryRow
from flowsim.report.captions import error_notes, quantity, qubit_notes
from flowsim.report.charts import Axis, Chart, Fits, Fitted, HeatMap, Series
from flowsim.report.output_charts import output_charts, series_labels, spread
from flowsim.runtime.fits import curve_of

_MOST_FITS, _MOST_ROWS = 5, 2000


def summary_charts(archive: Archive, name: str) -> Iterator[Chart]:
    rows, section = archive.summaries[name], archive.config.get("summaries", {}).get(name, {})
    points = [rows[number].as_point(name, number) for number in spread(len(rows), _MOST_ROWS)]
    verdicts = [one for one in archive.checks if one.is_of_summary]
    kind = next((kind for kind in ("mean", "min", "max", "extrapolate") if kind in section), "summary")
    what = f"{'extrapolation' if kind == 'extrapolate' else kind} of {section.get(kind, name)}"
    over = ", ".join(section.get("over", ()))
    label, outputs = quantity(archive, name), [point.outputs[name] for point in points if point.outputs]
    qubits = tuple(qubit_notes(archive, archive.points))
    for chart in output_charts(name, label, points, verdicts):
        notes = (*qubits, *error_notes(outputs, not isinstance(chart, HeatMap)))
        yield replace(chart, title=f"{chart.title}: the {what} over {over}", notes=notes)
    fitted = [row for row in rows if row.fit]
    if fitted and kind == "extrapolate":
        chosen = [fitted[number] for number in spread(len(fitted), _MOST_FITS)]
        fit, of = chosen[0].fit, section[kind]
        assert fit
        labels = series_labels([row.as_point(name, 0) for row in chosen])
        fits = [
            _fitted(row, own, list(_sources(archive, of, row)), of, over)
            for row, own in zip(chosen, labels, strict=True)
        ]
        axis = Axis(over if fit.to is not None else f"1 / {over}", ())
        yield Fits(
            f"{name}: the {fit.kind} fit", axis, label, fits, notes=(*qubits, *error_notes(outputs, True))
        )


def _sources(archive: Archive, name: str, row: SummaryRow) -> Iterator[PointResult]:
    earlier = archive.summaries.get(name)
    points = (one.as_point(name, 0) for one in earlier) if earlier else archive.points
    return (one for one in points if name in one.outputs and _agrees(one.settings, row.settings))


def _agrees(settings: Mapping[str, Any], rest: Mapping[str, Any]) -> bool:
    return all(settings.get(key) == value for key, value in rest.items())


def _fitted(row: SummaryRow, label: str, points: Sequence[PointResult], name: str, key: str) -> Fitted:
    assert row.fit
    x, to = np.array([point.settings[key] for point in points], float), row.fit.to or 0.0
    x = 1 / x if row.fit.to is None else x
    places = np.linspace(to, x[np.abs(x - to).argmax()], 64)
    outputs = [point.outputs[name] for point in points]
    series = Series(
        label,
        [one.value for one in outputs],
        [(one.stderr or 0.0) + (one.error or 0.0) for one in outputs],
    )
    return Fitted(x.tolist(), series, places.tolist(), curve_of(row.fit, places - to).tolist(), row.stderr)
