"""A circuit that never branches, at many rows of values."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Block
from flowsim.methods.runner import AnswerColumns, Answers, Bindings, Context, Task
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.program import Job
from flowsim.methods.stateful.protocol import State
from flowsim.methods.stateful.readers import Reader
from flowsim.methods.statevector.batch.means import Means, Observables
from flowsim.methods.statevector.batch.members import Batches
from flowsim.methods.statevector.batch.script import Buffers
from flowsim.methods.statevector.batch.writer import ScriptWriter
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.program import structures_of
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer
from flowsim.records.text import KIB, MIB

_HELD_RESULTS_BYTES = MIB
_ANSWER_BYTES = KIB


class _Moment(NamedTuple):
    """A pass of a snapshot, or the end."""

    at: str | None
    means: Means
    stop: int
    """The script's step that follows it."""
    slots: tuple[int, ...]
    factor: int | None
    """Its place among the outputs, if the state itself is read."""


class Sweep:
    """Expectations are read by the script. For any other output, each member's state is read as usual."""

    def __init__(
        self,
        batches: Batches,
        task: Task,
        steps: Sequence[Block | str | None],
        as_mixed: Callable[[State], State] | None,
    ) -> None:
        """A step may be a snapshot's name, or None for the end. `as_mixed` wraps a density's vector."""
        self._batches, self._task, self._as_mixed = batches, task, as_mixed
        self._width = task.circuit.qubits * (1 + bool(as_mixed))
        self._others = {name: one for name, one in task.requests.items() if not isinstance(one, Expectation)}
        self._observables = {one.at: Observables(task, one.at) for one in task.requests.values()}
        pieces = [
            one for step in steps for one in (structures_of(step) if isinstance(step, Block) else [step])
        ]
        viewed = frozenset(request.at for request in self._others.values())

        def write(writer: ScriptWriter) -> list[_Moment]:
            moments = []
            for piece in pieces:
                if isinstance(piece, Structure):
                    writer.apply(piece)
                elif piece in self._observables:
                    means = Means.read(writer, self._observables[piece].strings, bool(as_mixed))
                    factor = writer.read_factor() if piece in viewed else None
                    moments.append(_Moment(piece, means, writer.position, writer.slots, factor))
            return moments

        order = tuple(isinstance(piece, Structure) or piece for piece in pieces)
        key = Sweep, order, viewed, *((at, one.strings) for at, one in self._observables.items())
        self.prepared = batches.prepared(
            key, self._width, [one for one in pieces if isinstance(one, Structure)], write
        )

    @property
    def has_columns(self) -> bool:
        return not self._others

    def _each(
        self, bindings: Bindings, context: Context, most_kept: int = 0
    ) -> Iterator[tuple[range, Buffers]]:
        assert self.prepared
        terms = sum(self._observables[moment.at].terms for moment in self.prepared.handles)
        for own, buffers in self._batches.each(self.prepared, bindings.rows, terms, most_kept=most_kept):
            context.tick(own.start / bindings.rows)
            yield own, buffers

    def _values(self, outputs: NDArray[np.float64], bindings: Bindings) -> dict[str, NDArray[np.float64]]:
        assert self.prepared
        passes = defaultdict(list)
        for moment in self.prepared.handles:
            for name, values in self._observables[moment.at].read(moment.means, outputs, bindings).items():
                passes[name].append(values)
        return {name: np.stack(own, axis=1) if own[1:] else own[0][:, None] for name, own in passes.items()}

    def columns(self, bindings: Bindings, context: Context) -> AnswerColumns:
        assert self.prepared
        (loaded, _, arguments), parts = self.prepared, []
        started, evolving = time.perf_counter(), 0.0
        for rows, buffers in self._each(bindings, context):
            own, began = bindings.taken(rows), time.perf_counter()
            share = loaded.run(buffers, arguments.inputs(own))
            evolving += (1 - share) * (time.perf_counter() - began)
            parts.append(self._values(self._batches.device.to_host(buffers.outputs), own))
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in self._task.requests}
        return AnswerColumns(outputs, evolving, time.perf_counter() - started - evolving)

    def answers(
        self, bindings: Bindings, context: Context, job_at: Callable[[int], Job]
    ) -> Iterator[Answers]:
        """Other tasks may use the buffers between two rows, so some rows are finished before any is given."""
        circuit, snapshots = self._task.circuit, flow_of(self._task.circuit).snapshots
        size = sum(
            snapshots.get(request.at or "", 1)
            * (
                _ANSWER_BYTES
                + 32 * request.size(circuit).entries
                + (request.reads.whole_state << circuit.qubits)
            )
            for request in self._task.requests.values()
        )
        count = max(min(context.budget.free // 16, _HELD_RESULTS_BYTES) // size, 1)
        for start in range(0, bindings.rows, count):
            rows = range(start, min(start + count, bindings.rows))
            own = bindings.taken(rows)
            found = [
                answers
                for batch, buffers in self._each(
                    own, replace(context, tick=lambda _: context.tick(0.0)), count * bool(self._others)
                )
                for answers in self._batch(own.taken(batch), buffers, (job_at(start + row) for row in batch))
            ]
            while found:
                yield found.pop(0)

    def _batch(self, bindings: Bindings, buffers: Buffers, jobs: Iterator[Job]) -> list[Answers]:
        assert self.prepared
        (loaded, moments, arguments), to_host = self.prepared, self._batches.device.to_host
        started, evolving, done = time.perf_counter(), 0.0, 0
        inputs, turns = arguments.inputs(bindings), Counter[str | None]()
        readers = [[Reader(name, job) for name in self._others] for job in (jobs if self._others else ())]
        for moment in moments:
            if moment.factor is None and moment is not moments[-1]:
                continue
            began = time.perf_counter()
            share = loaded.run(buffers, inputs, range(done, done := moment.stop))
            evolving += (1 - share) * (time.perf_counter() - began)
            if moment.factor is not None:
                for own, state in zip(readers, self._states(moment, buffers), strict=True):
                    for reader in own:
                        if reader.request.at == moment.at:
                            reader.read(
                                turns[moment.at], reader.request.reads.shots or 1.0, Branch(1.0), state
                            )
                turns[moment.at] += 1
        values = self._values(to_host(buffers.outputs), bindings)
        rows = [
            {name: Answer(tuple(own[row]), distances=(0.0,) * own.shape[1]) for name, own in values.items()}
            for row in range(bindings.rows)
        ]
        for outputs, own in zip(rows, readers, strict=False):
            outputs.update({reader.name: reader.output(0.0) for reader in own})
        seconds = evolving / len(rows), (time.perf_counter() - started - evolving) / len(rows)
        return [
            Answers({name: outputs[name] for name in self._task.requests}, None, *seconds) for outputs in rows
        ]

    def _states(self, moment: _Moment, buffers: Buffers) -> Iterator[State]:
        outputs = self._batches.device.to_host(buffers.outputs)
        phases = outputs[:, moment.factor :][:, :2].tolist()
        for row, (norm, phase) in enumerate(zip(moment.means.norms(outputs).tolist(), phases, strict=True)):
            factor = 1 / norm if self._as_mixed else complex(*phase) / math.hypot(*phase) / math.sqrt(norm)
            vector = self._batches.view(buffers.ket[row], self._width, moment.slots, factor)
            yield self._as_mixed(vector) if self._as_mixed else vector
