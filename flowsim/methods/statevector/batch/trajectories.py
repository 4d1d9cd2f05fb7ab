"""Noisy trajectories as the members of a batch.

All members share one schedule, in which each channel is a marked site. In a round, each member runs up to
its own next event. There its state is looked at, if the odds depend on that, and its error is applied.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import moved_bits
from flowsim.circuit.operations import Block, Gate
from flowsim.circuit.pauli import PauliString
from flowsim.methods.runner import Bindings, Task
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.collectors import standard_error
from flowsim.methods.stateful.noise import KrausErrors, NoisySegment, Unravelling
from flowsim.methods.stateful.program import Job
from flowsim.methods.stateful.protocol import State
from flowsim.methods.stateful.readers import Reader
from flowsim.methods.statevector.backend import REAL_TYPE
from flowsim.methods.statevector.batch.errors import ErrorMatrices, Events, draw_events, draw_indices
from flowsim.methods.statevector.batch.means import Means, Observables
from flowsim.methods.statevector.batch.members import Batches
from flowsim.methods.statevector.batch.script import Buffers, Evolve, Inputs, LoadedScript, Script
from flowsim.methods.statevector.batch.writer import Picked, ScriptWriter
from flowsim.methods.statevector.compile.passes import SiteMark
from flowsim.methods.statevector.compile.reading import Integers
from flowsim.methods.statevector.compile.structure import ERROR_SITE, ORDERED_SITE, Structure
from flowsim.methods.statevector.compile.tape import Value
from flowsim.methods.statevector.marginals import outcomes_of
from flowsim.methods.statevector.program import structures_of
from flowsim.outputs.counts import Counts
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer
from flowsim.outputs.tables import Outcomes

_MATRIX_REALS = 32


def marked(segment: NoisySegment) -> tuple[Block, list[Unravelling]] | None:
    """Its gates with a mark for each site, and the sites' errors. None if a channel is unfit for that."""
    gates, errors = [], []
    for operation in segment.operations:
        if isinstance(operation, Gate):
            gates.append(operation)
        elif (own := segment.unravelled[id(operation.kraus)]).rate > 0:
            is_kraus, quiet = (
                isinstance(own, KrausErrors),
                np.eye(1 << len(operation.qubits), dtype=np.complex128),
            )
            if isinstance(own, KrausErrors) and own.rate < 1:
                if np.count_nonzero(own.kraus[0]) > np.count_nonzero(own.kraus[0].diagonal()):
                    return None
                quiet[1:] = own.kraus[0][1:] / own.kraus[0][0, 0]
            if len(operation.qubits) > 2:
                return None
            gates.append(Gate(ORDERED_SITE if is_kraus else ERROR_SITE, operation.qubits, matrix=quiet))
            errors.append(own)
    return Block(gates), errors


class _Course(NamedTuple):
    """What the writer of the shared script notes."""

    marks: list[tuple[int, SiteMark]]
    """Each site in the circuit's order, with its step."""
    moments: list[tuple[str | None, Means]]
    slots: tuple[int, ...]


class Trajectories:
    def __init__(
        self,
        batches: Batches,
        task: Task,
        steps: Sequence[Block | str | None],
        errors: list[Unravelling],
        count: int,
    ) -> None:
        """For all the task's requests. Any but an expectation must be read at the last of the steps."""
        self._batches, self._width, self._rates = batches, task.circuit.qubits, [one.rate for one in errors]
        self._observables = {one.at: Observables(task, one.at) for one in task.requests.values()}
        pieces = [
            one for step in steps for one in (structures_of(step) if isinstance(step, Block) else [step])
        ]

        def write(writer: ScriptWriter) -> _Course:
            marks, moments = [], []
            for piece in pieces:
                if isinstance(piece, Structure):
                    first = writer.position
                    writer.apply(piece)
                    own = enumerate(cast(list[Evolve], writer.steps[first - 1 :]), first)
                    marks += sorted(
                        ((k, site) for k, step in own for site in step.step.sites), key=lambda pair: pair[1]
                    )
                elif piece in self._observables:
                    moments.append((piece, Means.read(writer, self._observables[piece].strings)))
            return _Course(marks, moments, writer.slots)

        order = tuple(isinstance(piece, Structure) or piece for piece in pieces)
        key = Trajectories, order, *((at, one.strings) for at, one in self._observables.items())
        structures = [one for one in pieces if isinstance(one, Structure)]
        self.prepared = batches.prepared(key, self._width, structures, write, count, grow=False, moves=False)
        if self.prepared:
            self._sites = _Sites(batches, self.prepared.script, self.prepared.handles.marks, errors)

    def answers(
        self, job: Job, readers: list[Reader], count: int, rng: np.random.Generator
    ) -> dict[str, Answer]:
        clean, blocks = draw_events(self._rates, count, rng)
        others = [reader for reader in readers if not isinstance(reader.request, Expectation)]
        averages: dict[tuple[str, int], _BlockMean] = defaultdict(_BlockMean)
        done, none = 0, Events(np.full((1, 1), len(self._rates)), np.zeros((1, 1)), np.zeros(1))
        with self._batches.holding_rows():
            for events, weight in chain(
                [(none, clean)] * bool(clean), zip(map(self._by_first_error, blocks), repeat(1))
            ):
                values, indices = defaultdict(list), []
                for rows, buffers in self._run(events, Bindings(job.values)):
                    outputs = self._batches.device.to_host(buffers.outputs)
                    for key, own in self._values(outputs, Bindings(job.values)):
                        values[key].append(own)
                    for reader in others:
                        if events is not none and isinstance(reader.request, Counts):
                            slots = len(self._course.slots)
                            indices.append(
                                draw_indices(self._batches.backend, buffers.ket, slots, events.shots[rows])
                            )
                        else:
                            for state in self._states(buffers, outputs):
                                reader.read(0, weight, Branch(weight), state)
                    done += weight * len(outputs)
                    job.context.tick(done / count)
                for key, parts in values.items():
                    averages[key].add(weight, np.concatenate(parts))
                if indices:
                    shots = _Drawn(np.concatenate(indices), self._course.slots)
                    others[0].read(0, len(shots.indices), Branch(len(shots.indices)), cast(State, shots))
        answers = {reader.name: reader.output(0.0) for reader in others}
        for name in dict.fromkeys(name for name, _ in averages):
            means, stderrs = zip(
                *(own.answer() for (of, _), own in averages.items() if of == name), strict=True
            )
            answers[name] = Answer(means, "sampled", stderrs, (0.0,) * len(means))
        return answers

    def _by_first_error(self, events: Events) -> Events:
        order = np.argsort(self._sites.starts[events.sites].min(axis=1), kind="stable")
        return Events(events.sites[order], events.draws[order], events.shots[order])

    @property
    def _course(self) -> _Course:
        assert self.prepared
        return self.prepared.handles

    def _values(
        self, outputs: NDArray[np.float64], bindings: Bindings
    ) -> Iterator[tuple[tuple[str, int], NDArray[np.float64]]]:
        for number, (at, means) in enumerate(self._course.moments):
            for name, own in self._observables[at].values(means.of(outputs), bindings).items():
                yield (name, number), own

    def _states(self, buffers: Buffers, outputs: NDArray[np.float64]) -> Iterator[State]:
        for row, norm in enumerate(self._course.moments[-1][1].norms(outputs).tolist()):
            yield self._batches.view(buffers.ket[row], self._width, self._course.slots, norm**-0.5)

    def _run(self, events: Events, bindings: Bindings) -> Iterator[tuple[slice, Buffers]]:
        """Takes the trajectories to their ends, a batch at a time.

        Where they need several batches on a CPU, a spare member meets no error. Each batch starts from a copy
        of it, at the batch's first error.
        """
        assert self.prepared
        (loaded, course, arguments), sites, batches = self.prepared, self._sites, self._batches
        script, total = loaded.script, len(events.sites)
        widths = (
            sites.striking.script.numbers,
            max(script.sums, sites.looking.script.sums),
            script.outputs,
            sites.looking.script.outputs,
        )
        terms = sum(self._observables[at].terms for at, _ in course.moments)
        columns = terms + sum(widths[2:]) + _MATRIX_REALS + (4 << script.slots // 2)
        count = min(total, *batches.fitting(script, batches.state_bytes(script) + 8 * sum(widths), columns))
        kets, numbers, matrices, sums, outputs, looks = batches.carved(
            (count, 2 << script.slots, REAL_TYPE[batches.backend.precision]),
            (1, script.numbers, np.float64),
            *((count, width, np.float64) for width in widths),
        )
        loaded.run(Buffers(kets, kets, numbers, sums, outputs[:1]), arguments.inputs(bindings), range(1))
        order = np.argsort(sites.ranks[events.sites], axis=1, kind="stable")
        places, draws = (np.take_along_axis(one, order, axis=1) for one in events[:2])
        has_spare, steps, reached = (
            not batches.device.gpu and 2 < count < total,
            range(1, len(script.steps)),
            0,
        )
        count -= has_spare
        for start in range(0, total, count):
            rows, size = slice(start, start + count), min(count, total - start)
            if has_spare:
                window = np.array([[reached, reached := sites.starts[places[start, 0]]]])
                loaded.run(
                    Buffers(kets[-1:], kets[-1:], numbers, sums[-1:], outputs[-1:]), None, steps, window
                )
                for own in (kets, sums, outputs):
                    own[:size] = own[-1]
            buffers, since = Buffers(kets, kets, numbers, sums, outputs[:size]), np.full(size, reached)
            for due, drawn in zip(places[rows].T, draws[rows].T, strict=True):
                loaded.run(buffers, None, steps, np.column_stack([since, sites.starts[due]]))
                since = sites.stops[due]
                if (due == len(self._rates)).all():
                    break
                sites.strike(due, drawn, Buffers(kets, kets, matrices, sums, looks[:size]))
            yield rows, buffers


class _Sites:
    """Each site's ticks in the shared script, and scripts with a step for the slots of each."""

    def __init__(
        self,
        batches: Batches,
        script: Script,
        marks: Sequence[tuple[int, SiteMark]],
        errors: list[Unravelling],
    ) -> None:
        self._device, end = batches.device, script.times[-1]
        self.starts = np.array([*(script.times[step] + site.start for step, site in marks), end])
        self.stops = np.array([*(script.times[step] + site.stop for step, site in marks), end])
        self.ranks = np.lexsort((self.stops, self.starts)).argsort()
        """The order in which they are passed. Sites with no operation between them keep the circuit's."""
        kinds = {(site.slots, own): None for (_, site), own in zip(marks, errors, strict=True)}
        numbers = {kind: number for number, kind in enumerate(kinds)}
        self._kinds = np.array(
            [*(numbers[site.slots, own] for (_, site), own in zip(marks, errors, strict=True)), len(kinds)]
        )
        made = {(len(slots), own): ErrorMatrices(own, len(slots)) for slots, own in kinds}
        self._choices = list(made.values())
        own_choices = [made[len(slots), own] for slots, own in kinds]
        self._choice_of = np.array([*map(self._choices.index, own_choices), -1])
        slots = tuple(slots for slots, _ in kinds)
        self.striking, self._strikes, self._matrix = _striking(batches, script, slots)
        self.looking, self._looks, self._picked = _looking(
            batches, script, slots, tuple(tuple(one.letters) for one in own_choices)
        )

    def strike(self, sites: NDArray[np.intp], draws: NDArray[np.float64], buffers: Buffers) -> None:
        """Apply to each member the error that its draw picks at its site."""
        kinds, looks = self._kinds[sites], np.zeros((len(sites), 1))
        windows = self._looks[kinds]
        if (windows[:, 0] < windows[:, 1]).any():
            self.looking.run(buffers, None, range(1, len(self.looking.script.steps)), windows)
            looks = self._device.to_host(buffers.outputs)
        reals, owners = np.zeros((len(sites), _MATRIX_REALS)), self._choice_of[kinds]
        for number, choices in enumerate(self._choices):
            if len(rows := np.flatnonzero(owners == number)):
                own = kinds[rows], slice(len(choices.letters))
                places, factors = self._picked.places[own], self._picked.factors[own]
                matrices = choices.matrices(draws[rows], looks[rows[:, None], places] * factors)
                reals[rows, : 2 * matrices[0].size] = matrices.reshape(len(rows), -1).view(np.float64)
        self.striking.run(buffers, self._matrix._replace(varying=reals), range(1))
        self.striking.run(buffers, None, range(1, len(self.striking.script.steps)), self._strikes[kinds])


def _striking(
    batches: Batches, script: Script, kinds: tuple[tuple[int, ...], ...]
) -> tuple[LoadedScript, Integers, Inputs]:
    """A step for each kind, with its window; and the inputs, all of which are one matrix."""

    def make() -> tuple[LoadedScript, Integers, Inputs]:
        writer = ScriptWriter(script.slots, script.tuning, tuple(range(script.slots)))
        offset, ranges = writer.tape.reserve(_MATRIX_REALS // 2), {}
        for slots in dict.fromkeys(kinds):
            side, first = 1 << len(slots), writer.position
            writer.apply_matrix(Value(offset, side, (1 << side * side) - 1, 0, unitary=False), slots)
            ranges[slots] = first, writer.position
        own, layout = writer.finish()
        windows = own.times[np.array([*(ranges[slots] for slots in kinds), (0, 0)])]
        places = np.add.outer(np.arange(_MATRIX_REALS), np.array([2 * offset, 0], np.int64))
        return (
            batches.backend.load(own, 1),
            windows,
            Inputs(layout.constants.view(np.float64), places, np.zeros(0), _MATRIX_REALS),
        )

    return batches.kept((_striking, script.slots, kinds), make)


def _looking(
    batches: Batches, script: Script, kinds: tuple[tuple[int, ...], ...], letters: tuple[tuple[str, ...], ...]
) -> tuple[LoadedScript, Integers, Picked]:
    """A step for each kind that has letters, with its window; and a row of where its sums are."""

    def make() -> tuple[LoadedScript, Integers, Picked]:
        writer, ranges = ScriptWriter(script.slots, script.tuning, tuple(range(script.slots))), []
        picked = Picked(np.zeros((len(kinds), 16), np.int64), np.zeros((len(kinds), 16)))
        for kind, (slots, words) in enumerate(zip(kinds, letters, strict=True)):
            first = writer.position
            own = writer.read([PauliString.of(zip(slots, word, strict=True)) for word in words])
            picked.places[kind, : len(words)], picked.factors[kind, : len(words)] = own
            ranges.append((first, writer.position))
        own_script = writer.finish()[0]
        return batches.backend.load(own_script, 1), own_script.times[np.array([*ranges, (0, 0)])], picked

    return batches.kept((_looking, script.slots, kinds, letters), make)


class _BlockMean:
    """Of rows of numbers that come a block at a time, with its spread by Chan's update."""

    def __init__(self) -> None:
        self._weight = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, weight: float, rows: NDArray[np.float64]) -> None:
        """Each row counts `weight` times."""
        with np.errstate(over="ignore", invalid="ignore"):
            rows = np.ascontiguousarray(rows)
            mean, added = rows.mean(axis=0), weight * len(rows)
            change, share = mean - self._mean, added / (self._weight + added)
            self._squares += weight * ((rows - mean) ** 2).sum(axis=0) + change**2 * self._weight * share
            self._mean, self._weight = self._mean + change * share, self._weight + added

    def answer(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self._mean, standard_error(self._squares, self._weight)


class _Drawn(NamedTuple):
    """Shots that have been drawn already, in the place of a state to draw them from."""

    indices: Integers
    slots: tuple[int, ...]
    distance: float = 0.0
    truncated: bool = False
    truncation: None = None

    def sample(self, qubits: Sequence[int], shots: int, rng: np.random.Generator) -> Outcomes:
        places = [qubits.index(qubit) if qubit in qubits else None for qubit in self.slots]
        keys, counts = np.unique(moved_bits(self.indices, places), return_counts=True)
        return outcomes_of(keys, counts, len(qubits))
