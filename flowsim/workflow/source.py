"""What the run loop sees of others: the source that plans and computes points, and whoever watches."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flowsim.archive.provenance import Environment, describe_environment
from flowsim.archive.sources import without_folders
from flowsim.config.experiment import Experiment
from flowsim.config.points import Points
from flowsim.errors import Diagnostic, FlowsimError
from flowsim.planner.experiment import PlannedPoint, PlannedPoints, plan_experiment
from flowsim.planner.overheads import Footprint
from flowsim.records.plan import Choices, Plans, PointPlan
from flowsim.records.results import PointResult, ResultColumns, Trace
from flowsim.runtime.point_runner import MOST_TOGETHER, PointRunner, most_together, result_of
from flowsim.workflow.faults import DEBUG_VARIABLE, as_flowsim_error

_TOGETHER_SECONDS, _GROWTH = 0.4, 8
"""A run that is killed loses the points that were running together."""


@dataclass(frozen=True)
class PointOutcome:
    """A point that finished or failed, or many that finished."""

    result: PointResult | ResultColumns
    error: FlowsimError | None = None

    @property
    def points(self) -> Sequence[PointResult]:
        return list(self.result) if isinstance(self.result, ResultColumns) else [self.result]


@dataclass(frozen=True)
class RunContext:
    """What the run lends a source."""

    folder: Path
    """A point's arrays must lie here, under the names in its result, when it is handed over."""
    trace: Callable[[int], AbstractContextManager[Trace]]
    """The durable trace of an optimised point, by its index."""
    tick: Callable[[float], None]
    """Call it often, with the share of a point that is done. It raises to stop the run."""
    also_in: Callable[[Environment], None]
    """Records that some points were computed in another environment than the source's own."""
    notes: Path | None = None
    """For partial results that outlast a kill."""
    ends_at: float = math.inf
    """When `budget.time` runs out, by the monotonic clock."""


class PointSource(Protocol):
    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> Plans:
        """Plan every point for the hardware that will run it. The other methods serve the last plan."""

    def foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        """Refuse a step that is sure not to run, before its study begins, and after what is `loaded`."""

    def environment(self) -> Environment:
        """That hardware and its software."""

    def run(self, pending: Sequence[int], context: RunContext) -> Generator[PointOutcome, None, None]:
        """Each of these points once, in any order. The generator is closed when the run ends or stops."""


class ThisProcess:
    """Runs the points here."""

    planned: PlannedPoints
    most_together = MOST_TOGETHER

    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> Plans:
        self.planned = plan_experiment(experiment.points, keep=keep)
        return self.planned.plans

    def foresee(self, points: Points, loaded: frozenset[Footprint]) -> PlannedPoints | None:
        return plan_experiment(points, loaded=loaded)

    def environment(self) -> Environment:
        return describe_environment(self.planned.models)

    def run(self, pending: Sequence[int], context: RunContext) -> Generator[PointOutcome, None, None]:
        with PointRunner(notes=context.notes, keeps_checkpoints=True) as runner:
            runner.share_time(context.ends_at, len(pending))
            yield from attempts(runner, self.planned, pending, context, self.most_together)


def attempts(
    runner: PointRunner,
    planned: PlannedPoints,
    indices: Sequence[int],
    context: RunContext,
    most: int = MOST_TOGETHER,
) -> Iterator[PointOutcome]:
    """Points of one plan run together, ever more while that is quick. After a fault, one runs alone."""
    for model, own in planned.by_plan(indices):
        done, count = 0, 1
        most_here = min(most, most_together(model.point))
        while done < len(own):
            context.tick(0.0)
            began, some = time.perf_counter(), own[done : done + count]
            if len(some) == 1:
                with context.trace(some[0]) if model.point.objective else nullcontext(Trace()) as trace:
                    ended = [attempt(runner, planned[some[0]], context.folder, context.tick, trace)]
                done += 1
                yield ended.pop()
            else:
                try:
                    for result in runner.run_together(planned, some, context.folder, context.tick):
                        done += len(result) if isinstance(result, ResultColumns) else 1
                        yield PointOutcome(result)
                except Exception:
                    count = 1
                    continue
            quickly = len(some) * _TOGETHER_SECONDS / (time.perf_counter() - began)
            count = max(min(int(quickly), _GROWTH * len(some), most_here), 1)
            count -= count % model.sizing.threads * (count > model.sizing.threads)


def attempt(
    runner: PointRunner, planned: PlannedPoint, folder: Path, tick: Callable[[float], None], trace: Trace
) -> PointOutcome:
    """Run one point. Its failure is a result, but for the disk's, which would meet every point."""
    try:
        return PointOutcome(runner.run(planned, folder, tick, trace))
    except OSError:
        raise
    except Exception as fault:
        if os.environ.get(DEBUG_VARIABLE) and not isinstance(fault, FlowsimError):
            raise
        error = as_flowsim_error(fault)
        # A copy has no traceback, whose frames would keep the failed point's states alive.
        return failure(planned.plan, type(error)(*error.diagnostics))


def failure(plan: PointPlan, error: FlowsimError) -> PointOutcome:
    causes = "; ".join(finding.message for finding in error.diagnostics)
    return PointOutcome(result_of(plan, status="failed", error=without_folders(causes)), error)


class Observer:
    """Hears everything and shows nothing. The command line and the Python API each override a part."""

    def say(self, message: str) -> None:
        """A step that a user should know of, such as resuming."""

    def warn(self, finding: Diagnostic) -> None:
        """Called once for each kind of warning."""

    def start(self, finished: int, total: int) -> None:
        """Computing begins, with `finished` points kept from earlier."""

    def advance(self, done: float) -> None:
        """How many points have ended, with a fraction for the one under way."""

    def stop(self) -> None:
        """Computing has ended, in whatever way."""
