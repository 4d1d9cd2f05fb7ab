"""The kinds of output: how each is written, and the request that it makes of the circuit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, TypeAlias

from flowsim.circuit.expression import Expression, is_constant
from flowsim.circuit.formula import brief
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
from flowsim.config.bitstrings import read_bitstrings
from flowsim.config.circuits import Written
from flowsim.config.document import At
from flowsim.config.fields import (
    AS_LIST,
    AS_MAPPING,
    AS_SCALAR,
    BY_LIST,
    BY_MAPPING,
    Number,
    Numbers,
    Section,
    Text,
    key,
)
from flowsim.config.models import Observable
from flowsim.config.observables import read_observables
from flowsim.config.qubits import distinct
from flowsim.config.scope import Scope
from flowsim.errors import did_you_mean

MAX_SHOTS = 10**9


@dataclass(frozen=True)
class _Asked:
    """One output, as its kind's function sees it."""

    scope: Scope
    output: "Output"
    written: Written
    raw: Any
    """The value of the kind's key."""
    at: At
    """Where that value stands."""

    def indices(self, raw: Any, at: At, noun: str) -> tuple[int, ...]:
        indices = distinct(self.scope, raw, at, getattr(self.written.built(), f"{noun}s"), noun)
        if not indices:
            raise self.scope.error(Code.BITSTRING, f"no {noun} is listed", at, f"list at least one {noun}")
        return indices

    def measured(self) -> dict[str, Any]:
        """`qubits` or `bits`, with the indices that an outcome covers."""
        circuit, output, at = self.written.built(), self.output, self.at[:-1]
        if output.qubits is None and output.bits is None:
            name = "bits" if circuit.bits and self.written.measures_before(output.at) else "qubits"
            return {name: tuple(range(getattr(circuit, name)))}
        name = self.scope.one_of(output, ("qubits", "bits"), at)
        return {name: self.indices(getattr(output, name), (*at, name), name[:-1])}


def _counts(asked: _Asked) -> Request:
    return Counts(asked.scope.integer(asked.raw, asked.at, 1, MAX_SHOTS), **asked.measured())


def _probabilities(asked: _Asked) -> Request:
    measured = asked.measured()
    if isinstance(asked.raw, str) and asked.raw.lower() == "all":
        return Probabilities(None, **measured)
    ((noun, indices),) = measured.items()
    return Probabilities(read_bitstrings(asked.scope, asked.raw, asked.at, len(indices), noun), **measured)


def _expectation(asked: _Asked) -> Request:
    with asked.scope.placing(asked.at):
        each = isinstance(asked.raw, Observable) and asked.raw.each is not None
        return Expectation(read_observables(asked.scope, asked.raw, asked.at, asked.written), each)


def _amplitudes(asked: _Asked) -> Request:
    width = asked.written.built().qubits
    return Amplitudes(read_bitstrings(asked.scope, asked.raw, asked.at, width, "qubits"))


def _entropy(asked: _Asked) -> Request:
    return Entropy(asked.indices(asked.raw, asked.at, "qubit"))


@dataclass(frozen=True)
class _Kind:
    """Marks a key of `Output` as a kind of output."""

    request: Callable[[_Asked], Request]


_Bitstrings: TypeAlias = Annotated[Annotated[list[Text], AS_LIST] | Annotated[Text, AS_SCALAR], BY_LIST]
_Observable: TypeAlias = Annotated[Annotated[Text, AS_SCALAR] | Annotated[Observable, AS_MAPPING], BY_MAPPING]


class Output(Section):
    """One kind of output, with any of `qubits`, `bits` and `at`."""

    counts: Annotated[Number | None, _Kind(_counts)] = key("This many shots of the measured bits.")
    probabilities: Annotated[_Bitstrings | None, _Kind(_probabilities)] = key(
        "The probabilities of these bitstrings, or of `all`."
    )
    expectation: Annotated[_Observable | None, _Kind(_expectation)] = key(
        "A Pauli sum such as `0.5 Z0 Z1 - X2`, `maxcut`, or a mapping."
    )
    amplitudes: Annotated[_Bitstrings | None, _Kind(_amplitudes)] = key(
        "The amplitudes of these bitstrings over all qubits."
    )
    entropy: Annotated[Numbers | None, _Kind(_entropy)] = key(
        "The von Neumann entropy of these qubits, in bits."
    )
    state: Annotated[Literal[True] | None, _Kind(lambda _: SavedState())] = key(
        "Save the state in the archive."
    )
    qubits: Numbers | None = key("For `counts` and `probabilities`: only these qubits, in this order.")
    bits: Numbers | None = key("For `counts` and `probabilities`: only these classical bits, in this order.")
    at: Text | None = key("A snapshot's name. The value is then a list, with an item for each pass.")


_KINDS = {
    name: mark
    for name, one in Output.model_fields.items()
    for mark in one.metadata
    if isinstance(mark, _Kind)
}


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
                requests.watched.update(
                    dict.fromkeys(varying, (*at, scope.one_of(output, tuple(_KINDS), at)))
                )
    return requests


def _request(scope: Scope, output: Output, at: At, written: Written) -> Request:
    if not at[-1]:
        raise scope.error(Code.VALUE, "an output needs a name", at, "write `NAME: {counts: 1000}`", key=True)
    kind = scope.one_of(output, tuple(_KINDS), at)
    _check_options(scope, output, kind, at, written)
    request = _KINDS[kind].request(_Asked(scope, output, written, getattr(output, kind), (*at, kind)))
    return replace(request, at=output.at, place=scope.place(at, key=True))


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
