"""Charts as SVG or PDF, by matplotlib."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from flowsim.records.text import printable, shorten
from flowsim.report.charts import Axis, Bars, Chart, Curves, Fits, HeatMap, Series

CREATOR = "flowsim report"
_INK, _QUIET = "#243040", "#566170"
_COLOURS = ["#2563c9", "#e07b1a", "#1a9470", "#c2418c", "#6f54c9", "#12a3c4", "#a08a10", "#6b7683"]
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#aab3be",
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": _INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10.5,
    "grid.color": "#e9edf2",
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "flowsim",
    # A `$` in a user's name is a dollar sign.
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": _QUIET,
    "ytick.color": _QUIET,
}
_MOST_MARKERS, _MOST_ERROR_BARS = 40, 16
_MOST_TICKS = 32
_CHARACTERS_ACROSS, _LONGEST_TICK = 52, 21
_FEWEST_SLOTS = 4
"""Fewer bars than this keep their width, and leave room at the sides."""

Numbers = NDArray[np.float64]


def drawn(chart: Chart, kind: Literal["svg", "pdf"] = "svg", has_caption: bool = False) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A browser sets an SVG's text, so a glyph that matplotlib's font lacks does no harm there.
        warnings.simplefilter("ignore")
        figure = Figure(figsize=(5.6, 3.5 + 0.6 * has_caption), layout="constrained")
        if has_caption:
            figure.suptitle(_wrapped(chart.title, 56), color=_INK, size=11, weight="bold")
            figure.supxlabel(_wrapped("; ".join(chart.notes), 80), color=_QUIET, size=8.5)
        axes = figure.subplots()
        if isinstance(chart, Curves):
            _curves(axes, chart)
        elif isinstance(chart, Bars):
            _bars(axes, chart)
        elif isinstance(chart, Fits):
            _fits(axes, chart)
        else:
            _heat_map(figure, axes, chart)
        axes.set_xlabel(_text(chart.x.label))
        picture = io.BytesIO()
        metadata = {"Date" if kind == "svg" else "CreationDate": None, "Creator": CREATOR}
        figure.savefig(picture, format=kind, dpi=300 if has_caption else 150, metadata=metadata)
    return picture.getvalue()


def _curves(axes: Axes, chart: Curves) -> None:
    x = _places(axes.xaxis, chart.x)
    order = np.argsort(x, kind="stable")
    is_sparse = len(x) <= _MOST_MARKERS
    is_named = any(isinstance(value, str) for value in chart.x.values)
    style = "o" if is_named else "o-" if is_sparse else "-"
    handles, marks = [], []
    for position, (series, colour) in enumerate(zip(chart.series, _COLOURS, strict=False)):
        # Under a name the series stand side by side, or equal values would hide each other.
        own = x + 0.06 * is_named * (position - (len(chart.series) - 1) / 2)
        kept = order[np.isfinite(np.array(series.values, float)[order])]
        y = np.array(series.values)[kept]
        handles += axes.plot(own[kept], y, style, color=colour, markersize=3.5, lw=1.5)
        marks += [_expected(axes, own, series)] if series.expected else []
        if series.errors:
            errors = np.nan_to_num(np.abs(series.errors))[kept]
            if is_named or len(x) <= _MOST_ERROR_BARS:
                axes.errorbar(own[kept], y, errors, fmt="none", ecolor=colour, elinewidth=1, capsize=2)
            else:
                axes.fill_between(own[kept], y - errors, y + errors, color=colour, alpha=0.22, lw=0)
    labels = [series.label for series in chart.series]
    lines = [axes.axhline(bound, color=_INK, lw=0.8, linestyle="--") for bound in chart.bounds]
    if _is_geometric(chart.x):
        axes.set_xscale("log")
        axes.set_xticks(x, [f"{place:g}" for place in x])
        axes.xaxis.set_minor_locator(NullLocator())
    if is_named:
        axes.margins(x=0.15)
    if chart.from_zero:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.set_ylabel(_text(chart.y_label))
    _legend(
        axes, [*zip(handles, labels, strict=False), *_named(marks, "expected"), *_named(lines, "allowed")]
    )


def _fits(axes: Axes, chart: Fits) -> None:
    entries, targets = [], []
    for fit, colour in zip(chart.fits, _COLOURS, strict=False):
        style: dict[str, Any] = {"color": colour, "elinewidth": 1, "capsize": 2}
        points = axes.errorbar(fit.x, fit.points.values, fit.points.errors, fmt="o", ms=3.5, **style)
        axes.plot(fit.curve_x, fit.curve, "--", color=colour, lw=1)
        targets.append(axes.errorbar(fit.curve_x[0], fit.curve[0], fit.stderr, fmt="D", mfc="white", **style))
        entries.append((points, fit.points.label))
    axes.set_ylabel(_text(chart.y_label))
    _legend(axes, [*entries, *_named(targets, "extrapolated")])


def _bars(axes: Axes, chart: Bars) -> None:
    x = _places(axes.xaxis, chart.x, merge=False)
    width = 0.8 / len(chart.series)
    entries = []
    for position, series in enumerate(chart.series):
        centres = x - 0.4 + (position + 0.5) * width
        errors = None if series.errors is None else np.abs(series.errors)
        bars = axes.bar(centres, series.values, width, yerr=errors, color=_COLOURS[position], ecolor=_INK)
        entries.append((bars, series.label))
        if len(x) * len(chart.series) <= 8:
            axes.bar_label(bars, fmt=_bar_number, color=_INK, padding=6)
        if series.expected:
            entries += _named([_expected(axes, centres, series, fill="white")], "expected")
    margin = max(0.6, (_FEWEST_SLOTS + 1 - len(x)) / 2)
    axes.set_xlim(-margin, len(x) - 1 + margin)
    axes.margins(y=0.1)
    axes.grid(False, axis="x")
    axes.set_ylabel(_text(chart.y_label))
    _legend(axes, entries)


def _heat_map(figure: Figure, axes: Axes, chart: HeatMap) -> None:
    x, y = _cell_places(axes.xaxis, chart.x), _cell_places(axes.yaxis, chart.y)
    columns, rows = np.argsort(x, kind="stable"), np.argsort(y, kind="stable")
    values = np.ma.masked_invalid(np.array(chart.rows)[rows][:, columns])
    reach = float(np.abs(values).max())
    is_signed = min(values.max(), -values.min()) > 0.05 * reach
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if is_signed else {}
    mesh = axes.pcolormesh(x[columns], y[rows], values, shading="nearest", rasterized=True, **colours)
    figure.colorbar(mesh, label=_text(chart.label)).outline.set_visible(False)
    axes.grid(False)
    axes.set_ylabel(_text(chart.y.label))


def _expected(axes: Axes, x: Numbers, series: Series, fill: str = "none") -> Any:
    size = 7 if len(x) <= _MOST_MARKERS else 3.5
    return axes.plot(x, series.expected or (), "o", ms=size, mfc=fill, mec=_INK, mew=0.8, zorder=3)[0]


def _places(side: Any, axis: Axis, merge: bool = True) -> Numbers:
    """Where each value of the axis stands. Names get ticks; with `merge`, equal names share a place."""
    if not any(isinstance(value, str) for value in axis.values):
        if all(isinstance(value, int) for value in axis.values):
            side.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        return np.array(axis.values, float)
    values = [str(value) for value in axis.values]
    names = list(dict.fromkeys(values)) if merge else values
    _name_ticks(side, names)
    position = {name: place for place, name in enumerate(names)}
    return np.array([position[value] for value in values] if merge else range(len(values)), float)


def _cell_places(side: Any, axis: Axis) -> Numbers:
    """As `_places`, but that a geometric ladder gets cells of one size."""
    if _is_geometric(axis):
        axis = Axis(axis.label, [f"{value:g}" for value in axis.values])
    return _places(side, axis, merge=False)


def _name_ticks(side: Any, names: list[str]) -> None:
    stride = -(-len(names) // _MOST_TICKS) or 1
    shown = [shorten(_text(name), _LONGEST_TICK) for name in names[::stride]]
    room = _CHARACTERS_ACROSS // max(len(shown), _FEWEST_SLOTS) - 1
    style = {}
    if side.axis_name == "x" and max(map(len, shown), default=0) > room:
        if len(shown) <= _FEWEST_SLOTS:
            shown = [textwrap.fill(name, room) for name in shown]
        else:
            style = {"rotation": 90, "fontsize": 8, "family": "monospace"}
    side.set_ticks(range(0, len(names), stride), shown, **style)


def _is_geometric(axis: Axis) -> bool:
    """Whether the values are spread more evenly on a logarithmic scale, as bond caps often are."""
    if not 3 <= len(axis.values) <= 16 or any(isinstance(value, str) or value <= 0 for value in axis.values):
        return False
    values = np.unique(axis.values)
    gaps, ratios = np.diff(values), np.diff(np.log(values))
    return len(values) >= 3 and bool(ratios.max() / ratios.min() < 0.6 * gaps.max() / gaps.min())


def _legend(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    named = [(handle, _text(label)) for handle, label in entries if label]
    if named:
        handles, labels = zip(*named, strict=True)
        across = max(1, min(len(labels), 56 // (max(map(len, labels)) + 7)))
        axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=across, borderaxespad=0.2)


def _named(handles: Sequence[Any], label: str) -> list[tuple[Any, str]]:
    return [(handle, label) for handle in handles[:1]]


def _bar_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _text(label: str) -> str:
    return shorten(printable(" ".join(label.split())))


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(printable(text), width, max_lines=3)
