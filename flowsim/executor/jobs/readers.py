"""For each kind of request, how its value is collected."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.flow import flow_of
from flowsim.circuit.requests import Counts, Expectation, Probabilities
from flowsim.engines.protocol import State
from flowsim.executor.jobs import collectors
from flowsim.executor.jobs.branch import Branch
from flowsim.executor.jobs.columns import Columns, bit_rows
from flowsim.executor.jobs.results import JobContext, RawOutput
from flowsim.executor.jobs.tally import misread_probabilities
from flowsim.executor.jobs.terms import terms_of
from flowsim.executor.jobs.whole_state import WholeState
from flowsim.planner.job import Job
from flowsim.records.results import Accuracy
from flowsim.records.settings import Precision

PROBABILITY_FLOOR: dict[Precision, float] = {"double": 1e-24, "single": 1e-12}
"""`probabilities: all` leaves out what is smaller."""


class Reader:
    """One output during one walk. `sampled` says that its averages run over trajectories."""

    def __init__(self, name: str, job: Job, context: JobContext, sampled: bool = False) -> None:
        self.name, self.request = name, job.requests[name]
        self._job, self._context, self._sampled = job, context, sampled
        self._collectors: list[collectors.Collector] = []
        self._truncated = False
        self._loads: list[float] = []
        self._distances: list[float] = []

    @property
    def stored_bits(self) -> frozenset[int]:
        """The bits that it reads from a branch's memory."""
        over_bits = isinstance(self.request, Counts | Probabilities)
        return frozenset(self._columns.stored.values() if over_bits else ())

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._context.seeds(self.name))

    def read(self, turn: int, load: float, branch: Branch, state: State) -> None:
        if turn == len(self._collectors):
            self._collectors.append(self._collector(turn))
            self._loads.append(0.0)
            self._distances.append(0.0)
        self._loads[turn] += load
        self._distances[turn] += load * state.distance
        self._collectors[turn].add(load, branch, state)
        self._truncated = self._truncated or state.truncated

    def output(self, dropped: float) -> RawOutput:
        """`dropped` is the share of the probability that the walk did not follow."""
        answers = [collector.answer() for collector in self._collectors]
        accuracy: Accuracy = "sampled" if self._sampled or isinstance(self.request, Counts) else "exact"
        return RawOutput(
            tuple(value for value, _ in answers),
            "truncated" if self._truncated else accuracy,
            tuple(stderr for _, stderr in answers if stderr is not None) or None,
            tuple(total / load + dropped for total, load in zip(self._distances, self._loads, strict=True)),
        )

    def close(self) -> None:
        for collector in self._collectors:
            if isinstance(collector, WholeState):
                collector.close()

    def _collector(self, turn: int) -> collectors.Collector:
        request = self.request
        if isinstance(request, Counts):
            return collectors.Shots(self._columns, self.rng, self._context.room)
        if isinstance(request, Expectation):
            return collectors.Mean(self._expectations(request), self._sampled)
        if not isinstance(request, Probabilities):
            return WholeState(self.name, request, turn, self._job, self._context)
        if request.bitstrings is None:
            return collectors.Distribution(self._columns, self._floor, self._sampled, self._context.room)
        rows = bit_rows(request.bitstrings, self._columns.width)
        return collectors.Mean(lambda branch, state: self._probabilities(rows, branch, state), self._sampled)

    @property
    def _floor(self) -> float:
        return PROBABILITY_FLOOR[self._job.settings.precision]

    @cached_property
    def _columns(self) -> Columns:
        assert isinstance(self.request, Counts | Probabilities)
        return Columns(self.request, flow_of(self._job.circuit).final, self._job.circuit.readout)

    def _expectations(self, request: Expectation) -> Callable[[Branch, State], NDArray[np.float64]]:
        terms = terms_of(request)
        coefficients = terms.coefficients(self._context.values)
        return lambda _, state: terms.totals(coefficients * terms.means(state))

    def _probabilities(self, rows: NDArray[np.uint8], branch: Branch, state: State) -> NDArray[np.float64]:
        rates = self._columns.rates(branch)
        if not rates:
            return self._columns.probabilities(rows, branch, state)
        truth = collectors.true_distribution(self._columns, self._floor, branch, state, self._context.room)
        return misread_probabilities(truth, rates, rows)
