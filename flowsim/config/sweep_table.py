"""`sweep: FILE`: a CSV table with the swept keys as its headings, and a row for each point."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from flowsim.circuit.formula import brief
from flowsim.circuit.io.sources import line_place
from flowsim.circuit.io.table import (
    PASSED_OVER,
    Header,
    Line,
    bad_row,
    error_on,
    heading_name,
    lines_of,
    read_rows,
    split,
)
from flowsim.codes import Code
from flowsim.config.build.sweep import MAX_POINTS
from flowsim.config.schema.keys import parameters_of, steps_of
from flowsim.config.schema.root import Config
from flowsim.config.yaml.data import replaced
from flowsim.config.yaml.document import At, Document, scalar
from flowsim.config.yaml.layers import Layer, Layers
from flowsim.errors import ConfigError, Place

_SEPARATORS = ";,\t"
_VALUE = re.compile(r'"?[-+.0-9[{]')
_QUOTED = re.compile(r'"[^"]*"')
_IN_BRACKETS = re.compile(r"\([0-9.,]+\)")
_COMMA_NUMBER = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class SweepTable:
    file: str
    header: Line
    lines: Sequence[Line]
    rows: list[dict[str, Any]]
    depth: int = 1
    """Of the path at which it stands in the config."""

    def place(self, at: At, *, key: bool = False) -> Place:
        row = at[self.depth] if at[self.depth :] and not key else None
        return line_place(self.file, *(self.lines[row] if isinstance(row, int) else self.header))


def parse_table(text: str, file: str, parameters: Collection[str] = (), depth: int = 1) -> SweepTable:
    """A column that only numbers or describes the rows is passed over, unless a parameter has its name."""
    if text.count("\n") > 2 * MAX_POINTS:
        message = f"the table passes the limit of {MAX_POINTS:,} points"
        raise ConfigError.of(Code.LIMIT, message, Place(file), "split it into several runs")
    filled = [line for line in lines_of(text) if not line.is_blank]
    titled = list(dropwhile(_is_title, filled))
    # The values under a lone heading may hold commas.
    if titled and not _is_title(titled[-1]) and not _VALUE.match(titled[0].text):
        filled = titled
    if len(filled) < 2:
        help = "write the swept keys on the first line, and a point on each further one"
        raise ConfigError.of(Code.VALUE, "the table has no points", Place(file), help)
    first, *lines = filled
    (header,) = read_rows([first], file, lambda line: _header(line, parameters))
    keys = [header.headings[column] for column in header.columns]

    def row(line: Line) -> dict[str, Any]:
        return {key: _value(cell, header) for key, cell in zip(keys, header.cells(line), strict=True)}

    return SweepTable(file, first, lines, list(read_rows(lines, file, row)), depth)


def _is_title(line: Line) -> bool:
    """Whether it has only one cell."""
    return set(_SEPARATORS).isdisjoint(_QUOTED.sub("", line.text).rstrip(f"{_SEPARATORS} "))


def _header(line: Line, parameters: Collection[str]) -> Header:
    separator = next((one for one in _SEPARATORS if one in line.text), " " if " " in line.text else ",")
    known = {name.lower(): name for name in (*Config.known_keys(), *parameters)}
    headings = [
        heading if heading in parameters else known.get(heading.lower(), heading)
        for heading in split(line.text, separator, Code.VALUE)
    ]
    columns = [
        column
        for column, heading in enumerate(headings)
        if heading in parameters or (heading and heading_name(heading) not in PASSED_OVER)
    ]
    keys = [headings[column] for column in columns]
    if not keys or not all(isinstance(scalar(key), str) for key in keys):
        help = "head each column with a parameter or a dotted config key"
        raise error_on(None, line, Code.VALUE, "the first line does not name the swept keys", help)
    if len(set(keys)) < len(keys):
        twice = max(keys, key=keys.count)
        raise error_on(None, line, Code.DUPLICATE_KEY, f"two columns are headed `{brief(twice)}`", "keep one")
    return Header(line, separator, headings, columns, Code.VALUE)


def _value(cell: str, header: Header) -> Any:
    """As the same text reads in a config. A decimal comma is taken where it can be nothing else."""
    if _COMMA_NUMBER.fullmatch(cell):
        if _THOUSANDS.fullmatch(cell) or header.separator == " ":
            raise bad_row(Code.VALUE, f"`{brief(cell)}` may be more than one number", cell, "rewrite it")
        cell = cell.replace(",", ".")
    if _IN_BRACKETS.fullmatch(cell):
        message = f"`{brief(cell)}` may be a spreadsheet's way to write a negative number"
        raise ConfigError.of(Code.VALUE, message, help="write the number with its sign")
    if cell[0] not in "[{":
        return scalar(cell)
    document = Document(cell, "")
    if document.findings:
        raise ConfigError(*document.findings)
    return document.data


def read_tables(layers: Layers) -> None:
    """Puts each table's rows in the place of its name."""
    steps = steps_of(layers.data)
    parameters = {name for own in (layers.data, *steps.values()) for name in parameters_of(own)}
    for at, data in [(("sweep",), layers.data), *((("steps", name, "sweep"), steps[name]) for name in steps)]:
        if isinstance(data.get("sweep"), str):
            path = layers.path(at, data["sweep"])
            table = parse_table(layers.sources.text(path, layers.place(at)), str(path), parameters, len(at))
            layers.columns.update(table.rows[0])
            layers.files.append(layers.sources.reads[-1])
            layers.stack.insert(0, Layer(table.rows, path.parent, table, prefix=at))
            layers.data = replaced(layers.data, {at: table.rows})
