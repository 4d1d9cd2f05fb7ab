"""A stabiliser state behind the protocols of a stateful method."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import stim
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of
from flowsim.circuit.expression import Values, symbols_of
from flowsim.circuit.gates import PAULI, Matrix
from flowsim.circuit.operations import Block
from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Device
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.clifford import TOLERANCE
from flowsim.methods.stabilizer.instructions import gate_lines, pauli_string
from flowsim.outputs.density_matrix import density_from_means, string_of
from flowsim.outputs.tables import Outcomes, ResultBudget, check_listable
from flowsim.outputs.tally import merge, pack

_LISTED_BITS = 12
"""Shots of no more random bits than this are drawn from the list of their outcomes."""
_CHUNK_BYTES = 1 << 20


class TableauState:
    truncation = None
    truncated = False
    distance = 0.0

    def __init__(self, simulator: stim.TableauSimulator, qubits: int, device: Device) -> None:
        row = sizes.tableau(qubits)
        self._claim = device.ledger.claim(row.name, row.bytes)
        simulator.set_num_qubits(qubits)
        self._simulator, self._qubits, self._device = simulator, qubits, device

    def apply(self, block: Block, values: Values) -> None:
        if TableauState not in block.derived:
            block.derived[TableauState] = (
                sorted({name for gate in block.gates for angle in gate.params for name in symbols_of(angle)}),
                None,
                None,
            )
        symbols, known, circuit = block.derived[TableauState]
        if (key := [values[name] for name in symbols]) != known:
            circuit = stim.Circuit("\n".join(gate_lines(block.gates, values)))
            block.derived[TableauState] = symbols, key, circuit
        self._simulator.do_circuit(circuit)

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        """The outcome of a measurement or a reset: no other operator keeps a stabiliser state one."""
        (qubit,), (rows, columns) = qubits, np.nonzero(np.abs(matrix) > TOLERANCE)
        if len(columns) == 1:
            self._simulator.postselect_z(qubit, desired_value=bool(columns[0]))
        if len(columns) > 1 or rows[0] != columns[0]:
            self._simulator.reset(qubit)

    def copy(self) -> "TableauState":
        return TableauState(self._simulator.copy(seed=0), self._qubits, self._device)

    def close(self) -> None:
        self._simulator = stim.TableauSimulator(seed=0)
        self._claim.release()

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        if len(qubits) == 1:
            axis = self._simulator.peek_bloch(qubits[0])
            return np.asarray((PAULI["I"] + axis.sign * PAULI["IXYZ"[axis[0]]] * bool(axis[0])) / 2)
        return density_from_means(self.expectations([string_of(k, qubits) for k in range(4 ** len(qubits))]))

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        with self._reading():
            inverse = self._simulator.current_inverse_tableau()
            images = (inverse(pauli_string(string, self._qubits)) for string in strings)
            means: list[float] = [0.0 if image.pauli_indices("XY") else image.sign.real for image in images]
        return np.asarray(means, np.float64)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        offset, basis = self._support(qubits)
        is_possible = [_reduced(row, basis) == offset for row in _integers(pack(bits))]
        return np.where(is_possible, 2.0 ** -len(basis), 0.0)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        offset, basis = self._support(qubits)
        check_listable(1 << len(basis))
        rows = _span(_packed([offset], len(qubits)), _packed(basis.values(), len(qubits)))
        return Outcomes(rows, np.full(len(rows), 1 / len(rows)), len(qubits))

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        offset, basis = self._support(qubits)
        start, vectors = _packed([offset], len(qubits)), _packed(basis.values(), len(qubits))
        if len(basis) <= _LISTED_BITS or shots >> len(basis):
            counts = rng.multinomial(shots, np.full(1 << len(basis), 2.0 ** -len(basis)))
            return Outcomes(_span(start, vectors)[counts > 0], counts[counts > 0], len(qubits))
        rows = np.repeat(start, shots, axis=0)
        for first in range(0, len(vectors), 8):
            choices = _span(np.zeros_like(start), vectors[first : first + 8])
            rows ^= choices[rng.integers(len(choices), size=shots)]
        return merge([Outcomes(rows, np.ones(shots, np.int64), len(qubits))], ResultBudget())

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        """Up to a phase, which is enough to tell equal branches. Stim's single precision is rounded away."""
        vector = self._simulator.state_vector(endian="little").astype(np.complex128)
        units = np.round(vector / vector[np.abs(vector).argmax()])
        return np.asarray(units[bits @ (1 << np.arange(self._qubits))] / np.linalg.norm(units))

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        """Its spectrum is flat, so every order gives the same."""
        return self._entropies(qubits)[-1]

    def cut_entropies(self, order: float) -> list[float]:
        return self._entropies(range(self._qubits - 1))

    def _entropies(self, qubits: Sequence[int]) -> list[float]:
        """For each run of these qubits from the first: the rank of its stabilisers, less its length."""
        basis, entropies = dict[int, int](), list[float]()
        with self._reading():
            # The stabilisers' letters on a qubit are the X parts of its Paulis under the inverse.
            inverse = self._simulator.current_inverse_tableau()
            for count, qubit in enumerate(qubits, 1):
                _extend(basis, map(_x_part, (inverse.x_output(qubit), inverse.z_output(qubit))))
                entropies.append(float(len(basis) - count))
        return entropies

    def fidelity(self, pure: "TableauState") -> float:
        raise AssertionError("the plan has refused this")

    def save(self, stem: Path) -> Path:
        raise AssertionError("the plan has refused this")

    def _reading(self) -> AbstractContextManager[None]:
        return self._device.holding(sizes.tableau_reading(self._qubits))

    def _support(self, qubits: Sequence[int]) -> tuple[int, dict[int, int]]:
        """The outcomes, all equally likely: the least one plus any sum of the basis."""
        with self._reading():
            outcome = self._simulator.copy(seed=0).measure_many(*qubits)
            z_to_x = (
                self._simulator.current_inverse_tableau().inverse(unsigned=True).to_numpy(bit_packed=True)[2]
            )
            step = max(_CHUNK_BYTES // self._qubits, 1)
            chunks = (
                np.unpackbits(z_to_x[first : first + step], axis=1, bitorder="little")
                for first in range(0, self._qubits, step)
            )
            basis = _basis(row for chunk in chunks for row in _integers(pack(chunk[:, list(qubits)])))
        return _reduced(mask_of(place for place, bit in enumerate(outcome) if bit), basis), basis


def _x_part(string: stim.PauliString) -> int:
    return int.from_bytes(string.to_numpy(bit_packed=True)[0].tobytes(), "little")


def _integers(packed: NDArray[np.uint8]) -> Iterator[int]:
    return (int.from_bytes(row.tobytes(), "little") for row in packed)


def _packed(integers: Iterable[int], width: int) -> NDArray[np.uint8]:
    size = (width + 7) // 8
    return np.frombuffer(b"".join(one.to_bytes(size, "little") for one in integers), np.uint8).reshape(
        -1, size
    )


def _basis(vectors: Iterable[int]) -> dict[int, int]:
    """Of their span over GF(2): each vector by its length in bits, the longest first."""
    basis: dict[int, int] = {}
    _extend(basis, vectors)
    return dict(sorted(basis.items(), reverse=True))


def _extend(basis: dict[int, int], vectors: Iterable[int]) -> None:
    for vector in vectors:
        while vector.bit_length() in basis:
            vector ^= basis[vector.bit_length()]
        if vector:
            basis[vector.bit_length()] = vector


def _reduced(vector: int, basis: Mapping[int, int]) -> int:
    for length, own in basis.items():
        vector ^= own * (vector >> length - 1 & 1)
    return vector


def _span(start: NDArray[np.uint8], vectors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    for vector in vectors:
        start = np.concatenate([start, start ^ vector])
    return start.copy()


class TableauEngine:
    compile_seconds = 0.0

    def __init__(self, device: Device) -> None:
        self._device = device

    def start(self, qubits: int, initial_state: Path | None = None) -> TableauState:
        return TableauState(stim.TableauSimulator(seed=0), qubits, self._device)

    def wait(self) -> None:
        """Nothing runs in the background."""

    def close(self) -> None:
        """It keeps no buffer."""
