"""Evaluates a sized point at rows of values: its tasks, their assembly, and gradients over all of them."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Gate, walk
from flowsim.config.point import Objective, Point
from flowsim.methods.gradients.calculus import depends_on
from flowsim.methods.runner import Answers, Bindings, Context, Gradient, Runner, Task
from flowsim.outputs.combining import Direct, Product, Slot, Sums
from flowsim.outputs.expectation import Expectation
from flowsim.outputs.request import Answer, Assembly, Request
from flowsim.planner.sizing import Sizing, Workload, evaluations
from flowsim.records.results import CrossCheck, GroundStateSearch, Output, Trace, Truncation
from flowsim.runtime.accuracy import finished
from flowsim.runtime.refining import Refinement, StepTooLong, TimeShare, derived
from flowsim.runtime.resources import Relay

if TYPE_CHECKING:
    from flowsim.runtime.search.optimise import Optimum


class Evaluator:
    """Serves one point, and sums the time that its tasks take."""

    def __init__(
        self,
        point: Point,
        sizing: Sizing,
        runners: Sequence[Runner | None],
        context: Context,
        rows: int = 1,
        share: TimeShare | None = None,
    ) -> None:
        """`context.tick` hears the share of all `rows` that is done."""
        self._point, self._optimizer, self._tick = point, sizing.optimizer, context.tick
        self._runners = dict(zip(sizing.workloads, cast(Sequence[Runner], runners), strict=True))
        self._workload_of = {name: one for one in sizing.workloads for name in one.decomposition.combiners}
        self._context = replace(context, tick=self._advance)
        runs = [_weight(one) * (evaluations(point) if one.optimizer else 1) for one in sizing.workloads]
        self._expected = rows * sum(runs)
        self._done = self._current = 0.0
        self._time, self._until = share or TimeShare(), math.inf
        self._refined = [one for one in sizing.workloads if _is_refined(one)]
        self._held_sizes: dict[Workload, int | None] = {}
        self.evolve_seconds = self.measure_seconds = 0.0
        self.truncation: Truncation | None = None
        """That of the last row: the worst among its tasks."""
        self.ground_state: GroundStateSearch | None = None
        """The same: the search with the highest variance."""

    @property
    def compile_seconds(self) -> float:
        return sum(self._runners[one].compile_seconds for one in self._runners if one.tasks)

    def answers(
        self, bindings: Bindings, only: str | None = None, draw: int = 0
    ) -> Iterator[dict[str, Answer]]:
        """For each row, all the point's outputs; or just one as a step of a search, with its own `draw`."""
        names = list(self._point.outputs) if only is None else [only]
        context = self._context if only is None else _drawing(replace(self._context, is_final=False), draw)
        refined = self._refined if only is None else []
        streams = {
            own: self._streams(own, bindings, self._at_held_size(own, bindings, context), only)
            for own in self._runners
            if own not in refined and (only is None or only in own.outputs)
        }
        for row in range(bindings.rows):
            values, ends_at = bindings.row(row), self._time.next_end() if refined else math.inf
            found = [
                self._gathered(own, own_streams, row, names if only else own.outputs)
                for own, own_streams in streams.items()
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                answers = {
                    name: derived(self._point.outputs[name], answer, values)
                    for one in found
                    for name, answer in one.outputs.items()
                }
            for own in refined:
                found.append(self._refine(own, bindings, row, ends_at))
                answers |= found[-1].outputs
            worst = _worst(found)
            self.truncation, self.ground_state = worst.truncation, worst.ground_state
            yield {name: answers[name] for name in names}

    def _runner(self, holder: Workload, own: Workload) -> Runner:
        runner = self._runners[holder]
        return runner.serving(own) if isinstance(runner, Relay) else runner

    def _streams(
        self, own: Workload, bindings: Bindings, context: Context, only: str | None
    ) -> dict[int, Iterator[Answers]]:
        tasks = _tasks(own, only).items()
        return {number: self._runner(own, own).run(task, bindings, context) for number, task in tasks}

    def _gathered(
        self,
        own: Workload,
        streams: Mapping[int, Iterator[Answers]],
        row: int,
        names: Sequence[str],
        weight: float | None = None,
    ) -> Answers:
        """The next row of each task, put together as the answers to what methods were asked."""
        parts: dict[str, dict[int, Answer]] = {name: {} for name in names}
        every = []
        for number, stream in streams.items():
            self._current = (_weight(own) if weight is None else weight) / len(own.tasks)
            every.append(found := next(stream))
            self._done += self._current
            self.evolve_seconds += found.evolve_seconds
            self.measure_seconds += found.measure_seconds
            for name, answer in found.outputs.items():
                parts[name][number] = answer
        started, self._current = time.perf_counter(), 0.0
        with np.errstate(over="ignore", invalid="ignore"):
            outputs = {name: self._combine(own, name, answers, row) for name, answers in parts.items()}
        self.measure_seconds += time.perf_counter() - started
        return replace(_worst(every), outputs=outputs)

    def _refinement(
        self, holder: Workload, first: Workload, bindings: Bindings, row: int, ends_at: float
    ) -> Refinement:
        """Its length is not known, so each of its runs fills a share of what is left of its progress."""
        ladder, end = first.estimate.ladder, self._done + _weight(first) * (first is holder)
        share = 0.3 if not ladder or ladder.climbs else 0.75

        def attempt(
            workload: Workload, size: int | None, until: float, lot: int = 0, shrunk: float = 1.0
        ) -> Answers:
            own, is_final = workload, not lot and shrunk == 1
            context = _drawing(
                replace(self._context.only(row), size=size, shrunk=shrunk, is_final=is_final), lot
            )
            self._until = until
            try:
                runner, alone = self._runner(holder, own), bindings.taken(range(row, row + 1))
                tasks = {
                    number: task if is_final else task.numbers_only for number, task in own.tasks.items()
                }
                streams = {
                    number: runner.run(task, alone, context)
                    for number, task in tasks.items()
                    if task.requests
                }
                names = [
                    name for name in own.outputs if is_final or self._point.outputs[name].has_fixed_numbers
                ]
                return self._gathered(own, streams, row, names, share * max(end - self._done, 0))
            finally:
                self._until = math.inf

        return Refinement(first, self._point, bindings.row(row), attempt, ends_at)

    def _refine(self, own: Workload, bindings: Bindings, row: int, ends_at: float) -> Answers:
        end, now = self._done + _weight(own), time.monotonic()
        found, winner, _ = self._refinement(
            own, own, bindings, row, now + (ends_at - now) / (1 + bool(own.checkers))
        ).run()
        outputs, self._done = dict(found.outputs), end
        if checker := next((one for one in own.checkers if one.method is not winner.method), None):
            for name, answer in (
                self._refinement(own, checker, bindings, row, ends_at).run()[0].outputs.items()
            ):
                other = finished(name, answer, self._point, bindings.row(row), checker.method.name)
                check = CrossCheck(checker.method.name, other.value, other.error, other.stderr)
                outputs[name] = replace(outputs[name], facts={**outputs[name].facts, "cross_check": check})
        return replace(found, outputs=outputs)

    def _at_held_size(self, own: Workload, bindings: Bindings, context: Context) -> Context:
        """A search or a gradient stays at one size, the one that its first values need."""
        ladder = own.estimate.ladder
        if ladder and ladder.climbs and own not in self._held_sizes:
            size = self._refinement(own, own, bindings, 0, math.inf).run()[2]
            self._held_sizes[own] = next((one for one in ladder.sizes if one > (size or 0)), size)
        return replace(context, size=self._held_sizes.get(own))

    @property
    def has_columns(self) -> bool:
        return (
            not self._refined
            and all(
                runner.has_columns(task)
                for own, runner in self._runners.items()
                for task in own.tasks.values()
            )
            and all(isinstance(request, Expectation) for request in self._point.outputs.values())
        )

    def columns(self, bindings: Bindings) -> dict[str, NDArray[np.float64]]:
        """Each output's exact value, with a row for each binding. Raises OverflowError if not finite."""
        parts: dict[str, dict[int, NDArray[np.float64]]] = {name: {} for name in self._point.outputs}
        for own, runner in self._runners.items():
            for number, task in own.tasks.items():
                self._current = bindings.rows * _weight(own) / len(own.tasks)
                found = runner.columns(task, bindings, self._context)
                self._done += self._current
                self.evolve_seconds += found.evolve_seconds
                self.measure_seconds += found.measure_seconds
                for name, column in found.outputs.items():
                    parts[name][number] = column
        columns = {}
        for name, numbers in parts.items():
            sums = self._workload_of[name].decomposition.combiners[name]
            if isinstance(sums, Direct):
                columns[name] = numbers[sums.part]
                continue
            by_position, shape = (
                {part: one.T for part, one in numbers.items()},
                (self._passes(name), bindings.rows),
            )
            with np.errstate(over="ignore", invalid="ignore"):
                columns[name] = cast(Sums, sums).totals(by_position, *shape).T
        if not all(np.isfinite(column).all() for column in columns.values()):
            raise OverflowError("it is not finite")
        return {name: _shaped(column, self._point.outputs[name]) for name, column in columns.items()}

    def _passes(self, name: str) -> int:
        request = self._point.outputs[name]
        at = request.asked.at
        return 1 if at is None else flow_of(request.prepared(self._point.circuit)).snapshots[at]

    def _combine(self, own: Workload, name: str, parts: Mapping[int, Answer], row: int) -> Answer:
        context = self._context
        rng = partial(context.rng, row, "pairing", name)
        assembly = Assembly(self._passes(name), self._point.precision, context.budget, rng, self._advance)
        return own.decomposition.combiners[name].combine(parts, assembly)

    def outputs(
        self, answers: Mapping[str, Answer], values: Values, point: Point | None = None
    ) -> dict[str, Output]:
        """As users see them, also at another point of the sizing. Raises RunError if one is not finite."""
        return {
            name: finished(name, answer, point or self._point, values, self._workload_of[name].method.name)
            for name, answer in answers.items()
        }

    def optimise(self, point: Point, trace: Trace) -> "Optimum":
        from flowsim.runtime.search.optimise import optimise

        assert point.objective and self._optimizer
        objective, name = point.objective, point.objective.output

        def evaluate(values: Values, draw: int) -> float:
            found = next(self.answers(Bindings(values), name, draw))
            return float(np.asarray(found[name].values[-1]).item())

        is_default = objective.optimizer is None and point.precision == "double"
        has_gradient = isinstance(point.outputs[name], Expectation) and not (
            is_default and self._differences_pay(objective)
        )
        return optimise(
            point, self._optimizer, evaluate, partial(self.gradient, name) if has_gradient else None, trace
        )

    def _differences_pay(self, objective: Objective) -> bool:
        """Shifts take two runs for each angle, and differences two for each parameter."""
        symbols, own = dict.fromkeys(objective.symbols, 0), self._workload_of[objective.output]
        if all(map(own.method.has_adjoint, _tasks(own, objective.output).values())):
            return False
        gates = (one for one in walk(self._point.circuit.operations) if isinstance(one, Gate))
        return sum(depends_on(angle, symbols) for gate in gates for angle in gate.params) > 2 * len(symbols)

    def gradient(self, name: str, bindings: Bindings, symbols: Sequence[str]) -> Gradient:
        """An expectation of one number, and its derivatives by the chain rule over the tasks."""
        own, rows = self._workload_of[name], bindings.rows
        context = self._at_held_size(own, bindings, replace(self._context, is_final=False))
        sums, runner, tasks = own.decomposition.combiners[name], self._runner(own, own), _tasks(own, name)
        if isinstance(sums, Direct):
            sums = Sums(1, (Product(0, 1.0, (Slot(sums.part, 0),)),))
        assert isinstance(sums, Sums)
        started = time.perf_counter() - self.compile_seconds
        # A factor of a product counts by the values of the others.
        numbers: dict[int, NDArray[np.float64]] = {}
        for part in {slot.part for product in sums.products if product.slots[1:] for slot in product.slots}:
            numbers[part] = runner.means(tasks[part], bindings, context).T
        weights = {part: np.zeros((rows, task.requests[name].length or 1)) for part, task in tasks.items()}
        for (_, slot), weight in sums.sensitivities(numbers).items():
            weights[slot.part][:, slot.position] += weight
        derivatives, methods = np.zeros((rows, len(symbols))), []
        for part, task in tasks.items():
            self._current = rows * _weight(own) / len(own.tasks)
            found = runner.gradient(task, bindings, context, weights[part], symbols)
            self._done += self._current
            derivatives += found.derivatives
            numbers[part] = found.values.T
            methods.append(found.method)
        self.evolve_seconds += time.perf_counter() - self.compile_seconds - started
        return Gradient(sums.totals(numbers, rows).T, derivatives, max(methods, default="adjoint"))

    def _advance(self, fraction: float = 0.0) -> None:
        if self._until < math.inf and time.monotonic() > self._until:
            raise StepTooLong
        self._tick(min((self._done + fraction * self._current) / self._expected, 1.0))


def _is_refined(workload: Workload) -> bool:
    may_sample = workload.estimate.accuracy != "exact" and workload.estimate.settings.tolerances.some
    return bool(workload.estimate.ladder or workload.checkers or may_sample)


def _drawing(context: Context, draw: int) -> Context:
    """With random streams of its own, unless `draw` is 0."""
    if not draw:
        return context
    seed, digest = context.stream(0)
    return replace(context, stream=lambda _: (seed, f"{digest}/{draw}"))


def _worst(every: Sequence[Answers]) -> Answers:
    """What holds for all of them, without their outputs."""
    searches = (one.ground_state for one in every if one.ground_state)
    return Answers(
        {},
        min(
            (one.truncation for one in every if one.truncation),
            key=lambda one: one.fidelity_bound,
            default=None,
        ),
        ground_state=max(searches, key=lambda one: (not one.converged, one.variance), default=None),
        reached=max((one.reached for one in every if one.reached), default=None),
        cutoff=max((one.cutoff for one in every if one.cutoff), default=None),
    )


def _weight(workload: Workload) -> float:
    return max(workload.estimate.seconds, 1e-6)


def _tasks(workload: Workload, only: str | None) -> Mapping[int, Task]:
    if only is None:
        return workload.tasks
    return {number: task.only(only) for number, task in workload.tasks.items() if only in task.requests}


def _shaped(column: NDArray[np.float64], request: Request) -> NDArray[np.float64]:
    """From one with axes for the row, the pass of the snapshot and the position."""
    return column[:, 0 if request.at is None else slice(None), 0 if request.length is None else slice(None)]
