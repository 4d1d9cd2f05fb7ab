"""The memory and time that a state vector takes on cuStateVec.

What the library allocates by itself cannot be queried, and its sampler's workspace only on a GPU. These are
upper figures from cuStateVec 1.16.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from flowsim.circuit.operations import Circuit, Gate, walk
from flowsim.circuit.requests import Counts
from flowsim.engines.protocol import Needs, Workload
from flowsim.engines.statevector import needs as native
from flowsim.engines.statevector.sampling import BATCH_SHOTS
from flowsim.records.plan import Allocation
from flowsim.records.units import KIB, MIB

LIBRARY_BYTES = 64 * MIB
"""The library's kernels, and the updater's fused matrices."""
HANDLE_BYTES = 96 * MIB
"""Each vector comes with handles and workspaces of its own."""

_MATRIX_COPIES = 6
_SLOWER = 2


def sampler_bytes(qubits: int, shots: int) -> int:
    """A double for each 1,024 amplitudes, and room to sort the shots."""
    return 64 * KIB + (8 << qubits >> 10) + 48 * shots


@lru_cache(16)
def _matrix_bytes(circuit: Circuit) -> int:
    gates = (operation for operation in walk(circuit.operations) if isinstance(operation, Gate))
    return sum(gate.matrix.nbytes for gate in gates if gate.matrix is not None)


def _allocations(workload: Workload) -> Iterator[Allocation]:
    qubits = workload.circuit.qubits
    for row in native.allocations(workload, specialised=False):
        if (row.name, row.space) == ("sampling", "device"):
            shots = sum(one.shots for one in workload.requests.values() if isinstance(one, Counts))
            row = replace(row, bytes=sampler_bytes(qubits, min(shots, BATCH_SHOTS, 1 << qubits)))
        yield row
    yield Allocation("cuStateVec", "device", LIBRARY_BYTES, estimate=True)
    yield Allocation("cuStateVec handles", "device", workload.held_states * HANDLE_BYTES, estimate=True)
    if size := _matrix_bytes(workload.circuit):
        yield Allocation("queued matrices", "host", _MATRIX_COPIES * size, "evolve", estimate=True)


def needs(workload: Workload) -> Needs:
    # It fuses anew for every run of a circuit.
    once = replace(workload, settings=replace(workload.settings, repeats=1))
    return Needs(tuple(_allocations(workload)), _SLOWER * native.needs(once).seconds)
