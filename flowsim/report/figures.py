"""Each chart of a report as a PDF and an SVG, with its numbers as a CSV table."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any

from flowsim.archive.durable import replacing
from flowsim.archive.layout import refuse_foreign, refuse_inside
from flowsim.archive.study import AnyArchive, experiments_of
from flowsim.archive.tidy import csv_cell
from flowsim.report.charts import Chart, Fits, HeatMap, Series
from flowsim.report.drawing import CREATOR, drawn
from flowsim.report.gallery import result_charts
from flowsim.report.run_charts import run_charts

_SUFFIXES = (".svg", ".pdf", ".csv")
_LONGEST_STEM, _LARGEST_PICTURE = 48, 1 << 26


def write_figures(archive: AnyArchive, folder: Path, force: bool = False) -> list[Path]:
    """Nothing is written if one of the files is in the way. Returns the PDFs."""
    refuse_inside(archive.path, folder)
    stems = [stem for stem, _ in _named_charts(archive)]
    for path in () if force else (folder / f"{stem}{suffix}" for stem in stems for suffix in _SUFFIXES):
        refuse_foreign(path, _is_figure, "a figure that flowsim wrote", "name another folder")
    for stem, chart in _named_charts(archive):
        contents = drawn(chart, "svg", has_caption=True), drawn(chart, "pdf", has_caption=True), _csv(chart)
        for suffix, content in zip(_SUFFIXES, contents, strict=True):
            with replacing(folder / f"{stem}{suffix}") as draft:
                draft.write_bytes(content)
    return [folder / f"{stem}.pdf" for stem in stems]


def _named_charts(archive: AnyArchive) -> Iterator[tuple[str, Chart]]:
    taken: set[str] = set()
    for step, own in experiments_of(archive).items():
        for chart in chain(result_charts(own), run_charts(own)):
            words = re.findall(r"\w+", f"{step or ''} {chart.title}".casefold())
            stem = "-".join(words)[:_LONGEST_STEM].rstrip("-") or "figure"
            stem = next(one for one in chain([stem], (f"{stem}-{n}" for n in count(2))) if one not in taken)
            taken.add(stem)
            yield stem, chart


def _is_figure(path: Path) -> bool:
    """A table has no room for a mark, so it counts as flowsim's if the SVG beside it is."""
    picture = path.with_suffix(".svg") if path.suffix == ".csv" else path
    is_small = picture.is_file() and picture.stat().st_size < _LARGEST_PICTURE
    return is_small and CREATOR.encode() in picture.read_bytes()


def _csv(chart: Chart) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in _rows(chart):
        writer.writerow(None if isinstance(one, float) and math.isnan(one) else csv_cell(one) for one in row)
    return text.getvalue().encode()


def _rows(chart: Chart) -> Iterator[Sequence[Any]]:
    if isinstance(chart, HeatMap):
        yield chart.x.label, chart.y.label, chart.label
        for y, row in zip(chart.y.values, chart.rows, strict=True):
            yield from zip(chart.x.values, repeat(y), row, strict=False)
        return
    yield "series", chart.x.label, chart.y_label, "error", "expected"
    if isinstance(chart, Fits):
        for fit in chart.fits:
            yield from _series_rows(fit.x, fit.points)
            errors = [fit.stderr, *[math.nan] * (len(fit.curve) - 1)]
            yield from _series_rows(fit.curve_x, Series(f"{fit.points.label} fit".strip(), fit.curve, errors))
    else:
        yield from (row for series in chart.series for row in _series_rows(chart.x.values, series))


def _series_rows(x: Iterable[Any], series: Series) -> Iterator[Sequence[Any]]:
    beside = (column or repeat(None) for column in (series.errors, series.expected))
    rows = zip(repeat(series.label), x, series.values, *beside, strict=False)
    return (row for row in rows if not math.isnan(row[2]))
