"""The `outputs` section: each kind reads its own value, through a Statement."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import brief
from flowsim.circuit.io.pauli_files import parse_pauli_lines
from flowsim.circuit.io.pauli_sums import PauliParser, are_equal, maxcut, on_each_qubit, sum_of
from flowsim.circuit.pauli import PauliSum
from flowsim.codes import Code
from flowsim.config.build.circuits import ParsedCircuit
from flowsim.config.build.qubits import distinct, need_edges
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.schema.models import Observable, OutputSection
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError, did_you_mean
from flowsim.outputs.registry import KINDS
from flowsim.outputs.request import Request
from flowsim.records.text import plural


@dataclass(frozen=True)
class _Statement:
    """One output, as its kind sees it."""

    scope: Scope
    output: OutputSection
    written: ParsedCircuit
    raw: Any
    """The value of the kind's key."""
    at: At
    """Where that value stands."""

    def width(self) -> int:
        return self.written.built().qubits

    def integer(self, low: int, high: int) -> int:
        return self.scope.integer(self.raw, self.at, low, high)

    def qubits(self) -> tuple[int, ...]:
        return self._indices(self.raw, self.at, "qubit")

    def bitstrings(self, width: int, noun: str) -> tuple[str, ...]:
        return read_bitstrings(self.scope, self.raw, self.at, width, noun)

    def observables(self) -> tuple[tuple[PauliSum, ...], bool]:
        with self.scope.placing(self.at):
            each = isinstance(self.raw, Observable) and self.raw.each is not None
            return read_observables(self.scope, self.raw, self.at, self.written), each

    def _indices(self, raw: Any, at: At, noun: str) -> tuple[int, ...]:
        indices = distinct(self.scope, raw, at, getattr(self.written.built(), f"{noun}s"), noun)
        if not indices:
            raise self.scope.error(Code.BITSTRING, f"no {noun} is listed", at, f"list at least one {noun}")
        return indices

    def measured(self) -> dict[str, Any]:
        circuit, output, at = self.written.built(), self.output, self.at[:-1]
        if output.qubits is None and output.bits is None:
            name = "bits" if circuit.bits and self.written.measures_before(output.at) else "qubits"
            return {name: tuple(range(getattr(circuit, name)))}
        name = self.scope.one_of(output, ("qubits", "bits"), at)
        return {name: self._indices(getattr(output, name), (*at, name), name[:-1])}


@dataclass(eq=False)
class Requests:
    by_name: dict[str, Request] = field(default_factory=dict)
    """Without those that are in error."""
    watched: dict[Expression, At] = field(default_factory=dict)
    """Where the coefficients that depend on parameters were written."""


def build_requests(scope: Scope, outputs: Mapping[str, OutputSection], written: ParsedCircuit) -> Requests:
    requests = Requests()
    for name, output in outputs.items():
        at = ("outputs", name)
        with scope.collecting(at):
            request = requests.by_name[name] = _request(scope, output, at, written)
            requests.watched.update(dict.fromkeys(request.formulas, (*at, request.key)))
    return requests


def _request(scope: Scope, output: OutputSection, at: At, written: ParsedCircuit) -> Request:
    if not at[-1]:
        raise scope.error(Code.VALUE, "an output needs a name", at, "write `NAME: {counts: 1000}`", key=True)
    kind = scope.one_of(output, tuple(KINDS), at)
    _check_options(scope, output, kind, at, written)
    request = KINDS[kind].parse(_Statement(scope, output, written, getattr(output, kind), (*at, kind)))
    return replace(request, at=output.at, place=scope.place(at, key=True))


def _check_options(scope: Scope, output: OutputSection, kind: str, at: At, written: ParsedCircuit) -> None:
    for option in ("qubits", "bits"):
        if getattr(output, option) is not None and option not in KINDS[kind].options:
            able = " and ".join(f"`{key}`" for key, other in KINDS.items() if option in other.options)
            message = f"`{option}` goes only with {able}"
            raise scope.error(Code.CONFLICT, message, (*at, option), "remove it", key=True)
    snapshots = written.unbuilt.snapshots.union(written.snapshots)
    if output.at is not None and written.circuit and output.at not in snapshots:
        help = (
            did_you_mean(output.at[:100], snapshots) or f"add `- snapshot: {brief(output.at)}` to the gates"
        )
        raise scope.error(
            Code.UNKNOWN_NAME, f"the circuit has no snapshot `{brief(output.at)}`", (*at, "at"), help
        )


def check_bitstring(scope: Scope, text: str, at: At, width: int, noun: str, *, key: bool = False) -> None:
    if text.strip("01") or not text:
        message = f"`{brief(text)}` is not a bitstring"
        raise scope.error(Code.BITSTRING, message, at, 'write only 0 and 1, as in "0110"', key=key)
    if len(text) != width:
        message = f"`{brief(text)}` has {plural(len(text), 'bit')}, but the output covers {width}"
        raise scope.error(Code.BITSTRING, message, at, f"write one for each of its {noun}", key=key)


def read_bitstrings(scope: Scope, raw: list[str] | str, at: At, width: int, noun: str) -> tuple[str, ...]:
    """Each one once, with its first bit on the left."""
    texts = raw if isinstance(raw, list) else [raw]
    if not texts:
        raise scope.error(Code.BITSTRING, "no bitstring is listed", at, "list at least one")
    errors = scope.findings.errors
    for index, text in enumerate(texts):
        with scope.collecting(at):
            check_bitstring(scope, text, (*at, index) if isinstance(raw, list) else at, width, noun)
    if scope.findings.errors > errors:
        raise ConfigError
    step = -1 if scope.zero_right() else 1
    return tuple(dict.fromkeys(text[::step] for text in texts))


def read_observables(
    scope: Scope, raw: str | Observable, at: At, written: ParsedCircuit
) -> tuple[PauliSum, ...]:
    if isinstance(raw, str):
        if raw.strip().lower() == "maxcut":
            return (maxcut(need_edges(scope, written.edges, at)),)
        if did_you_mean(raw[:100], ["maxcut"]) and raw not in scope.known():
            raise ConfigError.of(
                Code.OBSERVABLE, f"no observable is called {quoted([raw])}", help="did you mean `maxcut`?"
            )
        needs_order = "beside a Qiskit circuit" if written.is_from_qiskit else None
        return (_pauli_sum(scope, raw, None, written, needs_order),)
    key = scope.one_of(raw, Observable.known_keys(), at)
    if raw.file is not None:
        return (_pauli_sum(scope, *scope.text_file(raw.file, (*at, key)), written, "in a file"),)
    strings = on_each_qubit(getattr(raw, key).upper(), written.built().qubits)
    if key == "mean":
        return (PauliSum(strings, (1 / len(strings),) * len(strings)),)
    return tuple(PauliSum((string,), (1.0,)) for string in strings)


def _pauli_sum(
    scope: Scope, text: str, file: str | None, written: ParsedCircuit, needs_order: str | None
) -> PauliSum:
    """`needs_order` says where the text stands, if its labels may well be in Qiskit's order."""

    def read(zero_right: bool) -> tuple[PauliSum, str | None]:
        parser = PauliParser(scope, written.circuit.qubits if written.circuit else None, zero_right)
        terms = parse_pauli_lines(text, file, parser) if file or "\n" in text.strip() else parser.read(text)
        return sum_of(terms), parser.label

    observable, label = read(scope.zero_right())
    if label and needs_order and scope.bit_order is None and not are_equal(observable, read(True)[0]):
        message = (
            f"`{brief(label)}` {needs_order} could have qubit 0 at either end, and no `bit_order` says which"
        )
        help = (
            "add `bit_order: zero_right` for Qiskit's labels, or `bit_order: zero_left` if qubit 0 is first"
        )
        raise ConfigError.of(Code.OBSERVABLE, message, help=help)
    return observable
