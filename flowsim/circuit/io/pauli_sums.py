"""Pauli sums as people and other programs write them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from flowsim.circuit.edges import Edge
from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.formula import (
    DECIMAL_COMMA,
    NAME,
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
from flowsim.codes import Code
from flowsim.errors import ConfigError

MAX_TERMS = 2_000_000
MAX_MULTIPLIED_TERMS = 50_000
"""Terms that multiplying one bracket by another makes, in one observable."""

Term: TypeAlias = tuple[Expression, PauliString]

IDENTITY = PauliString()
_FACTOR = r"([IXYZ])_?([0-9]{1,9})"
_SPARSE = re.compile(f"(?:{_FACTOR})+")
_DENSE = re.compile("[IXYZ]+")
_WORD = re.compile(rf"{NUMBER}|{NAME.pattern}")


class PauliParser(Parser):
    """Sums of products, where a space multiplies and brackets are multiplied out.

    With no number of `qubits`, any will do.
    """

    code = Code.OBSERVABLE

    def __init__(self, names: Names, qubits: int | None, zero_right: bool) -> None:
        self.names, self.qubits, self.zero_right = names, qubits, zero_right
        self.label: str | None = None
        """The first string with a letter for every qubit that reads differently from its other end."""
        self._seen: dict[str, PauliString] = {}
        self._multiplied = 0

    def read(self, text: str) -> list[Term]:
        self.start(text)
        terms = self._terms()
        self.expect("")
        return terms

    def number(self, text: str) -> Expression:
        """A text that holds no Pauli string. A complex number needs no brackets here."""
        self.start(text)
        self.descend()
        terms = self._terms()
        self.expect("")
        return self._scalar(terms)

    def has_paulis(self, text: str) -> bool:
        """Whether a word of the text is a Pauli string, the identity included."""
        words = (match[0] for match in _WORD.finditer(text))
        return "[]" in text.replace(" ", "") or any(
            _is_pauli_word(word)
            and word not in ("i", "ii")
            and (word.isupper() or self.names.form(word) is None)
            for word in words
        )

    def takes_index(self, name: str) -> bool:
        return isinstance(self.names.form(name), tuple)

    def _terms(self) -> list[Term]:
        terms = self._term()
        while self.next in ("+", "-"):
            terms += self._term()
            check_term_count(len(terms))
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
                terms = [(combine("%", self._scalar(terms), self._scalar(right)), IDENTITY)]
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
            terms = [(self._coefficient(), IDENTITY)]
        return [(combine("neg", value), string) for value, string in terms] if negative else terms

    def _coefficient(self) -> Expression:
        tree = self.signed()
        if isinstance(tree, complex) and abs(tree.imag) > 1e-14:
            help = "an observable is Hermitian: give each Pauli string a real coefficient"
            raise self.error("a coefficient has an imaginary part", help)
        if isinstance(tree, complex) and not self.depth:
            raise self.error("a complex coefficient needs brackets", "write it as in `(0.5+0j) Z0`")
        return bind(tree if is_constant(tree) else check_size(tree), self.names)

    def _group(self) -> list[Term]:
        self.descend()
        closing = ")" if self.take() == "(" else "]"
        terms: list[Term] = [(1.0, IDENTITY)] if self.next == closing == "]" else self._terms()
        self.expect(closing)
        self.depth -= 1
        if self.next in ("**", "^"):
            self.take()
            return [(combine("**", self._scalar(terms), self._coefficient()), IDENTITY)]
        if closing == "]" or any(string != IDENTITY for _, string in terms):
            return terms
        return [(self._scalar(terms), IDENTITY)]

    def _scalar(self, terms: Sequence[Term]) -> Expression:
        if any(string != IDENTITY for _, string in terms):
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
        if not _is_pauli_word(word):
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
        if self.label is None and word != word[::-1]:
            self.label = word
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


def _is_pauli_word(word: str) -> bool:
    return bool(_SPARSE.fullmatch(word.upper()) or _DENSE.fullmatch(word.upper()))


def check_term_count(terms: int) -> None:
    if terms > MAX_TERMS:
        message = f"the observable passes the limit of {MAX_TERMS:,} terms"
        raise ConfigError.of(Code.LIMIT, message, help="split it into several outputs")


def sum_of(terms: Iterable[Term]) -> PauliSum:
    coefficients, strings = zip(*terms, strict=True)
    checked = (float(value) if is_constant(value) else check_size(value) for value in coefficients)
    return PauliSum(strings, tuple(checked))


def are_equal(first: PauliSum, second: PauliSum) -> bool:
    """Whether two sums hold the same terms, in any order."""
    ours, theirs = (Counter(zip(one.strings, one.coefficients, strict=True)) for one in (first, second))
    return ours == theirs


def maxcut(edges: Sequence[Edge]) -> PauliSum:
    """The weight of the edges whose ends differ: the sum of weight (1 - Z Z)/2."""
    halves = [combine("/", edge.weight, 2.0) for edge in edges]
    constant = sum(half for half in halves if isinstance(half, float))
    terms: list[Term] = [(constant, IDENTITY)]
    terms += [(half, IDENTITY) for half in halves if not is_constant(half)]
    for edge, half in zip(edges, halves, strict=True):
        terms.append((combine("neg", half), PauliString(0, 1 << edge.first | 1 << edge.second)))
    return sum_of(terms)


def on_each_qubit(letter: str, qubits: int) -> tuple[PauliString, ...]:
    return tuple(PauliString.of([(qubit, letter)]) for qubit in range(qubits))
