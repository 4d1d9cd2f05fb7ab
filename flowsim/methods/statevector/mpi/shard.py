"""A rank's part of a state. All ranks call each method together, and rank 0 gets the answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import mask_of, members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import UNITARY, Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.statevector.engine import DRIFT_GATES, VectorEngine, VectorState
from flowsim.methods.statevector.mpi import files, paulis
from flowsim.methods.statevector.mpi.exchange import Meeting, carry_out
from flowsim.methods.statevector.mpi.layout import Exchange, Layout
from flowsim.methods.statevector.mpi.link import Link
from flowsim.methods.statevector.mpi.outcomes import ShardReading
from flowsim.methods.statevector.mpi.routing import own_route
from flowsim.methods.statevector.store import Store
from flowsim.outputs.entropy import matrix_entropy
from flowsim.outputs.tables import Outcomes


@dataclass
class Shard:
    """ShardReading leaves the layout as it was, so that shots never depend on what else is asked for."""

    engine: VectorEngine
    link: Link
    layout: Layout
    store: Store
    squared_norm: float | None = 1.0
    """What the whole state's would be without rounding, where that is known."""
    drifted_gates: int = 0

    @classmethod
    def start(cls, engine: VectorEngine, link: Link, qubits: int, initial_state: Path | None) -> Shard:
        layout = Layout.first(qubits, link.world.size)
        shard = cls(engine, link, layout, engine.start(len(layout.local)).store)
        if initial_state is None:
            shard.store.factor = float(link.world.rank == 0)
        else:
            shard.layout = layout.touching((1 << qubits) - 1)
            files.load(link.world, layout, shard.store, initial_state)
            shard.store.factor = shard._measured_norm() ** -0.5
        return shard

    @property
    def _vector(self) -> VectorState:
        """Made anew each time, as a shard has no norm of its own to keep."""
        return self.engine.state_on(self.store, None)

    def _measured_norm(self) -> float:
        return sum(self.link.world.share(self._vector.squared_norm()))

    def _move(self, layout: Layout, exchange: Exchange) -> None:
        carry_out(exchange, self.link, self.store)
        self.layout = layout

    def apply(self, block: Block, values: Values) -> None:
        legs, end, is_unitary = own_route(block, self.layout, self.link.world.rank)
        self.drifted_gates += len(block.gates)
        restore = is_unitary and self.drifted_gates > DRIFT_GATES and self.store.backend.precision == "single"
        if not is_unitary:
            self.squared_norm = None
        elif restore and self.squared_norm is None:
            self.squared_norm = self._measured_norm()
        for turn, leg in enumerate(legs):
            if leg.opening is not None:
                self.store.factor = leg.factor(values)
            elif turn and not leg.exchange.bits:
                self.link.world.agree()
            carry_out(leg.exchange, self.link, self.store)
            self._vector.apply(leg.block, values)
        self.layout = end
        if restore and self.squared_norm:
            self.store.factor *= (self.squared_norm / self._measured_norm()) ** 0.5
            self.drifted_gates = 0

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        self.apply(Block([Gate(UNITARY, tuple(qubits), matrix=matrix)]), {})

    def copy(self) -> Shard:
        return replace(self, store=self._vector.copy().store)

    def close(self) -> None:
        self._vector.close()

    @contextmanager
    def _gathered(self, qubits: Sequence[int]) -> Iterator[list[int]]:
        """Gives the positions that these qubits have within the block."""
        home = self.layout
        away, exchange = home.gathering(mask_of(qubits))
        self._move(away, exchange)
        yield [away.position_of[qubit] for qubit in qubits]
        self._move(home, exchange)

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        with self._gathered(qubits) as positions:
            return self.link.world.total(self._vector.density_matrix(positions))

    def entropy(self, qubits: Sequence[int], order: float) -> float:
        matrix = self.density_matrix(members_of(self.layout.smaller_side(mask_of(qubits))))
        return 0.0 if self.link.world.rank else matrix_entropy(matrix, order)

    def _reading(self, qubits: Sequence[int]) -> ShardReading:
        return ShardReading(self.link.world, self.layout, self._vector, qubits)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        return self._reading(qubits).probabilities(bits)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        return self._reading(qubits).distribution(floor)

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        return self._reading(qubits).sample(shots, rng)

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        return self._reading(range(self.layout.qubits)).amplitudes(bits)

    def save(self, stem: Path) -> Path:
        path = stem.with_name(f"{stem.name}.npy")
        files.save(self.link.world, self.layout, self.store, path)
        return path

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return self.overlaps(self, strings).real

    def overlaps(self, ket: Shard, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        self._align_with(ket.layout)
        layout = self.layout.touching(ket.layout.touched)
        crossing = paulis.groups(strings, layout, self.link.world.rank)
        values, (numbers, own, phases) = np.zeros(len(strings), np.complex128), crossing.pop(0)
        found = self._vector.expectations(own) if ket is self else self._vector.overlaps(ket._vector, own)
        values[numbers] = found * phases
        paulis.add_overlaps(values, self.link, layout, crossing, self.store, ket.store)
        return self.link.world.total(values)

    def _align_with(self, other: Layout) -> None:
        """Take the places of another layout. States that the same blocks have met have them already."""
        for bit, wanted in enumerate(other.spread):
            if self.layout.spread[bit] != wanted:
                self._move(*self.layout.gathering(1 << wanted))
                self._move(*self.layout.trading([(self.layout.spread[bit], wanted)]))
        if self.layout.local != other.local:
            names = {old: other.position_of[qubit] for old, qubit in enumerate(self.layout.local)}
            self.store.slots = tuple(names.get(position, position) for position in self.store.slots)
            self.layout = replace(self.layout, local=other.local)

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> Shard:
        flipped = mask_of(qubit for string in strings for qubit in members_of(string.x))
        # No shard's factor may be 0 if its partner's amplitudes are to be added to it.
        Meeting(self.link, self.store, ())
        self.layout = self.layout.touching(flipped)
        crossing = paulis.groups(strings, self.layout, self.link.world.rank)
        numbers, own, phases = crossing.pop(0)
        weights = [coefficients[number] * phase.real for number, phase in zip(numbers, phases, strict=True)]
        total = self._vector.times(own, weights).store
        paulis.add_products(total, self.link, self.layout, crossing, self.store, coefficients)
        return Shard(self.engine, self.link, self.layout, total, None)
