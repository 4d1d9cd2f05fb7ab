"""Pauli sums over several lines: a table of strings and coefficients, or a part of the sum on each line."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import NUMBER, brief
from flowsim.circuit.io.pauli_sums import IDENTITY, PauliParser, Term, check_term_count
from flowsim.circuit.io.table import (
    Header,
    Line,
    bad_row,
    error_on,
    find_header,
    heading_name,
    lines_of,
    read_rows,
    split,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

STRINGS = (
    *("pauli", "paulis", "paulistring", "paulistrings", "pauliterm", "paulilabel", "pauliword"),
    *("string", "label", "labels", "term", "terms", "operator", "op", "word"),
)
COEFFICIENTS = (
    *("coefficient", "coefficients", "coeff", "coeffs", "coef", "c"),
    *("weight", "weights", "value", "real", "re"),
)
IMAGINARY_PARTS = ("imag", "imaginary", "im")

_STRING = r"(?:[IXYZ]+|(?:[IXYZ]_?[0-9]+[ *]*)+)"
_ONE_STRING = re.compile(rf"{_STRING}|\[ *{_STRING}? *\]", re.IGNORECASE)
_STRING_FIRST = re.compile(rf"({_STRING})(?<![ *])\s+(?![*/])(\S+)", re.IGNORECASE)
_IN_BRACKETS = re.compile(rf"\(\s*{NUMBER}\s*\)")
_UNSIGNED = re.compile(NUMBER)
_ROW_HELP = "write a coefficient and a Pauli string on each line, as in `0.5 Z0 Z1`"


class _Form(Enum):
    """How a line without a header is written."""

    ROW = auto()
    """A string and its coefficient, as two cells."""
    STRING = auto()
    """A string alone."""
    NUMBER = auto()
    """A number alone."""
    SUM = auto()


def parse_pauli_lines(text: str, file: str | None, parser: PauliParser) -> list[Term]:
    """The terms of all lines. Findings are placed in `file`, if there is one."""
    check_term_count(text.count("\n"))
    lines = lines_of(text)
    reader = _Reader(parser, file)
    header = find_header(lines, _columns, Code.OBSERVABLE)
    terms = reader.named(header, lines) if header else reader.unnamed(lines)
    if not terms:
        message = f"{f'`{file}`' if file else 'the text'} holds no terms"
        raise ConfigError.of(Code.OBSERVABLE, message, help=_ROW_HELP)
    return terms


def _columns(headings: Sequence[str]) -> list[int] | None:
    """Where the string and the coefficient stand, and the imaginary part if there is one."""
    names = list(map(heading_name, headings))
    found = [
        [column for column, name in enumerate(names) if name in known][:1]
        for known in (STRINGS, COEFFICIENTS, IMAGINARY_PARTS)
    ]
    return [column for own in found for column in own] if found[0] and found[1] else None


class _Reader:
    def __init__(self, parser: PauliParser, file: str | None) -> None:
        self._parser, self._file = parser, file
        self._first_of: dict[_Form, Line] = {}

    def named(self, header: Header, lines: Sequence[Line]) -> list[Term]:
        if leftover := header.leftover():
            message = f"the column `{brief(leftover[0])}` is neither the Pauli string nor its coefficient"
            raise self._error(header.line, message, "keep one column for each, and remove the others")
        for title in lines[: header.line.number - 1]:
            if self._holds_terms(title):
                raise self._error(title, "this term stands above the header", "move the header to the top")
        rows = (line for line in lines[header.line.number :] if not line.is_blank)
        return list(read_rows(rows, self._file, lambda line: self._term(*header.cells(line))))

    def unnamed(self, lines: Sequence[Line]) -> list[Term]:
        terms: list[Term] = []
        for own in read_rows((line for line in lines if not line.is_blank), self._file, self._line):
            terms += own
            check_term_count(len(terms))
        first = self._first_of
        if _Form.NUMBER in first and first.keys() & {_Form.STRING, _Form.ROW}:
            message = "this number may be a constant, or a coefficient whose Pauli string is not on its line"
            raise self._error(first[_Form.NUMBER], message, f"{_ROW_HELP}, and a constant as in `-1.2 I`")
        if _Form.STRING in first and _Form.ROW in first:
            message = "this Pauli string has no coefficient, though others have"
            raise self._error(first[_Form.STRING], message, "write the coefficient, even a 0 or a 1")
        return terms

    def _error(self, line: Line, message: str, help: str) -> ConfigError:
        return error_on(self._file, line, Code.OBSERVABLE, message, help)

    def _holds_terms(self, line: Line) -> bool:
        try:
            return not line.is_blank and any(string != IDENTITY for _, string in self._line(line))
        except ConfigError:
            return False

    def _line(self, line: Line) -> list[Term]:
        form, terms = self._read(line.text.strip())
        self._first_of.setdefault(form, line)
        return terms

    def _read(self, text: str) -> tuple[_Form, list[Term]]:
        if separator := next((mark for mark in ";,:" if mark in text), None):
            cells = split(text, separator, Code.OBSERVABLE)
            if len(cells) != 1:
                return _Form.ROW, [self._row(cells, text)]
            if self._is_string(cells[0]) or _UNSIGNED.fullmatch(cells[0].lstrip("+-")):
                help = "write the coefficient, even a 0 or a 1, and the identity as I"
                raise ConfigError.of(Code.OBSERVABLE, "a column is empty", help=help)
            text = cells[0]
        elif text.startswith('"'):
            text = "\t".join(split(text, " ", Code.OBSERVABLE))
        part = text.removesuffix("+").strip()
        cells = [cell.strip() for cell in part.split("\t")]
        if len(cells) == 2 and self._is_string(cells[1]) and not self._has_paulis(cells[0]):
            return _Form.ROW, [self._term(cells[1], cells[0])]
        row = _STRING_FIRST.fullmatch(part)
        if row and self._is_string(row[1]) and not self._has_paulis(row[2]):
            return _Form.ROW, [self._term(row[1], row[2])]
        return self._sum(part, is_continued=part != text)

    def _sum(self, text: str, is_continued: bool) -> tuple[_Form, list[Term]]:
        terms = self._parser.read(text)
        starts_bare = (
            terms[0][0] == 1 and self._has_paulis(re.split("[-+]", text)[0]) and text[0] not in "(0123456789"
        )
        if starts_bare and terms[1:] and all(string == IDENTITY for _, string in terms[1:]):
            message = "the number may be this string's coefficient, or a constant beside it"
            raise ConfigError.of(Code.OBSERVABLE, message, help=f"{_ROW_HELP}, and a constant as `-1.2 I`")
        if is_continued:
            return _Form.SUM, terms
        if self._is_string(text):
            return _Form.STRING, terms
        if _UNSIGNED.fullmatch(text) and float(text).is_integer():
            message = "this number may count the terms or the qubits, and be no term itself"
            raise ConfigError.of(
                Code.OBSERVABLE, message, help=f"remove the line, or write `{brief(text)} I`"
            )
        return _Form.SUM if self._has_paulis(text) else _Form.NUMBER, terms

    def _row(self, cells: Sequence[str], text: str) -> Term:
        """Two cells, in either order."""
        if not all(cells):
            raise ConfigError.of(Code.OBSERVABLE, "a column is empty", help=_ROW_HELP)
        if len(cells) != 2 or not any(map(self._is_string, cells)):
            message = f"`{brief(text)}` is not a Pauli string and its coefficient"
            help = f"{_ROW_HELP}; a header names them `pauli` and `coefficient`"
            raise bad_row(Code.OBSERVABLE, message, text, help)
        return self._term(*(cells if self._is_string(cells[0]) else cells[::-1]))

    def _term(self, string: str, coefficient: str, imaginary: str = "0") -> Term:
        if self._number(imaginary) != 0:
            help = "an observable is Hermitian: give each Pauli string a real coefficient"
            raise ConfigError.of(Code.OBSERVABLE, "a coefficient has an imaginary part", help=help)
        if not self._is_string(string):
            message = f"`{brief(string)}` is not one Pauli string"
            raise ConfigError.of(
                Code.OBSERVABLE, message, help="write it as in `Z0 Z1`, and the identity as I"
            )
        return self._number(coefficient), self._parser.read(string.upper())[0][1]

    def _number(self, text: str) -> Expression:
        if self._has_paulis(text):
            raise ConfigError.of(Code.OBSERVABLE, f"`{brief(text)}` is not a coefficient", help=_ROW_HELP)
        if _IN_BRACKETS.fullmatch(text):
            message = f"`{brief(text)}` may be a spreadsheet's way to write a negative number"
            raise ConfigError.of(Code.OBSERVABLE, message, help="write it with its sign, and no brackets")
        return self._parser.number(text)

    def _is_string(self, text: str) -> bool:
        return bool(_ONE_STRING.fullmatch(text)) and text[-1] != "*" and self._has_paulis(text)

    def _has_paulis(self, text: str) -> bool:
        return self._parser.has_paulis(text)
