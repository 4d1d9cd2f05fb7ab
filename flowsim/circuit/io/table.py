"""Tables as people and spreadsheets save them: lines, their cells, and columns that a header names.

A table is read by one rule. `csv` splits each line, a header's names say what each column holds, and
whatever is left over is refused.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, TypeVar

from flowsim.circuit.formula import DECIMAL_COMMA, DECIMAL_COMMA_HELP, brief
from flowsim.circuit.io.sources import MAX_FINDINGS, line_place
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic
from flowsim.records.text import plural

PASSED_OVER = (
    *("id", "index", "idx", "no", "nr", "row", "edgeid", "termid", "unnamed0"),
    *("name", "label", "type", "note", "notes", "remark", "remarks", "comment", "comments"),
)
"""Headings of a column that only numbers or describes the rows. A first column with no heading is one too."""
MOST_TITLE_LINES = 100

_SEPARATORS = (";", ",", "\t", " ")
_COMMENT = re.compile(r"(#(?!N/A\b|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)|//|^\s*%).*")
_NOT_PART_OF_A_NAME = re.compile(r"\(.*\)|\[.*\]|[\W_]")

T = TypeVar("T")


class Line(NamedTuple):
    number: int
    written: str

    @property
    def text(self) -> str:
        """Without its comment, and with plain minus signs. A spreadsheet's error cell is no comment.

        >>> Line(1, "0 1 −2  # last").text, Line(1, "0,1,#DIV/0!").text
        ('0 1 -2', '0,1,#DIV/0!')
        """
        return _COMMENT.sub("", self.written).replace("−", "-").strip(" ")

    @property
    def is_blank(self) -> bool:
        """A spreadsheet saves an empty row as separators alone."""
        return not self.text.strip(',;" \t\xa0')


def lines_of(text: str) -> list[Line]:
    return [Line(number, written) for number, written in enumerate(text.split("\n"), 1)]


def split(text: str, separator: str, code: Code) -> list[str]:
    """A line's cells, without the empty ones at its end. A space stands for any run of white space."""
    row = " ".join(text.split()) if separator == " " else text
    try:
        cells = [cell.strip() for cell in next(csv.reader([row], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise ConfigError.of(code, f"the line is not a row of a table: {error}") from None
    while cells and not cells[-1]:
        cells.pop()
    return cells


def heading_name(cell: str) -> str:
    """
    >>> heading_name("Edge weight (MHz)")
    'edgeweight'
    """
    return _NOT_PART_OF_A_NAME.sub("", cell[:200]).lower()


@dataclass(frozen=True)
class Header:
    """The line that names a table's columns."""

    line: Line
    separator: str
    headings: Sequence[str]
    columns: Sequence[int]
    """Where the wanted columns stand."""
    code: Code

    def leftover(self) -> list[str]:
        """The headings of the columns that are neither wanted nor passed over."""
        return [
            heading
            for column, heading in enumerate(self.headings)
            if column not in self.columns and heading and heading_name(heading) not in PASSED_OVER
        ]

    def cells(self, line: Line) -> list[str]:
        """A row's wanted cells, none of which is empty."""
        cells, width = split(line.text, self.separator, self.code), len(self.headings)
        unnamed = [cell for heading, cell in zip(self.headings[1:], cells[1:], strict=False) if not heading]
        # Between spaces an empty cell leaves no trace, and the later ones would shift.
        if len(cells) > width or any(unnamed) or (self.separator == " " and len(cells) < width):
            named = sum(map(bool, self.headings[1:])) + 1
            message = f"the line has {plural(len(cells), 'cell')}, but the header names {named}"
            raise bad_row(self.code, message, line.text, "give each column one heading and one value")
        wanted = [cells[column] if column < len(cells) else "" for column in self.columns]
        if not all(wanted):
            heading = brief(self.headings[self.columns[wanted.index("")]])
            help = "write the value, even a 0 or a 1, or remove the line"
            raise ConfigError.of(self.code, f"the `{heading}` column is empty on this line", help=help)
        return wanted


def find_header(
    lines: Iterable[Line], match: Callable[[Sequence[str]], Sequence[int] | None], code: Code
) -> Header | None:
    """The first line in whose headings `match` finds the wanted columns."""
    for line in islice((line for line in lines if not line.is_blank), MOST_TITLE_LINES):
        for separator in _SEPARATORS if len(line.written) < csv.field_size_limit() else ():
            headings = split(line.text, separator, code)
            if (columns := match(headings)) is not None:
                return Header(line, separator, headings, columns, code)
    return None


def bad_row(code: Code, message: str, text: str, help: str) -> ConfigError:
    """A row's error, which names a decimal comma where one may be the cause."""
    if DECIMAL_COMMA.search(text):
        message, help = f"{message}; is one of its commas a decimal comma?", f"{help}; {DECIMAL_COMMA_HELP}"
    return ConfigError.of(code, message, help=help)


def error_on(file: str | None, line: Line, code: Code, message: str, help: str) -> ConfigError:
    return ConfigError.of(code, message, line_place(file, *line) if file else None, help)


def read_rows(lines: Iterable[Line], file: str | None, read: Callable[[Line], T]) -> Iterator[T]:
    """What `read` makes of each line. At the end it raises every line's error, placed in `file`."""
    findings: list[Diagnostic] = []
    for line in lines:
        try:
            yield read(line)
        except ConfigError as error:
            place = line_place(file, *line) if file else None
            findings += [replace(finding, place=place) for finding in error.diagnostics]
            if len(findings) >= MAX_FINDINGS or not error.diagnostics:
                raise ConfigError(*findings) from None
    if findings:
        raise ConfigError(*findings)
