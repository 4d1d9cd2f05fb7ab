"""Results as a table for the terminal, with small histograms."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import cast

from flowsim.records.results import (
    Output,
    PointResult,
    Results,
    StudyResults,
    SummaryRow,
    Verdict,
)
from flowsim.records.text import columns, format_bytes, format_duration, plural, shorten
from flowsim.report.cells import (
    accuracy_lines,
    error_note,
    format_entry,
    format_parameter,
    grid,
    ground_note,
    how_it_ran,
    largest,
    order_note,
    search_note,
    summary,
    summary_cells,
    summary_note,
)
from flowsim.report.sweeps import sweep_lines

_MOST_BARS = 16
_MOST_ROWS, _MOST_SIDE = 40, 8
_MOST_MISSES = 10
_BAR_CELLS = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"
_LEVELS = "▁▂▃▄▅▆▇█"
_MORE = "`flowsim show --csv` lists all"

ASCII_BARS = str.maketrans(_EIGHTHS[1:] + _LEVELS, "|||||||__..oo##")
"""For a terminal that has no block characters."""


def results_table(
    results: Results | StudyResults, verdicts: Sequence[Verdict] = (), is_damaged: bool = False
) -> str:
    misses = [verdict for verdict in verdicts if verdict.miss]
    size = (
        plural(len(results.points), "point")
        if isinstance(results, Results)
        else plural(len(results.steps), "step")
    )
    lines = [f"{results.name}: {results.status}, {size}"]
    lines[0] += f", {plural(len(misses), 'check')} missed" * bool(misses) + ", fails its hashes" * is_damaged
    if isinstance(results, StudyResults):
        for name, own in results.steps.items():
            table = results_table(own, [verdict for verdict in verdicts if verdict.step == name])
            lines.append(f"step {table}" if own.points else f"step {name}: no point has run")
        return "\n\n".join(lines)
    if len(results.points) == 1 and not results.points[0].settings:
        lines += _point_lines(results.points[0])
    elif results.points:
        lines += sweep_lines(results.points)
    for name, rows in (results.summaries or {}).items():
        lines += ["", *_summary_lines(name, rows)]
    if stated := [verdict.passed for verdict in verdicts if verdict.check == "expect"]:
        lines += ["", f"expect: {sum(stated):,} of {plural(len(stated), 'check')} passed"]
    lines += [""] * bool(misses and not stated)
    for verdict in misses[:_MOST_MISSES]:
        where = f" {'in row' if verdict.is_of_summary else 'at point'} {verdict.point}"
        lines.append(f"missed{where * (len(results.points) > 1)}: {verdict.miss}")
    return "\n".join([*lines, *_rest(len(misses), _MOST_MISSES, "missed check")])


def _summary_lines(name: str, rows: Sequence[SummaryRow]) -> list[str]:
    first = rows[0]
    if rows[1:] or first.settings or first.failure:
        cells = [summary_cells(name, number, row) for number, row in enumerate(rows[:_MOST_ROWS])]
        return [f"summary {name}", *columns(grid(cells)), *_rest(len(rows), len(cells), "row")]
    heading, *rest = _output_lines(name, first.output())
    return [f"{heading}{error_note(first.output())}, {summary_note(first)}", *rest]


def _point_lines(point: PointResult) -> Iterator[str]:
    if point.error:
        yield from (how_it_ran(point), f"failed: {point.error}")
        return
    yield f"{how_it_ran(point)}, {format_duration(point.seconds.total)}"
    for space, use in point.memory.items():
        yield f"{space} memory: peak {format_bytes(use.peak)}, planned {format_bytes(use.planned)}"
    if loss := point.truncation:
        yield (
            f"bond {loss.max_bond}, discarded weight {loss.discarded_weight:.3g}, "
            f"fidelity estimate {loss.fidelity_estimate:.6g}, bound {loss.fidelity_bound:.6g}"
        ) + ("" if loss.fidelity_checked is None else f", {loss.fidelity_checked:.4g} by a second cap")
    if ground := point.ground_state:
        yield f"ground state: energy {ground.energy:.13g}, {ground_note(ground)}"
    if search := point.optimisation:
        yield search_note(search)
    for name, value in (point.optimum or {}).items():
        yield f"optimum {name} = {format_parameter(value, 8, 10)}"
    for name, output in point.outputs.items():
        yield ""
        heading, *rest = _output_lines(name, output)
        yield heading + error_note(output) + f", {order_note(point)}" * output.has_bitstrings()
        yield from rest
        yield from (f"  {line}" for line in accuracy_lines(output))


def _output_lines(name: str, output: Output) -> list[str]:
    if output.at is not None:
        return [f"{name} ({output.accuracy}) at each `{output.at}`", *_series_lines(output)]
    if isinstance(output.value, dict):
        shots = f", {plural(sum(output.value.values()), 'shot')}" if output.is_counts() else ""
        return [f"{name} ({output.accuracy}{shots})", *_histogram(output)]
    if output.is_matrix():
        return [f"{name} ({output.accuracy})", *_matrix_lines(output)]
    if isinstance(output.value, list):
        entries = islice(output.entries(), _MOST_ROWS)
        rows = [[str(output.label_of(entry.places[0])), format_entry(entry, output)] for entry in entries]
        return [f"{name} ({output.accuracy})", *columns(rows), *_rest(len(output.value), len(rows), "value")]
    return [f"{name} = {summary(output, 13)} ({output.accuracy})"]


def _matrix_lines(output: Output) -> list[str]:
    """Its top left corner."""
    side, is_complex = len(output.value), isinstance(output.value[0][0], list)
    shown = min(side, _MOST_SIDE // (1 + is_complex))
    rows = [["", *(str(output.label_of(place)) for place in range(shown))]]
    rows += [[label] for label in rows[0][1:]]
    for entry in islice(output.entries(), shown * side):
        row, column = cast(tuple[int, int], entry.key)
        if column < shown:
            rows[row + 1].append(format_entry(entry, output, 6))
    return [*columns(rows), *_rest(side**2, shown**2, "value")]


def _series_lines(output: Output) -> list[str]:
    steps = output.steps()
    if steps and steps[0].is_matrix():
        return [f"  {plural(len(steps), 'step')}, each a {summary(steps[0], 12)}; {_MORE}"]
    is_numbers = all(isinstance(step.value, float) for step in steps)
    places = [f"t = {time:.6g}" for time in output.times] if output.times else map(str, range(len(steps)))
    shown = steps[: _MOST_ROWS if is_numbers else _MOST_SIDE]
    rows = [[place, summary(step, 12)] for place, step in zip(places, shown, strict=False)]
    curve = [f"  {_sparkline(output.value)}"] if is_numbers and len(steps) > 2 else []
    return [*curve, *columns(rows), *_rest(len(steps), len(rows), "step")]


def _sparkline(values: list[float]) -> str:
    low, span = min(values), max(values) - min(values)
    shown = values[:: math.ceil(len(values) / 72)]
    return "".join(
        _LEVELS[round((value - low) / span * 7) if 1e-12 < span < math.inf else 0] for value in shown
    )


def _histogram(output: Output) -> list[str]:
    entries = largest(output, _MOST_BARS)
    weights = [abs(entry.value) ** (1 + isinstance(entry.value, complex)) for entry in entries]
    numbers = [format_entry(entry, output) for entry in entries]
    width = max(map(len, numbers), default=0) if output.is_counts() else 0
    rows = [
        [shorten(str(entry.key), 67), number.rjust(width), _bar(weight / (max(weights) or 1))]
        for entry, number, weight in zip(entries, numbers, weights, strict=True)
    ]
    return [*columns(rows), *_rest(len(output.value), len(rows), "bitstring")]


def _bar(share: float) -> str:
    full, eighths = divmod(round(share * _BAR_CELLS * 8), 8)
    return _LEVELS[-1] * full + _EIGHTHS[eighths]


def _rest(total: int, shown: int, noun: str) -> list[str]:
    return [f"  ... and {plural(total - shown, f'more {noun}')}; {_MORE}"] if total > shown else []
