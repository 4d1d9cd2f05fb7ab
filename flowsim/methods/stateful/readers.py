"""The outputs that one pass over the circuit feeds, and how each one's value is collected."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.flow import flow_of
from flowsim.circuit.pauli import PauliString
from flowsim.methods.ladder import grain_of
from flowsim.methods.stateful import collectors
from flowsim.methods.stateful.accounts import Clock, TruncationMean
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.columns import Columns
from flowsim.methods.stateful.program import Job, Program
from flowsim.methods.stateful.protocol import State
from flowsim.outputs.counts import Counts
from flowsim.outputs.measured import Measured
from flowsim.outputs.probabilities import PROBABILITY_FLOOR, Probabilities
from flowsim.outputs.request import Answer, Average, Request, WholeState
from flowsim.outputs.tables import bit_rows
from flowsim.outputs.tally import misread_probabilities
from flowsim.records.results import Accuracy

_FEW_SUMS = 4
"""More expectations than this at one moment are read together."""


class Reader:
    """One output during one walk. `sampled` says that its averages run over trajectories."""

    def __init__(self, name: str, job: Job, sampled: bool = False, experiment: int | None = None) -> None:
        """With `experiment`, it reads only that one's passes."""
        self.name, self.request = name, job.task.requests[name]
        self._job, self._budget, self._sampled = job, job.context.budget, sampled
        self._experiment, reference = experiment, self.request.reads.reference
        self._reference = reference and job.starts.held(reference)
        self._collectors: list[collectors.Collector] = []
        self._truncated = False
        self._weights: list[float] = []
        self._distances: list[float] = []
        self._losses: list[float] = []

    @property
    def stored_bits(self) -> frozenset[int]:
        """The bits that it reads from a branch's memory."""
        return frozenset(self._columns.stored.values() if isinstance(self.request, Measured) else ())

    @cached_property
    def rng(self) -> np.random.Generator:
        return self._job.rng(self.name if self._experiment is None else f"{self.name}\0{self._experiment}")

    def read(self, turn: int, weight: float, branch: Branch, state: State) -> None:
        if self._experiment is not None:
            turn, experiment = divmod(turn, self.request.reads.experiments)
            if experiment != self._experiment:
                return
        if turn == len(self._collectors):
            self._collectors.append(self._collector(turn))
            self._weights.append(0.0)
            self._distances.append(0.0)
            self._losses.append(0.0)
        self._weights[turn] += weight
        self._distances[turn] += weight * (
            state.distance + (self._reference.distance if self._reference else 0)
        )
        self._collectors[turn].add(weight, branch, state)
        self._losses[turn] += weight * (account.discarded_weight if (account := state.truncation) else 0)
        self._truncated = self._truncated or state.truncated

    def output(self, dropped: float) -> Answer:
        """`dropped` is the share of the probability that the walk did not follow."""
        answers = [collector.answer() for collector in self._collectors]
        accuracy: Accuracy = "sampled" if self._sampled or isinstance(self.request, Counts) else "exact"
        distances, losses = (
            [total / weight for total, weight in zip(totals, self._weights, strict=True)]
            for totals in (self._distances, self._losses)
        )
        return Answer(
            tuple(value for value, _ in answers),
            "truncated" if self._truncated else accuracy,
            tuple(stderr for _, stderr in answers if stderr is not None) or None,
            tuple(distance + dropped for distance in distances),
            tuple(losses),
            tuple(map(grain_of, losses, distances)),
        )

    def close(self) -> None:
        for collector in self._collectors:
            if isinstance(collector, collectors.Undivided):
                collector.close()

    def _collector(self, turn: int) -> collectors.Collector:
        request = self.request
        if isinstance(request, Counts):
            return collectors.Shots(self._columns, self.rng, self._budget)
        if pure := self._reference:
            return collectors.Mean(lambda _, state: np.array([state.fidelity(pure)]), self._sampled)
        if isinstance(request, Average):
            read = request.reader(self._job.values)
            return collectors.Mean(lambda _, state: read(state), self._sampled)
        if isinstance(request, WholeState):
            return collectors.Undivided(self.name, request, turn, self._job)
        assert isinstance(request, Probabilities)
        if request.bitstrings is None:
            return collectors.Distribution(self._columns, self._floor, self._sampled, self._budget)
        rows = bit_rows(request.bitstrings, self._columns.width)
        return collectors.Mean(lambda branch, state: self._probabilities(rows, branch, state), self._sampled)

    @property
    def _floor(self) -> float:
        return PROBABILITY_FLOOR[self._job.precision]

    @cached_property
    def _columns(self) -> Columns:
        assert isinstance(self.request, Measured)
        return Columns(self.request, flow_of(self._job.task.circuit).final, self._job.task.circuit.readout)

    def _probabilities(self, rows: NDArray[np.uint8], branch: Branch, state: State) -> NDArray[np.float64]:
        rates = self._columns.rates(branch)
        if not rates:
            return self._columns.probabilities(rows, branch, state)
        truth = collectors.true_distribution(self._columns, self._floor, branch, state, self._budget)
        return misread_probabilities(truth, rates, rows)


@lru_cache(64)
def _shared_strings(requests: tuple[Request, ...]) -> dict[PauliString, int]:
    strings = dict.fromkeys(string for request in requests for string in request.reads.strings)
    return {string: place for place, string in enumerate(strings)}


class _WithMeans:
    """A state that has read several outputs' strings at once, so that they share trips or environments."""

    def __init__(self, state: State, places: Mapping[PauliString, int]) -> None:
        self._state, self._places, self._means = state, places, state.expectations(tuple(places))

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return self._means[[self._places[string] for string in strings]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)


class OutputReaders:
    """The readers of one walk: its own, and the guests, which it serves only if it never branches."""

    def __init__(self, program: Program, own: list[Reader], guests: list[Reader], clock: Clock) -> None:
        self._program, self._clock = program, clock
        self.own, self.guests = own, guests
        self.stop = self._last_step()
        """The step from which there is nothing more to read."""
        self.counts_shots = isinstance(own[0].request, Counts)
        self.truncation = TruncationMean()
        self.dropped = 0.0
        """The probability of the outcomes that were not followed, and the distances of merged states."""

    def _last_step(self) -> int:
        return max(self._program.ends[reader.request.at] for reader in self.own + self.guests)

    @cached_property
    def observed(self) -> Mapping[str | None, frozenset[int]]:
        """The classical bits that are read at each snapshot and, under None, at the end."""
        observed: dict[str | None, frozenset[int]] = {}
        for reader in self.own:
            observed[reader.request.at] = observed.get(reader.request.at, frozenset()) | reader.stored_bits
        return observed

    def read(self, at: str | None, turn: int, branch: Branch, state: State) -> None:
        """A branch passes a snapshot or, for None, has ended."""
        self._clock.evolved()
        due = [reader.request for reader in self.own + self.guests if reader.request.at == at]
        if len(sums := tuple(request for request in due if request.reads.strings)) > _FEW_SUMS:
            state = cast(State, _WithMeans(state, _shared_strings(sums)))
        for reader in self.own:
            if reader.request.at == at:
                reader.read(turn, branch.weight, branch, state)
        for reader in self.guests:
            if reader.request.at == at:
                reader.read(turn, reader.request.reads.shots or 1.0, branch, state)
        self._clock.measured()

    def branch_off(self) -> None:
        """The state has stopped being the one that every shot has."""
        if self.guests:
            self.guests = []
            self.stop = self._last_step()


class BranchProbe(OutputReaders):
    """Goes as far as these readers would, but notes only how likely the histories are."""

    def __init__(self, readers: list[Reader], program: Program, clock: Clock) -> None:
        super().__init__(program, readers, [], clock)
        self.likeliest = 0.0

    def read(self, at: str | None, turn: int, branch: Branch, state: State) -> None:
        if at is None:
            self.likeliest = max(self.likeliest, branch.chance)
