"""The memory and time that a state vector takes."""

from collections.abc import Iterator
from functools import lru_cache

from flowsim.circuit.operations import UNITARY, Channel, Circuit, Gate, walk
from flowsim.circuit.requests import Counts, Entropy, Expectation, Request
from flowsim.engines.protocol import Needs, Workload
from flowsim.engines.statevector.programs import CHUNK_GATES, KEPT_GATES, PROGRAM_GATES
from flowsim.engines.statevector.sampling import BATCH_SHOTS
from flowsim.engines.statevector.tiers import compile_threads, specialising_pays, trip_seconds
from flowsim.engines.statevector.tuning import Tuning, cpu_tuning, gpu_tuning
from flowsim.records.plan import Allocation, Space
from flowsim.records.settings import AMPLITUDE_BYTES
from flowsim.records.units import KIB, MIB

_SCHEDULE_SECONDS_A_GATE = 6e-5
_PROGRAM_BYTES_A_GATE = 5 * KIB
_STRUCTURE_BYTES_A_GATE = 400
_LLVM_BYTES, _RTC_BYTES, _RTC_BYTES_A_THREAD = 40 * MIB, 120 * MIB, 50 * MIB
MATRIX_LIBRARY = (
    Allocation("matrix library", "host", 400 * MIB, estimate=True),
    Allocation("matrix library", "device", 200 * MIB, estimate=True),
)
_HOST_BYTES_A_SHOT, _DEVICE_BYTES_A_SHOT = 80, 16


@lru_cache(16)
def _census(circuit: Circuit) -> tuple[int, float, int]:
    """The operations, the trips through memory that they take, and the most targets of one matrix."""
    operations, trips, widest = 0, 1.0, 0
    for operation in walk(circuit.operations):
        operations += 1
        if isinstance(operation, Gate):
            targets = len(operation.targets)
            controlled = targets == 2 and len(operation.support) > 2 and operation.name != "cswap"
            widest = max(widest, 3 if controlled else targets if operation.name == UNITARY else 0)
            trips += 0.015 if targets < 2 else 0.1 if targets == 2 else 2
        else:
            widest = max(widest, len(operation.qubits) if isinstance(operation, Channel) else 0)
            trips += 1
    return operations, trips, widest


def _reading(workload: Workload, tuning: Tuning, space: Space, slots: int) -> Iterator[Allocation]:
    requests = workload.requests.values()
    if shots := min(sum(request.shots for request in requests if isinstance(request, Counts)), BATCH_SHOTS):
        # With more shots than amplitudes, the counts are drawn from the distribution.
        held = min(shots, 1 << slots)
        yield Allocation(
            "sampling", "host", 2 * MIB + held * _HOST_BYTES_A_SHOT, "measure", scratch=not workload.gpu
        )
        if workload.gpu:
            yield Allocation(
                "sampling", "device", 2 * MIB + held * _DEVICE_BYTES_A_SHOT, "measure", scratch=True
            )
    sides = [min(len(one.qubits), slots - len(one.qubits)) for one in requests if isinstance(one, Entropy)]
    if sides:
        # The sum and its next term; then the matrix, the eigensolver's copy and its workspace.
        yield Allocation("entropy", "host", 3 * 16 << 2 * max(sides), "measure")
        if workload.gpu:
            yield Allocation("entropy", space, 2 * 16 << 2 * max(sides), "measure", scratch=True)
    if workload.gpu:
        yield Allocation("windows", "host", 3 * 16 << min(tuning.window, slots), "measure")


def allocations(workload: Workload, specialised: bool) -> Iterator[Allocation]:
    gpu, precision, circuit = workload.gpu, workload.settings.precision, workload.circuit
    operations, _, widest = _census(circuit)
    tuning = gpu_tuning(precision, gpu) if gpu else cpu_tuning(precision, vector_bytes=64)
    space: Space = "device" if gpu else "host"
    size, slots = AMPLITUDE_BYTES[precision], max(circuit.qubits, tuning.least)
    yield Allocation("state", space, size << slots)
    if workload.held_states > 1:
        yield Allocation("held states", space, (workload.held_states - 1) * (size << slots))
    if not gpu and slots > tuning.tile:
        yield Allocation("tiles", space, workload.threads * size << tuning.tile, scratch=True)
    yield Allocation("windows", space, 3 * 16 << max(min(tuning.window, slots), widest), scratch=True)
    if widest > 2:
        yield Allocation("wide gates", space, 4 * 16 << 2 * widest)
    if gpu and (widest > 2 or any(isinstance(request, Entropy) for request in workload.requests.values())):
        yield from MATRIX_LIBRARY
    kept = min(operations + PROGRAM_GATES, KEPT_GATES + CHUNK_GATES)
    yield Allocation("schedules", "host", kept * _PROGRAM_BYTES_A_GATE + operations * _STRUCTURE_BYTES_A_GATE)
    compilers = compile_threads(workload.threads) if specialised else 1
    yield Allocation(
        "compiler",
        "host",
        _RTC_BYTES + compilers * _RTC_BYTES_A_THREAD if gpu else _LLVM_BYTES,
        estimate=True,
    )
    if circuit.initial_state and circuit.initial_state.suffix == ".npz":
        yield Allocation("initial state", "host", 3 * 16 << circuit.qubits, "evolve")
    yield from _reading(workload, tuning, space, slots)


def _reading_trips(request: Request) -> float:
    if isinstance(request, Expectation):
        return len({string.x for observable in request.observables for string in observable.strings}) / 2
    return 1


def needs(workload: Workload) -> Needs:
    settings, qubits = workload.settings, workload.circuit.qubits
    operations, trips, _ = _census(workload.circuit)
    hardware = settings.precision, workload.gpu, workload.threads
    specialised = specialising_pays(qubits, settings.repeats, *hardware)
    trips += sum(map(_reading_trips, workload.requests.values()))
    seconds = (
        trips * trip_seconds(qubits, *hardware) + operations * _SCHEDULE_SECONDS_A_GATE / settings.repeats
    )
    if specialised:
        note = "kernels: specialised, as compiling them takes less time than it saves"
    else:
        note = (
            "kernels: generic, as compiling would take longer than it saves; cached specialised ones are used"
        )
    return Needs(tuple(allocations(workload, specialised)), seconds, (note,))
