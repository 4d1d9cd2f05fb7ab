"""A sweep's points for the terminal: a row for each, or a summary of a long one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from flowsim.records.results import ACCURACIES, Accuracy, Output, PointResult, ResultColumns, in_runs
from flowsim.records.text import columns, format_duration, listed, plural, shorten
from flowsim.report.cells import format_entry, grid, how_it_ran, point_cells

_MOST_POINTS, _MOST_FAILURES = 40, 5


@dataclass
class _Extremes:
    """Of all the real numbers that one output has, at all points."""

    accuracy: Accuracy = "exact"
    error: float = 0.0
    ends: dict[str, tuple[float, list[str]]] = field(default_factory=dict)

    def add(self, name: str, output: Output, point: PointResult) -> None:
        self.accuracy = max(self.accuracy, output.accuracy, key=ACCURACIES.index)
        for entry in () if output.has_bitstrings() else output.entries():
            if not isinstance(entry.value, float):
                return
            self.error = max(self.error, entry.error or 0.0)
            for word, height in (("lowest", -entry.value), ("highest", entry.value)):
                if word not in self.ends or height > self.ends[word][0]:
                    which = "" if isinstance(output.value, float) else f": {entry.label(name)}"
                    self.ends[word] = height, [format_entry(entry, output), f"at {point.label()}{which}"]

    def lines(self, name: str) -> Iterator[str]:
        yield f"{name} ({self.accuracy})" + f", within {self.error:.2g}" * bool(self.error)
        yield from columns([[word, *cells] for word, (_, cells) in self.ends.items()])


def sweep_lines(points: Sequence[PointResult]) -> Iterator[str]:
    ways: dict[str, None] = {}
    seconds, is_long, summary = 0.0, len(points) > _MOST_POINTS, _Summary()
    for run in in_runs(points):
        first, count = (run.model, len(run)) if isinstance(run, ResultColumns) else (run, 1)
        ways[how_it_ran(first)] = None
        seconds += first.seconds.total * count
        for point in _telling(run) if is_long else ():
            summary.add(point)
    yield from (f"{'; '.join(ways)}, {format_duration(seconds)}", "")
    yield from summary.lines() if is_long else columns(grid([point_cells(point) for point in points]))


def _telling(run: PointResult | ResultColumns) -> list[PointResult]:
    """The points that hold an extreme."""
    if not isinstance(run, ResultColumns):
        return [run]
    tables: list[Any] = [own.reshape(len(run), -1) for own in run.values.values() if own.size]
    rows = {int(row) for own in tables for row in (own.min(axis=1).argmin(), own.max(axis=1).argmax())}
    return [run[row] for row in sorted(rows or {0})]


class _Summary:
    def __init__(self) -> None:
        self._keys: dict[str, Any] = {}
        self._outputs: dict[str, _Extremes] = {}
        self._failures: list[str] = []
        self._failed = 0

    def add(self, point: PointResult) -> None:
        self._keys |= point.settings
        if point.error:
            self._failed += 1
            self._failures += [f"{point.label()}: {shorten(point.error, 67)}"] * (
                self._failed <= _MOST_FAILURES
            )
        for name, output in point.outputs.items():
            self._outputs.setdefault(name, _Extremes()).add(name, output, point)

    def lines(self) -> Iterator[str]:
        for name, extremes in self._outputs.items():
            yield from extremes.lines(name)
        if self._failed:
            yield f"{plural(self._failed, 'point')} failed" + ", among them" * (self._failed > _MOST_FAILURES)
            yield from (f"  {failure}" for failure in self._failures)
        yield ""
        yield f"swept over {listed(list(self._keys))}; `flowsim show --csv` lists every point"
