"""What is left of a gate on one rank, where each spread qubit is a plain 0 or 1."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from flowsim.circuit.bits import mask_of
from flowsim.circuit.expression import Apply, Expression
from flowsim.circuit.gates import GATES, Matrix
from flowsim.circuit.operations import PAULI_ROTATION, UNITARY, Gate

_ROTATIONS = {"rz": "Z", "rzz": "ZZ", "rzx": "ZX"}
_ROTATION_NAMES = {letters: name for name, letters in _ROTATIONS.items()}


def moved_qubits(gate: Gate) -> int:
    """A mask of the qubits whose value the gate can change. Only they must be local.

    >>> moved_qubits(Gate("cx", (0, 1))), moved_qubits(Gate("rzz", (0, 1), (0.3,)))
    (2, 0)
    """
    if letters := gate.paulis or _ROTATIONS.get(gate.name):
        return mask_of(qubit for qubit, letter in zip(gate.qubits, letters, strict=True) if letter != "Z")
    if gate.matrix is None:
        return 0 if GATES[gate.name].diagonal else mask_of(gate.targets)
    flips = int(np.bitwise_or.reduce(np.bitwise_xor(*gate.matrix.nonzero())))
    return mask_of(qubit for place, qubit in enumerate(gate.qubits) if flips >> place & 1)


def narrowed(gate: Gate, width: int) -> Iterator[Gate]:
    """Gates that each move `width` qubits at most. Only a Pauli rotation can move more: turn it to Z."""
    if len(gate.paulis) - gate.paulis.count("Z") <= width:
        yield gate
        return
    letters = zip(gate.qubits, gate.paulis, strict=True)
    turns = [Gate("h" if letter == "X" else "sx", (qubit,)) for qubit, letter in letters if letter != "Z"]
    yield from turns
    yield gate._replace(paulis="Z" * len(gate.qubits))
    yield from (turn._replace(inverse=True) for turn in turns)


def renamed(gate: Gate, names: Mapping[int, int] | Sequence[int]) -> Gate:
    qubits, controls, anticontrols = (
        tuple([names[qubit] for qubit in group]) for group in (gate.qubits, gate.controls, gate.anticontrols)
    )
    return gate._replace(qubits=qubits, controls=controls, anticontrols=anticontrols)


def restricted(gate: Gate, spread: int, ones: int) -> Iterator[Gate]:
    """Gates with the same effect where the qubits of mask `ones` are 1 and the rest of `spread` are 0.

    The gate must move no spread qubit.

    >>> [(gate.name, gate.qubits) for ones in (0, 1) for gate in restricted(Gate("cx", (0, 1)), 1, ones)]
    [('x', (1,))]
    """
    if not mask_of(gate.support) & spread:
        yield gate
        return
    for part in _with_bare_targets(gate):
        if mask_of(part.controls) & spread & ~ones or mask_of(part.anticontrols) & ones:
            continue
        part = part._replace(
            controls=_without(part.controls, spread), anticontrols=_without(part.anticontrols, spread)
        )
        if not mask_of(part.qubits) & spread:
            yield part
        elif part.paulis or part.name in _ROTATIONS:
            yield _rotation(part, spread, ones)
        else:
            matrix = _corner(part.target_matrix({}), part.qubits, spread, ones)
            qubits = _without(part.qubits, spread)
            yield part._replace(name=UNITARY, qubits=qubits, matrix=matrix, inverse=False)


def _without(qubits: tuple[int, ...], spread: int) -> tuple[int, ...]:
    return tuple(qubit for qubit in qubits if not spread >> qubit & 1)


@cache
def _uncontrolled(name: str) -> str:
    rows = (spec for spec in GATES.values() if not spec.controls)
    return next((spec.name for spec in rows if name in GATES and spec.matrix is GATES[name].matrix), name)


def _with_bare_targets(gate: Gate) -> Iterator[Gate]:
    """With every control among `controls`."""
    bare = gate._replace(name=_uncontrolled(gate.name), qubits=gate.targets, controls=gate.all_controls)
    if gate.name == "cu":
        yield bare._replace(name="u", params=gate.params[:3])
        yield bare._replace(name="global_phase", qubits=(), params=gate.params[3:])
    elif bare.name == "p":
        yield bare._replace(name="global_phase", qubits=(), controls=bare.controls + bare.qubits)
    else:
        yield bare


def _rotation(gate: Gate, spread: int, ones: int) -> Gate:
    """Each Z on a spread qubit becomes a sign of the angle."""
    factors = zip(gate.qubits, gate.paulis or _ROTATIONS[gate.name], strict=True)
    letters = "".join(letter for qubit, letter in factors if not spread >> qubit & 1)
    is_odd = (mask_of(gate.qubits) & ones).bit_count() % 2 == 1
    rest = gate._replace(qubits=_without(gate.qubits, spread), inverse=gate.inverse != is_odd, paulis="")
    if letters in _ROTATION_NAMES:
        return rest._replace(name=_ROTATION_NAMES[letters])
    if letters:
        return rest._replace(name=PAULI_ROTATION, paulis=letters)
    phase: Expression = Apply("*", (-0.5, gate.params[0]))
    return rest._replace(name="global_phase", params=(phase,))


def _corner(matrix: Matrix, qubits: tuple[int, ...], spread: int, ones: int) -> Matrix:
    fixed, wanted = (
        mask_of(place for place, qubit in enumerate(qubits) if mask >> qubit & 1) for mask in (spread, ones)
    )
    states = np.flatnonzero(np.arange(len(matrix)) & fixed == wanted)
    return matrix[np.ix_(states, states)]
