"""The memory, time and traffic of a streamed state."""

from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from flowsim.circuit.operations import Channel, Circuit, Gate, walk
from flowsim.methods.method import Target
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost
from flowsim.methods.statevector.cost import vector_cost
from flowsim.methods.statevector.program import KEPT_GATES
from flowsim.methods.statevector.streaming.legs import BUFFERS, CHUNKS, next_leg, run_bits
from flowsim.records.plan import Allocation, Exchanges
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.text import GIB, format_bytes

LEAST_CHUNK, MOST_CHUNK = 20, 29
_BUS_BYTES_PER_SECOND = 26 * GIB
"""Each way at once, over PCIe 5."""
_PINNING_BYTES_PER_SECOND = {False: 14 * GIB, True: 4 * GIB}
"""By whether the state spans both memories."""
_STATES = ("state", "held states", "states to compare with")
_MOST_ROUTED = 200


@lru_cache(16)
def _traffic(circuit: Circuit, chunk: int, resident: int) -> tuple[int, float]:
    """The legs, and the amplitudes that cross the bus. A very long block's are scaled from its first."""
    legs, amplitudes, touched = 0.0, 0.0, 0 if circuit.starts_at_zero else (1 << circuit.qubits) - 1
    operations = (one for one in walk(circuit.operations) if not isinstance(one, Channel))
    for is_run, group in groupby(operations, lambda one: isinstance(one, Gate)):
        gates = [one for one in group if isinstance(one, Gate)] if is_run else []
        left, own = gates[:KEPT_GATES], list[int]()
        while left and len(own) < _MOST_ROUTED:
            _, qubits, left = next_leg(left, (1 << run_bits(chunk)) - 1, chunk)
            own.append(max((1 << max((touched := touched | qubits).bit_count(), chunk)) - resident, 0))
        scale = len(gates) / max(min(len(gates), KEPT_GATES) - len(left), 1)
        legs, amplitudes = legs + scale * len(own), amplitudes + scale * sum(own)
    return round(legs), amplitudes


def streamed_cost(task: Task, settings: Settings, target: Target) -> PassCost:
    assert target.gpu
    plain, size = (
        vector_cost(task, settings, target, task.circuit.qubits),
        AMPLITUDE_BYTES[settings.precision],
    )
    state = size << task.circuit.qubits
    resident, rows = min(settings.resident, state), list[Allocation]()
    for row in plain.allocations:
        kept = resident * (row.name == "state") if row.name in _STATES else row.bytes
        rows += [replace(row, bytes=kept)] * bool(kept)
        rows += [replace(row, space="host", bytes=row.bytes - kept)] * (kept < row.bytes)
    legs, amplitudes = _traffic(task.circuit, settings.chunk, resident // size)
    slower = max(target.gpu.bytes_per_second / (2 * _BUS_BYTES_PER_SECOND) * (1 - resident / state), 1)
    lies = f"all but {format_bytes(resident)} of the state" if resident else "the state"
    chunk = format_bytes(size << settings.chunk)
    note = f"{lies} lies in host memory, and passes through the GPU {chunk} at a time"
    return replace(
        plain,
        allocations=(*rows, Allocation(CHUNKS, "device", BUFFERS * size << settings.chunk)),
        evolve=max(plain.evolve, size * amplitudes / _BUS_BYTES_PER_SECOND),
        reading=plain.reading * slower,
        branching=plain.branching * slower,
        start=plain.start + (state - resident) / _PINNING_BYTES_PER_SECOND[bool(resident)],
        notes=(*plain.notes, note),
        exchanges=Exchanges(legs, round(size * amplitudes)),
    )
