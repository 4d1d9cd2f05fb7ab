"""What the engine of a stateful method offers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.operations import Block, Channel, Circuit, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.outputs.request import Readable
from flowsim.records.results import GroundStateSearch, Truncation


class State(Readable, Protocol):
    """A normalised quantum state. Only the `apply` methods change it."""

    def apply(self, block: Block, values: Values) -> None:
        """Apply gates. The work may still be under way on return; `Engine.wait` ends it."""

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        """Apply a small matrix (first qubit lowest), such as a projector or a Kraus operator.

        The caller has divided it by the root of its probability, so the state stays normalised.
        """

    def fidelity(self, pure: Self) -> float:
        """With a pure state of the same engine."""

    def copy(self) -> Self:
        """An independent state. Raises BudgetError if the ledger has no room."""

    def close(self) -> None:
        """Give the memory back. The state is unusable afterwards."""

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


class EvolvingState(State, Protocol):
    def evolve(self, hamiltonian: Hamiltonian, time: float, tick: Callable[[float], None]) -> None:
        """Apply exp(-iHt). An error above rounding is counted in `distance`."""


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


class ResumableState(State, Protocol):
    """A state that a checkpoint can hold. Its engine has a `state_type` and a `layout`.

    The layout is a text that is equal where the same calls give the same arrays.
    """

    def applying(self, block: Block, values: Values, start: Any) -> Iterator[Any]:
        """As `apply`, from a position or None. It gives each position at which it can be dumped."""

    def evolving(self, hamiltonian: Hamiltonian, time: float, start: Any) -> Iterator[Any]:
        """The same for `evolve`. A position begins with the share that is done."""

    def dump(self) -> tuple[Any, Sequence[Any]]:
        """A small description, and the device's arrays."""

    def restore(self, described: Any, fill: Callable[[Any], None]) -> None:
        """Become what was dumped. `fill` writes each of the arrays in turn into the one that it is given."""


def evolve_to_the_end(evolving: Iterator[Any], tick: Callable[[float], None]) -> None:
    """`evolve`, from `ResumableState.evolving`. A tick that raises closes it, which frees its buffers."""
    with closing(cast(Any, evolving)) as positions:
        for position in positions:
            tick(position[0])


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


class SolvingEngine(Engine, Protocol):
    def ground_state(
        self, circuit: Circuit, hamiltonian: Hamiltonian, tick: Callable[[float], None]
    ) -> tuple[State, GroundStateSearch]:
        """The state that the circuit starts from. What is left of its error is in `distance`."""


@dataclass(frozen=True)
class Traits:
    """What a method's states can do, which decides how a circuit is walked."""

    mixed: bool = False
    """They are `MixedState`s."""
    may_shrink: bool = False
    """They take gates that are not unitary."""
    differentiable: bool = False
    has_handles: bool = False
    """With cuQuantum, each takes much memory however small it is."""
    most_held: tuple[int, int] = 64, 24
    """Of small states and of large ones. More than this save little replaying."""
