"""A state's amplitudes in memory, and windows onto them for array code."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from flowsim.circuit.gates import GATES, Matrix
from flowsim.devices.device import Array
from flowsim.engines.bits import mask_of, members_of, subset_sums
from flowsim.engines.statevector.backend import Backend, Indices
from flowsim.engines.statevector.schedule import WideStep

_COLUMN_BITS = 10


@lru_cache(256)
def _slot_of(slots: tuple[int, ...], qubits: int) -> dict[int, int]:
    return {qubit: slot for slot, qubit in enumerate(slots) if qubit < qubits}


class Store:
    """The state is `factor` times the first 2^len(slots) amplitudes of `buffer`; qubits with no slot are 0.

    `slots[s]` is the qubit in slot s. A number past the last qubit stands for padding, which is always 0.
    """

    def __init__(
        self, backend: Backend, buffer: Array, qubits: int, slots: tuple[int, ...], factor: complex
    ) -> None:
        self.backend, self.buffer, self.qubits = backend, buffer, qubits
        self.slots, self.factor = slots, factor

    @property
    def slot_of(self) -> dict[int, int]:
        return _slot_of(self.slots, self.qubits)

    @property
    def used(self) -> Array:
        """The buffer's reals that hold amplitudes."""
        return self.buffer[: 2 << len(self.slots)]

    def mask(self, qubits: int) -> int:
        """The slots of these qubits, leaving out those that have none."""
        slot_of = self.slot_of
        return mask_of(slot_of[qubit] for qubit in members_of(qubits) if qubit in slot_of)

    def other_slots(self, slots: Iterable[int]) -> list[int]:
        return sorted(set(self.slot_of.values()).difference(slots))

    def give_slots(self, qubits: Iterable[int]) -> None:
        """Make room for these qubits. The state stays the same."""
        new = iter([qubit for qubit in qubits if qubit not in self.slot_of])
        before = len(self.slots)
        self.slots = (*[qubit if qubit < self.qubits else next(new, qubit) for qubit in self.slots], *new)
        self._clear(before, len(self.slots))

    def _clear(self, live_before: int, live: int) -> None:
        self.backend.device.clear(self.buffer[2 << live_before : 2 << live])

    def read(self, rows: Indices, columns: Indices) -> Array:
        """A new array on the device with the amplitudes at `row ^ column`, without `factor`."""
        window = self.backend.device.xp.empty((len(rows), len(columns)), np.complex128)
        self.backend.read(self.buffer, rows, columns, window)
        return window

    def windows(self, inner: Sequence[int], outer: Sequence[int]) -> Iterator[tuple[Indices, Indices]]:
        """Rows and columns that cover every setting of these slots, a window at a time, in the index's order.

        The first slot is the index's lowest bit. A window is larger than usual if `inner` needs it.
        """
        order = [*inner, *outer]
        size = max(self.backend.tuning.window, len(inner))
        split = min(_COLUMN_BITS, size)
        columns, rows = subset_sums(order[:split]), subset_sums(order[split:size])
        for start in subset_sums(order[size:]):
            yield rows + start, columns

    def apply_wide(self, step: WideStep, matrix: Matrix) -> None:
        self._clear(step.live_before, step.live)
        is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
        factor = self.backend.device.xp.asarray((matrix.diagonal() if is_diagonal else matrix.T).copy())
        fixed = mask_of(step.targets) | step.ones | step.zeros
        for rows, columns in self.windows(step.targets, members_of((1 << step.live) - 1 & ~fixed)):
            window = self.read(rows + step.ones, columns).reshape(-1, len(matrix))
            window = window * factor if is_diagonal else window @ factor
            self.backend.write(self.buffer, rows + step.ones, columns, window.reshape(len(rows), -1))

    def rearrange(self, slots: tuple[int, ...]) -> None:
        """Move the qubits in memory to `slots`, which must hold the same ones. Takes a trip a qubit."""
        present = list(self.slots)
        for slot, qubit in enumerate(slots):
            other = present.index(qubit) if qubit < self.qubits else slot
            if other != slot:
                present[slot], present[other] = qubit, present[slot]
                swap = WideStep(0, (slot, other), 0, 0, len(slots), len(slots))
                self.apply_wide(swap, GATES["swap"].matrix())
        self.slots = slots
