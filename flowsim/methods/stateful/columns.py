"""Where each column of a bitstring comes from: a qubit of the state, or a branch's classical memory."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from flowsim.methods.stateful.branch import Branch, Records
from flowsim.methods.stateful.protocol import State
from flowsim.outputs.measured import Measured
from flowsim.outputs.tables import Outcomes
from flowsim.outputs.tally import Rates, pack, rearranged

_PERFECT = (0.0, 0.0)


class Columns:
    def __init__(self, request: Measured, final: Mapping[int, int], readout: Rates) -> None:
        bits = request.bits or ()
        self.origins: list[int | None] = (
            [final.get(bit) for bit in bits] if request.qubits is None else list(request.qubits)
        )
        """The qubit of each column, if one decides it."""
        self._readout = readout
        self.width = len(self.origins)
        live = {column: qubit for column, qubit in enumerate(self.origins) if qubit is not None}
        places = {qubit: place for place, qubit in enumerate(dict.fromkeys(live.values()))}
        self.qubits = tuple(places)
        self.stored = {column: bit for column, bit in enumerate(bits) if column not in live}
        """The classical bit of each column that no qubit decides."""
        self._live_columns = list(live)
        self._places = [places[qubit] for qubit in live.values()]

    def rates(self, branch: Branch) -> tuple[tuple[float, float], ...]:
        """Each column's readout error, or nothing if there is none at all."""
        if not self._readout:
            return ()
        origins: list[int | None] = list(self.origins)
        for column, bit in self.stored.items():
            origins[column] = branch.sources.get(bit)
        rates = tuple(_PERFECT if qubit is None else self._readout[qubit] for qubit in origins)
        return rates if any(map(any, rates)) else ()

    def table(self, branch: Branch, total: float, ask: Callable[[Sequence[int]], Outcomes]) -> Outcomes:
        """The table that `ask` gives over the qubits, laid out in columns. With no qubit, one row."""
        if not self.qubits:
            return Outcomes(pack(self._stored_row(branch)[None]), np.array([total]), self.width)
        outcomes = ask(self.qubits)
        if len(self.qubits) == self.width:
            return outcomes
        return rearranged(outcomes, self._places, self._live_columns, self._stored_row(branch))

    def recorded(self, records: Records) -> Outcomes:
        """The stored bits of merged shots, in their columns."""
        blank = np.zeros(self.width, np.uint8)
        return rearranged(records.counts, records.places(self.stored.values()), list(self.stored), blank)

    def probabilities(self, rows: NDArray[np.uint8], branch: Branch, state: State) -> NDArray[np.float64]:
        """The probability of each row, with perfect readout."""
        asked = np.zeros((len(rows), len(self.qubits)), np.uint8)
        asked[:, self._places] = rows[:, self._live_columns]
        implied = np.tile(self._stored_row(branch), (len(rows), 1))
        implied[:, self._live_columns] = asked[:, self._places]
        possible = (implied == rows).all(axis=1)
        chances: NDArray[np.float64] = possible.astype(np.float64)
        if self.qubits and possible.any():
            chances[possible] = state.probabilities(self.qubits, asked[possible])
        return chances

    def _stored_row(self, branch: Branch) -> NDArray[np.uint8]:
        """The bits that all of a branch's shots have in memory, unless it keeps records of them."""
        row = np.zeros(self.width, np.uint8)
        if branch.records is None:
            row[list(self.stored)] = [branch.bits >> bit & 1 for bit in self.stored.values()]
        return row
