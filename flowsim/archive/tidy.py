"""Results as a tidy CSV table: a row for each number."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from flowsim.outputs.registry import KINDS
from flowsim.outputs.request import Request
from flowsim.records.results import (
    Output,
    PointResult,
    ResultColumns,
    Summaries,
    SummaryRow,
    Verdict,
    in_runs,
)

_COLUMNS = ("output", "step", "key", "value", "imaginary", "stderr", "accuracy")
_OF_TRUNCATION = ("max_bond", "discarded_weight", "fidelity_estimate", "fidelity_bound", "fidelity_checked")
_OF_GROUND_STATE = ("energy", "variance", "gap", "degenerate", "converged")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_CHUNK_ROWS, _CHUNK_CHARACTERS = 256, 1 << 16


class Part(NamedTuple):
    """An experiment's results."""

    points: Sequence[PointResult]
    verdicts: Iterable[Verdict]
    summaries: Summaries


def csv_chunks(parts: Mapping[str | None, Part]) -> Iterator[bytes]:
    """The table in UTF-8, of a study's steps or of a lone part with no name. A failed point has no rows."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in _rows(parts):
        buffer.write(row) if isinstance(row, str) else writer.writerow(row)
        if buffer.tell() > _CHUNK_CHARACTERS:
            yield buffer.getvalue().encode()
            buffer.truncate(buffer.seek(0))
    yield buffer.getvalue().encode()


def _line(cells: Sequence[Any]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue()


def _table_lines(before: Sequence[Any], table: Mapping[str, float], after: Sequence[Any]) -> Iterator[str]:
    """The rows of a long table of bitstrings, whose other cells are all the same."""
    head, tail, items = _line([*before, ""]).removesuffix("\r\n"), _line(["", *after]), iter(table.items())
    while text := "".join([f"{head}{key},{value}{tail}" for key, value in islice(items, _CHUNK_ROWS)]):
        yield text


def _rows(parts: Mapping[str | None, Part]) -> Iterator[tuple[Any, ...] | str]:
    layout = _Layout(parts)
    yield layout.headings()
    for step, part in parts.items():
        before = () if step is None else (csv_cell(step),)
        for run in part.points if layout.further or layout.last else in_runs(part.points):
            if isinstance(run, ResultColumns):
                yield _column_lines(run, before, layout.swept)
            else:
                yield from layout.rows(step, run, (*before, run.index), _further(run))
        for name, rows in part.summaries.items():
            for number, row in enumerate(rows):
                yield from layout.rows(
                    step, row.as_point(name, number), (*before, None), _further_of(row), row
                )


class _Layout:
    """The columns after `accuracy` stand only where some point fills them."""

    def __init__(self, parts: Mapping[str | None, Part]) -> None:
        self._first = ("point",) if None in parts else ("study_step", "point")
        self._misses: dict[tuple[str | None, int, bool], list[Verdict]] = defaultdict(list)
        self.swept: dict[str, Any] = {}
        self.further: dict[str, Any] = {}
        has_errors = has_residuals = has_times = False
        for step, part in parts.items():
            for verdict in part.verdicts:
                if verdict.miss:
                    self._misses[step, verdict.point, bool(verdict.is_of_summary)].append(verdict)
            for run in in_runs(part.points):
                point = run.model if isinstance(run, ResultColumns) else run
                for own in (
                    map(run.settings, run.indices) if isinstance(run, ResultColumns) else [point.settings]
                ):
                    self.swept |= own
                self.further |= _further(point)
                has_errors = has_errors or any(output.error is not None for output in point.outputs.values())
                has_times = has_times or any(output.times for output in point.outputs.values())
            for row in chain.from_iterable(part.summaries.values()):
                self.further |= _further_of(row)
                has_residuals = has_residuals or row.residual is not None
        self.last = ["error"] * has_errors + ["residual"] * has_residuals + ["missed"] * bool(self._misses)
        self.last += ["time"] * has_times

    def headings(self) -> tuple[str, ...]:
        swept = [f"settings.{name}" if name in (*self._first, *_COLUMNS) else name for name in self.swept]
        rest = [f"result.{name}" if name in self.swept else name for name in (*self.further, *self.last)]
        return (*self._first, *map(csv_cell, swept), *_COLUMNS, *map(csv_cell, rest))

    def rows(
        self,
        step: str | None,
        point: PointResult,
        first: Sequence[Any],
        further: Mapping[str, Any],
        summary: SummaryRow | None = None,
    ) -> Iterator[tuple[Any, ...] | str]:
        settings = [csv_cell(point.settings.get(name)) for name in self.swept]
        facts = [csv_cell(further.get(name)) for name in self.further]
        verdicts = self._misses.get((step, point.index, bool(summary)), ())
        for name, output in point.outputs.items():
            start = (*first, *settings, csv_cell(name))
            last = {
                "missed": csv_cell("; ".join(str(one.miss) for one in verdicts if one.output in (name, "")))
            }
            if output.has_bitstrings() and _is_plain(output):
                for turn, one in enumerate(output.steps()):
                    last["time"] = output.times and output.times[turn]
                    after = None, None, output.accuracy, *facts, *map(last.get, self.last)
                    yield from _table_lines((*start, None if output.at is None else turn), one.value, after)
                continue
            has_residual = summary and summary.residual is not None
            residuals = (
                Output(summary.residual, at=output.at).entries() if summary and has_residual else repeat(None)
            )
            for (step_number, key, value, stderr, error), residual in zip(
                output.entries(), residuals, strict=False
            ):
                real, imaginary = (value.real, value.imag) if isinstance(value, complex) else (value, None)
                last |= {"error": error, "residual": residual and residual.value}
                last["time"] = output.times and output.times[step_number or 0]
                yield (
                    *start,
                    step_number,
                    csv_cell(key),
                    csv_cell(real),
                    imaginary,
                    stderr,
                    output.accuracy,
                    *facts,
                    *map(last.get, self.last),
                )


def _further_of(row: SummaryRow) -> dict[str, Any]:
    facts: dict[str, Any] = {"count": row.count, "missing": row.missing}
    facts |= {f"where.{key}": value for key, value in (row.where or {}).items()}
    return {name: value for name, value in facts.items() if value is not None}


def _column_lines(points: ResultColumns, first: Sequence[Any], swept: Collection[str]) -> str:
    """For a table that has no columns after `accuracy`."""
    settings, tables = list(map(points.settings, points.indices)), []
    starts = (
        *map(repeat, first),
        points.indices,
        *([csv_cell(own.get(name)) for own in settings] for name in swept),
    )
    for name, output in points.model.outputs.items():
        columns = points.values[name].reshape(len(points), -1).T.tolist()
        for entry, column in zip(output.entries(), columns, strict=True):
            before, after = (csv_cell(name), entry.step, entry.key), (None, None, output.accuracy)
            tables.append(zip(*starts, *map(repeat, before), column, *map(repeat, after), strict=False))
    buffer = io.StringIO()
    csv.writer(buffer).writerows(chain.from_iterable(zip(*tables, strict=True)))
    return buffer.getvalue()


def _is_plain(output: Output) -> bool:
    """Whether it has one real number for each key, and nothing beside it."""
    is_real = KINDS.get(output.kind or "", Request).number != "complex"
    return is_real and output.stderr is None and output.error is None


def _further(point: PointResult) -> dict[str, Any]:
    """What holds for the whole point."""
    facts: dict[str, Any] = {"bit_order": point.bit_order}
    facts |= {f"optimum.{name}": value for name, value in (point.optimum or {}).items()}
    facts |= {name: getattr(point.truncation, name) for name in _OF_TRUNCATION if point.truncation}
    if point.ground_state:
        facts |= {f"ground_state.{name}": getattr(point.ground_state, name) for name in _OF_GROUND_STATE}
    return {name: value for name, value in facts.items() if value is not None}


def csv_cell(value: Any) -> Any:
    """Numbers as they are; text such that no spreadsheet takes it for a formula.

    >>> csv_cell(-1.5), csv_cell("=1+1"), csv_cell([1, 2])
    (-1.5, "'=1+1", '[1, 2]')
    """
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, tuple, dict)) else value
