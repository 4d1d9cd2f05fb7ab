"""Keeps tables of bitstrings inside the plan. How large they grow shows only as a run goes."""

import weakref
from collections.abc import Sequence

from flowsim.codes import Code
from flowsim.engines.protocol import MAX_OUTCOMES, Outcomes, State
from flowsim.errors import BudgetError
from flowsim.planner.results import FEWER_RESULTS, sorting_bytes
from flowsim.records.units import format_bytes


class Room:
    """The host memory that a point's tables may take, together with the work on one of them."""

    def __init__(self, size: int = 1 << 62) -> None:
        self._size, self._kept = size, 0
        self._sizes: dict[int, int] = {}

    @property
    def free(self) -> int:
        return max(self._size - self._kept, 0)

    def keep(self, table: Outcomes) -> Outcomes:
        """Count the table for as long as it lives."""
        if id(table) not in self._sizes:
            self._sizes[id(table)] = table.packed.nbytes + table.weights.nbytes
            self._kept += self._sizes[id(table)]
            weakref.finalize(table, self._release, id(table))
        return table

    def _release(self, key: int) -> None:
        self._kept -= self._sizes.pop(key)

    def check(self, rows: int, width: int) -> None:
        """Raises BudgetError unless this many rows can be made or sorted."""
        if rows * sorting_bytes(width) > self.free:
            message = (
                f"the results outgrow the {format_bytes(self._size)} of host memory that is left for them: "
                f"the next {rows:,} bitstrings need {format_bytes(rows * sorting_bytes(width))}"
            )
            raise BudgetError.of(Code.MEMORY, message, help=FEWER_RESULTS)

    def distribution(self, state: State, qubits: Sequence[int], floor: float) -> Outcomes:
        """Where all outcomes might not fit, those of fewer qubits first show how many there can be."""
        most = self.free // sorting_bytes(len(qubits))
        known, rows = 0, 1
        while min(rows << len(qubits) - known, MAX_OUTCOMES) > most:
            self.check(2 * rows, len(qubits))
            known += (most // rows).bit_length() - 1
            rows = len(state.distribution(qubits[:known], floor).weights)
        return state.distribution(qubits, floor)
