"""The size of each large buffer. The plan lists these, and the runner claims the same."""

from flowsim.records.plan import Allocation
from flowsim.records.text import MIB

MAX_TERMS = 1 << 18
"""Conditions that are no parities multiply the Pauli strings that are carried back, up to this many."""

_FRAME_BYTES = 4 * MIB
_LETTERS = 1 << 22


def tableau(qubits: int, count: int = 1) -> Allocation:
    """Four tables of bits, whose sides Stim pads."""
    return Allocation("tableaus", "host", count * (qubits + 256) ** 2 // 2)


def tableau_reading(qubits: int) -> Allocation:
    """Copies of it, its inverse, and their rows as integers."""
    return Allocation(
        "reading a tableau", "host", 4 * tableau(qubits).bytes + 16 * MIB, "measure", scratch=True
    )


def batch_shots(rows: int) -> int:
    """For frames and records of this many bits a shot. It never depends on the memory, as the shots would."""
    return 256 * max(min(_FRAME_BYTES // (32 * rows), 128), 1)


def frames(rows: int, width: int) -> Allocation:
    """Stim's tables as they grow, the bits as arrays, and the outcomes before and after transposing."""
    size = batch_shots(rows) * ((4 * rows + 4 * (width + 256)) // 8 + 64)
    return Allocation("Pauli frames", "host", size + rows * 200, "measure", scratch=True)


def batch_strings(wires: int) -> int:
    return max(min(_LETTERS // wires, MAX_TERMS // 4), 16)


def most_terms(wires: int) -> int:
    return 4 * batch_strings(wires)


def pauli_terms(wires: int, count: int) -> Allocation:
    """A byte for each qubit or bit of a term, and its numbers; with the copies that sorting takes."""
    return Allocation("Pauli strings", "host", 5 * count * (wires + 32), "evolve", scratch=True)


def reduced_state(qubits: int) -> Allocation:
    return Allocation("entropy", "host", 5 * 16 << 2 * qubits, "measure")
