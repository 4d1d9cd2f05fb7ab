"""The memory and time of one pass over a circuit with a state vector."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import mul
from typing import NamedTuple

from flowsim.circuit.flow import flow_of
from flowsim.circuit.gates import GATES
from flowsim.circuit.operations import UNITARY, Channel, Circuit, Gate, Reset, Snapshot, walk
from flowsim.circuit.pauli import PauliSum
from flowsim.methods.method import Target
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.method import PassCost
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.program import CHUNK_GATES, KEPT_GATES, PROGRAM_GATES
from flowsim.methods.statevector.tuning import (
    Tuning,
    compile_threads,
    cpu_tuning,
    gpu_tuning,
    specialising_pays,
    trip_seconds,
)
from flowsim.outputs.request import Reads
from flowsim.records.plan import Allocation
from flowsim.records.text import KIB, MIB

_CPU_TRIPS, _GPU_TRIPS = (0.02, 0.12, 0.35, 3), (0.005, 0.015, 0.1, 2)
"""What a gate of each kind in the census takes, in trips through memory."""
_FMAS_AN_AMPLITUDE = 0.3, 1.0, 6, 32
"""Once gates are fused, and the state has grown only as they need."""
_SCHEDULE_SECONDS_A_GATE, _BINDING_SECONDS_A_GATE, _CALL_SECONDS = 4e-5, 3e-6, 6e-5
_LOADING_SECONDS = {"host": 0.15, "device": 0.05}
_FLIP_TRIPS, _SHARING_ROWS = 0.2, 200
_CPU_PRODUCT_TRIPS, _GPU_PRODUCT_TRIPS = 0.4, 0.3
"""What each pattern of flips adds to a product with a Pauli sum."""
_TERM_BYTES = KIB
MOST_BITS = 22
"""A larger state keeps a whole device busy by itself."""
_PROGRAM_BYTES_A_GATE = 5 * KIB
_STRUCTURE_BYTES_A_GATE = 400
_LLVM_BYTES, _RTC_BYTES, _RTC_BYTES_A_THREAD = 40 * MIB, 120 * MIB, 50 * MIB
MATRIX_LIBRARY = (
    Allocation("matrix library", "host", 400 * MIB, estimate=True),
    Allocation("matrix library", "device", 200 * MIB, estimate=True),
)


class _Census(NamedTuple):
    operations: int
    kinds: tuple[int, ...]
    """How many gates are diagonal, on one target, on two, and wider."""
    widest: int
    """The most targets of one matrix."""


@lru_cache(16)
def _census(circuit: Circuit) -> _Census:
    operations, kinds, widest = 0, [0] * 4, 0
    for operation in walk(circuit.operations):
        operations += 1
        if isinstance(operation, Gate):
            targets = len(operation.targets)
            controlled = targets == 2 and len(operation.support) > 2 and operation.name != "cswap"
            widest = max(widest, 3 if controlled else targets if operation.name == UNITARY else 0)
            is_diagonal = operation.name == "swap" or (
                operation.name in GATES and GATES[operation.name].diagonal
            )
            kinds[0 if is_diagonal else min(max(targets, 1), 3)] += 1
        elif isinstance(operation, Channel):
            widest = max(widest, len(operation.qubits))
    return _Census(operations, tuple(kinds), widest)


def is_straight(task: Task, copies: int) -> bool:
    """Whether it is small, starts from 0, and has nothing but gates, channels and snapshots."""
    circuit, flow = task.circuit, flow_of(task.circuit)
    if (
        circuit.qubits * copies > MOST_BITS
        or not circuit.starts_at_zero
        or task.references
        or len(flow.body) * copies > KEPT_GATES
    ):
        return False
    return _kinds(circuit) <= {Gate, Channel, Snapshot, *[Reset] * (copies - 1)}


@lru_cache(16)
def _kinds(circuit: Circuit) -> frozenset[type]:
    return frozenset(map(type, flow_of(circuit).body))


def tuning_for(settings: Settings, target: Target) -> Tuning:
    """A CPU is planned for with the largest tiles that one may take."""
    return gpu_tuning(settings.precision, target.gpu) if target.gpu else cpu_tuning(settings.precision, 64)


def allocations(
    task: Task, settings: Settings, target: Target, width: int, specialised: bool
) -> Iterator[Allocation]:
    """For a process that holds `width` of the task's qubits. What is read out follows from all of them."""
    on_gpu, circuit, tuning = bool(target.gpu), task.circuit, tuning_for(settings, target)
    operations, _, widest = _census(circuit)
    state, slots = sizes.state_bytes(width, tuning, settings.precision), max(width, tuning.least)
    yield Allocation("state", target.space, state)
    if settings.held_states > 1:
        yield Allocation("held states", target.space, (settings.held_states - 1) * state)
    if task.references:
        yield Allocation("states to compare with", target.space, len(task.references) * state)
    if task.has_hamiltonians:
        yield from _krylov_rows(task, state, target)
    if not on_gpu:
        yield sizes.coefficients(tuning, settings.precision, target.threads)
    if not on_gpu and slots >= tuning.tile:
        yield sizes.tiles(tuning, settings.precision, target.threads)
    if slots >= tuning.read_tile:
        terms = (
            sum(len(reads.strings) for reads in task.reads)
            + 32
            + 4 * operations * bool(settings.differentiated)
        )
        yield sizes.partial_sums(terms, slots, tuning, on_gpu)
    sides = [min(len(one), circuit.qubits - len(one)) for reads in task.reads for one in reads.subsystems]
    yield from sizes.windows(slots, max([widest, *sides]), tuning, on_gpu)
    if widest > 2:
        yield sizes.wide_gate(widest, on_gpu)
    if on_gpu and (widest > 2 or sides):
        yield from MATRIX_LIBRARY
    kept = min(operations + PROGRAM_GATES, KEPT_GATES + CHUNK_GATES)
    yield Allocation("schedules", "host", kept * _PROGRAM_BYTES_A_GATE + operations * _STRUCTURE_BYTES_A_GATE)
    compilers = compile_threads(target.threads) if specialised else 1
    compiler = _RTC_BYTES + compilers * _RTC_BYTES_A_THREAD if on_gpu else _LLVM_BYTES
    yield Allocation("compiler", "host", compiler, estimate=True)
    yield from loading(task)
    if shots := max((reads.shots for reads in task.reads), default=0):
        yield from sizes.sampling(shots, max(circuit.qubits, tuning.least), on_gpu)
    if sides:
        yield from sizes.entropy(max(sides), on_gpu)


def loading(task: Task) -> list[Allocation]:
    """Files are loaded one at a time."""
    paths = task.circuit.initial_state, *task.references
    return max((sizes.initial_state(path, task.circuit.qubits) for path in paths), key=len)


def _krylov_rows(task: Task, state: int, target: Target) -> Iterator[Allocation]:
    """A ground state is kept. With nothing to evolve, that takes the place of one of its search's vectors."""
    circuit, evolutions = task.circuit, flow_of(task.circuit).evolutions
    count = sizes.KRYLOV_VECTORS + bool(circuit.ground_state and evolutions)
    yield Allocation("Krylov vectors", target.space, count * state)
    yield sizes.krylov_chunks(target.threads)
    sums = {one.hamiltonian for one in (*evolutions, circuit.ground_state) if one}
    yield Allocation("Hamiltonians' terms", "host", _TERM_BYTES * sum(len(one.strings) for one in sums))
    if circuit.ground_state:
        yield sizes.TRIDIAGONAL


def _krylov_seconds(circuit: Circuit, trip: float, on_gpu: bool) -> float:
    products = Counter[PauliSum]()
    for one in flow_of(circuit).evolutions:
        products[one.hamiltonian] += round(0.7 * one.size + 9 * one.size ** (1 / 3) + 3)
    if circuit.ground_state:
        products[circuit.ground_state.hamiltonian] += 3 * min(8 * circuit.qubits, 1 << circuit.qubits)
    flips = _GPU_PRODUCT_TRIPS if on_gpu else _CPU_PRODUCT_TRIPS
    return sum(
        count
        * (3 * _CALL_SECONDS + trip * (3 + flips * (len({x for x, _ in one.strings}) + len(one.strings) / 8)))
        for one, count in products.items()
    )


def vector_cost(task: Task, settings: Settings, target: Target, width: int) -> PassCost:
    operations, kinds, _ = _census(task.circuit)
    trips = sum(map(mul, kinds, _GPU_TRIPS if target.gpu else _CPU_TRIPS))
    if gpu := target.gpu:
        rate = gpu.double_fma_per_second if settings.precision == "double" else gpu.single_fma_per_second
        # Where doubles are slow, the arithmetic takes longer than the trips.
        arithmetic = sum(map(mul, kinds, _FMAS_AN_AMPLITUDE)) / rate
        trips = max(trips, 2 * arithmetic / trip_seconds(0, settings.precision, gpu, 1))
    hardware = settings.precision, target.gpu, target.threads
    specialised, trip = specialising_pays(width, settings.repeats, *hardware), trip_seconds(width, *hardware)
    note = "specialised, as compiling them takes less time than it saves"
    if not specialised:
        note = "generic, as compiling would take longer than it saves; cached specialised ones are used"
    state = sizes.state_bytes(width, tuning_for(settings, target), settings.precision)
    # The rows of a batch share each call.
    is_batched = width >= task.circuit.qubits and is_straight(task, 1 + (width > task.circuit.qubits))
    rows = min(settings.rows, _SHARING_ROWS) if is_batched else 1
    calls = (operations * _BINDING_SECONDS_A_GATE + 4 * _CALL_SECONDS) / rows
    once = calls * (is_batched and bool(flow_of(task.circuit).channels))
    return PassCost(
        tuple(allocations(task, settings, target, width, specialised)),
        evolve=(trips / (1 + specialised) + 1) * trip
        + calls
        - once
        + _krylov_seconds(task.circuit, trip, bool(target.gpu)),
        reading=sum(
            passes * _reading_seconds(own, width, trip, target, rows) for passes, own in task.moments
        ),
        branching=2 * trip + _CALL_SECONDS / 10 if is_batched else 3 * trip + 8 * _CALL_SECONDS,
        start=once + _LOADING_SECONDS[target.space] + operations * _SCHEDULE_SECONDS_A_GATE,
        notes=(f"kernels: {note}",),
        freed=0 if target.gpu else state,
    )


def _reading_seconds(own: Sequence[Reads], width: int, trip: float, target: Target, rows: int) -> float:
    """Of the outputs of one moment."""
    flips = len({string.x for reads in own for string in reads.strings})
    seconds = (flips * _FLIP_TRIPS + bool(flips)) * trip + bool(flips) * _CALL_SECONDS / rows
    seconds += sum(not reads.strings for reads in own) * (trip + _CALL_SECONDS)
    seconds += sum(reads.shots + reads.rows for reads in own) * 5e-8
    products = 4 / target.gpu.double_fma_per_second if target.gpu else 3.5e-10 / target.threads
    for side in (min(len(one), max(width - len(one), 0), 100) for reads in own for one in reads.subsystems):
        seconds += 2.0 ** min(width + side, 300) * products + 8.0**side * 1.5e-10
    return seconds
