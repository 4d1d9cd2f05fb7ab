"""Orders a light cone's operations so that, going back, each qubit is done with as early as can be."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import repeat

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import ANY, CLASHES, gate_letters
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
    wires: dict[int, list[tuple[list[int], int]]] = {}
    for key, one in {id(one): one for one in reversed(operations)}.items():
        letters = gate_letters(one) if isinstance(one, Gate) else repeat(ANY)
        wires[key] = [(later[qubit], letter) for qubit, letter in zip(qubits_of(one), letters, strict=False)]
    for place in reversed(range(len(operations))):
        own, its_wires = 1 << place, wires[id(operations[place])]
        for masks, letter in its_wires:
            for other in CLASHES[letter]:
                own |= masks[other]
        for masks, letter in its_wires:
            masks[letter] |= own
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
