"""An entangled state with complex amplitudes, all of whose readings have a closed form.

Qubit k is turned to polar angle `theta[k]` and azimuth `phi[k]`, and then a CZ joins each pair of neighbours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flowsim.circuit.block import Block
from flowsim.circuit.operations import Gate
from flowsim.circuit.pauli import PauliString
from flowsim.engines.protocol import MixedState, State

_SHOTS, _SIGMAS = 2000, 5


class Reading(NamedTuple):
    name: str
    found: ArrayLike
    expected: ArrayLike
    sampling_error: float = 0.0
    """Allowed on top of rounding."""


class KnownState:
    def __init__(self, qubits: int) -> None:
        self.qubits = qubits
        self._theta, self._phi = np.linspace(0.6, 2.4, qubits), np.linspace(0.3, 5.1, qubits)

    def block(self) -> Block:
        turns = enumerate(zip(self._theta.tolist(), self._phi.tolist(), strict=True))
        gates = [Gate("u", (qubit,), (theta, phi, 0.0)) for qubit, (theta, phi) in turns]
        return Block([*gates, *(Gate("cz", (qubit, qubit + 1)) for qubit in range(self.qubits - 1))])

    def readings(self, state: State) -> Iterator[Reading]:
        qubits, middle, z = range(self.qubits), self.qubits // 2, np.cos(self._theta)
        neighbours = np.concatenate([[1], z[:-1]]) * np.concatenate([z[1:], [1]])
        coherence = np.sin(self._theta) * np.exp(1j * self._phi) * neighbours
        strings = [PauliString.of([(qubit, letter)]) for letter in "XYZ" for qubit in qubits]
        expected = np.concatenate([coherence.real, coherence.imag, z])
        yield Reading("Pauli expectations", state.expectations(strings), expected)

        off, on = coherence[middle], z[middle]
        density = np.array([[1 + on, off.conjugate()], [off, 1 - on]]) / 2
        yield Reading("a reduced density matrix", state.density_matrix([middle]), density)

        # Only one CZ crosses the cut.
        concurrence = np.sin(self._theta[middle - 1 : middle + 1]).prod()
        weights = (1 + np.array([1, -1]) * np.sqrt(1 - concurrence**2)) / 2
        yield Reading("an entropy", state.entropy(range(middle)), -(weights * np.log2(weights)).sum())

        rng = np.random.default_rng(0)
        bits = rng.integers(2, size=(64, self.qubits), dtype=np.uint8)
        factors = np.where(bits, np.sin(self._theta / 2) * np.exp(1j * self._phi), np.cos(self._theta / 2))
        amplitudes = factors.prod(axis=1) * (-1.0) ** (bits[:, 1:] & bits[:, :-1]).sum(axis=1)
        # These are scaled to about 1, or any tolerance would pass zeros.
        size = 2.0**self.qubits
        yield Reading("probabilities", state.probabilities(qubits, bits) * size, abs(amplitudes) ** 2 * size)
        if not isinstance(state, MixedState):
            yield Reading("amplitudes", state.amplitudes(bits) * size**0.5, amplitudes * size**0.5)

        shots = state.sample(qubits, _SHOTS, rng)
        means = shots.weights @ shots.bits() / _SHOTS
        yield Reading("samples", means, (1 - z) / 2, _SIGMAS * 0.5 / _SHOTS**0.5)
