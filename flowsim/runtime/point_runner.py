"""Runs planned points, one after another, in this process."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from flowsim.codes import Code
from flowsim.devices.limits import resident_bytes
from flowsim.errors import BudgetError
from flowsim.methods.runner import Bindings, Context
from flowsim.outputs.request import Answer
from flowsim.outputs.tables import FEWER_RESULTS, Outcomes, ResultBudget, text_bytes
from flowsim.planner.experiment import PlannedPoint
from flowsim.planner.overheads import LARGE_TEXT_BYTES
from flowsim.planner.sizing import Sizing
from flowsim.records.plan import PointPlan
from flowsim.records.results import PointResult, Seconds, Trace
from flowsim.records.text import MIB, format_bytes
from flowsim.runtime.evaluator import Evaluator
from flowsim.runtime.resources import PeakMeter, Resources

_AFTERWARDS_BYTES = 16 * MIB
"""What archiving and printing have yet to load."""


class PointRunner:
    """Keeps the device and the engine between points. Use it as a context manager."""

    def __init__(self, resources: Resources | None = None) -> None:
        self._resources = resources or Resources()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give all memory back. The next point opens its engine anew."""
        self._resources.close()

    def run(
        self,
        planned: PlannedPoint,
        folder: Path = Path(),
        tick: Callable[[float], None] = lambda fraction: None,
        trace: Trace | None = None,
    ) -> PointResult:
        """States are saved under `folder`. `tick` is called often, and may raise to stop the point."""
        started, point, plan, sizing = time.perf_counter(), planned.point, planned.plan, planned.sizing
        budget = ResultBudget(sizing.results_room)
        context = Context(
            lambda _: (point.seed, point.stream), folder, lambda _: f"arrays/{point.index}", tick, budget
        )
        with self._resources.opened(sizing) as runners:
            meter, evaluator = PeakMeter(runners), Evaluator(point, sizing, runners, context)
            compiled = evaluator.compile_seconds
            optimum = evaluator.optimise(point.objective, trace or Trace()) if point.objective else None
            values = optimum.values if optimum else point.values
            answers = next(evaluator.answers(Bindings(values)))
            compile_seconds = evaluator.compile_seconds - compiled
            make_room_for_text(answers, sizing, budget, self._resources.close)
            outputs = evaluator.outputs(answers, values)
        return result_of(
            plan,
            bit_order=point.bit_order
            if any(output.has_bitstrings() for output in outputs.values())
            else None,
            outputs=outputs,
            memory=meter.read(sizing),
            seconds=Seconds(
                compile=compile_seconds,
                evolve=evaluator.evolve_seconds,
                measure=evaluator.measure_seconds,
                total=time.perf_counter() - started,
            ),
            truncation=evaluator.truncation,
            optimum=optimum.parameters if optimum else None,
            optimisation=optimum.optimisation if optimum else None,
        )


def result_of(plan: PointPlan, **found: Any) -> PointResult:
    way = {"method": plan.method, "engine": plan.engine, "device": plan.device, "precision": plan.precision}
    return PointResult(**{"index": plan.index, "settings": plan.settings, **way, **found})


def make_room_for_text(
    answers: Mapping[str, Answer], sizing: Sizing, budget: ResultBudget, free: Callable[[], None]
) -> None:
    """Bitstrings take far more memory as text than packed. `free` gives the methods' memory back."""
    tables = [value for answer in answers.values() for value in answer.values if isinstance(value, Outcomes)]
    size = sum(text_bytes(len(table.weights), table.width) for table in tables)
    if size <= min(LARGE_TEXT_BYTES, budget.free):
        return
    free()
    room = max(budget.free, sizing.limits["host"].bytes - resident_bytes()[0] - _AFTERWARDS_BYTES)
    if size > room:
        message = (
            f"the results hold {sum(len(table.weights) for table in tables):,} bitstrings, which need "
            f"{format_bytes(size)} of host memory, but only {format_bytes(room)} is left"
        )
        raise BudgetError.of(Code.MEMORY, message, sizing.point.place, FEWER_RESULTS)
