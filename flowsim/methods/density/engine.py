"""Density matrices, on the engine of a state vector."""

import io
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from flowsim.circuit.bits import index_bits, index_bytes, subset_sums
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.io.state_files import is_density_matrix
from flowsim.circuit.operations import Block, Channel, Circuit, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import ConfigError
from flowsim.methods.density import sizes
from flowsim.methods.density.doubling import doubled
from flowsim.methods.density.sizes import GATHER_ENTRIES
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.method import NO_AMPLITUDES
from flowsim.methods.stateful.program import Noisy
from flowsim.methods.stateful.protocol import Engine, EvolvingState, SolvingEngine, State
from flowsim.methods.statevector.engine import VectorState
from flowsim.outputs.entropy import matrix_entropy
from flowsim.outputs.tables import Outcomes
from flowsim.records.results import GroundStateSearch
from flowsim.records.settings import COMPLEX_TYPE, Precision

Steps = tuple[Gate | Channel, ...]

_MOST_KEPT_STEPS = 50_000


class Schedules:
    """The doubled Blocks of the step tuples that were last in use, by identity."""

    def __init__(self) -> None:
        # An entry holds its tuple, so that the identity cannot pass to another.
        self._known: dict[tuple[int, int], tuple[Steps, Block]] = {}
        self._kept_steps = 0

    def block(self, steps: Steps, qubits: int) -> Block:
        key = id(steps), qubits
        if key in self._known:
            self._known[key] = self._known.pop(key)
            return self._known[key][1]
        while self._kept_steps > _MOST_KEPT_STEPS:
            self._kept_steps -= len(self._known.pop(next(iter(self._known)))[0])
        self._known[key] = steps, doubled(steps, qubits)
        self._kept_steps += len(steps)
        return self._known[key][1]


def _doubled_block(block: Block, qubits: int) -> Block:
    if (key := (DensityState, qubits)) not in block.derived:
        block.derived[key] = doubled(block.gates, qubits)
    return cast(Block, block.derived[key])


class DensityState:
    """Entries below `resolution` cannot be told from rounding."""

    truncation = None
    truncated = False

    def __init__(
        self, vector: State, qubits: int, resolution: float, schedules: Schedules, device: Device
    ) -> None:
        self._vector, self._qubits, self._resolution = vector, qubits, resolution
        self._schedules, self._device = schedules, device

    @property
    def distance(self) -> float:
        return self._vector.distance

    def apply(self, block: Block, values: Values) -> None:
        self._vector.apply(_doubled_block(block, self._qubits), values)

    def apply_noisy(self, steps: Steps, values: Values) -> None:
        self._vector.apply(self._schedules.block(steps, self._qubits), values)

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        self._vector.apply_operator(matrix, [qubit + self._qubits for qubit in qubits])
        self._vector.apply_operator(matrix.conj(), qubits)

    def evolve(self, hamiltonian: Hamiltonian, time: float, tick: Callable[[float], None]) -> None:
        """H acts on the rows, and minus its conjugate on the columns."""
        strings, coefficients = hamiltonian.strings, hamiltonian.coefficients
        on_rows = (PauliString(x << self._qubits, z << self._qubits) for x, z in strings)
        signs = [1 if (x & z).bit_count() % 2 else -1 for x, z in strings]
        doubled = Hamiltonian((*on_rows, *strings), np.append(coefficients, coefficients * signs))
        cast(EvolvingState, self._vector).evolve(doubled, time, tick)

    def fidelity(self, pure: Self) -> float:
        return cast(VectorState, pure._vector).overlap(cast(VectorState, self._vector)).real

    def copy(self) -> Self:
        vector = self._vector.copy()
        return type(self)(vector, self._qubits, self._resolution, self._schedules, self._device)

    def close(self) -> None:
        self._vector.close()

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        kept, traced = subset_sums(qubits), self._traced(qubits)
        density = np.empty((len(kept), len(kept)), np.complex128)
        flat = density.reshape(-1)
        step = max(GATHER_ENTRIES // len(traced), 1)
        for start in range(0, len(flat), step):
            rows, columns = np.divmod(np.arange(start, min(start + step, len(flat))), len(kept))
            entries = self._entries(kept[rows, None] | traced, kept[columns, None] | traced)
            flat[start : start + step] = entries.sum(axis=1)
        return density

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        by_flips: dict[int, list[int]] = defaultdict(list)
        for place, string in enumerate(strings):
            by_flips[string.x].append(place)
        rows = np.arange(1 << self._qubits)
        means = np.empty(len(strings))
        for flips, places in by_flips.items():
            entries = self._entries(rows, rows ^ flips)
            for place in places:
                signs = strings[place].z
                total = np.where(np.bitwise_count(rows & signs) & 1, -entries, entries).sum()
                means[place] = (total * (1, 1j, -1, -1j)[(flips & signs).bit_count() % 4]).real
        return means

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        return self._marginal(qubits)[bits @ (1 << np.arange(len(qubits)))]

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        marginal = self._marginal(qubits)
        return _outcomes(marginal, marginal >= max(floor, self._resolution), len(qubits))

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        marginal = self._marginal(qubits)
        possible = marginal >= self._resolution
        counts = np.zeros(len(marginal), np.int64)
        counts[possible] = rng.multinomial(shots, marginal[possible] / marginal[possible].sum())
        return _outcomes(counts, counts > 0, len(qubits))

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        raise ConfigError.of(
            Code.OUTPUT_UNAVAILABLE, "a density matrix has no amplitudes", help=NO_AMPLITUDES
        )

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        with self._device.holding(sizes.entropy(len(qubits))):
            return matrix_entropy(self.density_matrix(qubits), order)

    def save(self, stem: Path) -> Path:
        """The vector's file, with its header changed to that of a square matrix."""
        path = self._vector.save(stem)
        with path.open("r+b") as file:
            npy.read_magic(file)
            dtype = npy.read_array_header_1_0(file)[2]
            shape = (1 << self._qubits,) * 2
            header = io.BytesIO()
            npy.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            assert header.tell() == file.tell(), "both headers are padded to 128 bytes"
            file.seek(0)
            file.write(header.getvalue())
        return path

    def _traced(self, qubits: Sequence[int]) -> NDArray[np.int64]:
        return subset_sums(sorted(set(range(self._qubits)) - set(qubits)))

    def _marginal(self, qubits: Sequence[int]) -> NDArray[np.float64]:
        rows = subset_sums(qubits)[:, None] | self._traced(qubits)
        return np.asarray(np.maximum(self._entries(rows, rows).real.sum(axis=1), 0.0))

    def _entries(self, rows: NDArray[np.int64], columns: NDArray[np.int64]) -> Matrix:
        with self._device.holding(sizes.gathering(self._qubits)):
            indices = (rows << self._qubits | columns).ravel()
            return self._vector.amplitudes(index_bits(indices, 2 * self._qubits)).reshape(rows.shape)


def _outcomes(weights: NDArray[Any], kept: NDArray[np.bool_], width: int) -> Outcomes:
    return Outcomes(index_bytes(np.flatnonzero(kept)), weights[kept], width)


class DensityEngine:
    def __init__(self, vectors: Engine, precision: Precision, device: Device) -> None:
        self.vectors, self._device = vectors, device
        self._resolution = float(np.finfo(COMPLEX_TYPE[precision]).eps)
        self._schedules = Schedules()

    def start(self, qubits: int, initial_state: Path | None = None) -> DensityState:
        """All zeros, or from a file that holds a pure state or a density matrix."""
        if initial_state is None:
            vector = self.vectors.start(2 * qubits)
        elif is_density_matrix(initial_state):
            vector = self._from_rows(qubits, lambda row: np.load(initial_state, mmap_mode="r")[row])
        else:
            vector = self._from_pure(qubits, self.vectors.start(qubits, initial_state))
        return self.state(vector, qubits)

    def ground_state(
        self, circuit: Circuit, hamiltonian: Hamiltonian, tick: Callable[[float], None]
    ) -> tuple[DensityState, GroundStateSearch]:
        pure, search = cast(SolvingEngine, self.vectors).ground_state(circuit, hamiltonian, tick)
        vector = cast(VectorState, self._from_pure(circuit.qubits, pure))
        vector.distance = pure.distance
        return self.state(vector, circuit.qubits), search

    def _from_pure(self, qubits: int, pure: State) -> State:
        with closing(pure):
            amplitudes = pure.amplitudes(index_bits(np.arange(1 << qubits), qubits))
        return self._from_rows(qubits, lambda row: amplitudes[row] * amplitudes.conj())

    def state(self, vector: State, qubits: int) -> DensityState:
        return DensityState(vector, qubits, self._resolution, self._schedules, self._device)

    def block(self, step: Block | Noisy, qubits: int) -> Block:
        """What the step does to the vector."""
        return (
            _doubled_block(step, qubits)
            if isinstance(step, Block)
            else self._schedules.block(step.operations, qubits)
        )

    def _from_rows(self, qubits: int, row_at: Callable[[int], Matrix]) -> State:
        """Engines load unit vectors from files, so the matrix goes through one, a row at a time."""
        rows = range(1 << qubits)
        norm = np.linalg.norm([np.linalg.norm(row_at(row)) for row in rows])
        with tempfile.TemporaryDirectory(prefix="flowsim-") as folder:
            path = Path(folder) / "density.npy"
            with path.open("wb") as file:
                header = {"descr": "<c16", "fortran_order": False, "shape": (len(rows) ** 2,)}
                npy.write_array_header_1_0(file, header)
                for row in rows:
                    file.write((row_at(row) / norm).astype("<c16").tobytes())
            vector = self.vectors.start(2 * qubits, path)
        trace = sum(row_at(row)[row].real for row in rows)
        vector.apply_operator(norm / trace * np.eye(2, dtype=np.complex128), [0])
        return vector

    def wait(self) -> None:
        self.vectors.wait()

    @property
    def compile_seconds(self) -> float:
        return self.vectors.compile_seconds

    def close(self) -> None:
        self.vectors.close()
