"""Results as a tidy CSV table: a row for each number."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from flowsim.records.results import PointResult

_COLUMNS = ("output", "step", "key", "value", "imaginary", "stderr", "accuracy")
_FORMULA_STARTS = ("=", "+", "-", "@")
_CHUNK_CHARACTERS = 1 << 16


def setting_names(settings: Iterable[Iterable[str]]) -> list[str]:
    """Every key that some point sweeps, in order of appearance."""
    return list(dict.fromkeys(name for names in settings for name in names))


def csv_chunks(points: Sequence[PointResult]) -> Iterator[bytes]:
    """The table in UTF-8. A failed point has no rows."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in _rows(points):
        writer.writerow(row)
        if buffer.tell() >= _CHUNK_CHARACTERS:
            yield buffer.getvalue().encode()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode()


def _rows(points: Sequence[PointResult]) -> Iterator[list[Any]]:
    names = setting_names(point.settings for point in points)
    headings = [f"settings.{name}" if name in ("point", *_COLUMNS) else name for name in names]
    yield ["point", *map(_cell, headings), *_COLUMNS]
    for point in points:
        settings = [_cell(point.settings.get(name)) for name in names]
        for name, output in point.outputs.items():
            start = [point.index, *settings, _cell(name)]
            for step, key, value, stderr in output.entries():
                parts = (value.real, value.imag) if isinstance(value, complex) else (_cell(value), None)
                yield [*start, step, _cell(key), *parts, stderr, output.accuracy]


def _cell(value: Any) -> Any:
    """Numbers as they are; text such that no spreadsheet takes it for a formula.

    >>> _cell(-1.5), _cell("=1+1"), _cell([1, 2])
    (-1.5, "'=1+1", '[1, 2]')
    """
    if isinstance(value, str):
        is_risky = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
        return f"'{value}" if is_risky else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
