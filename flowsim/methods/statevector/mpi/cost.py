"""The memory, time and traffic of one rank. Needs no MPI."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from flowsim.circuit.bits import mask_of
from flowsim.circuit.operations import Channel, Circuit, Gate, Measure, Operation, Reset, Snapshot, walk
from flowsim.methods.method import Target
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost
from flowsim.methods.statevector.cost import MATRIX_LIBRARY, tuning_for, vector_cost
from flowsim.methods.statevector.mpi.layout import Exchange, Layout, local_qubits
from flowsim.methods.statevector.mpi.link import exchange_buffers
from flowsim.methods.statevector.mpi.routing import KEPT_ROUTE_GATES, KEPT_ROUTES, route
from flowsim.outputs.request import Reads, Request
from flowsim.records.plan import Allocation, Exchanges
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.text import KIB, MIB

_MOST_QUBITS = 62
"""An index must fit a signed 64-bit integer. No machine holds such a state, so it is not routed."""


_MPI_BYTES, _MPI_BYTES_A_RANK = 32 * MIB, 256 * KIB
_ROUTE_BYTES_A_GATE = 1 * KIB
_LINK_BYTES_PER_SECOND = 5e9


def rank_cost(task: Task, settings: Settings, target: Target) -> PassCost:
    circuit, width = task.circuit, local_qubits(task.circuit.qubits, settings.ranks)
    shard = vector_cost(task, settings, target, width)
    rows = (
        *shard.allocations,
        *(row for row in _own_rows(task, settings, target, width) if row not in shard.allocations),
    )
    if width + settings.ranks.bit_length() - 1 > _MOST_QUBITS:
        return replace(shard, allocations=rows)
    count, amplitudes = traffic_of(circuit, tuple(task.requests.values()), settings.ranks)
    size = amplitudes * AMPLITUDE_BYTES[settings.precision]
    evolve = shard.evolve + size / _LINK_BYTES_PER_SECOND
    return replace(shard, allocations=rows, evolve=evolve, exchanges=Exchanges(count, size))


def _own_rows(task: Task, settings: Settings, target: Target, width: int) -> Iterator[Allocation]:
    yield from exchange_buffers(width, tuning_for(settings, target), settings.precision, bool(target.gpu))
    flips = any(string.x for reads in task.reads for string in reads.strings)
    if target.gpu and (flips or settings.held_states > 1):
        yield from MATRIX_LIBRARY
    gates = len(task.circuit.operations)
    routed = gates + KEPT_ROUTES * min(gates, KEPT_ROUTE_GATES)
    yield Allocation("routes", "host", routed * _ROUTE_BYTES_A_GATE)
    yield Allocation("MPI", "host", _MPI_BYTES + settings.ranks * _MPI_BYTES_A_RANK, estimate=True)


class Traffic(NamedTuple):
    """For one pass through the circuit as it is written: each condition taken, each loop once, no error."""

    exchanges: int
    amplitudes: int
    """That one rank sends."""


@lru_cache(16)
def traffic_of(circuit: Circuit, requests: tuple[Request, ...], ranks: int) -> Traffic:
    layout, sizes = Layout.first(circuit.qubits, ranks), list[int]()
    if circuit.initial_state:
        layout = layout.touching((1 << circuit.qubits) - 1)
    for gates, stop in _blocks(circuit, {request.at for request in requests}):
        legs, layout = route(gates, layout)
        sizes += _sizes(leg.exchange for leg in legs)
        if isinstance(stop, Measure | Reset):
            sizes += _sizes([layout.gathering(1 << stop.qubit)[1]]) * 2
        else:
            at = stop and stop.name
            sizes += (size for one in requests if one.at == at for size in _reading(one.reads, layout))
    return Traffic(len(sizes), sum(sizes))


def _sizes(exchanges: Iterable[Exchange]) -> list[int]:
    return [exchange.amplitudes for exchange in exchanges if exchange.bits]


def _reading(reads: Reads, layout: Layout) -> list[int]:
    if reads.subsystems:
        return _sizes(layout.gathering(layout.smaller_side(mask_of(one)))[1] for one in reads.subsystems) * 2
    flips = {string.x for string in reads.strings}
    partners = {flip & layout.spread_mask for flip in flips if not flip & ~layout.touched} - {0}
    return [1 << layout.positions(layout.touched).bit_count()] * len(partners)


def _blocks(
    circuit: Circuit, moments: set[str | None]
) -> Iterator[tuple[list[Gate], Measure | Reset | Snapshot | None]]:
    """Runs of gates, each with what ends it. A measurement or reset ends one only if a gate follows it."""
    operations: list[Operation] = list(walk(circuit.operations))
    last_use = {
        qubit: turn for turn, one in enumerate(operations) if type(one) is Gate for qubit in one.support
    }
    is_dynamic = not all(isinstance(one, Gate | Channel | Measure | Reset | Snapshot) for one in operations)
    last_gate = max(last_use.values(), default=0)
    gates: list[Gate] = []
    for turn, one in enumerate(operations):
        if isinstance(one, Gate):
            gates.append(one)
        elif (
            isinstance(one, Reset)
            or (isinstance(one, Measure) and turn < (last_gate if is_dynamic else last_use.get(one.qubit, 0)))
            or (isinstance(one, Snapshot) and one.name in moments)
        ):
            yield gates, one
            gates = []
    yield gates, None
