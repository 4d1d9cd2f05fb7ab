"""Answers each request of a task by its route."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from operator import xor
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import index_bytes, members_of
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Circuit
from flowsim.circuit.pauli import PauliString
from flowsim.methods.runner import Answers, Context, Task
from flowsim.methods.stabilizer import sizes
from flowsim.methods.stabilizer.frames import Sampler
from flowsim.methods.stabilizer.heisenberg import Observable, TooManyTerms, means, walsh
from flowsim.methods.stabilizer.routes import frame_rows, most_terms, route_of, string_count, wire_count
from flowsim.methods.stabilizer.script import script_of
from flowsim.methods.stateful.branch import Branch
from flowsim.methods.stateful.columns import Columns
from flowsim.methods.stateful.runner import StatefulRunner
from flowsim.outputs.counts import Counts
from flowsim.outputs.density_matrix import density_from_means, string_of
from flowsim.outputs.probabilities import PROBABILITY_FLOOR, Probabilities
from flowsim.outputs.request import Answer, Average, Readable, Request, Value, WholeState
from flowsim.outputs.tables import Outcomes, bit_rows, sorting_bytes
from flowsim.outputs.tally import merge, misread_distribution

_RESOLUTION = 1e-15
"""A probability that comes from sums of means cannot be told from 0 below this."""
_MOST_UNMERGED = 1 << 20


class StabilizerRunner(StatefulRunner):
    def answer(self, task: Task, values: Values, row: int, context: Context) -> Answers:
        started = time.perf_counter()
        found: dict[str, Answer] = {}
        routes = {name: route_of(task.circuit, request) for name, request in task.requests.items()}
        averages = {
            name: one
            for name, one in task.requests.items()
            if routes[name] == "heisenberg" and isinstance(one, Average)
        }
        for name, request in task.requests.items():
            if name in found or routes[name] == "tableau":
                continue
            own = replace(context, tick=partial(_tick_within, context.tick, len(found), len(routes)))
            # Then the walk over branches follows it, and says if a value of the circuit does not exist.
            with suppress(TooManyTerms, ArithmeticError):
                if isinstance(request, Counts):
                    found[name] = self._counts(
                        task.circuit, request, values, own.rng(row, task.label, name), own
                    )
                elif name in averages:
                    alike = {other: one for other, one in averages.items() if one.at == request.at}
                    averages = {other: one for other, one in averages.items() if other not in alike}
                    found |= self._averages(task.circuit, alike, values, own)
                elif not isinstance(request, Average):
                    found[name] = self._transformed(task.circuit, request, values, own)
        seconds = time.perf_counter() - started
        rest = {name: request for name, request in task.requests.items() if name not in found}
        walked = super().answer(replace(task, requests=rest), values, row, context) if rest else Answers({})
        outputs = {name: found.get(name) or walked.outputs[name] for name in task.requests}
        return replace(walked, outputs=outputs, evolve_seconds=walked.evolve_seconds + seconds)

    def _counts(
        self, circuit: Circuit, request: Counts, values: Values, rng: np.random.Generator, context: Context
    ) -> Answer:
        script, rows, tables = script_of(circuit), frame_rows(circuit), list[Outcomes]()
        columns, moments = Columns(request, script.flow.final, circuit.readout), script.moments[request.at]
        # As many as the plan has room for: where shots seldom repeat, merging them early gains nothing.
        unmerged = min(
            request.size(circuit).rows,
            _MOST_UNMERGED,
            context.budget.free // (4 * sorting_bytes(request.width)),
        )
        for moment in moments:
            parts, drawn = list[Outcomes](), 0
            with self.device.holding(sizes.tableau(circuit.qubits, 2), sizes.frames(rows, request.width)):
                sampler = Sampler(script, moment, columns, circuit.qubits, values)
                for packed in sampler.draw(request.shots, sizes.batch_shots(rows), rng):
                    parts.append(
                        context.budget.keep(Outcomes(packed, np.ones(len(packed), np.int64), request.width))
                    )
                    drawn += len(packed)
                    if drawn == request.shots or sum(len(part.weights) for part in parts[1:]) > max(
                        len(parts[0].weights), unmerged
                    ):
                        parts = [merge(parts, context.budget)]
                    context.tick((len(tables) + drawn / request.shots) / len(moments))
            tables += parts
        return Answer(tuple(tables), "sampled", distances=(0.0,) * len(tables))

    def _means(
        self,
        circuit: Circuit,
        at: str | None,
        observable: Callable[[int], Observable],
        count: int,
        values: Values,
        context: Context,
    ) -> NDArray[np.float64]:
        script, wires = script_of(circuit), wire_count(circuit)
        stops = [moment.stop for moment in script.moments[at]]
        with self.device.holding(sizes.pauli_terms(wires, most_terms(circuit, count * len(stops)))):
            return means(script, stops, observable, count, wires, values, context.tick)

    def _averages(
        self, circuit: Circuit, requests: Mapping[str, Average], values: Values, context: Context
    ) -> dict[str, Answer]:
        """Those of one moment share a pass over the circuit."""
        strings = list(dict.fromkeys(string for one in requests.values() for string in one.reads.strings))
        places, (at,) = (
            {string: place for place, string in enumerate(strings)},
            {one.at for one in requests.values()},
        )
        table = self._means(circuit, at, lambda number: (strings[number], ()), len(strings), values, context)
        states = [cast(Readable, _KnownMeans(places, row)) for row in table]
        return {name: _exact(map(one.reader(values), states)) for name, one in requests.items()}

    def _transformed(self, circuit: Circuit, request: Request, values: Values, context: Context) -> Answer:
        """Probabilities from the mean of every parity, or an entropy from that of every Pauli string."""
        count, script = string_count(request), script_of(circuit)
        if isinstance(request, WholeState):
            qubits = request.mixed_qubits(circuit.qubits) or ()
            table = self._means(
                circuit, request.at, lambda number: (string_of(number, qubits), ()), count, values, context
            )
            with self.device.holding(sizes.reduced_state(len(qubits))):
                return _exact(
                    request.read_mixture(density_from_means(row), "complex128", Path) for row in table
                )
        assert isinstance(request, Probabilities)
        columns, width, found = (
            Columns(request, script.flow.final, circuit.readout),
            request.width,
            list[Value](),
        )

        def parity(number: int) -> Observable:
            qubits = [columns.origins[column] for column in members_of(number)]
            z = reduce(xor, (1 << qubit for qubit in qubits if qubit is not None), 0)
            return PauliString(0, z), [bit for column, bit in columns.stored.items() if number >> column & 1]

        table = self._means(circuit, request.at, parity, count, values, context)
        for moment, row in zip(script.moments[request.at], table, strict=True):
            chances = walsh(row) / count
            kept = np.flatnonzero(chances > _RESOLUTION)
            truth, rates = (
                Outcomes(index_bytes(kept), chances[kept], width),
                columns.rates(Branch(0, sources=dict(moment.sources))),
            )
            read = context.budget.keep(
                misread_distribution(truth, rates, PROBABILITY_FLOOR["double"], context.budget)
            )
            if request.bitstrings is None:
                found.append(read)
            else:
                dense = np.bincount(read.bits() @ (1 << np.arange(width)), read.weights, count)
                found.append(dense[bit_rows(request.bitstrings, width) @ (1 << np.arange(width))])
        return _exact(found)


class _KnownMeans(NamedTuple):
    places: Mapping[PauliString, int]
    row: NDArray[np.float64]

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        return self.row[[self.places[string] for string in strings]]


def _exact(values: Iterable[Any]) -> Answer:
    listed = tuple(values)
    return Answer(listed, distances=(0.0,) * len(listed))


def _tick_within(tick: Callable[[float], None], done: int, count: int, share: float) -> None:
    tick((done + share) / count)
