"""Runs a task in batches where its state is small and its circuit is straight, and else walks it.

Which way is taken depends on the task alone: never on the rows, the threads or the memory.
Over ranks, rank 0 takes batches of trajectories by itself, so that they draw as in one process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Block, Snapshot
from flowsim.devices.device import Device
from flowsim.methods.runner import AnswerColumns, Answers, Bindings, Context, Gradient, Settings, Task
from flowsim.methods.stateful.adjoint import adjoint_block
from flowsim.methods.stateful.noise import NoisySegment, Unravelling
from flowsim.methods.stateful.program import Job, Join, Noisy, program_of
from flowsim.methods.stateful.protocol import Engine, State, Traits
from flowsim.methods.stateful.readers import Reader
from flowsim.methods.stateful.runner import ADJOINT_STATES, StatefulRunner
from flowsim.methods.statevector.batch.adjoint import Adjoint
from flowsim.methods.statevector.batch.cost import batches_trajectories
from flowsim.methods.statevector.batch.members import Batches
from flowsim.methods.statevector.batch.sweep import Sweep
from flowsim.methods.statevector.batch.trajectories import Trajectories, marked
from flowsim.methods.statevector.cost import is_straight
from flowsim.methods.statevector.engine import VectorEngine
from flowsim.methods.statevector.program import KEPT_GATES
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer


class Doubling(Protocol):
    """What makes a vector of twice the qubits a density matrix."""

    def block(self, step: Block | Noisy, qubits: int) -> Block: ...

    def state(self, vector: State, qubits: int) -> State: ...


class BatchRunner(StatefulRunner):
    def __init__(
        self,
        settings: Settings,
        device: Device,
        engine: Engine,
        traits: Traits,
        vectors: VectorEngine,
        doubling: Doubling | None = None,
    ) -> None:
        super().__init__(settings, device, engine, traits)
        self._batches, self._doubling = Batches(vectors, settings), doubling

    def _steps(self, task: Task) -> list[Any]:
        """Up to the last that is read. A snapshot stands as its name, and the end as None."""
        program = program_of(task, self._traits)
        stop = max(program.ends[request.at] for request in task.requests.values())
        steps = [
            step.name if isinstance(step, Snapshot) else step
            for step in program.steps[:stop]
            if type(step) is not Join
        ]
        return steps + [None] * any(request.at is None for request in task.requests.values())

    def _sweep(self, task: Task) -> Sweep | None:
        def make() -> Sweep | None:
            qubits, doubling = task.circuit.qubits, self._doubling
            if self.settings.ranks > 1 or not task.requests or not is_straight(task, 1 + bool(doubling)):
                return None
            steps = self._steps(task)
            if any(isinstance(step, NoisySegment) for step in steps):
                return None
            if doubling:
                steps = [
                    doubling.block(step, qubits) if isinstance(step, Block | Noisy) else step
                    for step in steps
                ]
            sweep = Sweep(
                self._batches, task, steps, partial(doubling.state, qubits=qubits) if doubling else None
            )
            return sweep if sweep.prepared else None

        return self._batches.kept(task, make)

    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        if self._sweep(task):
            return next(self.run(task, Bindings(values), context.only(row)))
        return super().answer(task, values, row, context)

    def run(self, task: Task, bindings: Bindings, context: Context) -> Iterator[Answers]:
        if sweep := self._sweep(task):
            return sweep.answers(
                bindings, context, lambda row: self.job(task, bindings.row(row), row, context)
            )
        return super().run(task, bindings, context)

    def has_columns(self, task: Task) -> bool:
        return bool((sweep := self._sweep(task)) and sweep.has_columns)

    def columns(self, task: Task, bindings: Bindings, context: Context) -> AnswerColumns:
        return cast(Sweep, self._sweep(task)).columns(bindings, context)

    def gradient(
        self,
        task: Task,
        bindings: Bindings,
        context: Context,
        weights: NDArray[np.float64],
        symbols: Sequence[str],
    ) -> Gradient:
        def make() -> Adjoint | None:
            block = adjoint_block(task, self._traits)
            if (
                self.settings.ranks > 1
                or block is None
                or self.settings.held_states < ADJOINT_STATES
                or not is_straight(task, 1)
            ):
                return None
            return (
                Adjoint(self._batches, task, block, symbols) if 2 * len(block.gates) <= KEPT_GATES else None
            )

        adjoint = self._batches.kept((task, tuple(symbols)), make)
        if adjoint and adjoint.prepared:
            return adjoint.gradient(bindings, weights, context.tick)
        return super().gradient(task, bindings, context, weights, symbols)

    def follow(
        self, job: Job, readers: list[Reader], count: int, rng: np.random.Generator
    ) -> dict[str, Answer] | None:
        if self._doubling or not batches_trajectories(job.task, count):
            return None
        task = replace(job.task, requests={reader.name: reader.request for reader in readers})
        found = self._batches.kept((job.task, *task.requests, None), partial(self._trajectories, task, count))
        return found.answers(job, readers, count, rng) if found and found.prepared else None

    def _trajectories(self, task: Task, count: int) -> Trajectories | None:
        steps, errors = self._steps(task), list[Unravelling]()
        segments = {step: marked(step) for step in set(steps) if isinstance(step, NoisySegment)}
        if not all(segments.values()) or not segments:
            return None
        for request in task.requests.values():
            if not isinstance(request, Expectation) and steps.index(request.at) < len(steps) - 1:
                return None
        for place, step in enumerate(steps):
            if segment := segments.get(step):
                steps[place] = segment[0]
                errors += segment[1]
        return Trajectories(self._batches, task, steps, errors, count)

    def trim(self) -> None:
        self._batches.engine.trim()

    def close(self) -> None:
        super().close()
        if self.settings.ranks > 1:
            self._batches.engine.close()
