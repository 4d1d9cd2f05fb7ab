"""Orders a light cone's operations so that, going back, each qubit is done with as early as can be."""

from collections import defaultdict
from collections.abc import Sequence

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import ANY, gate_letters
from flowsim.circuit.flow import qubits_of
from flowsim.circuit.operations import Gate, Operation

_MOST_OPERATIONS, _MOST_QUBITS = 20_000, 1000


def retiring_early(operations: Sequence[Operation]) -> list[Operation]:
    """Only operations that commute change places. The qubit that needs the fewest further ones goes next.

    A qubit is done with once its first operation is passed.
    """
    if len(operations) > _MOST_OPERATIONS:
        return list(operations)
    later: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    """For each qubit and letter, a mask of the operations with it, and of all that must follow them."""
    for place in reversed(range(len(operations))):
        qubits, own = qubits_of(operation := operations[place]), 1 << place
        letters = gate_letters(operation) if isinstance(operation, Gate) else (ANY,) * len(qubits)
        for qubit, letter in zip(qubits, letters, strict=True):
            for other, mask in enumerate(later[qubit]):
                own |= mask if other != letter or letter == ANY else 0
        for qubit, letter in zip(qubits, letters, strict=True):
            later[qubit][letter] |= own
    if len(later) > _MOST_QUBITS:
        return list(operations)
    needs, left, order = (
        [x | y | others for x, y, _, others in later.values()],
        (1 << len(operations)) - 1,
        list[int](),
    )
    while needs := [need & left for need in needs if need & left]:
        order += reversed(list(members_of(chosen := min(needs, key=int.bit_count))))
        left &= ~chosen
    return [operations[place] for place in (*members_of(left), *reversed(order))]
