"""Runs a job: decides which outputs share a walk, and whether that walk is exact or sampled.

Each counts output has a walk of its own, on its own stream, so that its shots do not depend on what else is
asked. But until branches part, every walk sees the same state: the outputs of later walks ride along with
the first, and need no walk if it never parts.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from flowsim.circuit.flow import flow_of
from flowsim.circuit.requests import Counts, Expectation, Probabilities
from flowsim.codes import Code
from flowsim.engines.protocol import Engine
from flowsim.errors import ConfigError
from flowsim.executor.jobs.accounts import Clock, worst_truncation
from flowsim.executor.jobs.audience import Audience, Scouts
from flowsim.executor.jobs.program import program_of
from flowsim.executor.jobs.readers import Reader
from flowsim.executor.jobs.results import TRAJECTORIES, JobContext, JobResult, RawOutput
from flowsim.executor.jobs.stretch import Stretch
from flowsim.executor.jobs.walk import MAX_BRANCHES, TooManyBranches, Walk
from flowsim.executor.jobs.whole_state import StateRequest, mixture_error
from flowsim.planner.job import Job
from flowsim.records.results import Truncation

_SCOUTS = 10
"""So many histories all mislead once in 10^12 runs."""
_RARE = 1 / (16 * MAX_BRANCHES)
"""Of MAX_BRANCHES branches or fewer, those this rare hold under a sixteenth of the probability."""


def run_job(job: Job, engine: Engine, context: JobContext) -> JobResult:
    """Answer all of a job's requests. Given the same answers from the engine, it makes the same calls."""
    return _JobRun(job, engine, context).run()


class _JobRun:
    def __init__(self, job: Job, engine: Engine, context: JobContext) -> None:
        self._job, self._engine, self._context = job, engine, context
        self._clock = Clock(engine)
        self._program = program_of(job)
        self._outputs: dict[str, RawOutput] = {}
        self._truncations: list[Truncation] = []

    def run(self) -> JobResult:
        for group in list(self._groups()):
            names = [name for name in group if name not in self._outputs]
            if names:
                self._answer(names)
        outputs = {name: self._outputs[name] for name in self._job.requests}
        truncation = worst_truncation(self._truncations)
        return JobResult(outputs, truncation, self._clock.evolve_seconds, self._clock.measure_seconds)

    def _groups(self) -> Iterator[list[str]]:
        """The outputs that share a walk. Those that may be refused come first."""
        requests = self._job.requests
        yield [name for name, request in requests.items() if isinstance(request, StateRequest)]
        averages = [name for name in requests if not isinstance(requests[name], StateRequest | Counts)]
        yield [name for name in averages if not self._is_noisy(name)]
        yield [name for name in averages if self._is_noisy(name)]
        yield from ([name] for name, request in requests.items() if isinstance(request, Counts))

    def _is_noisy(self, name: str) -> bool:
        """Whether errors are drawn on the way to an output."""
        if not self._program.draws_errors:
            return False
        steps = self._program.steps[: self._program.ends[self._job.requests[name].at]]
        return any(isinstance(step, Stretch) for step in steps)

    def _answer(self, names: list[str]) -> None:
        first = self._job.requests[names[0]]
        if isinstance(first, Counts):
            reader = Reader(names[0], self._job, self._context)
            self._walk([reader], first.shots, reader.rng)
            return
        if not any(map(self._is_noisy, names)) and self._answer_exactly(names):
            return
        for name in sorted(names, key=self._is_noisy, reverse=True):
            self._check_sampling(name)
        readers = [Reader(name, self._job, self._context, sampled=True) for name in names]
        self._walk(readers, self._job.trajectories, np.random.default_rng(self._context.seeds(TRAJECTORIES)))

    def _answer_exactly(self, names: list[str]) -> bool:
        """Follow every branch, unless there are too many. Scouts go only where the walk does branch."""
        if not self._program.merges and 0.5 ** flow_of(self._job.circuit).collapses < _RARE:
            if self._follow_all(names, _SCOUTS):
                return True
            if self._are_all_histories_rare(names):
                return False
        return self._follow_all(names, MAX_BRANCHES)

    def _follow_all(self, names: list[str], most_branches: int) -> bool:
        try:
            self._walk([Reader(name, self._job, self._context) for name in names], 1.0, None, most_branches)
        except TooManyBranches:
            return False
        return True

    def _are_all_histories_rare(self, names: list[str]) -> bool:
        """Whether a few random histories are all so unlikely that following every branch is sure to fail."""
        scouts = Scouts(
            [Reader(name, self._job, self._context) for name in names], self._program, self._clock
        )
        rng = np.random.default_rng(self._context.seeds(TRAJECTORIES))
        context = replace(self._context, tick=self._progress(0), min_fidelity=None)
        Walk(self._job, self._program, self._engine, context, scouts, _SCOUTS, rng).run()
        return scouts.likeliest < _RARE

    def _check_sampling(self, name: str) -> None:
        """Refuse an output that trajectories cannot give, or that the user expects to be exact."""
        request = self._job.requests[name]
        if isinstance(request, Expectation) or (isinstance(request, Probabilities) and self._is_noisy(name)):
            return
        if isinstance(request, StateRequest) and self._job.settings.method != "density_matrix":
            raise mixture_error(name, request)
        message = f"output `{name}` needs more than {MAX_BRANCHES:,} branches of the circuit's measurements"
        help = "ask for `counts`, whose shots follow only the branches that they draw"
        raise ConfigError.of(Code.OUTPUT_UNAVAILABLE, message, request.place, help)

    def _walk(
        self,
        own: list[Reader],
        load: float,
        rng: np.random.Generator | None,
        most_branches: int = MAX_BRANCHES,
    ) -> None:
        taken = {*self._outputs, *(reader.name for reader in own)}
        riding = [name for name in self._job.requests if name not in taken and not self._is_noisy(name)]
        riders = [Reader(name, self._job, self._context) for name in riding]
        audience = Audience(self._program, own, riders, self._clock)
        context = replace(self._context, tick=self._progress(len(own)))
        try:
            Walk(self._job, self._program, self._engine, context, audience, load, rng, most_branches).run()
            self._outputs.update(
                {reader.name: reader.output(audience.dropped) for reader in own + audience.riders}
            )
            self._clock.measured()
        finally:
            for reader in own:
                reader.close()
        if audience.truncation.total is not None:
            self._truncations.append(audience.truncation.total)

    def _progress(self, outputs: int) -> Callable[[float], None]:
        """A tick that counts each output as an equal part of the job."""
        done, count, tick = len(self._outputs), len(self._job.requests), self._context.tick
        return lambda fraction: tick(min((done + outputs * fraction) / count, 1.0))
