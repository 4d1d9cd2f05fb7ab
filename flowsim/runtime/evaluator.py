"""Evaluates a sized point at rows of values: its tasks, their assembly, and gradients over all of them."""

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
from flowsim.methods.runner import Bindings, Context, Runner, Task
from flowsim.outputs.combining import Direct, Product, Slot, Sums
from flowsim.outputs.request import Answer, Assembly
from flowsim.planner.sizing import Sizing, Workload, evaluations
from flowsim.records.results import Output, Trace, Truncation
from flowsim.runtime.accuracy import finished

if TYPE_CHECKING:
    from flowsim.runtime.optimiser import Optimum


class Evaluator:
    """Serves one point, and sums the time that its tasks take."""

    def __init__(
        self, point: Point, sizing: Sizing, runners: Sequence[Runner | None], context: Context, rows: int = 1
    ) -> None:
        """`context.tick` hears the share of all `rows` that is done."""
        self._point, self._optimizer, self._tick = point, sizing.optimizer, context.tick
        self._runners = dict(zip(sizing.workloads, cast(Sequence[Runner], runners), strict=True))
        self._workload_of = {name: one for one in sizing.workloads for name in one.decomposition.combiners}
        self._context = replace(context, tick=self._advance)
        runs = [_weight(one) * (evaluations(point) if one.optimizer else 1) for one in sizing.workloads]
        self._expected = rows * sum(runs)
        self._done = self._current = 0.0
        self.evolve_seconds = self.measure_seconds = 0.0
        self.truncation: Truncation | None = None
        """That of the last row: the worst among its tasks."""

    @property
    def compile_seconds(self) -> float:
        return sum(self._runners[one].compile_seconds for one in self._runners if one.tasks)

    def answers(self, bindings: Bindings, only: str | None = None) -> Iterator[dict[str, Answer]]:
        """For each row, all the point's outputs, or just one as a step of a search."""
        names = list(self._point.outputs) if only is None else [only]
        context = self._context if only is None else replace(self._context, is_final=False)
        streams = [
            (own, number, runner.run(task, bindings, context))
            for own, runner in self._runners.items()
            for number, task in _tasks(own, only).items()
        ]
        for row in range(bindings.rows):
            parts: dict[str, dict[int, Answer]] = {name: {} for name in names}
            losses = []
            for own, number, stream in streams:
                self._current = _weight(own) / len(own.tasks)
                found = next(stream)
                self._done += self._current
                self.evolve_seconds += found.evolve_seconds
                self.measure_seconds += found.measure_seconds
                losses += [found.truncation] if found.truncation else []
                for name, answer in found.outputs.items():
                    parts[name][number] = answer
            self.truncation = min(losses, key=lambda loss: loss.fidelity_bound, default=None)
            started, self._current = time.perf_counter(), 0.0
            with np.errstate(over="ignore", invalid="ignore"):
                combined = {name: self._combine(name, own, row) for name, own in parts.items()}
            self.measure_seconds += time.perf_counter() - started
            yield combined

    def _combine(self, name: str, parts: Mapping[int, Answer], row: int) -> Answer:
        point, context, at = self._point, self._context, self._point.outputs[name].at
        passes = 1 if at is None else flow_of(point.circuit).snapshots[at]
        rng = partial(context.rng, row, "pairing", name)
        assembly = Assembly(passes, point.precision, context.budget, rng, self._advance)
        return self._workload_of[name].decomposition.combiners[name].combine(parts, assembly)

    def outputs(self, answers: Mapping[str, Answer], values: Values) -> dict[str, Output]:
        """As users see them. Raises RunError if a number is not finite."""
        return {
            name: finished(name, answer, self._point, values, self._workload_of[name].method.name)
            for name, answer in answers.items()
        }

    def optimise(self, objective: Objective, trace: Trace) -> "Optimum":
        from flowsim.runtime.optimiser import optimise

        name, precision = objective.output, self._point.precision

        def evaluate(values: Values) -> float:
            return float(np.asarray(next(self.answers(Bindings(values), name))[name].values[-1]).item())

        assert self._optimizer is not None
        is_default = objective.optimizer is None and precision == "double"
        gradient = None if is_default and self._differences_pay(objective) else partial(self.gradient, name)
        return optimise(objective, self._optimizer, self._point.values, evaluate, gradient, trace, precision)

    def _differences_pay(self, objective: Objective) -> bool:
        """Shifts take two runs for each angle, and differences two for each parameter."""
        symbols, own = dict.fromkeys(objective.symbols, 0), self._workload_of[objective.output]
        if all(map(own.method.has_adjoint, _tasks(own, objective.output).values())):
            return False
        gates = (one for one in walk(self._point.circuit.operations) if isinstance(one, Gate))
        return sum(depends_on(angle, symbols) for gate in gates for angle in gate.params) > 2 * len(symbols)

    def gradient(
        self, name: str, values: Values, symbols: Sequence[str]
    ) -> tuple[float, NDArray[np.float64], str]:
        """An expectation, its derivatives by the chain rule over the tasks, and how they were taken."""
        own, context = self._workload_of[name], replace(self._context, is_final=False)
        sums, runner, tasks = own.decomposition.combiners[name], self._runners[own], _tasks(own, name)
        if isinstance(sums, Direct):
            sums = Sums(1, (Product(0, 1.0, (Slot(sums.part, 0),)),))
        assert isinstance(sums, Sums)
        started = time.perf_counter() - self.compile_seconds
        # A factor of a product counts by the values of the others.
        numbers: dict[int, Sequence[float]] = {}
        for part in {slot.part for product in sums.products if product.slots[1:] for slot in product.slots}:
            numbers[part] = np.asarray(
                runner.answer(tasks[part], values, 0, context).outputs[name].values[-1]
            ).tolist()
        weights = {part: np.zeros(task.requests[name].length or 1) for part, task in tasks.items()}
        for (_, slot), weight in sums.sensitivities(numbers).items():
            weights[slot.part][slot.position] += weight
        derivatives, methods = np.zeros(len(symbols)), {"adjoint"}
        for part, task in tasks.items():
            self._current = _weight(own) / len(own.tasks)
            found = runner.gradient(task, values, context, weights[part], symbols)
            self._done += self._current
            derivatives += found.derivatives
            numbers[part] = found.values.tolist()
            methods.add(found.method)
        self.evolve_seconds += time.perf_counter() - self.compile_seconds - started
        return float(sums.totals(numbers).item()), derivatives, max(methods)

    def _advance(self, fraction: float = 0.0) -> None:
        self._tick(min((self._done + fraction * self._current) / self._expected, 1.0))


def _weight(workload: Workload) -> float:
    return max(workload.estimate.seconds, 1e-6)


def _tasks(workload: Workload, only: str | None) -> Mapping[int, Task]:
    if only is None:
        return workload.tasks
    return {number: task.only(only) for number, task in workload.tasks.items() if only in task.requests}
