"""Runs planned points, one after another, in this process."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from flowsim.circuit.flow import flow_of
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.devices.limits import resident_bytes
from flowsim.errors import BudgetError
from flowsim.methods.runner import Bindings, Context
from flowsim.outputs.request import Answer
from flowsim.outputs.tables import FEWER_RESULTS, Outcomes, ResultBudget, text_bytes
from flowsim.planner.experiment import PlannedPoint, PlannedPoints
from flowsim.planner.overheads import LARGE_TEXT_BYTES
from flowsim.planner.sizing import Sizing
from flowsim.records.plan import PointPlan
from flowsim.records.results import Output, PointResult, ResultColumns, Seconds, Trace
from flowsim.records.settings import BitOrder
from flowsim.records.text import MIB, format_bytes
from flowsim.runtime.accuracy import varying_fields
from flowsim.runtime.evaluator import Evaluator
from flowsim.runtime.refining import TimeShare
from flowsim.runtime.resources import PeakMeter, Resources

MOST_TOGETHER, _MOST_NUMBERS, _MOST_VALUES = 2048, 1 << 13, 1 << 18
_LONG_SECONDS = 1.0
_AFTERWARDS_BYTES = 16 * MIB
"""What archiving and printing have yet to load."""


class PointRunner:
    """Keeps the device and the engine between points. Use it as a context manager."""

    def __init__(
        self, resources: Resources | None = None, notes: Path | None = None, keeps_checkpoints: bool = False
    ) -> None:
        self._keeps_checkpoints = keeps_checkpoints
        self._resources, self._notes = resources or Resources(), notes
        self._time = TimeShare()

    def share_time(self, ends_at: float, points: int) -> None:
        """Refining must leave time for this many points."""
        self._time = TimeShare(ends_at, points)

    def do_share(self, planned: PlannedPoint, share: tuple[int, int], tick: Callable[[float], None]) -> None:
        """Put the k-th of n shares of a point's work in the notes."""
        with self._resources.opened(planned.sizing) as runners:
            for own, runner in zip(planned.sizing.workloads, runners, strict=True):
                for task in own.tasks.values() if own.estimate.divisible else ():
                    assert runner
                    runner.do_share(task, planned.point.values, Context(tick=tick, notes=self._notes), share)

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
            lambda _: (point.seed, point.stream),
            folder,
            lambda _: f"arrays/{point.index}",
            tick,
            budget,
            notes=self._notes,
            is_long=self._keeps_checkpoints and plan.seconds > _LONG_SECONDS and not point.objective,
        )
        with self._resources.opened(sizing) as runners:
            meter, evaluator = (
                PeakMeter(runners),
                Evaluator(point, sizing, runners, context, share=self._time),
            )
            clock = _Stopwatch(evaluator, started)
            optimum = evaluator.optimise(point, trace or Trace()) if point.objective else None
            values = optimum.values if optimum else point.values
            answers = next(evaluator.answers(Bindings(values)))
            make_room_for_text(answers, sizing, budget, self._resources.close)
            outputs = evaluator.outputs(answers, values)
        return result_of(
            plan,
            qubits=point.circuit.qubits,
            bit_order=_bit_order(point, outputs),
            outputs=outputs,
            memory=meter.read(sizing),
            seconds=clock.lap(),
            truncation=evaluator.truncation,
            ground_state=evaluator.ground_state,
            optimum=optimum.parameters if optimum else None,
            optimisation=optimum.optimisation if optimum else None,
        )

    def run_together(
        self, planned: PlannedPoints, indices: Sequence[int], folder: Path, tick: Callable[[float], None]
    ) -> Iterator[PointResult | ResultColumns]:
        """Points of one plan with no search, in order. A fault may be that of any point still due.

        They all report the peak of their batch.
        """
        started, points, first = time.perf_counter(), planned.points, planned[indices[0]]
        sizing, bindings, budget = (
            first.sizing,
            points.bindings(indices),
            ResultBudget(first.sizing.results_room),
        )

        def stream(row: int) -> tuple[int, str]:
            like = points.like(indices[row])
            return like.seed, like.stream_at(bindings.row(row))

        context = Context(
            stream,
            folder,
            lambda row: f"arrays/{indices[row]}",
            lambda _: tick(0.0),
            budget,
            notes=self._notes,
        )
        with self._resources.opened(sizing) as runners:
            meter, evaluator = (
                PeakMeter(runners),
                Evaluator(first.point, sizing, runners, context, len(indices), self._time),
            )
            clock = _Stopwatch(evaluator, started)
            if evaluator.has_columns:
                values, point = evaluator.columns(bindings), first.point
                answers = {
                    name: Answer(tuple(own[0].reshape(-1, point.outputs[name].length or 1)))
                    for name, own in values.items()
                }
                outputs = evaluator.outputs(answers, point.values)
                model = result_of(
                    first.plan,
                    qubits=point.circuit.qubits,
                    outputs=outputs,
                    memory=meter.read(sizing),
                    seconds=clock.lap(len(indices)),
                )
                varying = {name: varying_fields(name, point, bindings) for name in values}
                yield ResultColumns(model, indices, points.settings, values, varying)
                return
            memory = None
            for row, (index, answers) in enumerate(zip(indices, evaluator.answers(bindings), strict=True)):
                point, memory = points.like(index), memory or meter.read(sizing)
                make_room_for_text(answers, sizing, budget, lambda: None)
                outputs = evaluator.outputs(answers, bindings.row(row), point)
                yield result_of(
                    first.plan,
                    index=index,
                    settings=points.settings(index),
                    qubits=point.circuit.qubits,
                    bit_order=_bit_order(point, outputs),
                    outputs=outputs,
                    memory=memory,
                    seconds=clock.lap(),
                    truncation=evaluator.truncation,
                    ground_state=evaluator.ground_state,
                )
                clock.restart()


class _Stopwatch:
    def __init__(self, evaluator: Evaluator, started: float) -> None:
        self._evaluator = evaluator
        self._last = *self._now()[:3], started

    def _now(self) -> tuple[float, float, float, float]:
        own = self._evaluator
        return own.compile_seconds, own.evolve_seconds, own.measure_seconds, time.perf_counter()

    def restart(self) -> None:
        self._last = self._now()

    def lap(self, points: int = 1) -> Seconds:
        """The share of each of so many points. A row of a batch also counts what was done for it before."""
        *parts, total = ((now - last) / points for now, last in zip(self._now(), self._last, strict=True))
        return Seconds(parts[0], parts[1], parts[2], max(total, sum(parts)))


def _bit_order(point: Point, outputs: Mapping[str, Output]) -> BitOrder | None:
    return point.bit_order if any(output.has_bitstrings() for output in outputs.values()) else None


def numbers_of(point: Point) -> int:
    """In all its outputs, counting a table of bitstrings as one."""
    passes = flow_of(point.circuit).snapshots
    return max(sum(passes.get(one.at or "", 1) * (one.length or 1) for one in point.outputs.values()), 1)


def most_together(point: Point) -> int:
    """So few that their values and their results take little memory, even as text."""
    most = min(MOST_TOGETHER, _MOST_NUMBERS // numbers_of(point), _MOST_VALUES // (len(point.values) + 1))
    return 1 if point.objective else max(most, 1)


def result_of(plan: PointPlan, **found: Any) -> PointResult:
    way = {"method": plan.method, "engine": plan.engine, "device": plan.device, "precision": plan.precision}
    if plan.method not in (
        used := [one.method for one in found.get("outputs", {}).values()] or [plan.method]
    ):
        way["method"] = used[0]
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
