"""What reading a density matrix takes on the host. The plan and the running engine both size by these."""

from flowsim.records.plan import Allocation

GATHER_ENTRIES = 1 << 16
"""Entries that are fetched from the vector at once, unless one diagonal has more."""
_BYTES_A_GATHERED_ENTRY = 256
"""Its index, a byte for each of its bits, its value, and their temporaries."""


def gathering(qubits: int) -> Allocation:
    gathered = max(min(GATHER_ENTRIES, 1 << 2 * qubits), 1 << qubits)
    return Allocation("density matrix entries", "host", gathered * _BYTES_A_GATHERED_ENTRY, "measure")


def entropy(qubits: int) -> Allocation:
    """The reduced matrix, the eigensolver's copy of it, and its workspace."""
    return Allocation("entropy", "host", 3 * 16 << 2 * qubits, "measure")
