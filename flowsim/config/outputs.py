"""The `outputs` section as requests, checked against the circuit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.formula import brief
from flowsim.circuit.observables import maxcut, on_each_qubit, parse_pauli_lines, parse_paulis
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliSum
from flowsim.circuit.requests import (
    Amplitudes,
    Counts,
    Entropy,
    Expectation,
    Probabilities,
    Request,
    SavedState,
)
from flowsim.codes import Code
from flowsim.config.circuits import Written
from flowsim.config.document import At
from flowsim.config.findings import quoted
from flowsim.config.models import Observable, Output
from flowsim.config.qubits import distinct, need_edges
from flowsim.config.scope import Scope
from flowsim.errors import ConfigError, did_you_mean

MAX_SHOTS = 10**9

_KINDS = ("counts", "probabilities", "expectation", "amplitudes", "entropy", "state")


@dataclass(eq=False)
class Requests:
    by_name: dict[str, Request] = field(default_factory=dict)
    """Without those that are in error."""
    watched: dict[Expression, At] = field(default_factory=dict)
    """Where the coefficients that depend on parameters were written."""


def build_requests(scope: Scope, outputs: Mapping[str, Output], written: Written) -> Requests:
    requests = Requests()
    for name, output in outputs.items():
        at = ("outputs", name)
        with scope.collecting(at):
            request = requests.by_name[name] = _request(scope, output, at, written)
            for observable in request.observables if isinstance(request, Expectation) else ():
                varying = (value for value in observable.coefficients if not is_constant(value))
                requests.watched.update(dict.fromkeys(varying, (*at, "expectation")))
    return requests


def _request(scope: Scope, output: Output, at: At, written: Written) -> Request:
    if not at[-1]:
        raise scope.error(Code.VALUE, "an output needs a name", at, "write `NAME: {counts: 1000}`", key=True)
    kind = scope.one_of(output, _KINDS, at)
    raw, raw_at = getattr(output, kind), (*at, kind)
    _check_options(scope, output, kind, at, written)
    common: dict[str, Any] = {"at": output.at, "place": scope.place(at, key=True)}
    if kind == "expectation":
        with scope.placing(raw_at):
            each = isinstance(raw, Observable) and raw.each is not None
            return Expectation(_observables(scope, raw, raw_at, written), each, **common)
    if kind == "counts":
        shots = scope.integer(raw, raw_at, 1, MAX_SHOTS)
        return Counts(shots, **_measured(scope, output, at, written), **common)
    if kind == "probabilities":
        measured = _measured(scope, output, at, written)
        ((noun, indices),) = measured.items()
        is_all = isinstance(raw, str) and raw.lower() == "all"
        bitstrings = None if is_all else _bitstrings(scope, raw, raw_at, len(indices), noun)
        return Probabilities(bitstrings, **measured, **common)
    if kind == "amplitudes":
        return Amplitudes(_bitstrings(scope, raw, raw_at, _circuit(written).qubits, "qubits"), **common)
    if kind == "entropy":
        return Entropy(_indices(scope, raw, raw_at, _circuit(written).qubits, "qubit"), **common)
    return SavedState(**common)


def _circuit(written: Written) -> Circuit:
    if written.circuit is None:
        raise ConfigError
    return written.circuit


def _check_options(scope: Scope, output: Output, kind: str, at: At, written: Written) -> None:
    for option in ("qubits", "bits"):
        if getattr(output, option) is not None and kind not in ("counts", "probabilities"):
            message = f"`{option}` goes only with `counts` and `probabilities`"
            raise scope.error(Code.CONFLICT, message, (*at, option), "remove it", key=True)
    snapshots = written.unbuilt.snapshots.union(written.snapshots)
    if output.at is not None and written.circuit and output.at not in snapshots:
        help = (
            did_you_mean(output.at[:100], snapshots) or f"add `- snapshot: {brief(output.at)}` to the gates"
        )
        raise scope.error(
            Code.UNKNOWN_NAME, f"the circuit has no snapshot `{brief(output.at)}`", (*at, "at"), help
        )


def _indices(scope: Scope, raw: Any, at: At, count: int, noun: str) -> tuple[int, ...]:
    indices = distinct(scope, raw, at, count, noun)
    if not indices:
        raise scope.error(Code.BITSTRING, f"no {noun} is listed", at, f"list at least one {noun}")
    return indices


def _measured(scope: Scope, output: Output, at: At, written: Written) -> dict[str, Any]:
    """`qubits` or `bits`, with the indices that an outcome covers."""
    circuit = _circuit(written)
    if output.qubits is None and output.bits is None:
        has_bits = circuit.bits and written.measures_before(output.at)
        return {"bits": tuple(range(circuit.bits))} if has_bits else {"qubits": tuple(range(circuit.qubits))}
    key = scope.one_of(output, ("qubits", "bits"), at)
    return {key: _indices(scope, getattr(output, key), (*at, key), getattr(circuit, key), key[:-1])}


def check_bitstring(scope: Scope, text: str, at: At, width: int, noun: str, *, key: bool = False) -> None:
    if text.strip("01") or not text:
        message = f"`{brief(text)}` is not a bitstring"
        raise scope.error(Code.BITSTRING, message, at, 'write only 0 and 1, as in "0110"', key=key)
    if len(text) != width:
        message = (
            f"`{brief(text)}` has {len(text)} bit{'s' * (len(text) != 1)}, but the output covers {width}"
        )
        raise scope.error(Code.BITSTRING, message, at, f"write one for each of its {noun}", key=key)


def _bitstrings(scope: Scope, raw: list[str] | str, at: At, width: int, noun: str) -> tuple[str, ...]:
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


def _observables(scope: Scope, raw: str | Observable, at: At, written: Written) -> tuple[PauliSum, ...]:
    qubits = written.circuit.qubits if written.circuit else None
    if isinstance(raw, str):
        if raw.strip().lower() == "maxcut":
            return (maxcut(need_edges(scope, written.edges, at)),)
        if did_you_mean(raw[:100], ["maxcut"]) and raw not in scope.known():
            raise ConfigError.of(
                Code.OBSERVABLE, f"no observable is called {quoted([raw])}", help="did you mean `maxcut`?"
            )
        if "\n" in raw.strip():
            return (parse_pauli_lines(raw, None, scope, qubits, scope.zero_right()),)
        return (parse_paulis(raw, scope, qubits, scope.zero_right()),)
    key = scope.one_of(raw, Observable.known_keys(), at)
    if raw.file is not None:
        return (parse_pauli_lines(*scope.text_file(raw.file, (*at, key)), scope, qubits, scope.zero_right()),)
    strings = on_each_qubit(getattr(raw, key).upper(), _circuit(written).qubits)
    if key == "mean":
        return (PauliSum(strings, (1 / len(strings),) * len(strings)),)
    return tuple(PauliSum((string,), (1.0,)) for string in strings)
