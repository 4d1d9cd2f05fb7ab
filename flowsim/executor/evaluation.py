"""Evaluates a planned point at given values: its jobs, their assembly, and gradients over all of them."""

import functools
import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Gate, walk
from flowsim.circuit.requests import Counts, Expectation
from flowsim.config.point import Objective
from flowsim.devices.ledger import Ledger
from flowsim.engines.protocol import Engine
from flowsim.executor import jobs
from flowsim.executor.assemble import assemble_counts, assemble_distribution, assemble_sums, sensitivities
from flowsim.executor.jobs import JobContext, RawOutput
from flowsim.executor.jobs.gradients.calculus import depends_on
from flowsim.executor.jobs.readers import PROBABILITY_FLOOR
from flowsim.executor.jobs.room import Room
from flowsim.planner import PlannedPoint
from flowsim.planner.job import Job
from flowsim.planner.route import Direct, Product, Slot, Sums
from flowsim.planner.sizing import evaluations
from flowsim.records.results import Truncation
from flowsim.records.trace import Trace

if TYPE_CHECKING:
    from flowsim.executor.optimise import Optimum

_NARROWED: WeakKeyDictionary[Job, dict[str, Job]] = WeakKeyDictionary()


class Evaluator:
    """Serves one point, and sums the time that its jobs take."""

    def __init__(
        self,
        planned: PlannedPoint,
        engine: Engine | None,
        host_ledger: Ledger,
        folder: Path,
        tick: Callable[[float], None],
    ) -> None:
        self._planned, self._point, self._ledger = planned, planned.point, host_ledger
        self._engine = cast(Engine, engine)
        """None only where there is no job."""
        self._folder, self._tick = folder, tick
        self.room = Room(planned.results_room)
        self._jobs_done = 0
        self._jobs_expected = max(evaluations(planned.point) * len(planned.jobs), 1)
        self.evolve_seconds = self.measure_seconds = 0.0
        self.truncation: Truncation | None = None

    def outputs(self, values: Values, only: str | None = None) -> dict[str, RawOutput]:
        """All the point's outputs, or just one."""
        names = list(self._point.outputs) if only is None else [only]
        answers: dict[str, dict[int, RawOutput]] = {name: {} for name in names}
        for part, job in self._jobs(only).items():
            floor = self._planned.plan.min_fidelity if only is None else None
            result = jobs.run_job(job, self._engine, replace(self._context(part, values), min_fidelity=floor))
            self._jobs_done += 1
            self.evolve_seconds += result.evolve_seconds
            self.measure_seconds += result.measure_seconds
            # An MPS is never divided, so there is at most one account.
            self.truncation = result.truncation
            for name, raw in result.outputs.items():
                answers[name][part] = raw
        started = time.perf_counter()
        with np.errstate(over="ignore", invalid="ignore"):
            assembled = {
                name: self._with_distances(self._assemble(name, own), own) for name, own in answers.items()
            }
        self.measure_seconds += time.perf_counter() - started
        return assembled

    def optimise(self, objective: Objective, trace: Trace) -> "Optimum":
        from flowsim.executor.optimise import optimise

        name = objective.output

        def evaluate(values: Values) -> float:
            return float(cast(NDArray[Any], self.outputs(values, name)[name].values[-1]).item())

        optimizer, precision = self._planned.plan.optimizer, self._point.precision
        assert optimizer is not None
        is_default = objective.optimizer is None and precision == "double"
        gradient = (
            None
            if is_default and self._differences_pay(objective)
            else functools.partial(self.gradient, name)
        )
        return optimise(objective, optimizer, self._point.values, evaluate, gradient, trace, precision)

    def _differences_pay(self, objective: Objective) -> bool:
        """Shifts take two runs for each angle, and differences two for each parameter."""
        symbols, narrowed = dict.fromkeys(objective.symbols, 0), self._jobs(objective.output).values()
        # Two states, so that the choice does not depend on the memory at hand.
        if all(jobs.has_adjoint(replace(job, held_states=2), objective.output) for job in narrowed):
            return False
        gates = (one for one in walk(self._point.circuit.operations) if isinstance(one, Gate))
        return sum(depends_on(angle, symbols) for gate in gates for angle in gate.params) > 2 * len(symbols)

    def gradient(
        self, name: str, values: Values, symbols: Sequence[str]
    ) -> tuple[float, NDArray[np.float64], str]:
        """An expectation, its derivatives by the chain rule over the parts, and how they were taken."""
        recipe, narrowed = self._planned.route.recipes[name], self._jobs(name)
        if isinstance(recipe, Direct):
            recipe = Sums(1, (Product(0, 1.0, (Slot(recipe.part, 0),)),), (recipe.part,))
        assert isinstance(recipe, Sums)
        started, compiled = time.perf_counter(), self._engine.compile_seconds if narrowed else 0.0
        weights = self._weights(name, recipe, values)
        derivatives = np.zeros(len(symbols))
        answers: dict[int, RawOutput] = {}
        methods = {"adjoint"}
        for part, job in narrowed.items():
            found = jobs.job_gradient(
                job, self._engine, self._context(part, values), name, weights[part], symbols
            )
            self._jobs_done += 1
            derivatives += found.derivatives
            answers[part] = RawOutput((np.asarray(found.values),))
            methods.add(found.method)
        compiling = self._engine.compile_seconds - compiled if narrowed else 0.0
        self.evolve_seconds += time.perf_counter() - started - compiling
        total = assemble_sums(recipe, self._point.outputs[name], answers, 1).values[0]
        return float(cast(NDArray[Any], total).item()), derivatives, max(methods)

    def _weights(self, name: str, recipe: Sums, values: Values) -> dict[int, list[float]]:
        """How much each observable of each part counts. A product's factor counts by the others' values."""
        narrowed = self._jobs(name)
        sizes = {
            part: len(cast(Expectation, job.requests[name]).observables) for part, job in narrowed.items()
        }
        numbers: dict[int, Sequence[float]] = {}
        for part in {slot.part for product in recipe.products if product.slots[1:] for slot in product.slots}:
            result = jobs.run_job(narrowed[part], self._engine, self._context(part, values))
            numbers[part] = cast(NDArray[Any], result.outputs[name].values[-1]).tolist()
        weights = {part: [0.0] * size for part, size in sizes.items()}
        for (_, slot), weight in sensitivities(recipe, numbers).items():
            weights[slot.part][slot.position] += weight
        return weights

    def _jobs(self, only: str | None) -> dict[int, Job]:
        numbered = enumerate(self._planned.jobs)
        if only is None:
            return {part: job for part, job in numbered if job.requests}
        return {part: _narrowed(job, only) for part, job in numbered if only in job.requests}

    def _context(self, part: int, values: Values) -> JobContext:
        seeds = functools.partial(self._seeds, self._planned.route.parts[part].label)
        return JobContext(
            values, seeds, self._folder, f"arrays/{self._point.index}", self._advance, self._ledger, self.room
        )

    def _advance(self, fraction: float = 0.0) -> None:
        self._tick(min((self._jobs_done + fraction) / self._jobs_expected, 1.0))

    def _seeds(self, label: object, name: str) -> np.random.SeedSequence:
        """A hash of all that the stream may depend on: near seeds give unrelated streams."""
        text = json.dumps([self._point.seed, self._point.stream, name, label])
        return np.random.SeedSequence(int.from_bytes(hashlib.sha256(text.encode()).digest(), "little"))

    @staticmethod
    def _with_distances(raw: RawOutput, answers: Mapping[int, RawOutput]) -> RawOutput:
        """Those of independent parts add up."""
        moments = range(len(raw.values))
        return replace(
            raw, distances=tuple(sum(one.distances[k] for one in answers.values()) for k in moments)
        )

    def _assemble(self, name: str, answers: Mapping[int, RawOutput]) -> RawOutput:
        recipe, request = self._planned.route.recipes[name], self._point.outputs[name]
        if isinstance(recipe, Direct):
            return answers[recipe.part]
        passes = 1 if request.at is None else flow_of(self._point.circuit).snapshots[request.at]
        if isinstance(recipe, Sums):
            return assemble_sums(recipe, request, answers, passes)
        # The order in which parts are numbered depends on the other outputs, and the shots must not.
        ordered = {part: answers[part] for part in sorted(answers, key=recipe.of_part.__getitem__)}
        if isinstance(request, Counts):
            rng = np.random.default_rng(self._seeds("pairing", name))
            return assemble_counts(recipe, request.shots, ordered, passes, rng, self.room, self._advance)
        return assemble_distribution(
            recipe, ordered, passes, PROBABILITY_FLOOR[self._point.precision], self.room
        )


def _narrowed(job: Job, name: str) -> Job:
    """The job with one request left, made once so that what is derived from it is kept."""
    if len(job.requests) == 1:
        return job
    known = _NARROWED.setdefault(job, {})
    if name not in known:
        known[name] = replace(job, requests={name: job.requests[name]})
    return known[name]
