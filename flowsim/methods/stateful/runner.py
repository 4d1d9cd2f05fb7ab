"""Runs a task: decides which outputs share a walk, and whether that walk is exact or sampled.

Each counts output has a walk of its own, on its own stream, so that its shots do not depend on what else is
asked. But until the first branch, every walk sees the same state: the outputs of later walks are guests of
the first, and need no walk if it never branches.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import ConfigError
from flowsim.methods.runner import Answers, Context, Gradient, Runner, Settings, Task
from flowsim.methods.stateful.accounts import Clock, worst_truncation
from flowsim.methods.stateful.adjoint import adjoint_block, adjoint_gradient
from flowsim.methods.stateful.collectors import mixture_error
from flowsim.methods.stateful.frontier import MERGE_WIDTH
from flowsim.methods.stateful.noise import NoisySegment
from flowsim.methods.stateful.program import Job, merges_branches, program_of
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.readers import BranchProbe, OutputReaders, Reader
from flowsim.methods.stateful.starts import Starts, with_search
from flowsim.methods.stateful.walk import MAX_BRANCHES, TooManyBranches, Walk
from flowsim.outputs.counts import Counts
from flowsim.outputs.probabilities import Probabilities
from flowsim.outputs.request import Answer, Average, WholeState
from flowsim.records.results import ACCURACIES, Truncation

TRAJECTORIES = ""
"""The stream that a task's sampled expectations and probabilities share. No output has this name."""
ADJOINT_STATES = 2

_SMALL_STATE_QUBITS = 16
_PROBES = 10
"""So many random histories all mislead once in 10^12 runs."""
_RARE = 1 / (16 * MAX_BRANCHES)
"""Of MAX_BRANCHES branches or fewer, those this rare hold under a sixteenth of the probability."""


def branch_points(task: Task, traits: Traits) -> int:
    flow = flow_of(task.circuit)
    return flow.collapses + flow.channels * (not traits.mixed)


def wanted_states(task: Task, settings: Settings, traits: Traits) -> int:
    """More states save replaying branches, and allow adjoint gradients."""
    if events := branch_points(task, traits):
        circuit, flow = task.circuit, flow_of(task.circuit)
        most = traits.most_held[circuit.qubits * (1 + traits.mixed) > _SMALL_STATE_QUBITS]
        is_cheap = settings.engine == "native" or not traits.has_handles
        abreast = MERGE_WIDTH if is_cheap and merges_branches(circuit, traits.mixed) else 0
        return abreast + (most if flow.has_loops else min(events + 1, most))
    return ADJOINT_STATES if traits.differentiable and settings.differentiated in task.requests else 1


class StatefulRunner(Runner):
    def __init__(
        self,
        settings: Settings,
        device: Device,
        engine: Engine,
        traits: Traits,
        min_fidelity: float | None = None,
    ) -> None:
        super().__init__(settings, device)
        self.engine, self._traits, self._min_fidelity = engine, traits, min_fidelity
        self._starts = Starts(engine)

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        """Given the same answers from the engine, it makes the same calls."""
        clock, tick = Clock(self.engine), context.tick
        share = 0.0 if not task.circuit.ground_state else 0.5 if task.circuit.operations else 0.9
        search = self._starts.prepare(task, values, lambda done: tick(share * done))
        if share:
            context = replace(context, tick=lambda done: tick(share + (1 - share) * done))
        job = self.job(task, values, row, context)

        def walk(job: Job) -> Answers:
            return _Walks(job, self.settings.trajectories, self.follow, clock).run()

        if context.is_long and context.notes and getattr(self.engine, "layout", None):
            from flowsim.methods.stateful.checkpoints import with_checkpoints

            answers = with_checkpoints(job, walk)
        else:
            answers = walk(job)
        return with_search(answers, task, values, search) if search else answers

    def follow(
        self, job: Job, readers: list[Reader], count: int, rng: np.random.Generator
    ) -> dict[str, Answer] | None:
        """The readers' answers from `count` trajectories, if there is a quicker way to them than a walk."""
        return None

    def job(self, task: Task, values: Values, row: int, context: Context) -> Job:
        settings, traits = self.settings, self._traits
        return Job(
            task=task,
            program=program_of(task, traits),
            traits=traits,
            engine=self.engine,
            starts=self._starts,
            precision=settings.precision,
            held_states=min(settings.held_states, wanted_states(task, settings, traits)),
            min_fidelity=self._min_fidelity if context.is_final else None,
            values=values,
            row=row,
            context=context,
            host_ledger=self.device.host_ledger,
        )

    def gradient_at(
        self,
        task: Task,
        values: Values,
        context: Context,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> Gradient:
        block = adjoint_block(task, self._traits)
        if block is None or self.settings.held_states < ADJOINT_STATES:
            return super().gradient_at(task, values, context, weights, symbols)
        self._starts.prepare(task, values, lambda _: context.tick(0.0))
        return adjoint_gradient(
            task, block, self._starts.first(task.circuit), values, symbols, weights, context.tick
        )

    @property
    def compile_seconds(self) -> float:
        return self.engine.compile_seconds

    def close(self) -> None:
        self._starts.close()
        self.engine.close()


class _Walks:
    def __init__(
        self, job: Job, trajectories: int, follow: Callable[..., dict[str, Answer] | None], clock: Clock
    ) -> None:
        self._job, self._trajectories, self._follow = job, trajectories, follow
        self._program, self._requests = job.program, job.task.requests
        self._clock = clock
        self._outputs: dict[str, Answer] = {}
        self._truncations: list[Truncation] = []

    def run(self) -> Answers:
        for group in list(self._groups()):
            names = [name for name in group if name not in self._outputs]
            if names:
                self._answer(names)
        outputs = {name: self._outputs[name] for name in self._requests}
        truncation = worst_truncation(self._truncations)
        return Answers(outputs, truncation, self._clock.evolve_seconds, self._clock.measure_seconds)

    def _groups(self) -> Iterator[list[str]]:
        """The outputs that share a walk. Those that may be refused come first."""
        requests = self._requests
        yield [name for name, request in requests.items() if isinstance(request, WholeState)]
        averages = [name for name in requests if not isinstance(requests[name], WholeState | Counts)]
        yield [name for name in averages if not self._is_noisy(name)]
        yield [name for name in averages if self._is_noisy(name)]
        yield from ([name] for name, request in requests.items() if isinstance(request, Counts))

    def _is_noisy(self, name: str) -> bool:
        """Whether errors are drawn on the way to an output."""
        if not self._program.draws_errors:
            return False
        steps = self._program.steps[: self._program.ends[self._requests[name].at]]
        return any(isinstance(step, NoisySegment) for step in steps)

    def _answer(self, names: list[str]) -> None:
        first = self._requests[names[0]]
        if (
            isinstance(first, Counts)
            and first.experiments > 1
            and branch_points(self._job.task, self._job.traits)
        ):
            self._answer_apart(names[0], first)
            return
        if isinstance(first, Counts):
            reader = Reader(names[0], self._job)
            self._walk([reader], first.shots, reader.rng)
            return
        if not any(map(self._is_noisy, names)) and self._answer_exactly(names):
            return
        for name in sorted(names, key=self._is_noisy, reverse=True):
            self._check_sampling(name)
        readers = [Reader(name, self._job, sampled=True) for name in names]
        self._walk(readers, self._trajectories, self._job.rng(TRAJECTORIES))

    def _answer_apart(self, name: str, request: Counts) -> None:
        """No two experiments may share the errors or the outcomes that a shot meets on its way."""
        answers = []
        for experiment in range(request.experiments):
            reader = Reader(name, self._job, experiment=experiment)
            self._walk([reader], request.shots, reader.rng)
            answers.append(self._outputs.pop(name))
        self._outputs[name] = Answer(
            tuple(chain.from_iterable(zip(*(one.values for one in answers), strict=False))),
            max((one.accuracy for one in answers), key=ACCURACIES.index),
            distances=tuple(chain.from_iterable(zip(*(one.distances for one in answers), strict=False))),
        )

    def _answer_exactly(self, names: list[str]) -> bool:
        """Follow every branch, unless there are too many. Histories are probed only if the walk branches."""
        if not self._program.merges and 0.5 ** flow_of(self._job.task.circuit).collapses < _RARE:
            if self._follow_all(names, _PROBES):
                return True
            if self._are_all_histories_rare(names):
                return False
        return self._follow_all(names, MAX_BRANCHES)

    def _follow_all(self, names: list[str], most_branches: int) -> bool:
        try:
            self._walk([Reader(name, self._job) for name in names], 1.0, None, most_branches)
        except TooManyBranches:
            return False
        return True

    def _are_all_histories_rare(self, names: list[str]) -> bool:
        """Whether a few random histories are all so unlikely that following every branch is sure to fail."""
        job = replace(self._job, min_fidelity=None)
        probe = BranchProbe([Reader(name, job) for name in names], self._program, self._clock)
        Walk(job, probe, _PROBES, job.rng(TRAJECTORIES), self._progress(0)).run()
        return probe.likeliest < _RARE

    def _check_sampling(self, name: str) -> None:
        """Refuse an output that trajectories cannot give, or that the user expects to be exact."""
        request = self._requests[name]
        if isinstance(request, Average) or (isinstance(request, Probabilities) and self._is_noisy(name)):
            return
        if isinstance(request, WholeState) and not self._job.traits.mixed:
            raise mixture_error(name, request)
        message = f"output `{name}` needs more than {MAX_BRANCHES:,} branches of the circuit's measurements"
        help = "ask for `counts`, whose shots follow only the branches that they draw"
        raise ConfigError.of(Code.OUTPUT_UNAVAILABLE, message, request.place, help)

    def _walk(
        self,
        own: list[Reader],
        weight: float,
        rng: np.random.Generator | None,
        most_branches: int = MAX_BRANCHES,
    ) -> None:
        job = (
            replace(self._job, context=replace(self._job.context, tick=self._progress(len(own))))
            if rng
            else None
        )
        if job and (answers := self._follow(job, own, int(weight), rng)):
            self._outputs.update(answers)
            self._clock.evolved()
            return
        taken = {*self._outputs, *(reader.name for reader in own)}
        guests = [
            Reader(name, self._job)
            for name in self._requests
            if name not in taken and not self._is_noisy(name)
        ]
        readers = OutputReaders(self._program, own, guests, self._clock)
        try:
            Walk(self._job, readers, weight, rng, self._progress(len(own)), most_branches).run()
            self._outputs.update(
                {reader.name: reader.output(readers.dropped) for reader in own + readers.guests}
            )
            self._clock.measured()
        finally:
            for reader in own:
                reader.close()
        if readers.truncation.total is not None:
            self._truncations.append(readers.truncation.total)

    def _progress(self, outputs: int) -> Callable[[float], None]:
        """A tick that counts each output as an equal part of the task."""
        done, count, tick = len(self._outputs), len(self._requests), self._job.context.tick
        return lambda fraction: tick(min((done + outputs * fraction) / count, 1.0))
