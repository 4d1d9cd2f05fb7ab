"""The memory, time and traffic of one rank. Needs no MPI."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from flowsim.circuit.operations import Circuit
from flowsim.circuit.requests import Expectation
from flowsim.engines.distributed.layout import local_qubits
from flowsim.engines.distributed.legs import KEPT_GATES, KEPT_ROUTES
from flowsim.engines.distributed.traffic import traffic_of
from flowsim.engines.protocol import Needs, Workload
from flowsim.engines.statevector import needs as vector
from flowsim.engines.statevector.tuning import cpu_tuning, gpu_tuning
from flowsim.records.plan import Allocation, Exchanges, Space
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.units import KIB, MIB

_MOST_QUBITS = 62
"""An index must fit a signed 64-bit integer. No machine holds such a state, so it is not routed."""

_WHOLE_ROWS = ("entropy", "initial state", "sampling")
"""Their sizes follow from the whole state's width, not a shard's."""

_MPI_BYTES, _MPI_BYTES_A_RANK = 32 * MIB, 256 * KIB
_ROUTE_BYTES_A_GATE = 1 * KIB
_LINK_BYTES_PER_SECOND = 5e9


@lru_cache(16)
def _narrowed(circuit: Circuit, qubits: int) -> Circuit:
    return replace(circuit, qubits=qubits)


def _own_rows(workload: Workload, shard: Needs, width: int) -> Iterator[Allocation]:
    gpu, settings = workload.gpu, workload.settings
    tuning = gpu_tuning(settings.precision, gpu) if gpu else cpu_tuning(settings.precision, vector_bytes=64)
    space: Space = "device" if gpu else "host"
    yield Allocation("exchange", space, 3 * 16 << min(tuning.window, width), scratch=True)
    if gpu:
        yield Allocation("exchange", "host", 2 * AMPLITUDE_BYTES[settings.precision] << tuning.window)
        if any(map(_flips, workload.requests.values())) or workload.held_states > 1:
            yield from (row for row in vector.MATRIX_LIBRARY if row not in shard.allocations)
    gates = len(workload.circuit.operations)
    routed = gates + KEPT_ROUTES * min(gates, KEPT_GATES)
    yield Allocation("routes", "host", routed * _ROUTE_BYTES_A_GATE)
    yield Allocation("MPI", "host", _MPI_BYTES + settings.ranks * _MPI_BYTES_A_RANK, estimate=True)


def _flips(request: object) -> bool:
    return isinstance(request, Expectation) and any(
        string.x for observable in request.observables for string in observable.strings
    )


def needs(workload: Workload) -> Needs:
    circuit, settings = workload.circuit, workload.settings
    width = local_qubits(circuit.qubits, settings.ranks)
    shard, whole = vector.needs(replace(workload, circuit=_narrowed(circuit, width))), vector.needs(workload)
    rows = (
        *(row for row in shard.allocations if row.name not in _WHOLE_ROWS),
        *(row for row in whole.allocations if row.name in _WHOLE_ROWS),
        *_own_rows(workload, shard, width),
    )
    if width + settings.ranks.bit_length() - 1 > _MOST_QUBITS:
        return replace(shard, allocations=rows)
    count, amplitudes = traffic_of(circuit, tuple(workload.requests.values()), settings.ranks)
    size = amplitudes * AMPLITUDE_BYTES[settings.precision]
    return Needs(rows, shard.seconds + size / _LINK_BYTES_PER_SECOND, shard.notes, Exchanges(count, size))
