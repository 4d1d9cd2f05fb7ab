"""OpenQASM 3 text as a tree.

The reference parser reads a few thousand statements a second, and exported files hold millions, nearly all
of them a gate's name, angles and qubits. Runs of those are cut out first and stand in the tree as one node.
"""

import bisect
import contextlib
import io
import itertools
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from openqasm3 import ast, parser

from flowsim.circuit.gates import controlled_name
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.limits import MAX_NESTING, MAX_PARSED_CHARACTERS, past_limit, too_deep
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place, did_you_mean

Node: TypeAlias = Any
"""A node of `openqasm3.ast`."""

SHORTEST_RUN = 8

_KEYWORDS = (
    "OPENQASM include defcalgrammar def cal defcal gate extern box let break continue if else end return "
    "for while in switch case default input output const readonly mutable qreg qubit creg bool bit int uint "
    "float angle complex array void duration stretch gphase inv pow ctrl negctrl durationof delay measure"
)
_NAME = r"[^\W\d]\w*+"
_OPERAND = rf"(?:{_NAME}(?:\[[0-9]{{1,9}}\])?+|\$[0-9]{{1,9}})"
_DELAY = r"delay\[[0-9]{1,18}+(?:\.[0-9]*+)?(?:dt|[mun]?s)\]"
_PLAIN = re.compile(
    rf"(?<=[;{{])\s*+(?:(?P<target>{_OPERAND})\s*+=\s*+)?+"
    rf"(?P<name>(?(target)measure\b|(?:{_DELAY}|(?!(?:{_KEYWORDS.replace(' ', '|')})\b){_NAME})))"
    rf"\s*+(?:\((?P<angles>[^;{{}}@]*)\)\s*+)?(?P<operands>{_OPERAND}(?:\s*+,\s*+{_OPERAND})*+)\s*+;"
)
_FACTOR = re.compile(
    r"\s*+(-?)(?:([0-9]{1,300}+)|([0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)"
    rf"|(?!true\b|false\b)({_NAME}))\s*+"
)
_UNTYPED_FOR = re.compile(rf"for(?<!\wfor)(?=\s++{_NAME}\s++in\s*+(?:\[|\{{[-0-9,\s]*+\}}))")
"""A loop over integers as early drafts of the language, and older Qiskit, write it."""
RESERVED = frozenset([*_KEYWORDS.split(), "pi", "tau", "euler", "reset", "barrier", "sizeof"])
_RUN_PREFIX = "_flowsim_run_"
_BRACKET = re.compile(r"[(\[{]|([)\]}])")
_LOCATED = re.compile(r"L(\d+):C(\d+): (.*)", re.DOTALL)
_CHECK_THE_STATEMENT = "check this statement's brackets, commas and `;`"


@dataclass(frozen=True)
class Run:
    """Plain statements that follow one another in the source."""

    start: int
    end: int
    length: int


_DEFINITIONS = ast.QuantumGateDefinition
_BLOCKS = ("body", "block", "if_block", "else_block", "statements")


def _calls_in(statements: Iterable[Node]) -> Iterator[Node]:
    for node in statements:
        if isinstance(node, ast.QuantumGate):
            yield node
        elif isinstance(node, ast.SwitchStatement):
            yield from _calls_in(filter(None, [*(block for _, block in node.cases), node.default]))
        else:
            blocks = (getattr(node, name, None) for name in _BLOCKS)
            yield from _calls_in(inner for block in blocks if isinstance(block, list) for inner in block)


class Syntax:
    """A parsed program."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._runs: dict[str, Run] = {}
        self._angles: dict[str, list[Node]] = {}
        self._shifts = [(0, 0)]
        """Where each stretch of `_text` starts, with how much further on it stands in the source."""
        self._text = self._rewritten()
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in self._text.split("\n"))]
        self.statements = self._parse()

    def place(self, node: Node) -> Place:
        if isinstance(node, ast.QuantumGate) and (run := self.run_of(node)):
            return self.source.place(next(self.plain_statements(run)).start("name"))
        return self.source.place(self._offset(node.span.start_line, node.span.start_column))

    def run_of(self, call: Node) -> Run | None:
        """The run that a QuantumGate node stands for, if it does."""
        return self._runs.get(call.name.name)

    def plain_statements(self, run: Run) -> Iterator[re.Match[str]]:
        """Each has the groups `target` (for `measure`), `name`, `angles` and `operands`."""
        return _PLAIN.finditer(self.source.text, run.start, run.end)

    def gates_outside(self, reached: Container[int]) -> frozenset[str]:
        """The gates of the calls that were not reached, and those in their definitions."""
        definitions = {node.name.name: node for node in self.statements if isinstance(node, _DEFINITIONS)}
        pending = [node for node in self._calls if id(node) not in reached]
        names: set[str] = set()
        while pending:
            for name in set(self._names_of(pending.pop())) - names:
                names.add(name)
                pending += _calls_in(definitions[name].body) if name in definitions else ()
        return frozenset(names)

    @cached_property
    def _calls(self) -> list[Node]:
        """Those outside the definitions of gates."""
        return list(_calls_in(node for node in self.statements if not isinstance(node, _DEFINITIONS)))

    def _names_of(self, call: Node) -> Iterator[str]:
        if run := self.run_of(call):
            yield from (statement["name"] for statement in self.plain_statements(run))
        else:
            controls = sum(
                getattr(modifier.argument, "value", 1)
                for modifier in call.modifiers
                if modifier.modifier.name in ("ctrl", "negctrl")
            )
            yield controlled_name(call.name.name, int(controls)) if controls else call.name.name

    def angles(self, text: str) -> list[Node]:
        """The trees of a plain statement's angles."""
        products = list(map(_product, text.split(",")))
        if all(products):
            return products
        if text not in self._angles:
            if _too_deep_at(text) is not None:
                raise too_deep(None)
            try:
                self._angles[text] = _quiet_parse(f"g({text}) q;").statements[0].arguments
            except (parser.QASM3ParsingError, ValueError):
                message = "this gate's angles cannot be read"
                raise ConfigError.of(Code.QASM, message, help=_CHECK_THE_STATEMENT) from None
        return self._angles[text]

    def _find_runs(self) -> Iterator[Run]:
        start = end = length = 0
        for statement in _PLAIN.finditer(self.source.text):
            if statement.start() != end:
                yield Run(start, end, length)
                start, length = statement.start(), 0
            end, length = statement.end(), length + 1
        yield Run(start, end, length)

    def _rewritten(self) -> str:
        """The text that the reference parser is given."""
        text = self.source.text
        edits = [(loop.end(), loop.end(), " int") for loop in _UNTYPED_FOR.finditer(text)]
        for run in self._find_runs():
            if run.length >= SHORTEST_RUN:
                name = f"{_RUN_PREFIX}{len(self._runs)}"
                self._runs[name] = run
                edits.append((run.start, run.end, f" {name} $0;"))
        parts: list[str] = []
        position = length = 0
        for start, end, new in sorted(edits):
            parts.append(text[position:start] + new)
            position, length = end, length + len(parts[-1])
            self._shifts.append((length, position - length))
        return "".join([*parts, text[position:]]).rstrip()

    def _offset(self, line: int, column: int) -> int:
        return self._in_source(self._line_starts[line - 1] + column)

    def _in_source(self, offset: int) -> int:
        stretch = bisect.bisect_right(self._shifts, offset, key=lambda shift: shift[0]) - 1
        return offset + self._shifts[stretch][1]

    def _parse(self) -> list[Node]:
        if len("".join(self._text.split())) > MAX_PARSED_CHARACTERS:
            what = "characters of OpenQASM 3 outside runs of plain gates"
            raise past_limit(what, MAX_PARSED_CHARACTERS, self.source.file, "write what repeats as a loop")
        if (offset := _too_deep_at(self._text)) is not None:
            raise too_deep(self.source.place(self._in_source(offset)))
        if not self._text:
            return []
        try:
            return list(_quiet_parse(self._text).statements)
        except parser.QASM3ParsingError as error:
            raise self._explained(error) from None
        except ValueError:
            message = "a number or bit string in this file cannot be read"
            raise ConfigError.of(Code.QASM, message, self.source.file, "look for a very long one") from None

    def _explained(self, error: Exception) -> ConfigError:
        if located := _LOCATED.match(str(error)):
            offset = self._offset(int(located[1]), int(located[2]))
            if located[3].startswith("token recognition error"):
                message = f"the character {self.source.text[offset]!r} cannot stand here"
                return self.source.error(Code.QASM, message, offset, "retype it, or put it in a comment")
            return self.source.error(Code.QASM, located[3][:200], offset, "move or correct the statement")
        cause: Any = error.__cause__
        token = (
            cause.args[0] if cause.args and not hasattr(cause, "offendingToken") else cause
        ).offendingToken
        offset = self._in_source(min(token.start, len(self._text)))
        found = "the end of the file" if token.start >= len(self._text) else f"`{token.text[:40]}`"
        help = self._mistyped_keyword(offset) or _CHECK_THE_STATEMENT
        return self.source.syntax_error(f"{found} was not expected here", offset, help)

    def _mistyped_keyword(self, offset: int) -> str:
        text = self.source.text
        start = max(text.rfind(mark, 0, offset) for mark in ";{}") + 1
        if re.match(r"\s*for\s+\w+\s+in\b", text[start : start + 200]):
            return "give the loop variable a type, as in `for float t in {0.1, 0.2}`"
        if re.match(r"\s*(qubit|bit)\s+\w+\s*\[", text[start : start + 200]):
            return "the size follows the type, as in `qubit[3] q;`"
        first = re.match(r"\s*(\w{4,})", text[start : start + 200])
        keywords = _KEYWORDS.split()
        return did_you_mean(first[1], keywords) if first and first[1] not in keywords else ""


def _product(text: str) -> Node | None:
    """The tree of an angle such as `0.5` or `-3*pi/4`, as exporters write nearly all. None for any other."""
    first, *rest = re.split("([*/])", text, maxsplit=MAX_NESTING)
    tree = _factor(first)
    for operator, factor in zip(rest[::2], map(_factor, rest[1::2]), strict=True):
        tree = tree and factor and ast.BinaryExpression(ast.BinaryOperator[operator], tree, factor)
    return tree


def _factor(text: str) -> Node | None:
    if not (match := _FACTOR.fullmatch(text)):
        return None
    minus, whole, real, name = match.groups()
    if real:
        return ast.FloatLiteral(float(minus + real))
    node = ast.IntegerLiteral(int(whole)) if whole else ast.Identifier(name)
    return ast.UnaryExpression(ast.UnaryOperator["-"], node) if minus else node


def _quiet_parse(text: str) -> Node:
    # The parser prints each fault as well as raising it.
    with contextlib.redirect_stderr(io.StringIO()):
        return parser.parse(text)


def _too_deep_at(text: str) -> int | None:
    depth = 0
    for bracket in _BRACKET.finditer(text):
        depth += -1 if bracket[1] else 1
        if depth > MAX_NESTING:
            return bracket.start()
    return None
