"""Results as a tidy CSV table: a row for each number."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any

from flowsim.outputs.registry import KINDS
from flowsim.outputs.request import Request
from flowsim.records.results import Output, PointResult, ResultColumns, Verdict, in_runs

_COLUMNS = ("output", "step", "key", "value", "imaginary", "stderr", "accuracy")
_OF_TRUNCATION = ("max_bond", "discarded_weight", "fidelity_estimate", "fidelity_bound", "fidelity_checked")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_CHUNK_ROWS, _CHUNK_CHARACTERS = 256, 1 << 16


def csv_chunks(points: Sequence[PointResult], verdicts: Iterable[Verdict]) -> Iterator[bytes]:
    """The table in UTF-8. A failed point has no rows."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in _rows(points, verdicts):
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


def _rows(points: Sequence[PointResult], verdicts: Iterable[Verdict]) -> Iterator[tuple[Any, ...] | str]:
    """The columns after `accuracy` stand only where some point fills them."""
    misses: dict[int, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.miss:
            misses[verdict.point].append(verdict)
    swept: dict[str, Any] = {}
    further: dict[str, None] = {}
    has_errors = False
    for run in in_runs(points):
        point = run.model if isinstance(run, ResultColumns) else run
        for own in map(run.settings, run.indices) if isinstance(run, ResultColumns) else [point.settings]:
            swept |= own
        further |= dict.fromkeys(_further(point))
        has_errors = has_errors or any(output.error is not None for output in point.outputs.values())
    last = ["error"] * has_errors + ["missed"] * bool(misses)
    headings = [f"settings.{name}" if name in ("point", *_COLUMNS) else name for name in swept]
    yield (
        "point",
        *map(_cell, headings),
        *_COLUMNS,
        *(_cell(f"result.{name}" if name in swept else name) for name in (*further, *last)),
    )
    for run in points if further or last else in_runs(points):
        if isinstance(run, ResultColumns):
            yield _column_lines(run, swept)
            continue
        point = run
        settings, own = [_cell(point.settings.get(name)) for name in swept], _further(point)
        facts = [_cell(own.get(name)) for name in further]
        for name, output in point.outputs.items():
            start = (point.index, *settings, _cell(name))
            missed = [str(one.miss) for one in misses.get(point.index, ()) if one.output in (name, "")]
            if output.has_bitstrings() and _is_plain(output):
                ending = [None] * has_errors + [_cell("; ".join(missed))] * bool(misses)
                for turn, one in enumerate(output.steps()):
                    before = *start, None if output.at is None else turn
                    yield from _table_lines(before, one.value, (None, None, output.accuracy, *facts, *ending))
                continue
            for step, key, value, stderr, error in output.entries():
                real, imaginary = (value.real, value.imag) if isinstance(value, complex) else (value, None)
                ending = [error] * has_errors + [_cell("; ".join(missed))] * bool(misses)
                yield (
                    *start,
                    step,
                    _cell(key),
                    _cell(real),
                    imaginary,
                    stderr,
                    output.accuracy,
                    *facts,
                    *ending,
                )


def _column_lines(points: ResultColumns, swept: Collection[str]) -> str:
    """For a table that has no columns after `accuracy`."""
    settings, tables = list(map(points.settings, points.indices)), []
    starts = points.indices, *([_cell(own.get(name)) for own in settings] for name in swept)
    for name, output in points.model.outputs.items():
        columns = points.values[name].reshape(len(points), -1).T.tolist()
        for entry, column in zip(output.entries(), columns, strict=True):
            before, after = (_cell(name), entry.step, entry.key), (None, None, output.accuracy)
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
    return {name: value for name, value in facts.items() if value is not None}


def _cell(value: Any) -> Any:
    """Numbers as they are; text such that no spreadsheet takes it for a formula.

    >>> _cell(-1.5), _cell("=1+1"), _cell([1, 2])
    (-1.5, "'=1+1", '[1, 2]')
    """
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else value
