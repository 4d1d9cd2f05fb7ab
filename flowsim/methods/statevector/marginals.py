"""Probabilities and reduced states of some qubits, a window at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import moved_bits, subset_sums
from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Array
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.backend import Indices, Reals
from flowsim.methods.statevector.store import Store
from flowsim.outputs.entropy import matrix_entropy
from flowsim.outputs.tables import Outcomes, check_listable

_ROW_BITS = 8


def indices_of(
    store: Store, qubits: Sequence[int], bits: NDArray[np.uint8]
) -> tuple[Indices, NDArray[np.bool_]]:
    """Each row's index in memory, and whether it can occur: a qubit with no slot never reads 1."""
    indices, possible = np.zeros(len(bits), np.int64), np.ones(len(bits), np.bool_)
    for qubit, column in zip(qubits, bits.T, strict=True):
        if qubit in store.slot_of:
            indices |= column.astype(np.int64) << store.slot_of[qubit]
        else:
            possible &= column == 0
    return indices, possible


def places_of(store: Store, qubits: Sequence[int]) -> list[int | None]:
    """For each slot, its qubit's place among `qubits`."""
    places = {qubit: place for place, qubit in enumerate(qubits)}
    return [places.get(qubit) for qubit in store.slots]


def outcomes_of(keys: Indices, weights: Indices | Reals, width: int) -> Outcomes:
    return Outcomes(keys.view(np.uint8).reshape(-1, 8), weights, width)


def _slots_of(store: Store, qubits: Sequence[int]) -> list[int]:
    return [store.slot_of[qubit] for qubit in qubits if qubit in store.slot_of]


def _weights(store: Store, rows: Indices, summed: list[int]) -> Array:
    """On the device, for each row the squared norm over all settings of the `summed` slots."""
    inner = max(store.backend.tuning.window - (len(rows) - 1).bit_length(), 0)
    columns, total = subset_sums(summed[:inner]), 0
    for start in subset_sums(summed[inner:]):
        parts = store.read(rows + start, columns).view(np.float64)
        parts *= parts
        total = total + (parts.sum(axis=1) if summed else parts[:, 0] + parts[:, 1])
    return total * abs(store.factor) ** 2


def _row_bits(store: Store, summed: list[int]) -> int:
    window = store.backend.tuning.window
    return max(window - len(summed), min(_ROW_BITS, window))


def probabilities(store: Store, qubits: Sequence[int], bits: NDArray[np.uint8]) -> Reals:
    indices, possible = indices_of(store, qubits, bits)
    summed = store.other_slots(_slots_of(store, qubits))
    batch, values = 1 << _row_bits(store, summed), np.empty(len(indices))
    with store.windowed():
        for start in range(0, len(indices), batch):
            rows = slice(start, start + batch)
            values[rows] = store.backend.device.to_host(_weights(store, indices[rows], summed))
    return values * possible


def _likely(store: Store, qubits: Sequence[int], floor: float) -> Iterator[tuple[Indices, Reals]]:
    device, slots = store.backend.device, sorted(_slots_of(store, qubits))
    summed = store.other_slots(slots)
    split = _row_bits(store, summed)
    rows = subset_sums(slots[:split])
    for start in subset_sums(slots[split:]):
        weights = _weights(store, rows + start, summed)
        kept = (weights >= floor).nonzero()[0]
        yield rows[device.to_host(kept)] + start, device.to_host(weights[kept])


def distribution(store: Store, qubits: Sequence[int], floor: float) -> Outcomes:
    parts, count = [], 0
    with store.windowed():
        for part in _likely(store, qubits, floor):
            parts.append(part)
            count += len(part[0])
            check_listable(count)
    indices, weights = map(np.concatenate, zip(*parts, strict=True))
    return outcomes_of(moved_bits(indices, places_of(store, qubits)), weights, len(qubits))


def _gram(store: Store, slots: list[int]) -> Matrix:
    """The reduced density matrix of these slots."""
    device, side = store.backend.device, 1 << len(slots)
    total = device.xp.zeros((side, side), np.complex128)
    with store.windowed(len(slots)):
        for rows, columns in store.windows(slots, store.other_slots(slots)):
            window = store.read(rows, columns).reshape(-1, side)
            total += window.T @ window.conj()
    return np.asarray(device.to_host(total) * abs(store.factor) ** 2)


def density_matrix(store: Store, qubits: Sequence[int]) -> Matrix:
    matrix = np.zeros((1 << len(qubits),) * 2, np.complex128)
    states = subset_sums([place for place, qubit in enumerate(qubits) if qubit in store.slot_of])
    matrix[np.ix_(states, states)] = _gram(store, _slots_of(store, qubits))
    return matrix


def entropy(store: Store, qubits: Sequence[int], order: float) -> float:
    """Both sides of a pure state have the same entropy, so take the smaller."""
    slots = sorted(_slots_of(store, qubits))
    side, device = min(slots, store.other_slots(slots), key=len), store.backend.device
    with device.holding(*sizes.entropy(len(side), bool(device.gpu))):
        return matrix_entropy(_gram(store, side), order)


def overlap(bra: Store, ket: Store) -> complex:
    """Whatever their layouts, and with neither changed."""
    shared = [qubit for qubit in ket.slots if qubit in ket.slot_of and qubit in bra.slot_of]
    total = 0
    with ket.windowed():
        for ours, theirs in zip(
            *(one.windows([], _slots_of(one, shared)) for one in (bra, ket)), strict=True
        ):
            products = bra.read(*ours).conj()
            products *= ket.read(*theirs)
            total = total + products.sum()
    return complex(total) * bra.factor.conjugate() * ket.factor
