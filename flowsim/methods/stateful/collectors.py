"""Gather one value of an output from the branches that reach it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.codes import Code
from flowsim.devices.ledger import Claim
from flowsim.errors import ConfigError
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.collapse import TOLERANCES
from flowsim.methods.stateful.columns import Columns
from flowsim.methods.stateful.program import Job
from flowsim.methods.stateful.protocol import State
from flowsim.outputs import tally
from flowsim.outputs.request import Value, WholeState
from flowsim.outputs.tables import Outcomes, ResultBudget, check_listable
from flowsim.records.settings import COMPLEX_TYPE

BRANCH_SUMS = "sums over branches"

Collected: TypeAlias = tuple[Value, NDArray[np.float64] | None]
"""A value and, if it is an average over trajectories, its standard error."""


class Collector(Protocol):
    def add(self, weight: float, branch: Branch, state: State) -> None:
        """Take a branch that holds `weight` of the shots, the trajectories or the probability."""

    def answer(self) -> Collected:
        """The value, once every branch is in."""


class Shots:
    """Counts. Readout error is drawn at the end, for all branches at once."""

    def __init__(self, columns: Columns, rng: np.random.Generator, room: ResultBudget) -> None:
        self._columns, self._rng, self._room = columns, rng, room
        self._tallies: dict[tally.Rates, tally.Tally] = defaultdict(lambda: tally.Tally(room))

    def add(self, weight: float, branch: Branch, state: State) -> None:
        shots, rng, room = int(weight), self._rng, self._room
        counts = self._columns.table(
            branch, shots, lambda qubits: tally.sample(state, qubits, shots, rng, room)
        )
        if branch.records is not None:
            counts = tally.paired([counts, self._columns.recorded(branch.records)], rng, room)
        self._tallies[self._columns.rates(branch)].add(counts)

    def answer(self) -> Collected:
        total = tally.Tally(self._room)
        for rates in list(self._tallies):
            counts = self._tallies.pop(rates).total()
            total.add(tally.misread_counts(counts, rates, self._rng, self._room) if rates else counts)
        return total.total(), None


class Mean:
    """The weighted mean of some numbers that each branch gives, with its spread by Welford's update."""

    def __init__(self, numbers: Callable[[Branch, State], NDArray[np.float64]], sampled: bool) -> None:
        self._numbers, self._sampled = numbers, sampled
        self._weight = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, weight: float, branch: Branch, state: State) -> None:
        numbers = self._numbers(branch, state)
        with np.errstate(over="ignore", invalid="ignore"):
            change = numbers - self._mean
            self._weight += weight
            self._mean = self._mean + change * (weight / self._weight)
            self._squares = self._squares + weight * change * (numbers - self._mean)

    def answer(self) -> Collected:
        return self._mean, standard_error(self._squares, self._weight) if self._sampled else None


class Distribution:
    """Every probability of at least `floor`."""

    def __init__(self, columns: Columns, floor: float, sampled: bool, room: ResultBudget) -> None:
        self._columns, self._floor, self._sampled, self._room = columns, floor, sampled, room
        self._weight = 0.0
        self._sums, self._squares = tally.Tally(room), tally.Tally(room)

    def add(self, weight: float, branch: Branch, state: State) -> None:
        table = true_distribution(self._columns, self._floor, branch, state, self._room)
        table = tally.misread_distribution(table, self._columns.rates(branch), self._floor, self._room)
        self._weight += weight
        self._sums.add(table.with_weights(weight * table.weights))
        if self._sampled:
            self._squares.add(table.with_weights(weight * table.weights**2))

    def answer(self) -> Collected:
        sums = self._sums.total()
        check_listable(len(sums.weights))
        self._room.check(len(sums.weights), sums.width)
        means = sums.weights / self._weight
        kept = means >= self._floor
        value = self._room.keep(Outcomes(sums.packed[kept], means[kept], sums.width))
        if not self._sampled:
            return value, None
        return value, standard_error(self._squares.total().weights - self._weight * means**2, self._weight)[
            kept
        ]


class Undivided:
    """Reads the one branch that holds all the probability or, of a density matrix, sums the branches."""

    def __init__(self, name: str, request: WholeState, turn: int, job: Job) -> None:
        self._name, self._request, self._turn, self._job = name, request, turn, job
        self._value: NDArray[Any] | Path | None = None
        self._mixture: Matrix | None = None
        self._claim: Claim | None = None

    def add(self, weight: float, branch: Branch, state: State) -> None:
        rounding, width = TOLERANCES[self._job.precision].distance, self._job.task.circuit.qubits
        if weight >= 1 - rounding:
            self._value = self._request.read(state, width, self._path)
        elif self._job.traits.mixed and (qubits := self._request.mixed_qubits(width)) is not None:
            if self._mixture is None:
                self._claim = self._job.host_ledger.claim(BRANCH_SUMS, mixture_bytes(len(qubits)))
                self._mixture = np.zeros((1 << len(qubits),) * 2, np.complex128)
            part = state.density_matrix(qubits)
            part *= weight
            self._mixture += part
        elif weight > rounding:
            raise mixture_error(self._name, self._request)

    def answer(self) -> Collected:
        with closing(self):
            if (value := self._value) is None:
                if self._mixture is None:
                    raise mixture_error(self._name, self._request)
                self._mixture /= self._mixture.trace().real
                value = self._request.read_mixture(
                    self._mixture, COMPLEX_TYPE[self._job.precision], self._path
                )
        if isinstance(value, Path):
            return PurePosixPath(value.relative_to(self._job.context.folder).as_posix()), None
        return value, None

    def close(self) -> None:
        self._mixture = None
        if self._claim is not None:
            self._claim.release()

    def _path(self) -> Path:
        context, turn = self._job.context, "" if self._request.at is None else f"-{self._turn}"
        path = context.folder / f"{context.stem(self._job.row)}-{_file_name(self._name)}{turn}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def mixture_bytes(qubits: int) -> int:
    """The sum over branches, and its next term."""
    return 2 * 16 << 2 * qubits


def mixture_error(name: str, request: WholeState) -> ConfigError:
    message = f"output `{name}` needs a pure state, but noise, measurement or reset leaves a mixture here"
    instead = "ask for `probabilities`" if request.reads.amplitudes else "set `method: density_matrix`"
    help = f"{instead}, or take it `at` a snapshot that comes earlier"
    return ConfigError.of(Code.OUTPUT_UNAVAILABLE, message, request.place, help)


def _file_name(name: str) -> str:
    """A name that is safe on every file system, and differs for different outputs.

    >>> _file_name("final"), _file_name("../Final")
    ('final', '___Final_BB0771CB')
    """
    if re.fullmatch("[a-z0-9_]{1,60}", name):
        return name
    return f"{re.sub('[^A-Za-z0-9]', '_', name[:40])}_{hashlib.sha256(name.encode()).hexdigest()[:8].upper()}"


def true_distribution(
    columns: Columns, floor: float, branch: Branch, state: State, room: ResultBudget
) -> Outcomes:
    """A branch's distribution over the columns, before readout error."""
    return columns.table(branch, 1.0, lambda qubits: tally.distribution(state, qubits, floor, room))


def standard_error(squared_deviations: NDArray[np.float64], count: float) -> NDArray[np.float64]:
    return np.sqrt(np.maximum(squared_deviations, 0) / (count * max(count - 1, 1)))
