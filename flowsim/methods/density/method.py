"""`method: density_matrix`: the cost of its vector, and the host's share of reading it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from flowsim.circuit.flow import flow_of
from flowsim.circuit.io.state_files import is_density_matrix
from flowsim.circuit.operations import (
    UNITARY,
    Assign,
    Channel,
    Circuit,
    Evolution,
    Gate,
    If,
    Reset,
    While,
    walk,
)
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.devices.device import Device
from flowsim.methods.density import sizes
from flowsim.methods.density.doubling import on_rows
from flowsim.methods.method import Aim, Estimate, Preference, Target
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.collectors import BRANCH_SUMS, mixture_bytes
from flowsim.methods.stateful.method import PassCost, StatefulMethod
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.runner import StatefulRunner
from flowsim.methods.stateful.walk import MAX_BRANCHES
from flowsim.methods.statevector.batch.cost import with_batch
from flowsim.methods.statevector.cost import loading
from flowsim.methods.statevector.method import StateVector
from flowsim.methods.statevector.sizes import KRYLOV_VECTORS, TRIDIAGONAL, krylov_chunks
from flowsim.outputs.request import WholeState
from flowsim.records.plan import Allocation
from flowsim.records.text import MIB

_VECTOR = StateVector()
_CHEAP_QUBITS = 10


class DensityMatrix(StatefulMethod):
    name, noun = "density_matrix", "a density matrix"
    copies, exact_noise = 2, True
    traits = Traits(mixed=True, has_handles=True)

    def preference(self, task: Task) -> Preference | None:
        circuit, flow = task.circuit, flow_of(task.circuit)
        mixed = [request for request in task.requests.values() if flow.is_mixture(request.at)]
        if is_density_matrix(circuit.initial_state) or any(
            isinstance(one, WholeState) and one.mixed_qubits(circuit.qubits) for one in mixed
        ):
            return Preference(0, "only a density matrix holds a mixed state")
        is_averaged = any(not one.reads.shots and not isinstance(one, WholeState) for one in mixed)
        if is_averaged and (flow.channels or _resets_often(circuit)):
            return Preference(0, "a density matrix gives the mixture exactly, and it fits")
        # Each outcome of a mid-circuit measurement would take a density matrix of its own.
        if (
            flow.channels
            and not flow.collapses
            and sum(one.reads.shots * one.reads.experiments for one in mixed) >= 1 << circuit.qubits
        ):
            return Preference(0, "a density matrix costs less than a trajectory a shot")
        return None

    def aims(self, settings: Settings) -> Sequence[Aim]:
        return _VECTOR.aims(settings)

    def libraries(self, settings: Settings, on_gpu: bool) -> Mapping[str, int]:
        return _VECTOR.libraries(settings, on_gpu)

    def pass_cost(self, task: Task, settings: Settings, target: Target) -> PassCost:
        vector = _VECTOR.pass_cost(Task(_doubled(task.circuit), {}), settings, target)
        entries = 2.0 ** min(task.circuit.qubits, 300)
        reading = sum(
            passes
            * (
                (len(reads.strings) or 1) * (1e-4 / settings.rows**0.5 + 1e-7 * entries)
                + sum(8.0 ** min(len(one), 100) * 3e-10 for one in reads.subsystems)
            )
            for passes, own in task.moments
            for reads in own
        )
        return replace(
            vector,
            allocations=(*vector.allocations, *_held_states(task, vector, target), *_host_allocations(task)),
            reading=reading,
        )

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        return with_batch(super().estimate(tasks, settings, target), tasks, target, self.copies)

    def engine(self, settings: Settings, device: Device) -> Engine:
        from flowsim.methods.density.engine import DensityEngine

        return DensityEngine(_VECTOR.engine(settings, device), settings.precision, device)

    def open(self, settings: Settings, device: Device) -> StatefulRunner:
        if settings.engine != "native":
            return super().open(settings, device)
        from flowsim.methods.statevector.batch.runner import BatchRunner

        engine: Any = self.engine(settings, device)
        return BatchRunner(settings, device, engine, self.traits, engine.vectors, engine)


def _resets_often(circuit: Circuit) -> bool:
    """A reset splits a pure state into branches, but leaves a density matrix as one."""
    flow = flow_of(circuit)
    if flow.collapses < MAX_BRANCHES.bit_length() or circuit.qubits > _CHEAP_QUBITS:
        return False
    return any(isinstance(operation, Reset) for operation in walk(flow.body))


@lru_cache(16)
def _doubled(circuit: Circuit) -> Circuit:
    return Circuit(2 * circuit.qubits, tuple(_stand_ins(circuit)))


def _stand_ins(circuit: Circuit) -> Iterator[Gate | Evolution]:
    """Gates on the vector that cost about as much as the circuit's operations."""
    offset = circuit.qubits
    twice = cache(partial(_on_both_sides, offset=offset))
    for operation in walk(circuit.operations):
        if isinstance(operation, Evolution):
            yield replace(operation, hamiltonian=twice(operation.hamiltonian), size=2 * operation.size)
        elif isinstance(operation, Gate):
            yield from (operation, on_rows(operation, offset))
        elif isinstance(operation, Channel):
            rows = [qubit + offset for qubit in operation.qubits]
            yield Gate(UNITARY, (*operation.qubits, *rows))
            yield from (Gate(UNITARY, pair) for pair in zip(operation.qubits, rows, strict=True) if rows[1:])
        elif isinstance(operation, Reset):
            yield Gate("fsim", (operation.qubit, operation.qubit + offset), (1.0, 1.0))


def _on_both_sides(hamiltonian: PauliSum, offset: int) -> PauliSum:
    rows = (PauliString(x << offset, z << offset) for x, z in hamiltonian.strings)
    return PauliSum((*hamiltonian.strings, *rows), 2 * hamiltonian.coefficients)


def _held_states(task: Task, vector: PassCost, target: Target) -> Iterator[Allocation]:
    """A ground state is searched for as a pure one, in vectors that are small beside these."""
    state, ground = next(row for row in vector.allocations if row.name == "state"), task.circuit.ground_state
    if count := len(task.references) + bool(ground):
        yield replace(state, name="states to start from or compare with", bytes=count * state.bytes)
    if ground:
        pure = min(state.bytes, max(MIB, state.bytes >> task.circuit.qubits))
        yield replace(state, name="the search's vectors", bytes=(KRYLOV_VECTORS + 1) * pure)
        yield from (TRIDIAGONAL, krylov_chunks(target.threads))


def _host_allocations(task: Task) -> Iterator[Allocation]:
    circuit = task.circuit
    yield sizes.gathering(circuit.qubits)
    yield from loading(task)
    if subsystems := [len(one) for reads in task.reads for one in reads.subsystems]:
        yield sizes.entropy(max(subsystems))
    # An outcome that steers the circuit leaves a density matrix for each branch.
    if not {If, While, Assign}.isdisjoint(map(type, circuit.operations)):
        whole = (
            one.mixed_qubits(circuit.qubits) for one in task.requests.values() if isinstance(one, WholeState)
        )
        if size := sum(mixture_bytes(len(qubits)) for qubits in whole if qubits):
            yield Allocation(BRANCH_SUMS, "host", size)
