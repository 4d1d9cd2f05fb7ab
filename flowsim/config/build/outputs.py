"""The `outputs` section: each kind reads its own value, through a Statement."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flowsim.circuit.expression import Expression
from flowsim.circuit.formula import brief
from flowsim.circuit.io.bitstring_files import parse_bitstrings
from flowsim.circuit.io.pauli_sums import on_each_qubit
from flowsim.circuit.io.state_files import is_density_matrix
from flowsim.circuit.operations import GroundState, Parity
from flowsim.circuit.pauli import PauliSum
from flowsim.codes import Code
from flowsim.config.build.circuits import ParsedCircuit, state_file
from flowsim.config.build.observables import Observables
from flowsim.config.build.qubits import Register, distinct
from flowsim.config.build.scope import Scope
from flowsim.config.findings import quoted
from flowsim.config.schema.models import BitstringFile, Observable, OutputSection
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

    @property
    def name(self) -> str:
        return str(self.at[1])

    def width(self) -> int:
        return self.written.built().qubits

    def option(self, key: str) -> "_Statement":
        return replace(self, raw=getattr(self.output, key), at=(*self.at[:-1], key))

    def is_word(self, word: str) -> bool:
        return isinstance(self.raw, str) and self.raw.lower() == word and self.scope.form(self.raw) is None

    def error(self, code: Code, message: str, help: str) -> ConfigError:
        return self.scope.error(code, message, self.at, help)

    def expect(self, size: int) -> None:
        self.scope.shared.expect(size)

    def number(self) -> float:
        return float(self.scope.number(self.raw, self.at))

    def integer(self, low: int, high: int) -> int:
        return self.scope.integer(self.raw, self.at, low, high)

    def qubits(self) -> tuple[int, ...]:
        return self._indices(self.raw, self.at, "qubit")

    def bitstrings(self, width: int, noun: str) -> tuple[str, ...]:
        if isinstance(self.raw, BitstringFile):
            return tuple(self.samples(width))
        return read_bitstrings(self.scope, self.raw, self.at, width, noun)

    def samples(self, width: int) -> Mapping[str, int]:
        name, at = (self.raw, self.at) if isinstance(self.raw, str) else (self.raw.file, (*self.at, "file"))
        counts = parse_bitstrings(*self.scope.text_file(name, at), width)
        return {text[::-1]: count for text, count in counts.items()} if self.scope.zero_right() else counts

    def observables(self) -> tuple[tuple[PauliSum, ...], bool, tuple[str, ...] | None]:
        raw, written = self.raw, self.written
        register = Register(self.scope, written.circuit.qubits if written.circuit else None, written.edges)
        reader = Observables(register, written.is_from_qiskit, written.observables)
        if isinstance(raw, list):
            names = (one if isinstance(one, str) else one.observable or one.sum for one in raw)
            labels = tuple(brief(name or f"item {index}") for index, name in enumerate(names))
            if len(set(labels)) < len(labels):
                labels = tuple(f"{index}: {label}" for index, label in enumerate(labels))
            return tuple(reader.listed(raw, self.at)), True, labels
        if isinstance(raw, Observable) and reader.kind_of(raw, self.at) == "each" and raw.each:
            strings = on_each_qubit(raw.each.upper(), self.width())
            return tuple(PauliSum((string,), (1.0,)) for string in strings), True, None
        return (reader.one(raw, self.at),), False, None

    def state(self) -> Path | GroundState | None:
        circuit = self.written.built()
        if isinstance(self.raw, str) and self.raw.lower() == "initial":
            path = circuit.initial_state
        else:
            with self.scope.placing(self.at):
                path = state_file(self.scope, self.raw, self.at, circuit.qubits).path
        if is_density_matrix(path):
            message = "that state is a density matrix, and `fidelity` takes only a pure one"
            raise self.error(Code.CONFLICT, message, "save it from a run with no noise, as a state vector")
        return path or circuit.ground_state

    def parities(self) -> tuple[Parity, ...]:
        self.written.built()
        parities = self.written.stim.parities if self.written.stim else ()
        if not any(parity.bits for parity in parities):
            help = "name a Stim circuit with `DETECTOR` or `OBSERVABLE_INCLUDE` as `circuit.file`"
            raise self.error(Code.OUTPUT_UNAVAILABLE, "the circuit has no detectors", help)
        return parities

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
    request = replace(request, at=output.at, place=scope.place(at, key=True))
    request = replace(
        request, tolerance=_tolerance(scope, output, request, at), cross_check=bool(output.cross_check)
    )
    _ = request.reads  # Its tables are made now, so that the plan finds them in the process's size.
    return request


def _tolerance(scope: Scope, output: OutputSection, request: Request, at: At) -> float | None:
    for key in ("tolerance", "cross_check"):
        if getattr(output, key) not in (None, False) and not request.has_fixed_numbers:
            message = f"`{key}` goes only with numbers that are named beforehand, and not drawn from shots"
            help = "remove it, or ask for an `expectation` or for listed `probabilities`"
            raise scope.error(Code.CONFLICT, message, (*at, key), help, key=True)
    if output.tolerance is None:
        return None
    if not (tolerance := float(scope.number(output.tolerance, (*at, "tolerance")))) > 0:
        message, help = "a tolerance must be above 0", "for an exact value, state an exact `method`"
        raise scope.error(Code.VALUE, message, (*at, "tolerance"), help)
    return tolerance


def _check_options(scope: Scope, output: OutputSection, kind: str, at: At, written: ParsedCircuit) -> None:
    for option in dict.fromkeys(key for other in KINDS.values() for key in other.options):
        if getattr(output, option) is not None and option not in KINDS[kind].options:
            able = quoted([key for key, other in KINDS.items() if option in other.options])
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
