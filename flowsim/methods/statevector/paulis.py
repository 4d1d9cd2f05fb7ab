"""Pauli strings on a state. Those that flip the same qubits share one trip through memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.pauli import PauliString
from flowsim.methods.statevector.backend import Indices, Reals
from flowsim.methods.statevector.store import Store

_BATCH = 256
_POWERS_OF_I = np.array([1, 1j, -1, -1j])


class _Group(NamedTuple):
    """Strings `phase * X^flip Z^signs`, over slots."""

    flip: int
    numbers: Indices
    signs: Indices
    phases: NDArray[np.complex128]


def _groups(store: Store, strings: Sequence[PauliString]) -> Iterator[_Group]:
    """Leaves out strings that flip a qubit with no slot: they lead to an orthogonal state."""
    rows: dict[int, list[tuple[int, int, int]]] = {}
    for number, (x, z) in enumerate(strings):
        rows.setdefault(x, []).append((number, store.mask(z), (x & z).bit_count() % 4))
    for x, group in rows.items():
        flip = store.mask(x)
        if flip.bit_count() == x.bit_count():
            for start in range(0, len(group), _BATCH):
                numbers, signs, turns = np.array(group[start : start + _BATCH], np.int64).T.copy()
                yield _Group(flip, numbers, signs, _POWERS_OF_I[turns])


def expectations(store: Store, strings: Sequence[PauliString]) -> Reals:
    values, backend = np.zeros(len(strings)), store.backend
    for flip, numbers, signs, phases in _groups(store, strings):
        # An amplitude and its flipped partner give the same product, so half of the indices suffice.
        halved = flip >> backend.tuning.lanes != 0
        skip = flip.bit_length() - 1 if halved else len(store.slots)
        signs = signs >> skip + 1 << skip | signs & (1 << skip) - 1
        bits = len(store.slots) - halved
        sums = backend.pauli_sums(store.buffer, store.buffer, bits, flip, skip, signs, phases.real == 0)
        values[numbers] = (1 + halved) * (phases.real - phases.imag) * sums
    return values * abs(store.factor) ** 2


def overlaps(bra: Store, ket: Store, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
    """Both must have the same slots."""
    values, bits = np.zeros(len(strings), np.complex128), len(ket.slots)
    for flip, numbers, signs, phases in _groups(ket, strings):
        imaginary = np.tile([False, True], len(signs))
        sums = ket.backend.pauli_sums(bra.buffer, ket.buffer, bits, flip, bits, signs.repeat(2), imaginary)
        values[numbers] = phases * sums.view(np.complex128)
    return values * bra.factor.conjugate() * ket.factor


def add_products(
    total: Store, store: Store, strings: Sequence[PauliString], coefficients: Sequence[float]
) -> None:
    """Both must have the same slots and factor, and every flipped qubit a slot."""
    weights = np.asarray(coefficients, np.float64)
    for flip, numbers, signs, phases in _groups(store, strings):
        store.backend.add_paulis(
            total.buffer, store.buffer, len(store.slots), flip, signs, weights[numbers] * phases
        )
