"""What each of PennyLane's analytic measurements asks of flowsim, and how its result follows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from numpy.typing import NDArray
from pennylane import measurements

from flowsim.circuit.gates import pauli_basis, pauli_terms
from flowsim.circuit.io.arrays import from_textbook_order
from flowsim.circuit.io.objects import numbered_text
from flowsim.outputs.density_matrix import MAX_REDUCED_QUBITS

_MOST_DECOMPOSED = 5
"""The wires of a matrix that is written as Paulis."""
_OF_A_SUBSYSTEM = (
    measurements.DensityMatrixMP,
    measurements.PurityMP,
    measurements.VnEntropyMP,
    measurements.MutualInfoMP,
)


class Question(NamedTuple):
    kind: str
    """A kind of output."""
    detail: Any
    """For an expectation, its text or texts; else qubits."""


class Reading(NamedTuple):
    question: Question
    result: Callable[[Any], Any]
    """From one row of the output's value."""
    rotations: Sequence[Any] = ()


def output_of(question: Question, tolerance: float | None) -> dict[str, Any]:
    kind, detail = question
    if kind == "expectation":
        return {kind: detail, "tolerance": tolerance}
    if kind == "probabilities":
        return {kind: "all", "qubits": detail}
    return {kind: detail}


def as_paulis(observable: Any) -> Any:
    """A PauliSentence, or None if that would take a large matrix."""
    if observable is None or observable.pauli_rep is not None:
        return observable and observable.pauli_rep
    if isinstance(observable, qml.ops.Sum):
        parts = list(map(as_paulis, observable.operands))
        return None if any(part is None for part in parts) else sum(parts, qml.pauli.PauliSentence())
    if not observable.has_matrix or len(wires := observable.wires) > _MOST_DECOMPOSED:
        return None
    numbers = pauli_terms(from_textbook_order(np.array(observable.matrix(wire_order=wires), np.complex128)))
    words = (
        qml.pauli.PauliWord(dict(zip(wires, string, strict=True))) for string in pauli_basis(len(wires))[0]
    )
    return qml.pauli.PauliSentence(
        {word: number for word, number in zip(words, numbers, strict=True) if number}
    )


def reading_of(measurement: Any, numbers: Mapping[Any, int], bit_order: str | None) -> Reading:
    wires = measurement.wires or qml.wires.Wires(list(numbers))
    qubits = tuple(numbers[wire] for wire in wires)
    is_variance = isinstance(measurement, measurements.VarianceMP)
    is_moment = is_variance or isinstance(measurement, measurements.ExpectationMP)

    def text(sentence: Any) -> str:
        return numbered_text(
            (((numbers[wire], letter) for wire, letter in word.items()), own)
            for word, own in sentence.items()
        )

    if is_moment and (sentence := as_paulis(measurement.obs)) is not None:
        if not is_variance:
            return Reading(Question("expectation", text(sentence)), lambda mean: mean)
        square = {word: np.real(own) for word, own in (sentence @ sentence).items()}
        return Reading(
            Question("expectation", (text(sentence), text(square))), lambda means: means[1] - means[0] ** 2
        )
    if is_moment and measurement.obs is not None and not measurement.obs.has_diagonalizing_gates:
        return Reading(
            Question("state", True),
            lambda state: _moment(measurement.obs, _ordered(state), numbers, is_variance),
        )
    if is_moment or isinstance(measurement, measurements.ProbabilityMP):

        def result(chances: Mapping[str, float]) -> Any:
            dense, step = np.zeros(1 << len(qubits)), -1 if bit_order == "zero_right" else 1
            dense[[int(key[::step], 2) for key in chances]] = list(chances.values())
            if not is_moment:
                return dense
            values = np.real(measurement.eigvals())
            return dense @ (values - dense @ values) ** 2 if is_variance else dense @ values

        return Reading(Question("probabilities", qubits), result, measurement.diagonalizing_gates())
    if isinstance(measurement, _OF_A_SUBSYSTEM) and len(qubits) <= MAX_REDUCED_QUBITS:
        own = measurement.map_wires({wire: place for place, wire in enumerate(wires)})
        order = qml.wires.Wires(range(len(wires)))
        return Reading(
            Question("density_matrix", qubits[::-1]), lambda rows: own.process_density_matrix(rows, order)
        )

    def from_state(state: Any) -> Any:
        own = measurement.map_wires(numbers)
        read = own.process_state if np.ndim(state) == 1 else own.process_density_matrix
        return read(_ordered(state), qml.wires.Wires(range(len(numbers))))

    return Reading(Question("state", True), from_state, measurement.diagonalizing_gates())


def _ordered(state: Any) -> NDArray[Any]:
    """A vector or a density matrix, with the first wire as its highest bit."""
    if isinstance(state, dict):
        raise qml.exceptions.DeviceError(
            "this measurement needs the whole state: choose `method='statevector'`"
        )
    if state.ndim == 2:
        return from_textbook_order(state)
    return np.asarray(state.reshape((2,) * (len(state).bit_length() - 1)).T.ravel())


def _moment(observable: Any, state: NDArray[Any], numbers: Mapping[Any, int], is_variance: bool) -> Any:
    matrix = observable.sparse_matrix(wire_order=list(numbers))
    moved = matrix @ state
    mean, square = (
        np.vdot(state, one) if state.ndim == 1 else np.trace(one) for one in (moved, matrix @ moved)
    )
    return np.real(square - mean**2 if is_variance else mean)
