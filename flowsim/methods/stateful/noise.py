"""Channels as random events on a pure state, laid out so that trajectories share work and schedules."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, chain
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import PAULI, Matrix, pauli_basis, pauli_terms
from flowsim.circuit.operations import UNITARY, Block, Channel, Circuit, Gate, walk
from flowsim.methods.stateful.protocol import State
from flowsim.methods.stateful.states import Action

_ROUNDING = 1e-15
_CERTAIN = 50.0
"""The hazard that stands for a rate of 1: in double precision, 1 - exp(-50) is 1."""
_LEAST_QUIET_SHARE = 0.1
_MOST_COUNTED = 12


@dataclass(frozen=True, eq=False)
class UnitaryErrors:
    """Errors whose odds do not depend on the state, as in every Pauli channel."""

    rate: float
    odds: NDArray[np.float64]
    """The probability of each error, given that there is one."""
    errors: tuple[str | Matrix, ...]
    """Pauli letters, one for each qubit, or a unitary matrix."""

    def gates(self, error: int, qubits: tuple[int, ...]) -> list[Gate]:
        operator = self.errors[error]
        if not isinstance(operator, str):
            return [Gate(UNITARY, qubits, matrix=operator)]
        pairs = zip(operator.lower(), qubits, strict=True)
        return [Gate(letter, (qubit,)) for letter, qubit in pairs if letter != "i"]


@dataclass(frozen=True, eq=False)
class KrausErrors:
    """Any channel. The state is looked at only in a share `rate` of the cases.

    Whatever the state, the first operator has a probability of at least 1 - rate. That much is decided
    ahead, and the operator then applied as a gate that shrinks the state. The cases left over make up the
    rest of its probability, and that of the others.
    """

    rate: float
    kraus: Matrix
    """The operators, stacked."""

    def weights(self, density: Matrix) -> NDArray[np.float64]:
        """The squared norm that each operator leaves of a state with this reduced density matrix."""
        return np.asarray(np.einsum("kij,kij->k", self.kraus @ density, self.kraus.conj()).real)

    def odds(self, weights: NDArray[np.float64]) -> NDArray[np.float64]:
        """The probability of each operator, given that the state is looked at."""
        odds: NDArray[np.float64] = weights / weights.sum()
        odds[0] -= 1 - self.rate
        return odds / self.rate


Unravelling = UnitaryErrors | KrausErrors


def hazard(rate: float) -> float:
    """-log of the probability that nothing happens."""
    return _CERTAIN if rate >= 1 else -math.log1p(-rate)


def unravel(kraus: Sequence[Matrix], may_shrink: bool) -> Unravelling:
    """The cheapest form of a channel. `may_shrink`: the engine takes gates that are not unitary.

    >>> damping = [np.diag([1, 0.8]), np.diag([0, 0.6])]  # Phase damping is a phase flip in disguise.
    >>> errors = unravel(damping, may_shrink=True)
    >>> errors.errors, round(errors.rate, 12)
    (('Z',), 0.1)
    """
    stack = np.array(kraus, np.complex128)
    return _as_paulis(stack) or _as_unitaries(stack) or _as_kraus(stack, may_shrink)


def _as_paulis(stack: Matrix) -> UnitaryErrors | None:
    strings, terms = pauli_basis(stack.shape[1].bit_length() - 1)[0], pauli_terms(stack)
    process = terms.T @ terms.conj()
    if np.abs(process - np.diag(process.diagonal())).max() > _ROUNDING:
        return None
    return _unitary_errors(process.diagonal().real[1:], strings[1:])


def _as_unitaries(stack: Matrix) -> UnitaryErrors | None:
    effects = stack.conj().transpose(0, 2, 1) @ stack
    weights = effects[:, 0, 0].real
    if np.abs(effects - weights[:, None, None] * np.eye(stack.shape[1])).max() > _ROUNDING:
        return None
    errors = np.abs(stack - stack[:, :1, :1] * np.eye(stack.shape[1])).max(axis=(1, 2)) > _ROUNDING
    return _unitary_errors(weights[errors], list(stack[errors] / np.sqrt(weights[errors, None, None])))


def _unitary_errors(weights: NDArray[np.float64], errors: Sequence[str | Matrix]) -> UnitaryErrors:
    kept = np.flatnonzero(weights > _ROUNDING**2)
    rate = float(weights[kept].sum())
    return UnitaryErrors(rate, weights[kept] / rate, tuple(errors[index] for index in kept.tolist()))


def _as_kraus(stack: Matrix, may_shrink: bool) -> KrausErrors:
    least = np.linalg.svd(stack, compute_uv=False)[:, -1] ** 2
    rate = 1 - least.max() if may_shrink and least.max() >= _LEAST_QUIET_SHARE else 1.0
    return KrausErrors(max(float(rate), _ROUNDING), stack[np.argsort(-least, kind="stable")])


class Site(NamedTuple):
    """A place where an error may occur. It then stands in for the pieces from `start` up to `stop`."""

    qubits: tuple[int, ...]
    errors: Unravelling
    start: int
    stop: int


class NoisySegment:
    """The error-free path, cut into pieces at the sites of its channels.

    A channel waits until a gate needs one of its qubits, so a whole layer is one piece. Any range of
    pieces is covered by a few Blocks from one fixed set, and so no trajectory is scheduled anew.
    """

    def __init__(self, operations: Sequence[Gate | Channel], may_shrink: bool) -> None:
        self.operations = operations
        self.pieces: list[Sequence[Gate]] = []
        self.sites: list[Site] = []
        self._blocks: dict[tuple[int, int], Block] = {}
        self._unitary_errors: dict[tuple[UnitaryErrors, tuple[int, ...], int], Action] = {}
        distinct = {id(one.kraus): one.kraus for one in operations if isinstance(one, Channel)}
        self.unravelled = {key: unravel(kraus, may_shrink) for key, kraus in distinct.items()}
        for gates, channels in _layers(operations):
            self.pieces.append(gates)
            for channel in channels:
                self._add_site(channel.qubits, self.unravelled[id(channel.kraus)])
        self._shrunk_qubit = next((site.qubits[:1] for site in self.sites if site.stop > site.start), ())
        self._hazards = [0.0, *accumulate(hazard(site.errors.rate) for site in self.sites)]

    def _add_site(self, qubits: tuple[int, ...], errors: Unravelling) -> None:
        start = len(self.pieces)
        if isinstance(errors, KrausErrors) and errors.rate < 1:
            self.pieces.append([Gate(UNITARY, qubits, matrix=errors.kraus[0])])
        if errors.rate > 0:
            self.sites.append(Site(qubits, errors, start, len(self.pieces)))

    def gates(self) -> Iterator[Gate]:
        return chain.from_iterable(self.pieces)

    def next_error(self, first: int, shots: int, rng: np.random.Generator) -> tuple[int, int] | None:
        """The first site, from `first` on, where any of `shots` trajectories is hit, and how many are.

        Site by site and trajectory by trajectory, the hazard up to the first error is exponential.
        """
        reached = self._hazards[first] + rng.standard_exponential() / shots
        index = bisect_right(self._hazards, reached) - 1
        if index >= len(self.sites):
            return None
        if shots == 1:
            return index, 1
        low, high = self._hazards[index : index + 2]
        spared = min(math.floor(shots * (reached - low) / (high - low)), shots - 1)
        rate = min(self.sites[index].errors.rate, 1.0)
        return index, 1 + int(rng.binomial(shots - spared - 1, rate))

    def blocks(self, start: int, stop: int) -> Iterator[Block]:
        """Blocks for the pieces from `start` up to `stop`: aligned ranges of a power of two, made once."""
        count = len(self.pieces)
        while start < stop:
            size = start & -start or 1 << count.bit_length()
            while min(start + size, count) > stop:
                size //= 2
            span = start, min(start + size, count)
            if span not in self._blocks:
                self._blocks[span] = Block(chain.from_iterable(self.pieces[slice(*span)]))
            yield self._blocks[span]
            start += size

    def errors_at(self, site: Site, state: State) -> tuple[NDArray[np.float64], Callable[[int], Action]]:
        """The odds of each error where a site is hit, and a function to the action of each."""
        errors, qubits = site.errors, site.qubits
        if isinstance(errors, UnitaryErrors):
            return errors.odds, partial(self._unitary_error, errors, qubits)
        weights = errors.weights(state.density_matrix(qubits))
        return errors.odds(weights), lambda error: _scaled(errors.kraus[error], weights[error], qubits)

    def _unitary_error(self, errors: UnitaryErrors, qubits: tuple[int, ...], error: int) -> Action:
        key = errors, qubits, error
        if key not in self._unitary_errors:
            self._unitary_errors[key] = methodcaller("apply", Block(errors.gates(error, qubits)), {})
        return self._unitary_errors[key]

    def normalising(self, state: State) -> Action | None:
        """What restores the norm at the end, if gates of the error-free path shrink it."""
        if not self._shrunk_qubit:
            return None
        return _scaled(PAULI["I"], state.density_matrix(self._shrunk_qubit).trace().real, self._shrunk_qubit)


def _scaled(operator: Matrix, squared_norm: float, qubits: tuple[int, ...]) -> Action:
    return methodcaller("apply_operator", operator / math.sqrt(squared_norm), qubits)


def _layers(operations: Sequence[Gate | Channel]) -> Iterator[tuple[list[Gate], list[Channel]]]:
    gates: list[Gate] = []
    channels: list[Channel] = []
    waiting: set[int] = set()
    for operation in operations:
        if isinstance(operation, Channel):
            channels.append(operation)
            waiting.update(operation.qubits)
            continue
        if not waiting.isdisjoint(operation.support):
            yield gates, channels
            gates, channels, waiting = [], [], set()
        gates.append(operation)
    yield gates, channels


@lru_cache(16)
def error_rates(circuit: Circuit, may_shrink: bool) -> tuple[float, int]:
    """How often one trajectory is expected to stop for an error, and at how many sites it may."""
    channels = [one.kraus for one in walk(circuit.operations) if isinstance(one, Channel)]
    distinct = {id(kraus): kraus for kraus in channels}
    rates = {key: unravel(kraus, may_shrink).rate for key, kraus in distinct.items()}
    return sum(rates[id(kraus)] for kraus in channels), len(channels)


def struck_histories(errors: float, sites: float, draws: float) -> float:
    """About how many different histories with an error are drawn. Those with few errors often meet."""
    chance, kinds = math.exp(-errors), 1.0
    found, rest = 0.0, 1 - chance
    for count in range(1, min(int(sites), _MOST_COUNTED) + 1):
        chance, kinds = chance * errors / count, kinds * 3 * (sites - count + 1) / count
        found, rest = found + kinds * -math.expm1(-draws * chance / kinds), rest - chance
    return found + draws * max(rest, 0) * (sites > _MOST_COUNTED)
