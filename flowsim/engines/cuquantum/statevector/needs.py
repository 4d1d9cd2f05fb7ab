"""The memory and time that a state vector takes on cuStateVec.

The library's own allocations cannot be queried, so those rows are upper figures from measurement.
"""

from dataclasses import replace

from flowsim.engines.protocol import Needs, Workload
from flowsim.engines.statevector import needs as native
from flowsim.records.plan import Allocation
from flowsim.records.units import MIB

LIBRARY_BYTES = 256 * MIB
"""The code of cuStateVec and cuBLAS, and the updater's fused matrices."""
HANDLE_BYTES = 64 * MIB
"""Each vector comes with a handle and its workspace."""

_SLOWER = 2


def needs(workload: Workload) -> Needs:
    rows = [
        *native.allocations(workload, specialised=False),
        Allocation("cuStateVec", "device", LIBRARY_BYTES, estimate=True),
        Allocation("cuStateVec handles", "device", workload.held_states * HANDLE_BYTES, estimate=True),
    ]
    # It fuses anew for every run of a circuit.
    once = replace(workload, settings=replace(workload.settings, repeats=1))
    return Needs(tuple(rows), _SLOWER * native.needs(once).seconds)
