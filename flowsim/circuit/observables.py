"""Pauli sums as people and other programs write them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from flowsim.circuit.edges import Edge
from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.formula import (
    DECIMAL_COMMA,
    NUMBER,
    Names,
    Parser,
    bind,
    brief,
    check_size,
    combine,
    is_number,
)
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.circuit.sources import MAX_FINDINGS, line_place, without_comment
from flowsim.codes import Code
from flowsim.errors import ConfigError, Diagnostic

MAX_TERMS = 2_000_000
MAX_MULTIPLIED_TERMS = 50_000
"""Terms that multiplying one bracket by another makes, in one observable."""

Term: TypeAlias = tuple[Expression, PauliString]

_IDENTITY = PauliString()
_FACTOR = r"([IXYZ])_?([0-9]{1,9})"
_SPARSE = re.compile(f"(?:{_FACTOR})+")
_DENSE = re.compile("[IXYZ]+")
_EMPTY_COLUMN = re.compile(rf"[-+]?{NUMBER}\s*[,;]+")
_WORDS = r"[IXYZ][IXYZ0-9]*(?: +[IXYZ][0-9]+)*"
_HEADINGS = re.compile(r'"?([^\W\d]{2}[\w ]*)"?\s*[,;\t]\s*"?([^\W\d]{2}[\w ]*)"?')
_COEFFICIENT_FIRST = re.compile(rf'"?([-+]?{NUMBER})"?\s*[,;]\s*"?({_WORDS})"?')
_COEFFICIENT_LAST = re.compile(rf'"?({_WORDS})"?[\s,;:]+"?([-+]?{NUMBER}|\([^A-Z]*j\))"?')


class _PauliParser(Parser):
    """Sums of products, where a space multiplies and brackets are multiplied out."""

    code = Code.OBSERVABLE

    def __init__(self, names: Names, qubits: int | None, zero_right: bool) -> None:
        self.names, self.qubits, self.zero_right = names, qubits, zero_right
        self._seen: dict[str, PauliString] = {}
        self._multiplied = 0

    def read(self, text: str) -> list[Term]:
        self.start(text)
        terms = self._terms()
        self.expect("")
        return terms

    def takes_index(self, name: str) -> bool:
        return isinstance(self.names.form(name), tuple)

    def _terms(self) -> list[Term]:
        terms = self._term()
        while self.next in ("+", "-"):
            terms += self._term()
            _check_count(len(terms))
        return terms

    def _term(self) -> list[Term]:
        terms = self._factor()
        while (token := self.next) in ("*", "/", "%", "(", "[") or token[:1].isalnum() or is_number(token):
            if is_number(token):
                if DECIMAL_COMMA.search(self.text):
                    raise self.decimal_comma()
                help = "join terms with + or -, and write each coefficient first"
                raise self.error(f"an operator is missing before `{brief(self.next)}`", help)
            operator = self.take() if self.next in ("*", "/", "%") else "*"
            right = self._factor()
            if operator == "%":
                terms = [(combine("%", self._scalar(terms), self._scalar(right)), _IDENTITY)]
            elif operator == "/":
                divisor = self._scalar(right)
                terms = [(combine("/", coefficient, divisor), string) for coefficient, string in terms]
            else:
                terms = self._multiplied_out(terms, right)
        return terms

    def _multiplied_out(self, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        self._multiplied += len(left) * len(right) if min(len(left), len(right)) > 1 else 0
        if self._multiplied > MAX_MULTIPLIED_TERMS:
            message = f"the brackets multiply out past the limit of {MAX_MULTIPLIED_TERMS:,} terms"
            raise ConfigError.of(Code.LIMIT, message, help="list the terms in a file")
        return [self._times(first, second) for first in left for second in right]

    def _factor(self) -> list[Term]:
        negative = False
        while self.next in ("+", "-"):
            negative ^= self.take() == "-"
        terms: list[Term]
        if self.next in ("(", "["):
            terms = self._group()
        elif numbered := self._numbered_paulis():
            terms = [(1.0, numbered)]
        elif self._at_paulis():
            terms = [(1.0, self._paulis())]
        else:
            terms = [(self._coefficient(), _IDENTITY)]
        return [(combine("neg", value), string) for value, string in terms] if negative else terms

    def _coefficient(self) -> Expression:
        tree = self.signed()
        if isinstance(tree, complex) and abs(tree.imag) > 1e-14:
            help = "an observable is Hermitian: give each Pauli string a real coefficient"
            raise self.error("a coefficient has an imaginary part", help)
        return bind(tree if is_constant(tree) else check_size(tree), self.names)

    def _group(self) -> list[Term]:
        self.descend()
        closing = ")" if self.take() == "(" else "]"
        terms: list[Term] = [(1.0, _IDENTITY)] if self.next == closing == "]" else self._terms()
        self.expect(closing)
        self.depth -= 1
        if self.next in ("**", "^"):
            self.take()
            return [(combine("**", self._scalar(terms), self._coefficient()), _IDENTITY)]
        if closing == "]" or any(string != _IDENTITY for _, string in terms):
            return terms
        return [(self._scalar(terms), _IDENTITY)]

    def _scalar(self, terms: Sequence[Term]) -> Expression:
        if any(string != _IDENTITY for _, string in terms):
            raise self.error("only a number can be a divisor or be raised to a power")
        total = terms[0][0]
        for coefficient, _ in terms[1:]:
            total = combine("+", total, coefficient)
        return total

    def _numbered_paulis(self) -> PauliString | None:
        """A run such as `X0 Y1 Z5`, which is most of a large file. It stops before anything unusual."""
        start, x, z = self.position, 0, 0
        while (factor := self._seen.get(self.tokens[self.position])) and not (x | z) & (factor.x | factor.z):
            x, z = x | factor.x, z | factor.z
            self.position += 1
        return PauliString(x, z) if self.position > start else None

    def _at_paulis(self) -> bool:
        word = self.next
        if is_number(word) or not (_SPARSE.fullmatch(word.upper()) or _DENSE.fullmatch(word.upper())):
            return False
        if self.names.form(word) is None:
            return word not in ("i", "ii")
        if word.isupper():
            raise self.error(f"`{word}` is both a parameter and a Pauli string", "rename the parameter")
        return False

    def _paulis(self) -> PauliString:
        typed = self.take()
        word = typed.upper()
        if word in ("X", "Y", "Z") and self.next in ("(", "["):
            index = self.names.value(bind(check_size(self.bracketed()), self.names))
            return self._string([(index, word)])
        if not _DENSE.fullmatch(word):
            factors = [(int(qubit), letter) for letter, qubit in re.findall(_FACTOR, word)]
            self._seen[typed] = self._string(factors)
            return self._seen[typed]
        if word != "I" and self.qubits not in (None, len(word)):
            cause = f"`{brief(word)}` covers {len(word)} of the circuit's {self.qubits} qubits"
            raise self.error(cause, "give a letter for every qubit, or number the qubits, as in Z0 Z1")
        letters = word[::-1] if self.zero_right else word
        return self._string([(qubit, letter) for qubit, letter in enumerate(letters) if letter != "I"])

    def _string(self, factors: Sequence[tuple[float, str]]) -> PauliString:
        count = self.qubits or MAX_QUBITS
        for qubit, _ in factors:
            if qubit != int(qubit) or not 0 <= qubit < count:
                message = f"the observable acts on qubit {qubit:g}, which the circuit does not have"
                raise ConfigError.of(self.code, message, help=f"its qubits are 0 to {count - 1}")
        if len({qubit for qubit, _ in factors}) < len(factors):
            raise self._repeated()
        return PauliString.of((int(qubit), letter) for qubit, letter in factors)

    def _repeated(self) -> ConfigError:
        return self.error("a term acts twice on one qubit", "is a + or - missing between two terms?")

    def _times(self, first: Term, second: Term) -> Term:
        (left, a), (right, b) = first, second
        if (a.x | a.z) & (b.x | b.z):
            raise self._repeated()
        coefficient = left if right == 1 else right if left == 1 else combine("*", left, right)
        return coefficient, PauliString(a.x | b.x, a.z | b.z)


def _check_count(terms: int) -> None:
    if terms > MAX_TERMS:
        message = f"the observable passes the limit of {MAX_TERMS:,} terms"
        raise ConfigError.of(Code.LIMIT, message, help="split it into several outputs")


def _sum_of(terms: Iterable[Term]) -> PauliSum:
    coefficients, strings = zip(*terms, strict=True)
    checked = (float(value) if is_constant(value) else check_size(value) for value in coefficients)
    return PauliSum(strings, tuple(checked))


def parse_paulis(text: str, names: Names, qubits: int | None, zero_right: bool = False) -> PauliSum:
    """A sum such as `0.5 Z0 Z1 - X2 + 1.5`. With no number of `qubits`, any will do."""
    return _sum_of(_PauliParser(names, qubits, zero_right).read(text))


def parse_pauli_lines(
    text: str, file: str | None, names: Names, qubits: int | None, zero_right: bool = False
) -> PauliSum:
    """A sum with a term on each line. Findings are placed in `file`, if there is one."""
    _check_count(text.count("\n"))
    terms: list[Term] = []
    findings: list[Diagnostic] = []
    parser = _PauliParser(names, qubits, zero_right)
    for number, line in enumerate(text.split("\n"), 1):
        try:
            term = _as_expression(without_comment(line))
            if term and (terms or findings or not _is_header(term, names)):
                terms += parser.read(term)
            _check_count(len(terms))
        except ConfigError as error:
            place = line_place(file, number, line) if file else None
            findings += [replace(finding, place=place) for finding in error.diagnostics]
            if len(findings) >= MAX_FINDINGS or len(terms) > MAX_TERMS or not error.diagnostics:
                raise ConfigError(*findings) from None
    if findings:
        raise ConfigError(*findings)
    if not terms:
        help = "write a term on each line, such as `0.5 Z0 Z1`"
        raise ConfigError.of(
            Code.OBSERVABLE, f"{f'`{file}`' if file else 'the text'} holds no terms", help=help
        )
    return _sum_of(terms)


def _is_header(line: str, names: Names) -> bool:
    """Two columns of words, none of which could be part of a term."""
    headings = _HEADINGS.fullmatch(line)
    words = " ".join(headings.groups()).split() if headings else []
    return bool(words) and not any(
        re.fullmatch(_WORDS, word.upper()) or word in names.known() for word in words
    )


def _as_expression(line: str) -> str:
    """A line without its final `+`, and with the two columns of a table as a product."""
    if _EMPTY_COLUMN.fullmatch(line):
        raise ConfigError.of(
            Code.OBSERVABLE, "the Pauli string's column is empty", help="write the identity as I"
        )
    term = line.rstrip(",;\t ").removesuffix("+").strip()
    if match := _COEFFICIENT_FIRST.fullmatch(term):
        return f"{match[1]} {match[2]}"
    if match := _COEFFICIENT_LAST.fullmatch(term):
        return f"{match[2]} {match[1]}"
    return term


def maxcut(edges: Sequence[Edge]) -> PauliSum:
    """The weight of the edges whose ends differ: the sum of weight (1 - Z Z)/2."""
    halves = [combine("/", edge.weight, 2.0) for edge in edges]
    constant = sum(half for half in halves if isinstance(half, float))
    terms: list[Term] = [(constant, _IDENTITY)]
    terms += [(half, _IDENTITY) for half in halves if not is_constant(half)]
    for edge, half in zip(edges, halves, strict=True):
        terms.append((combine("neg", half), PauliString(0, 1 << edge.first | 1 << edge.second)))
    return _sum_of(terms)


def on_each_qubit(letter: str, qubits: int) -> tuple[PauliString, ...]:
    return tuple(PauliString.of([(qubit, letter)]) for qubit in range(qubits))
