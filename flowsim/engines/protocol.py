"""What every engine offers. Branching, noise trajectories and sweeps are written once, above this."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Channel, Circuit, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.circuit.requests import Request
from flowsim.codes import Code
from flowsim.errors import BudgetError
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Allocation, Exchanges
from flowsim.records.results import Truncation
from flowsim.records.settings import EngineSettings

MAX_OUTCOMES = 1 << 24
"""The most outcomes that `State.distribution` lists."""


def too_many_outcomes() -> BudgetError:
    message = f"`probabilities: all` has more than {MAX_OUTCOMES:,} outcomes"
    advice = "list the bitstrings that you need, name fewer `qubits`, or ask for `counts`"
    return BudgetError.of(Code.LIMIT, message, help=advice)


def check_listable(rows: int) -> None:
    if rows > MAX_OUTCOMES:
        raise too_many_outcomes()


@dataclass(frozen=True)
class Outcomes:
    """Bitstrings with a weight each: an integer count or a probability. Rows are distinct, in any order."""

    packed: NDArray[np.uint8]
    """A row for each outcome, as `np.packbits(bits, axis=1, bitorder="little")` gives, or padded with 0."""
    weights: NDArray[np.int64] | NDArray[np.float64]
    width: int

    def bits(self) -> NDArray[np.uint8]:
        """A row for each outcome, and a column for each qubit that was asked for."""
        return np.unpackbits(self.packed, axis=1, count=self.width, bitorder="little")


class State(Protocol):
    """A normalised quantum state. Qubits are always the circuit's, however the engine lays them out.

    Only the `apply` methods change it. Results are host arrays in double precision.
    """

    def apply(self, block: Block, values: Values) -> None:
        """Apply gates. The work may still be under way on return; `Engine.wait` ends it."""

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        """Apply a small matrix (first qubit lowest), such as a projector or a Kraus operator.

        The caller has divided it by the root of its probability, so the state stays normalised.
        """

    def copy(self) -> Self:
        """An independent state. Raises BudgetError if the ledger has no room."""

    def close(self) -> None:
        """Give the memory back. The state is unusable afterwards."""

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        """The reduced density matrix of a few qubits, the first one lowest."""

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        """The expectation of each string."""

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        """For each row of `bits`, the probability that `qubits` read so."""

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        """Every outcome of probability `floor` or more. Raises BudgetError past MAX_OUTCOMES."""

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        """Counts of `shots` draws. Memory grows with the distinct outcomes, not with `shots`."""

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        """For each row of `bits`, over all qubits, the amplitude with its global phase."""

    def entropy(self, qubits: Sequence[int]) -> float:
        """The von Neumann entropy of these qubits, in bits."""

    def save(self, stem: Path) -> Path:
        """Write the state to `stem` plus the engine's suffix, and return that path."""

    @property
    def truncation(self) -> Truncation | None:
        """The account of this state's history, or None for a method that never truncates."""

    @property
    def truncated(self) -> bool:
        """Whether a split dropped more than the precision's default cutoff."""

    @property
    def distance(self) -> float:
        """A bound on the trace distance that truncation has put between this state and the true one."""


@runtime_checkable
class MixedState(State, Protocol):
    """A density matrix, which takes channels whole."""

    def apply_noisy(self, steps: tuple[Gate | Channel, ...], values: Values) -> None:
        """Apply gates and channels. Pass the same tuple again and its schedule is reused."""


@runtime_checkable
class DifferentiableState(State, Protocol):
    """What adjoint gradients need."""

    def times(self, strings: Sequence[PauliString], coefficients: Sequence[float]) -> Self:
        """A new vector, not normalised: the Pauli sum times this state."""

    def overlaps(self, ket: Self, strings: Sequence[PauliString]) -> NDArray[np.complex128]:
        """<self| P |ket> for each string P."""


@runtime_checkable
class OrderedState(State, Protocol):
    """A state whose cost depends on the order of its qubits."""

    def arrange(self, circuit: Circuit) -> None:
        """Lay the qubits out for the whole circuit. Call it once, right after `Engine.start`."""


@runtime_checkable
class CappedState(State, Protocol):
    """A state whose fidelity a run at another cap can check."""

    def checked_fidelity(self, replay: Callable[[State], None]) -> float | None:
        """`replay` takes a new state through this one's history. None if the second run cannot tell."""


class Engine(Protocol):
    """Makes states on one device, and keeps kernels and buffers between them."""

    def start(self, qubits: int, initial_state: Path | None = None) -> State:
        """All zeros, or the contents of a file that `State.save` of any pure-state engine wrote."""

    def wait(self) -> None:
        """Return once the device has finished all work."""

    @property
    def compile_seconds(self) -> float:
        """Time spent so far on compiling."""

    def close(self) -> None:
        """Give back every buffer."""


@dataclass(frozen=True)
class Workload:
    """What an engine is asked to size. Sizing is pure, takes linear time, and works for any width."""

    circuit: Circuit
    requests: Mapping[str, Request]
    settings: EngineSettings
    machine: Machine
    gpu: Gpu | None
    """None for the CPU."""
    threads: int
    held_states: int = 1
    workspace_limit: int | None = None


@dataclass(frozen=True)
class Needs:
    """An engine's own allocations, per rank. The planner adds the runtime and the results."""

    allocations: tuple[Allocation, ...]
    seconds: float
    """A rough time for one evolution."""
    notes: tuple[str, ...] = ()
    exchanges: Exchanges | None = None
