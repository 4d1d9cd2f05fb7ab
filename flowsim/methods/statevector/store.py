"""A state's amplitudes in memory, and windows onto them for array code."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from flowsim.circuit.bits import mask_of, members_of, subset_sums
from flowsim.circuit.gates import GATES, Matrix
from flowsim.circuit.io.state_files import vector_chunks
from flowsim.devices.device import Array
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.backend import Backend, Indices
from flowsim.methods.statevector.compile.schedule import WideStep, slot_of, with_slots_for
from flowsim.records.plan import Allocation
from flowsim.records.settings import COMPLEX_TYPE

_COLUMN_BITS = 10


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
        return slot_of(self.slots, self.qubits)

    @property
    def used(self) -> Array:
        """The buffer's reals that hold amplitudes."""
        return self.buffer[: 2 << len(self.slots)]

    def mask(self, qubits: int) -> int:
        """The slots of these qubits, leaving out those that have none."""
        places = self.slot_of
        return mask_of(places[qubit] for qubit in members_of(qubits) if qubit in places)

    def other_slots(self, slots: Iterable[int]) -> list[int]:
        return sorted(set(self.slot_of.values()).difference(slots))

    def give_slots(self, qubits: Iterable[int]) -> None:
        """Make room for these qubits. The state stays the same."""
        before = len(self.slots)
        self.slots = with_slots_for(qubits, self.slots, self.qubits)
        self._clear(before, len(self.slots))

    def _clear(self, live_before: int, live: int) -> None:
        self.backend.device.clear(self.buffer[2 << live_before : 2 << live])

    def windowed(self, inner: int = 0, *others: Allocation) -> AbstractContextManager[None]:
        """Claims the memory of work on windows, and any other that goes with it."""
        device, tuning = self.backend.device, self.backend.tuning
        return device.holding(*sizes.windows(len(self.slots), inner, tuning, bool(device.gpu)), *others)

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
        width = len(step.targets)
        is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
        with self.windowed(width, sizes.wide_gate(width, bool(self.backend.device.gpu))):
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


def save(store: Store, path: Path) -> None:
    store.give_slots(range(store.qubits))
    kind = np.dtype(COMPLEX_TYPE[store.backend.precision])
    with store.windowed(), path.open("wb") as file:
        header = {"descr": kind.str, "fortran_order": False, "shape": (1 << store.qubits,)}
        np.lib.format.write_array_header_1_0(file, header)
        for rows, columns in store.windows([], [store.slot_of[qubit] for qubit in range(store.qubits)]):
            window = store.backend.device.to_host(store.read(rows, columns))
            file.write((window * store.factor).astype(kind).data)


def load(store: Store, path: Path) -> None:
    """Replace a new store's amplitudes by the file's."""
    backend = store.backend
    store.give_slots(range(store.qubits))
    windows = store.windows([], [store.slot_of[qubit] for qubit in range(store.qubits)])
    chunks = vector_chunks(path, store.qubits, 1 << backend.tuning.window)
    with store.windowed(0, *sizes.initial_state(path, store.qubits)):
        for (rows, columns), chunk in zip(windows, chunks, strict=True):
            backend.write(
                store.buffer, rows, columns, backend.device.xp.asarray(chunk).reshape(len(rows), -1)
            )
