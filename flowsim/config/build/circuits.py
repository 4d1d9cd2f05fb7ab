"""The `circuit` section, built from whichever source it names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flowsim.circuit.edges import Edge
from flowsim.circuit.expression import Expression
from flowsim.circuit.generators import GENERATORS
from flowsim.circuit.io.arrays import check_dense_state, check_saved_mps
from flowsim.circuit.io.sources import InputFile
from flowsim.circuit.io.state_files import ExpectedState
from flowsim.circuit.limits import MAX_QUBITS
from flowsim.circuit.operations import (
    Circuit,
    Gate,
    GroundState,
    If,
    Measure,
    Operation,
    Snapshot,
    While,
    walk,
)
from flowsim.circuit.pauli import PauliSum
from flowsim.codes import Code
from flowsim.config.build.imported import imported_circuit
from flowsim.config.build.inline import InlineGates, Unbuilt
from flowsim.config.build.observables import Observables
from flowsim.config.build.qubits import Register, read_edges
from flowsim.config.build.scope import Scope
from flowsim.config.schema.models import CircuitSection, InitialState
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError

if TYPE_CHECKING:
    from flowsim.circuit.io.from_stim import StimFile

CIRCUIT: At = ("circuit",)
MAX_GROUND_ITERATIONS = 100_000


@dataclass(eq=False)
class ParsedCircuit:
    """A circuit as it was written, before any noise, with what its outputs are checked against."""

    circuit: Circuit | None = None
    """None after an error that left nothing to check against."""
    edges: Sequence[Edge] | None = None
    watched: dict[Expression, At] = field(default_factory=dict)
    """Where the angles that depend on parameters were written."""
    unbuilt: Unbuilt = field(default_factory=Unbuilt)
    initial_state: InputFile | None = None
    is_from_qiskit: bool = False
    stim: "StimFile | None" = None
    observables: dict[str, PauliSum | None] = field(default_factory=dict)
    """By name. They are read with the circuit, as they need its width and edges, and it may need them."""

    def built(self) -> Circuit:
        """Without a circuit this raises an error that adds no finding, as its cause has one."""
        if self.circuit is None:
            raise ConfigError
        return self.circuit

    @cached_property
    def _events(self) -> list[Operation]:
        operations = self.circuit.operations if self.circuit else ()
        return [operation for operation in operations if type(operation) is not Gate]

    @cached_property
    def snapshots(self) -> Counter[str]:
        return Counter(event.name for event in walk(self._events) if isinstance(event, Snapshot))

    def passes(self, snapshot: str) -> int | None:
        """How often the circuit passes a snapshot, if that cannot depend on measurements."""
        nested = any(isinstance(event, If | While) for event in self._events)
        return None if nested else self.snapshots[snapshot]

    def measures_before(self, snapshot: str | None) -> bool:
        """Whether the circuit has measured by the last pass of this snapshot or, for None, by its end."""
        measured = False
        for event in walk(self._events):
            measured = measured or isinstance(event, Measure)
            if measured and (snapshot is None or event == Snapshot(snapshot)):
                return True
        return False


def parse_circuit(
    scope: Scope, section: CircuitSection | None, named: Mapping[str, Any] | None
) -> ParsedCircuit:
    written, source, qubits = ParsedCircuit(), "", None
    with scope.collecting(CIRCUIT):
        source = _source(scope, section)
    if section is None:
        return written
    at = (*CIRCUIT, source)
    with scope.collecting(at):
        if section.format and source not in ("file", ""):
            message = "`format` goes only with `file`"
            raise scope.error(Code.CONFLICT, message, (*CIRCUIT, "format"), "remove it", key=True)
        if source in ("file", "qasm", "saved"):
            written.circuit, skipped, written.is_from_qiskit, written.stim = imported_circuit(
                scope, section, source, at
            )
            written.unbuilt.gates.update(skipped)
        qubits = _qubits(scope, section, source, written.circuit)
    if section.edges is not None:
        written.edges = read_edges(scope, section.edges, qubits)
    observables = Observables(
        Register(scope, qubits, written.edges), written.is_from_qiskit, written.observables
    )
    observables.define(named or {})
    with scope.collecting(at):
        if source == "gates":
            # With no usable `qubits`, the gates are still searched for other errors.
            gates = InlineGates(scope, observables)
            operations = gates.build(section.gates or [])
            written.watched, written.unbuilt = gates.items.watched, gates.unbuilt
            if qubits:
                bits = qubits * (Measure in set(map(type, operations)))
                written.circuit = Circuit(qubits, operations, bits, timeline=gates.timeline)
        elif source == "generator" and qubits:
            written.circuit = _generated(scope, section, qubits)
    if section.initial_state is not None:
        with scope.collecting((*CIRCUIT, "initial_state")):
            _start_from(scope, written, section.initial_state, observables)
    return written


def _source(scope: Scope, section: CircuitSection | None) -> str:
    if section is None:
        if CIRCUIT in scope.shared.damaged:
            raise ConfigError
        raise scope.missing("a config needs a `circuit`", (), "`flowsim init` writes a starter config")
    saved = () if section.saved is None else ("saved",)
    return scope.one_of(section, (*saved, "file", "qasm", "generator", "gates"), CIRCUIT)


def _qubits(scope: Scope, section: CircuitSection, source: str, read: Circuit | None) -> int | None:
    at = (*CIRCUIT, "qubits")
    if section.qubits is None:
        if read or not source:
            return read.qubits if read else None
        raise scope.missing(f"a circuit from `{source}` needs `qubits`", CIRCUIT, "add `qubits: N`")
    qubits = scope.integer(section.qubits, at, 1, MAX_QUBITS)
    if read and read.qubits != qubits:
        message = f"`qubits` is {qubits}, but the file declares {read.qubits}"
        raise scope.error(Code.CONFLICT, message, at, "remove `qubits`: the file says how many there are")
    return qubits


def _generated(scope: Scope, section: CircuitSection, qubits: int) -> Circuit:
    generator = GENERATORS[section.generator or ""]
    if generator.default_depth is None:
        return generator.circuit(qubits)
    raw = generator.default_depth(qubits) if section.depth is None else section.depth
    return generator.circuit(
        qubits, scope.integer(raw, (*CIRCUIT, "depth"), 0), scope.seed(), scope.shared.expect
    )


def _start_from(
    scope: Scope, written: ParsedCircuit, raw: str | InitialState, observables: Observables
) -> None:
    at, circuit = (*CIRCUIT, "initial_state"), written.circuit
    if isinstance(raw, str) or scope.one_of(raw, ("ground_state", "step"), at) == "step":
        written.initial_state = state_file(scope, raw, at, circuit.qubits if circuit else None)
        written.circuit = circuit and replace(circuit, initial_state=written.initial_state.path)
        return
    scope.one_of(raw, ("ground_state", "output"), at)
    hamiltonian, limit = observables.one(raw.ground_state, (*at, "ground_state")), None
    if raw.max_iterations is not None:
        limit = scope.integer(raw.max_iterations, (*at, "max_iterations"), 1, MAX_GROUND_ITERATIONS)
    written.watched |= dict.fromkeys(hamiltonian.formulas, (*at, "ground_state"))
    ground = GroundState(hamiltonian, limit, scope.place((*at, "ground_state")))
    written.circuit = circuit and replace(circuit, ground_state=ground)


def state_file(scope: Scope, name: object, at: At, qubits: int | None) -> InputFile:
    """A saved state of this width. A study has put files in the place of its steps' states."""
    if not isinstance(name, str):
        help = "add `steps`, and write this in one of them"
        raise ConfigError.of(Code.CONFLICT, "only a step can use another step's state", help=help)
    file = scope.array_file(name, at)
    if file.path.suffix not in (".npy", ".npz"):
        message = f"`{file.path.name}` is neither a .npy nor a .npz file"
        raise ConfigError.of(Code.INITIAL_STATE, message, help="`{state: true}` in `outputs` saves one")
    if qubits is None:
        return file
    if isinstance(file.path, ExpectedState):
        if file.path.qubits != qubits:
            message = f"the state has {file.path.qubits} qubits, and the circuit {qubits}"
            raise ConfigError.of(Code.INITIAL_STATE, message, help="give both steps the same `qubits`")
    elif file.path.suffix == ".npz":
        check_saved_mps(file.path, qubits)
    else:
        check_dense_state(file.path, qubits)
    return file
