"""The memory and time of a density matrix: those of its vector, and the host's share of reading it."""

from collections.abc import Iterator
from dataclasses import replace

from flowsim.circuit.operations import Assign, Channel, Circuit, Gate, If, Reset, While, walk
from flowsim.circuit.requests import Amplitudes, Entropy, SavedState
from flowsim.engines import registry
from flowsim.engines.density.doubling import on_rows
from flowsim.engines.protocol import Needs, Workload
from flowsim.records.plan import Allocation

GATHER_ENTRIES = 1 << 16
"""Entries that are fetched from the vector at once, unless one diagonal has more."""
ENTROPY_COPIES = 3
"""The reduced matrix, the eigensolver's copy of it, and its workspace."""
_BYTES_A_GATHERED_ENTRY = 256
"""Its index, a byte for each of its bits, its value, and their temporaries."""


def needs(workload: Workload) -> Needs:
    qubits = workload.circuit.qubits
    saved = {name: one for name, one in workload.requests.items() if isinstance(one, SavedState)}
    vector = replace(
        workload,
        circuit=Circuit(2 * qubits, tuple(_stand_ins(workload.circuit)), 0, workload.circuit.initial_state),
        requests={**saved, "": Amplitudes(())},
        settings=replace(workload.settings, method="statevector"),
    )
    inner = registry.needs(vector)
    return replace(inner, allocations=(*inner.allocations, *_host_allocations(workload)))


def _stand_ins(circuit: Circuit) -> Iterator[Gate]:
    """Gates on the vector that cost about as much as the circuit's operations."""
    offset = circuit.qubits
    for operation in walk(circuit.operations):
        if isinstance(operation, Gate):
            yield from (operation, on_rows(operation, offset))
        elif isinstance(operation, Channel):
            yield from (Gate("fsim", (qubit, qubit + offset), (1.0, 1.0)) for qubit in operation.qubits)
        elif isinstance(operation, Reset):
            yield Gate("fsim", (operation.qubit, operation.qubit + offset), (1.0, 1.0))


def _host_allocations(workload: Workload) -> Iterator[Allocation]:
    qubits = workload.circuit.qubits
    gathered = max(min(GATHER_ENTRIES, 1 << 2 * qubits), 1 << qubits)
    yield Allocation("density matrix entries", "host", gathered * _BYTES_A_GATHERED_ENTRY, "measure")
    entropies = [len(one.qubits) for one in workload.requests.values() if isinstance(one, Entropy)]
    if entropies:
        yield Allocation("entropy", "host", ENTROPY_COPIES * 16 << 2 * max(entropies), "measure")
    if _is_steered(workload.circuit):
        widths = entropies + [qubits for one in workload.requests.values() if isinstance(one, SavedState)]
        if widths:
            yield Allocation("sums over branches", "host", sum(2 * 16 << 2 * width for width in widths))


def _is_steered(circuit: Circuit) -> bool:
    """Whether an outcome may steer the circuit, which leaves a density matrix for each branch."""
    return not {If, While, Assign}.isdisjoint(map(type, circuit.operations))
