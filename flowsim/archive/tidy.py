"""Results as a tidy CSV table: a row for each number."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from flowsim.records.results import PointResult

_COLUMNS = ("output", "step", "key", "value", "imaginary", "stderr", "accuracy")
_FORMULA = re.compile(r"[\t\r]|\s*[=+@-]")
_CHUNK_ROWS = 256


def csv_chunks(points: Iterable[PointResult], settings: Iterable[Iterable[str]]) -> Iterator[bytes]:
    """The table in UTF-8. `settings` holds each point's swept keys. A failed point has no rows."""
    rows = _rows(points, list(dict.fromkeys(name for names in settings for name in names)))
    while batch := list(islice(rows, _CHUNK_ROWS)):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(batch)
        yield buffer.getvalue().encode()


def _rows(points: Iterable[PointResult], names: list[str]) -> Iterator[tuple[Any, ...]]:
    headings = [f"settings.{name}" if name in ("point", *_COLUMNS) else name for name in names]
    yield "point", *map(_cell, headings), *_COLUMNS
    for point in points:
        settings = [_cell(point.settings.get(name)) for name in names]
        for name, output in point.outputs.items():
            start = (point.index, *settings, _cell(name))
            for step, key, value, stderr in output.entries():
                real, imaginary = (value.real, value.imag) if isinstance(value, complex) else (value, None)
                yield *start, step, _cell(key), _cell(real), imaginary, stderr, output.accuracy


def _cell(value: Any) -> Any:
    """Numbers as they are; text such that no spreadsheet takes it for a formula.

    >>> _cell(-1.5), _cell("=1+1"), _cell([1, 2])
    (-1.5, "'=1+1", '[1, 2]')
    """
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (list, dict)) else value
