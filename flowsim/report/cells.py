"""Numbers, outputs and points as short text, for the terminal and the HTML report alike."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from flowsim.records.results import (
    Entry,
    GroundStateSearch,
    Optimisation,
    Output,
    PointResult,
    Rung,
    SummaryRow,
)
from flowsim.records.text import columns, format_value, plural, shorten

_MOST_ITEMS, _MOST_RUNGS = 3, 12
_COLUMN_KINDS = ("index", "setting", "output", "order", "optimum", "ground", "truncation", "error")


def format_number(value: Any, stderr: float | None = None, digits: int = 12, rounding: float = 0.0) -> str:
    """With no digit that is finer than the standard error or the `rounding`.

    >>> format_number(0.81234, 0.0123), format_number(0.5 - 1j), format_number(0.49999997, rounding=3e-7)
    ('0.812 ± 0.012', '0.5 - 1i', '0.5')
    """
    if isinstance(value, complex):
        real, imaginary = (format_number(part, None, digits, rounding) for part in (value.real, value.imag))
        text = f"{real} {'-' if imaginary[0] == '-' else '+'} {imaginary.lstrip('-')}i".replace(
            "- 0i", "+ 0i"
        )
        return f"{text} ± {stderr:.2g}" if stderr else text
    if stderr and 1e-12 < stderr < math.inf:
        places = max(0, 1 - math.floor(math.log10(stderr)))
        return f"{value:.{places}f} ± {stderr:.{places}f}"
    if not isinstance(value, float):
        return str(value)
    return f"{round(value, _places(rounding)) + 0.0 if 0 < rounding < math.inf else value:.{digits}g}"


def _places(rounding: float) -> int:
    return math.floor(-math.log10(rounding))


def format_entry(entry: Entry, output: Output, digits: int = 12) -> str:
    """It ends at the second digit of its error. A bitstring's rounding is relative to its size.

    >>> format_entry(Entry(None, None, 0.680651234, None, 4.2e-4), Output(0))
    '0.68065'
    """
    rounding = output.rounding or 0.0
    if isinstance(entry.key, str) and 0 < rounding < math.inf:
        digits, rounding = max(min(digits, _places(rounding)), 1), 0.0
    if entry.error and entry.error < math.inf:
        rounding = max(rounding, 10.0 ** (math.floor(math.log10(entry.error)) - 1) * 0.99)
    return format_number(entry.value, entry.stderr, digits, rounding)


def summary(output: Output, digits: int = 10) -> str:
    """An output in one cell."""
    if output.at is not None:
        steps = output.steps()
        last = f", last {summary(steps[-1], 6)}" if steps else ""
        return f"{plural(len(steps), 'step')}{last}"
    if not isinstance(output.value, dict | list):
        return format_entry(next(output.entries()), output, digits)
    if output.is_matrix():
        return f"{len(output.value)}×{len(output.value)} matrix"
    is_table = isinstance(output.value, dict)
    entries = largest(output, _MOST_ITEMS - 1) if is_table else islice(output.entries(), _MOST_ITEMS)
    items = [
        f"{shorten(str(entry.key), 19)}: " * is_table + format_entry(entry._replace(stderr=None), output, 4)
        for entry in entries
    ]
    return ", ".join(items + ["..."] * (len(output.value) > len(items)))


def error_note(output: Output) -> str:
    """The largest error of an output's numbers."""
    most = (
        0.0 if output.error is None else max((entry.error or 0.0 for entry in output.entries()), default=0.0)
    )
    return f", within {most:.2g}" if most else ""


def rung_size(rung: Rung) -> str:
    sizes = (
        ("bond {:,}", rung.max_bond),
        ("{:,} terms", rung.max_terms),
        ("{:,} trajectories", rung.trajectories),
    )
    return ", ".join(form.format(size) for form, size in sizes if size)


def accuracy_lines(output: Output) -> Iterator[str]:
    """How it was refined, and what a second method says."""
    if output.tolerance and output.ladder:
        rungs = [one for one in output.ladder if one.error is not None][-_MOST_RUNGS:]
        rows = [[one.method, rung_size(one), f"{one.value:.8g}", f"within {one.error:.2g}"] for one in rungs]
        yield from (f"refined for a tolerance of {output.tolerance:.2g}:", *columns(rows))
    if check := output.cross_check:
        other = replace(output, value=check.value, error=check.error, stderr=check.stderr)
        yield f"by {check.method}: {summary(other, 13)}{error_note(other)}"


def order_note(point: PointResult) -> str:
    side = "right" if point.bit_order == "zero_right" else "left"
    return f"first bit on the {side} (zero_{side})"


def largest(output: Output, count: int) -> list[Entry]:
    """The heaviest bitstrings of one step, in the order of their bitstrings."""
    values = output.value
    is_amplitude = isinstance(next(iter(values.values()), None), list)
    keys = heapq.nlargest(
        count, values, key=(lambda key: math.hypot(*values[key])) if is_amplitude else values.get
    )
    return list(replace(output, value={key: values[key] for key in sorted(keys)}).entries())


def ground_note(search: GroundStateSearch) -> str:
    variance = f"{'two-site ' * bool(search.two_site_variance)}variance {search.variance:.2g}"
    work = plural(search.iterations, "Lanczos step" if search.algorithm == "lanczos" else "DMRG sweep")
    starts = f", reached by {search.agreeing_starts} of {search.starts} starts" * bool(search.starts)
    return f"{variance}, {_level(search)}, {work}{starts}"


def _level(search: GroundStateSearch) -> str:
    return "degenerate" if search.degenerate else f"gap {search.gap:.2g}" if search.gap else "not converged"


def how_it_ran(point: PointResult) -> str:
    return f"{' and '.join(point.methods())} ({point.engine}) on {point.device}, {point.precision} precision"


def search_effort(search: Optimisation) -> str:
    return f"{plural(search.iterations, 'iteration')}, {plural(search.evaluations, 'evaluation')}"


def search_note(search: Optimisation) -> str:
    return (
        f"{search.optimizer} (gradient: {search.gradient}) "
        f"{'converged' if search.converged else 'did not converge'} "
        f"in {search_effort(search)}"
    ) + (f"; the best of {len(search.restarts)} searches" if search.restarts else "")


def flat_optimum(point: PointResult) -> dict[str, float]:
    return {
        f"{name}({place})" if isinstance(value, list) else name: number
        for name, value in (point.optimum or {}).items()
        for place, number in enumerate(value if isinstance(value, list) else [value])
    }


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
        cells["output", name] = summary(output) + f" (truncated){error_note(output)}" * (
            output.accuracy == "truncated"
        )
    for name, value in (point.optimum or {}).items():
        cells["optimum", f"best {name}"] = format_parameter(value, 2, 6)
    if search := point.optimisation:
        cells["optimum", "converged"] = "yes" if search.converged else "no"
    if ground := point.ground_state:
        cells["ground", "ground energy"] = f"{ground.energy:.12g}"
        cells["ground", "variance"] = f"{ground.variance:.2g}"
        cells["ground", "gap"] = _level(ground).removeprefix("gap ")
    if loss := point.truncation:
        cells["truncation", "bond"] = str(loss.max_bond)
        cells["truncation", "fidelity estimate"] = f"{loss.fidelity_estimate:.6g}"
        cells["truncation", "fidelity bound"] = f"{loss.fidelity_bound:.6g}"
        if loss.fidelity_checked is not None:
            cells["truncation", "fidelity checked"] = f"{loss.fidelity_checked:.4g}"
    if point.bit_order:
        cells["order", "bit order"] = point.bit_order
    if point.error:
        cells["error", "failed"] = shorten(point.error, 67)
    return cells


def summary_cells(name: str, number: int, row: SummaryRow) -> dict[tuple[str, str], str]:
    cells = point_cells(row.as_point(name, number))
    cells["index", "row"] = cells.pop(("index", "point"))
    return cells | {("order", "from"): summary_note(row).removeprefix("from ")}


def summary_note(row: SummaryRow) -> str:
    """What went into it."""
    notes = [f"from {plural(row.count, 'value')}"]
    notes += [f"{plural(row.missing, 'point')} missing"] if row.missing else []
    notes += [f"at {key} = {format_value(value)}" for key, value in (row.where or {}).items()]
    if row.residual is not None:
        residuals = (entry.value for entry in Output(row.residual, at=row.at).entries())
        notes.append(f"residual {max(residuals, default=0):.2g}")
    return ", ".join(notes)


def grid(rows: Sequence[dict[tuple[str, str], str]]) -> list[list[str]]:
    """Rows of cells under one line of headings."""
    keys = sorted({key: None for row in rows for key in row}, key=lambda key: _COLUMN_KINDS.index(key[0]))
    return [[heading for _, heading in keys], *([row.get(key, "") for key in keys] for row in rows)]
