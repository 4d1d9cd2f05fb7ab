"""The memory and time that a state vector takes on cuStateVec.

What the library allocates by itself cannot be queried, and its sampler's workspace only on a GPU. These are
upper figures from cuStateVec 1.16.
"""

from dataclasses import replace
from functools import lru_cache

from flowsim.circuit.operations import Circuit, Gate, walk
from flowsim.methods.method import Target
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost
from flowsim.methods.statevector.cost import allocations, vector_cost
from flowsim.methods.statevector.sizes import BATCH_SHOTS
from flowsim.records.plan import Allocation
from flowsim.records.text import KIB, MIB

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


def custatevec_cost(task: Task, settings: Settings, target: Target) -> PassCost:
    """It fuses anew for every run of a circuit."""
    qubits = task.circuit.qubits
    native = vector_cost(task, replace(settings, repeats=1), target, qubits)
    rows = [
        *allocations(task, settings, target, qubits, specialised=False),
        Allocation("cuStateVec", "device", LIBRARY_BYTES, estimate=True),
        Allocation("cuStateVec handles", "device", settings.held_states * HANDLE_BYTES, estimate=True),
    ]
    if shots := min(max((reads.shots for reads in task.reads), default=0), BATCH_SHOTS, 1 << qubits):
        rows.append(
            Allocation(
                "cuStateVec's sampler", "device", sampler_bytes(qubits, shots), "measure", scratch=True
            )
        )
    if size := _matrix_bytes(task.circuit):
        rows.append(Allocation("queued matrices", "host", _MATRIX_COPIES * size, "evolve", estimate=True))
    return replace(native, allocations=tuple(rows), evolve=_SLOWER * (native.evolve + native.start), notes=())
