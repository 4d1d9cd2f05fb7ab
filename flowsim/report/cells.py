"""Numbers, outputs and points as short text, for the terminal and the HTML report alike."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flowsim.records.results import Entry, Output, PointResult
from flowsim.records.text import format_value, plural, shorten

_MOST_ITEMS = 3
_COLUMN_KINDS = ("index", "setting", "output", "optimum", "truncation", "error")


def format_number(value: Any, stderr: float | None = None, digits: int = 12) -> str:
    """
    >>> format_number(0.81234, 0.0123), format_number(0.5 - 1j), format_number(1000)
    ('0.812 ± 0.012', '0.5 - 1i', '1000')
    """
    if isinstance(value, complex):
        return f"{value.real:.{digits}g} {'-' if value.imag < 0 else '+'} {abs(value.imag):.{digits}g}i"
    if stderr and stderr > 1e-12:
        places = max(0, 1 - math.floor(math.log10(stderr)))
        return f"{value:.{places}f} ± {stderr:.{places}f}"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def summary(output: Output, digits: int = 10) -> str:
    """An output in one cell."""
    if output.at is not None:
        steps = output.steps()
        last = f", last {summary(steps[-1], 6)}" if steps else ""
        return f"{plural(len(steps), 'step')}{last}"
    if isinstance(output.value, dict):
        entries = largest(output, _MOST_ITEMS - 1)
        items = [f"{shorten(str(key), 19)}: {format_number(value, None, 4)}" for _, key, value, _ in entries]
    elif isinstance(output.value, list):
        items = [format_number(value, None, 4) for value in output.value[:_MOST_ITEMS]]
    else:
        return format_number(output.value, output.stderr, digits)
    return ", ".join(items + ["..."] * (len(output.value) > len(items)))


def largest(output: Output, count: int) -> list[Entry]:
    """The heaviest bitstrings of one step, in the order of their bitstrings."""
    values = output.value
    is_amplitude = isinstance(next(iter(values.values()), None), list)
    keys = heapq.nlargest(
        count, values, key=(lambda key: math.hypot(*values[key])) if is_amplitude else values.get
    )
    return list(replace(output, value={key: values[key] for key in sorted(keys)}).entries())


def how_it_ran(point: PointResult) -> str:
    return f"{point.method} ({point.engine}) on {point.device}, {point.precision} precision"


def format_parameter(value: float | list[float], most: int, digits: int) -> str:
    if not isinstance(value, list):
        return f"{value:.{digits}g}"
    items = [f"{item:.6g}" for item in value[:most]] + ["..."] * (len(value) > most)
    return f"[{', '.join(items)}]"


def point_cells(point: PointResult) -> dict[tuple[str, str], str]:
    """A point as one row: each cell under its column's kind and heading."""
    cells = {("index", "point"): str(point.index)}
    cells |= {("setting", name): format_value(value) for name, value in point.settings.items()}
    for name, output in point.outputs.items():
        cells["output", name] = summary(output) + " (truncated)" * (output.accuracy == "truncated")
    for name, value in (point.optimum or {}).items():
        cells["optimum", f"best {name}"] = format_parameter(value, 2, 6)
    if loss := point.truncation:
        cells["truncation", "bond"] = str(loss.max_bond)
        cells["truncation", "fidelity estimate"] = f"{loss.fidelity_estimate:.6g}"
        cells["truncation", "fidelity bound"] = f"{loss.fidelity_bound:.6g}"
    if point.error:
        cells["error", "failed"] = shorten(point.error, 67)
    return cells


def grid(rows: Sequence[dict[tuple[str, str], str]]) -> list[list[str]]:
    """Rows of cells under one line of headings."""
    keys = sorted({key: None for row in rows for key in row}, key=lambda key: _COLUMN_KINDS.index(key[0]))
    return [[heading for _, heading in keys], *([row.get(key, "") for key in keys] for row in rows)]
