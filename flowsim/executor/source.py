"""Where a run's points are planned and computed. The run loop sees only this."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from flowsim.archive.provenance import Environment, describe_environment
from flowsim.archive.sources import without_folders
from flowsim.config.experiment import Experiment
from flowsim.errors import FlowsimError
from flowsim.executor.faults import DEBUG_VARIABLE, as_flowsim_error
from flowsim.executor.point import PointRunner
from flowsim.planner import PlannedPoint, plan_experiment
from flowsim.records.plan import Choices, PointPlan
from flowsim.records.results import PointResult
from flowsim.records.trace import Trace


@dataclass(frozen=True)
class Ended:
    """A point that finished or failed."""

    result: PointResult
    error: FlowsimError | None = None


@dataclass(frozen=True)
class Workplace:
    """What the run lends a source."""

    folder: Path
    """A point's arrays must lie here, under the names in its result, when it is handed over."""
    trace: Callable[[int], AbstractContextManager[Trace]]
    """The durable trace of an optimised point, by its index."""
    tick: Callable[[float], None]
    """Call it often, with the share of a point that is done. It raises to stop the run."""
    also_in: Callable[[Environment], None]
    """Records that some points were computed in another environment than the source's own."""


class PointSource(Protocol):
    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> list[PointPlan]:
        """Plan every point for the hardware that will run it. The other methods serve the last plan."""

    def environment(self) -> Environment:
        """That hardware and its software."""

    def run(self, pending: Sequence[int], workplace: Workplace) -> Generator[Ended, None, None]:
        """Each of these points once, in any order. The generator is closed when the run ends or stops."""


class ThisProcess:
    """Runs the points here, one after another."""

    planned: list[PlannedPoint]

    def plan(self, experiment: Experiment, keep: Mapping[int, Choices] | None) -> list[PointPlan]:
        self.planned = plan_experiment(experiment.points, keep=keep)
        return [planned.plan for planned in self.planned]

    def environment(self) -> Environment:
        return describe_environment(self.planned)

    def run(self, pending: Sequence[int], workplace: Workplace) -> Generator[Ended, None, None]:
        with PointRunner() as runner:
            for index in pending:
                workplace.tick(0.0)
                planned = self.planned[index]
                point = planned.point
                with workplace.trace(point.index) if point.objective else nullcontext(Trace()) as trace:
                    ended = attempt(runner, planned, workplace.folder, workplace.tick, trace)
                yield ended
                del ended


def attempt(
    runner: PointRunner, planned: PlannedPoint, folder: Path, tick: Callable[[float], None], trace: Trace
) -> Ended:
    """Run one point. Its failure is a result, but for the disk's, which would meet every point."""
    try:
        return Ended(runner.run(planned, folder, tick, trace))
    except OSError:
        raise
    except Exception as fault:
        if os.environ.get(DEBUG_VARIABLE) and not isinstance(fault, FlowsimError):
            raise
        error = as_flowsim_error(fault)
        # A copy has no traceback, whose frames would keep the failed point's states alive.
        return failure(planned.plan, type(error)(*error.diagnostics))


def failure(plan: PointPlan, error: FlowsimError) -> Ended:
    causes = "; ".join(finding.message for finding in error.diagnostics)
    result = PointResult(
        index=plan.index,
        status="failed",
        settings=plan.settings,
        method=plan.method,
        engine=plan.engine,
        device=plan.device,
        precision=plan.precision,
        error=without_folders(causes),
    )
    return Ended(result, error)
