"""The size of each large buffer. The plan lists these, and the running engine claims the same."""

from pathlib import Path

from flowsim.circuit.io.state_files import is_chain
from flowsim.methods.statevector.batch.writer import READ_TERMS
from flowsim.methods.statevector.tuning import NODE_REALS, PASS_NODES, PASS_TERMS, Tuning
from flowsim.records.plan import Allocation
from flowsim.records.settings import AMPLITUDE_BYTES, Precision
from flowsim.records.text import MIB

BATCH_SHOTS = 1 << 20

_HOST_BYTES_A_SHOT, _DEVICE_BYTES_A_SHOT = 80, 16
_WIDE_BYTES = 16
KRYLOV_VECTORS = 3
TRIDIAGONAL = Allocation("tridiagonal eigensolver", "host", 48 * MIB, estimate=True)
"""SciPy's library, and its arrays."""


def state_bytes(qubits: int, tuning: Tuning, precision: Precision) -> int:
    return AMPLITUDE_BYTES[precision] << max(qubits, tuning.least)


def tiles(tuning: Tuning, precision: Precision, threads: int) -> Allocation:
    return Allocation("tiles", "host", threads * AMPLITUDE_BYTES[precision] << tuning.tile, scratch=True)


def coefficients(tuning: Tuning, precision: Precision, threads: int) -> Allocation:
    """Those of the pass that each of a CPU's threads has in hand."""
    reals = NODE_REALS * PASS_NODES + 2 * PASS_TERMS << tuning.lanes
    return Allocation("coefficients", "host", threads * reals * AMPLITUDE_BYTES[precision] // 2)


def partial_sums(terms: int, slots: int, tuning: Tuning, on_gpu: bool) -> Allocation:
    """Of one state's Pauli strings."""
    parts = min(1 << min(max(slots - tuning.read_tile + 1, 0), 30), tuning.parts)
    return Allocation("partial sums", "device" if on_gpu else "host", 8 * parts * min(terms, READ_TERMS))


def windows(slots: int, inner: int, tuning: Tuning, on_gpu: bool) -> list[Allocation]:
    """A window, with its product and its conjugate. It is larger than usual if `inner` slots need it."""
    size = 3 * _WIDE_BYTES << max(min(tuning.window, slots), inner)
    own = Allocation("windows", "device" if on_gpu else "host", size, scratch=True)
    return [own, *[Allocation("windows", "host", size)] * on_gpu]


def wide_gate(targets: int, on_gpu: bool) -> Allocation:
    """Its matrix, transposed, on the device and on the way there."""
    return Allocation("wide gates", "device" if on_gpu else "host", 4 * _WIDE_BYTES << 2 * targets)


def sampling(shots: int, slots: int, on_gpu: bool) -> list[Allocation]:
    """With more shots than amplitudes, the counts are drawn from the distribution."""
    held = min(shots, BATCH_SHOTS, 1 << slots)
    host = Allocation("sampling", "host", 2 * MIB + held * _HOST_BYTES_A_SHOT, "measure", scratch=not on_gpu)
    device = Allocation("sampling", "device", 2 * MIB + held * _DEVICE_BYTES_A_SHOT, "measure", scratch=True)
    return [host, *[device] * on_gpu]


def entropy(side: int, on_gpu: bool) -> list[Allocation]:
    """The sum and its next term; then the matrix, the eigensolver's copy and its workspace."""
    size = _WIDE_BYTES << 2 * side
    device = Allocation("entropy", "device", 2 * size, "measure", scratch=True)
    return [Allocation("entropy", "host", 3 * size, "measure"), *[device] * on_gpu]


def initial_state(path: Path | None, qubits: int) -> list[Allocation]:
    """A saved MPS is contracted on the host. A vector is read a window at a time."""
    is_whole = path is not None and is_chain(path)
    return [Allocation("initial state", "host", 3 * _WIDE_BYTES << qubits, "evolve")] if is_whole else []


def krylov_chunks(threads: int) -> Allocation:
    """The temporaries of sums of vectors."""
    return Allocation("sums of vectors", "host", threads * MIB)


def batch_rows(size: int) -> Allocation:
    """The host's arrays of a batch's inputs and outputs."""
    return Allocation("batch rows", "host", size)


def row_bytes(columns: int) -> int:
    """A member's share of those. Each number is copied a few times on its way."""
    return 24 * (columns + 4)
