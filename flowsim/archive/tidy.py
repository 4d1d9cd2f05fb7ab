"""Results as a tidy CSV table: a row for each number."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from flowsim.records.results import PointResult, Verdict

_COLUMNS = ("output", "step", "key", "value", "imaginary", "stderr", "accuracy")
_OF_TRUNCATION = ("max_bond", "discarded_weight", "fidelity_estimate", "fidelity_bound", "fidelity_checked")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_CHUNK_ROWS = 256


def csv_chunks(points: Sequence[PointResult], verdicts: Iterable[Verdict]) -> Iterator[bytes]:
    """The table in UTF-8. A failed point has no rows."""
    rows = _rows(points, verdicts)
    while batch := list(islice(rows, _CHUNK_ROWS)):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(batch)
        yield buffer.getvalue().encode()


def _rows(points: Sequence[PointResult], verdicts: Iterable[Verdict]) -> Iterator[tuple[Any, ...]]:
    """The columns after `accuracy` stand only where some point fills them."""
    misses: dict[int, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        if verdict.miss:
            misses[verdict.point].append(verdict)
    swept: dict[str, None] = {}
    further: dict[str, None] = {}
    has_errors = False
    for point in points:
        swept |= dict.fromkeys(point.settings)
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
    for point in points:
        settings, own = [_cell(point.settings.get(name)) for name in swept], _further(point)
        facts = [_cell(own.get(name)) for name in further]
        for name, output in point.outputs.items():
            start = (point.index, *settings, _cell(name))
            missed = [str(one.miss) for one in misses.get(point.index, ()) if one.output in (name, "")]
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
