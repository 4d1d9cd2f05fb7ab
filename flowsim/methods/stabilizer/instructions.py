"""Gates and channels as Stim's instructions."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
import stim
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.stabilizer.clifford import Images, clifford_pieces
from flowsim.methods.stabilizer.script import PauliNoise

Instruction: TypeAlias = tuple[str, tuple[int, ...]]
"""The name of one of Stim's gates on one or two qubits, and those qubits."""


def instructions(gate: Gate, values: Values) -> Iterator[Instruction]:
    pieces = clifford_pieces(gate, values)
    assert pieces is not None, "the plan has refused such a gate"
    for images, qubits in pieces:
        for name, places in _decomposed(images):
            yield name, tuple(qubits[place] for place in places)


def gate_lines(gates: Iterable[Gate], values: Values) -> Iterator[str]:
    return (
        f"{name} {' '.join(map(str, qubits))}"
        for gate in gates
        for name, qubits in instructions(gate, values)
    )


def noise_lines(noise: PauliNoise) -> Iterator[str]:
    (qubits, errors), targets = noise, " ".join(map(str, noise.qubits))
    if len(qubits) <= 2 and len(errors.words) == 4 ** len(qubits) - 1 and np.ptp(errors.chances) <= 1e-15:
        yield f"DEPOLARIZE{len(qubits)}({min(sum(errors.chances), 1.0)!r}) {targets}"
        return
    # The errors exclude each other, so each has its chance given that none before it happened.
    left = 1.0
    for number, (chance, word) in enumerate(zip(errors.chances, errors.words, strict=True)):
        factors = " ".join(
            f"{'IXZY'[letter]}{qubit}" for letter, qubit in zip(word, qubits, strict=True) if letter
        )
        yield f"{'ELSE_CORRELATED_ERROR' if number else 'E'}({chance / max(left, chance)!r}) {factors}"
        left -= chance


def pauli_string(string: PauliString, width: int) -> stim.PauliString:
    xs, zs = (np.frombuffer(mask.to_bytes((width + 7) // 8, "little"), np.uint8) for mask in string)
    return stim.PauliString.from_numpy(xs=xs, zs=zs, num_qubits=width)


@cache
def _names() -> dict[str, str]:
    gates = (gate for gate in stim.gate_data().values() if gate.is_unitary and not gate.takes_pauli_targets)
    return {str(gate.tableau): gate.name for gate in gates}


@lru_cache(4096)
def _decomposed(images: Images) -> list[Instruction]:
    width = len(images) // 2
    strings = [pauli_string(PauliString(x, z), width) * sign for x, z, sign in images]
    tableau = stim.Tableau.from_conjugated_generators(xs=strings[::2], zs=strings[1::2])
    if name := _names().get(str(tableau)):
        return [(name, tuple(range(width)))]
    steps: Any = tableau.to_circuit("elimination")
    return [
        (step.name, tuple(target.value for target in group))
        for step in steps
        for group in step.target_groups()
    ]


@cache
def conjugation(name: str) -> tuple[list[NDArray[np.uint8]], NDArray[np.float64]]:
    """For each Pauli string P on a gate's qubits: the letter of U† P U on each qubit, and its sign."""
    inverse = stim.Tableau.from_named_gate(name).inverse()
    places = range(len(inverse))
    words = ("".join("IXZY"[number >> 2 * k & 3] for k in places) for number in range(4 ** len(inverse)))
    images = [inverse(stim.PauliString(word)) for word in words]
    letters = [np.array([(0, 1, 3, 2)[image[k]] for image in images], np.uint8) for k in places]
    return letters, np.array([image.sign.real for image in images])
