"""Observables, wherever they are written, and the names that `observables` gives them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import NAME, brief
from flowsim.circuit.io.formats import HDF5_SIGNATURE, refuse_unread
from flowsim.circuit.io.operator_files import parse_operator
from flowsim.circuit.io.pauli_sums import (
    PauliParser,
    Term,
    are_equal,
    check_term_count,
    maxcut,
    on_each_qubit,
    sum_of,
)
from flowsim.circuit.io.sources import decoded
from flowsim.circuit.pauli import PauliSum
from flowsim.codes import Code
from flowsim.config.build.imported import isolated_text
from flowsim.config.build.qubits import WEIGHT, Register, need_edges, pattern_of
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.schema.models import Observable
from flowsim.config.yaml.data import described
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean

OBSERVABLES: At = ("observables",)
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")
"""A name, but not the `j` of `1j`."""
_KINDS = "observable", "sum", "file", "mean", "each"
_OVER_HELP = "write `over: all` for one qubit `i`; or `chain`, `ring`, `edges` or `pairs` for `i` and `j`"


@dataclass(frozen=True)
class Observables:
    register: Register
    is_from_qiskit: bool
    named: dict[str, PauliSum | None] = field(default_factory=dict)
    """None for one that is in error."""

    @property
    def _scope(self) -> Scope:
        return self.register.scope

    def define(self, section: Mapping[str, Any]) -> None:
        """Each may use those above it."""
        for name, raw in section.items():
            at, observable = (*OBSERVABLES, name), None
            with self._scope.collecting(at):
                if not NAME.fullmatch(name):
                    help = "use letters, digits and `_`, and start with a letter"
                    message = f"`{brief(name)}` cannot name an observable"
                    raise self._scope.error(Code.VALUE, message, at, help, key=True)
                observable = _added(self.listed(raw, at) if isinstance(raw, list) else [self.one(raw, at)])
            self.named[name] = observable

    def listed(self, items: Sequence[str | Observable], at: At) -> list[PauliSum]:
        if not items:
            raise self._scope.error(Code.OBSERVABLE, "the list is empty", at, "give at least one Pauli sum")
        sums = []
        for index, item in enumerate(items):
            with self._scope.collecting((*at, index)):
                sums.append(self.one(item, (*at, index)))
        if len(sums) < len(items):
            raise ConfigError
        return sums

    def one(self, raw: Any, at: At) -> PauliSum:
        scope = self._scope
        with scope.placing(at):
            if isinstance(raw, str):
                return self._text(raw, at)
            if not isinstance(raw, Observable):
                message = f"an observable's name or a Pauli sum is needed here, not {described(raw)}"
                raise ConfigError.of(Code.VALUE, message, help="define it under `observables`, and name it")
            key = self.kind_of(raw, at)
        with scope.placing((*at, key)):
            if raw.observable is not None:
                return self._by_name(raw.observable)
            if raw.sum is not None:
                return self._summed(raw.sum, raw.over, at)
            if raw.file is not None:
                return self._pauli_sum(*self._file(raw.file, raw.dataset, (*at, key)), "in a file")
            if raw.each is not None:
                help = f"ask for it alone, or write `{{sum: {raw.each.upper()}(i), over: all}}`"
                raise ConfigError.of(Code.CONFLICT, "`each` gives a list, not one observable", help=help)
            strings = on_each_qubit(getattr(raw, key).upper(), self._width())
            return PauliSum(strings, (1 / len(strings),) * len(strings))

    def _file(self, name: str, dataset: str | None, at: At) -> tuple[str, str]:
        content, file = self._scope.binary_file(name, at)
        if content.startswith(HDF5_SIGNATURE):
            return isolated_text(self._scope, "hdf5", content, file, dataset or ""), file
        refuse_unread("observable", content, file)
        if dataset is not None:
            raise ConfigError.of(
                Code.CONFLICT, f"`{file}` is not HDF5, and has no datasets", help="remove `dataset`"
            )
        return decoded(content, file), file

    def kind_of(self, raw: Observable, at: At) -> str:
        key = self._scope.one_of(raw, _KINDS, at)
        if key == "sum" and raw.over is None:
            raise self._scope.missing("`sum` needs `over`", at, _OVER_HELP)
        for option, owner in (("over", "sum"), ("dataset", "file")):
            if key != owner and getattr(raw, option) is not None:
                message = f"`{option}` goes only with `{owner}`"
                raise self._scope.error(Code.CONFLICT, message, (*at, option), "remove it", key=True)
        return key

    def _width(self) -> int:
        if self.register.declared is None:
            raise ConfigError
        return self.register.declared

    def _by_name(self, name: str) -> PauliSum:
        if observable := self.named.get(name):
            return observable
        if name in self.named or self._scope.shared.damaged & {OBSERVABLES, (*OBSERVABLES, name)}:
            raise ConfigError
        help = (
            did_you_mean(name[:100], [*self.named, "maxcut"]) or "define it under `observables`, above here"
        )
        raise ConfigError.of(Code.OBSERVABLE, f"no observable is called {quoted([name])}", help=help)

    def _text(self, text: str, at: At) -> PauliSum:
        word, scope = text.strip(), self._scope
        needs_order = "beside a Qiskit circuit" if self.is_from_qiskit else None
        if word in self.named:
            other = None
            with suppress(ConfigError):
                other = self._pauli_sum(word, None, None)
            if other:
                message = f"`{word}` names an observable, but is also a Pauli string or a parameter"
                raise ConfigError.of(Code.CONFLICT, message, help="rename the observable")
            return self._by_name(word)
        if word.lower() == "maxcut":
            return maxcut(need_edges(scope, self.register.edges, at))
        try:
            return self._pauli_sum(text, None, needs_order)
        except ConfigError as error:
            is_unknown = any(found.code == Code.UNKNOWN_NAME for found in error.diagnostics)
            if is_unknown and NAME.fullmatch(word) and not did_you_mean(word[:100], scope.known()):
                return self._by_name(word)
            raise

    def _pauli_sum(self, text: str, file: str | None, needs_order: str | None) -> PauliSum:
        """`needs_order` says where the text stands, if its labels may well be in Qiskit's order."""
        scope = self._scope

        def read(zero_right: bool) -> tuple[PauliSum, str | None]:
            parser = PauliParser(scope, self.register.declared, zero_right)
            return sum_of(parse_operator(text, file, parser)), parser.label

        observable, label = read(scope.zero_right())
        if label and needs_order and scope.bit_order is None and not are_equal(observable, read(True)[0]):
            message = (
                f"`{brief(label)}` {needs_order} could have qubit 0 at either end, "
                "and no `bit_order` says which"
            )
            help = (
                "add `bit_order: zero_right` for Qiskit's labels, "
                "or `bit_order: zero_left` if qubit 0 is first"
            )
            raise ConfigError.of(Code.OBSERVABLE, message, help=help)
        return observable

    def _summed(self, text: str, over: Any, at: At) -> PauliSum:
        scope, used = self._scope, set(_WORD.findall(text))
        with scope.placing((*at, "over")):
            names, rows = self._places(over, (*at, "over"))
        for name in sorted(used.intersection(names, scope.known())):
            message = f"`{name}` could be the sum's own name or your parameter"
            raise ConfigError.of(Code.CONFLICT, message, help="rename the parameter")
        for name in sorted(used.intersection(("j", WEIGHT)).difference(names, scope.known())):
            raise ConfigError.of(Code.UNKNOWN_NAME, f"this `over` gives no `{name}`", help=_OVER_HELP)
        if used.isdisjoint(names[:2]):
            message = "the sum does not use `i`, so it would only repeat its terms"
            raise ConfigError.of(Code.OBSERVABLE, message, help="write the qubits as in `Z(i) Z(j)`")
        if WEIGHT in names and WEIGHT not in used and any(row[2] != 1 for row in rows):
            message, help = "the edges have weights, but this sum ignores them", "multiply it by `weight`"
            scope.findings.warn(Code.WEIGHT_IGNORED, message, scope.place((*at, "sum")), help)
        parser, terms = PauliParser(scope, self._width(), scope.zero_right()), list[Term]()
        outer = scope.variables.copy()
        try:
            for row in rows:
                scope.variables.update(zip(names, row, strict=True))
                own = parser.read(text)
                check_term_count(len(own) * len(rows))
                terms += own
        finally:
            scope.variables = outer
            scope.variables_read.difference_update(names)
        return sum_of(terms or parser.read("0"))

    def _places(self, over: Any, at: At) -> tuple[tuple[str, ...], Sequence[Sequence[Expression]]]:
        """The names that a sum may use, and their values for each of its turns."""
        pattern, width = pattern_of(over), self._width()
        if pattern == "edges":
            return ("i", "j", WEIGHT), need_edges(self._scope, self.register.edges, at)
        if isinstance(over, str) and over.lower() == "pairs":
            check_term_count(width * (width - 1) // 2)
            return ("i", "j"), list(combinations(range(width), 2))
        if isinstance(over, str) and over.isalpha() and not pattern and over not in self._scope.known():
            raise ConfigError.of(Code.UNKNOWN_NAME, f"{described(over)} names no qubits", help=_OVER_HELP)
        is_pairs = pattern in ("chain", "ring") or (
            isinstance(over, list) and over and isinstance(over[0], list)
        )
        names = ("i", "j") if is_pairs else ("i",)
        return names, self.register.groups(over, at, "over", len(names))


def _added(sums: Sequence[PauliSum]) -> PauliSum:
    check_term_count(sum(len(one.strings) for one in sums))
    return sum_of(term for one in sums for term in zip(one.coefficients, one.strings, strict=True))
