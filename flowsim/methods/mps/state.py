"""A matrix product state behind the engine protocol."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.io import state_files
from flowsim.circuit.operations import UNITARY, Block, Circuit, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.errors import BudgetError
from flowsim.methods.mps import convergence
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.hamiltonians.evolution import Pace, evolving
from flowsim.methods.mps.ordering import ordering_of
from flowsim.methods.mps.reading import environments, outcomes
from flowsim.methods.mps.reading.entropy import cut_entropies, entropy, sorted_copy
from flowsim.methods.mps.reading.overlap import overlap
from flowsim.methods.mps.routing import Router
from flowsim.methods.mps.truncation import Rule
from flowsim.methods.runner import Settings
from flowsim.methods.stateful.hamiltonian import Hamiltonian
from flowsim.methods.stateful.protocol import State, evolve_to_the_end
from flowsim.outputs.tables import Outcomes
from flowsim.records.results import Truncation
from flowsim.records.settings import DEFAULT_CUTOFF


class MpsState:
    def __init__(
        self, router: Router, settings: Settings, is_blank: bool, restart: Callable[[Rule], Self]
    ) -> None:
        """`restart` makes the same first state under another rule."""
        self._router, self._settings, self._restart = router, settings, restart
        self._pace, self._is_blank = Pace(), is_blank
        """All zeros, so that any order of the qubits is as true as another."""

    @property
    def chain(self) -> Chain:
        return self._router.chain

    def arrange(self, circuit: Circuit) -> None:
        """Order the qubits for the whole circuit. Without this call, the first Block decides."""
        if self._is_blank:
            self._router, self._is_blank = Router(self.chain, ordering_of(circuit).qubits), False

    def apply(self, block: Block, values: Values) -> None:
        for _ in self.applying(block, values, None):
            pass

    def applying(self, block: Block, values: Values, start: int | None) -> Iterator[int]:
        if self._is_blank:
            self.arrange(
                block.derived.setdefault("mps circuit", Circuit(len(self.chain.tensors), block.gates))
            )
        with self._at_work():
            yield from self._router.applying(block, values, start)

    def apply_operator(self, matrix: Matrix, qubits: Sequence[int]) -> None:
        matrix = np.asarray(matrix, np.complex128)
        if np.abs(matrix.conj().T @ matrix - np.eye(len(matrix))).max() < 1e-14:
            self.apply(Block([Gate(UNITARY, tuple(qubits), matrix=matrix)]), {})
            return
        self._is_blank = False
        with self._at_work():
            self._router.apply_operator(matrix, tuple(qubits)[::-1])

    def evolve(self, hamiltonian: Hamiltonian, time: float, tick: Callable[[float], None]) -> None:
        evolve_to_the_end(self.evolving(hamiltonian, time, None), tick)

    def evolving(self, hamiltonian: Hamiltonian, time: float, start: Any) -> Iterator[Any]:
        self._is_blank = False
        with self._at_work():
            for router, pace, position in evolving(self._router, hamiltonian, time, self._pace, start):
                self._router, self._pace = router, pace
                yield position

    def dump(self) -> tuple[Any, Sequence[Any]]:
        described = self._router.dump(), self.chain.dump(), astuple(self._pace), self._is_blank
        return described, self.chain.tensors

    def restore(self, described: Any, fill: Callable[[Any], None]) -> None:
        router, chain, pace, self._is_blank = described
        self._pace = Pace(*pace)
        self._router.restore(router)
        with self._at_work():
            self.chain.load(chain, fill)

    def copy(self) -> Self:
        """The copy shares the tensors until it changes them, but is made only if it has room to."""
        size = sum(tensor.nbytes for tensor in self.chain.tensors)
        self.chain.algebra.device.ledger.claim("a copy of the MPS", size).release()
        other = copy.copy(self)
        other._router = self._router.copy()
        return other

    def close(self) -> None:
        self.chain.tensors.clear()

    def density_matrix(self, qubits: Sequence[int]) -> Matrix:
        if not qubits:
            return np.ones((1, 1), np.complex128)
        with self._at_work():
            return environments.density_matrix(self.chain, self._sites(qubits))

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        with self._at_work():
            return environments.expectations(self.chain, self._router.qubit_at, strings)

    def probabilities(self, qubits: Sequence[int], bits: NDArray[np.uint8]) -> NDArray[np.float64]:
        if not qubits:
            return np.ones(len(bits))
        with self._at_work():
            return outcomes.probabilities(self.chain, self._sites(qubits), bits)

    def distribution(self, qubits: Sequence[int], floor: float) -> Outcomes:
        if not qubits:
            return Outcomes(np.zeros((1, 0), np.uint8), np.ones(1), 0)
        with self.chain.algebra.at_work():
            return outcomes.distribution(self.chain, self._sites(qubits), floor)

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        if not qubits:
            return Outcomes(np.zeros((1, 0), np.uint8), np.array([shots]), 0)
        with self._at_work():
            return outcomes.sample(self.chain, self._sites(qubits), shots, rng)

    def amplitudes(self, bits: NDArray[np.uint8]) -> NDArray[np.complex128]:
        with self._at_work():
            return outcomes.amplitudes(self.chain, self._router.site_of, bits) * self._router.phase

    def entropy(self, qubits: Sequence[int], order: float = 1) -> float:
        with self._at_work():
            return entropy(self.chain, self._sites(qubits), order)

    def cut_entropies(self, order: float) -> list[float]:
        with self._at_work():
            return cut_entropies(self.chain, self._router.qubit_at, order)

    def fidelity(self, pure: Self) -> float:
        self.normalise()
        with self._at_work():
            alike = sorted_copy(pure.chain, np.array(self._sites(pure._router.qubit_at)))
            return abs(overlap(alike, self.chain)) ** 2

    def save(self, stem: Path) -> Path:
        path = stem.with_name(f"{stem.name}.npz")
        state_files.write_chain(path, self._router.qubit_at, self.host_tensors())
        return path

    def normalise(self) -> None:
        """Make the tensors right-isometric and the norm 1, as the first output would."""
        with self._at_work():
            self.chain.restore(0, 1)

    def host_tensors(self) -> Iterator[NDArray[Any]]:
        """The tensors, site by site: right-isometric, and with the global phase in the first."""
        self.normalise()
        for site, tensor in enumerate(self.chain.tensors):
            on_host = self.chain.algebra.device.to_host(tensor)
            yield on_host * self._router.phase if site == 0 else on_host

    @property
    def truncation(self) -> Truncation:
        return self.chain.account.summary(self.chain.bonds())

    @property
    def truncated(self) -> bool:
        return self.chain.account.largest > DEFAULT_CUTOFF[self._settings.precision]

    @property
    def distance(self) -> float:
        return math.sin(min(self.chain.account.total_angle(), math.pi / 2))

    def checked_fidelity(self, replay: Callable[[State], None]) -> float | None:
        self.normalise()
        for rule in convergence.second_rules(self._settings, self.chain.account):
            with suppress(BudgetError), closing(self._restart(rule)) as other:
                replay(other)
                other.normalise()
                with self._at_work():
                    return convergence.fidelity_of(self.chain, other.chain)
        return None

    def _sites(self, qubits: Sequence[int]) -> list[int]:
        return [self._router.site_of[qubit] for qubit in qubits]

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        """Adds to the ledger's refusal how far the bonds had grown."""
        try:
            with self.chain.algebra.at_work():
                yield
        except BudgetError as error:
            # The frames hold the failed step's temporaries, which the ledger would still count.
            cause, bond = error.with_traceback(None).diagnostics[0], max(self.chain.bonds(), default=1)
            message = f"the MPS outgrew its budget at bond {bond}: {cause.message}"
            raise BudgetError(replace(cause, message=message)) from None
