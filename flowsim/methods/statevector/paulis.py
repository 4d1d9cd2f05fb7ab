"""Pauli strings on one state, as scripts of a single member."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowsim.circuit.pauli import PauliString
from flowsim.devices.device import Array
from flowsim.methods.statevector.backend import Backend, Reals
from flowsim.methods.statevector.batch.script import Buffers, LoadedScript
from flowsim.methods.statevector.batch.writer import Picked, ScriptWriter
from flowsim.methods.statevector.store import Store

_KEPT_SCRIPTS = 64


class Paulis:
    """Keeps the scripts of the strings and layouts that were last in use."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._script = lru_cache(_KEPT_SCRIPTS)(partial(_written, backend))

    def expectations(self, store: Store, strings: Sequence[PauliString]) -> Reals:
        loaded, picked = self._script("means", tuple(strings), store.qubits, store.slots)
        return np.asarray(picked.of(self._run(loaded, store, store))[0] * abs(store.factor) ** 2)

    def overlaps(self, bra: Store, ket: Store, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        """Both must have the same slots."""
        loaded, picked = self._script("overlaps", tuple(strings), ket.qubits, ket.slots)
        values = picked.of(self._run(loaded, bra, ket))[0].view(np.complex128)
        return np.asarray(values * bra.factor.conjugate() * ket.factor)

    def multiply(
        self,
        product: Store,
        store: Store,
        strings: Sequence[PauliString],
        coefficients: ArrayLike,
        unit: complex = 1,
    ) -> None:
        """Both must have the same slots and factor, and every flipped qubit a slot. `unit` is 1 or -i."""
        loaded, weights = self._script("product", tuple(strings), store.qubits, store.slots, unit)
        numbers = np.zeros((1, loaded.script.numbers))
        numbers[0, weights.places] = weights.factors * np.asarray(coefficients)
        self._run(loaded, product, store, self._backend.device.xp.asarray(numbers))

    def _run(self, loaded: LoadedScript, bra: Store, ket: Store, numbers: Array = None) -> Reals:
        script, device = loaded.script, self._backend.device
        with device.ledger.claim("partial sums", 8 * script.sums):
            sums, outputs = (device.xp.empty((1, size), np.float64) for size in (script.sums, script.outputs))
            numbers = outputs if numbers is None else numbers
            loaded.run(
                Buffers(ket.buffer[None], bra.buffer[None], numbers, sums, outputs),
                steps=range(1, len(script.steps)),
            )
            return device.to_host(outputs)


def _written(
    backend: Backend,
    purpose: Literal["means", "overlaps", "product"],
    strings: tuple[PauliString, ...],
    qubits: int,
    slots: tuple[int, ...],
    unit: complex = 1,
) -> tuple[LoadedScript, Picked]:
    writer = ScriptWriter(qubits, backend.tuning, slots)
    if purpose == "overlaps":
        picked = writer.read(
            [one for one in strings for _ in "ri"], True, np.tile([False, True], len(strings))
        )
    else:
        picked = writer.read(strings) if purpose == "means" else writer.multiply(strings, unit)
    return backend.load(writer.finish()[0], 1), picked
