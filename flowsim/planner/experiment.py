"""Plans every point of an experiment, once for each kind of point."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from flowsim.circuit.expression import Values
from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.config.points import Points
from flowsim.devices.machine import this_machine
from flowsim.devices.presets import ANY_MACHINE
from flowsim.errors import BudgetError, ConfigError, Diagnostic, FlowsimError
from flowsim.methods.registry import METHODS
from flowsim.planner.choosing import Choice, choose
from flowsim.planner.explain import DoesNotFit, plan_notes, plan_warnings
from flowsim.planner.overheads import ExperimentSize, Footprint
from flowsim.planner.placing import LookForGpus, needs_gpu
from flowsim.planner.simplify.decomposition import Decomposition
from flowsim.planner.sizing import Sizer, Sizing, fixed_values
from flowsim.records.machine import Machine
from flowsim.records.plan import Assignment, Choices, Plans, PointPlan

_MAX_FINDINGS = 10


@dataclass(frozen=True, eq=False)
class PlannedPoint:
    """A point, its plan, and the work that carries the plan out."""

    point: Point
    plan: PointPlan
    sizing: Sizing
    """Shared with the points that differ from this one only in their values."""
    depends_on_values: bool
    """Whether values of another `signature` might have been planned otherwise."""


class PlannedPoints(Sequence[PlannedPoint]):
    """A PlannedPoint is made when it is asked for."""

    def __init__(self, points: Points, models: Sequence[PlannedPoint], owners: Sequence[int]) -> None:
        self.points, self.models, self.owners = points, models, owners
        self._is_chained = any(point.previous is not None for point in points.distinct)
        self.plans = Plans([model.plan for model in models], owners, points.settings)

    def by_plan(self, indices: Iterable[int]) -> list[tuple[PlannedPoint, list[int]]]:
        """Each model, with those of the points that have its plan. Warm starts keep their order."""
        if self._is_chained:
            return [(self.models[self.owners[index]], [index]) for index in indices]
        owned: dict[int, list[int]] = defaultdict(list)
        for index in indices:
            owned[self.owners[index]].append(index)
        return [(self.models[owner], own) for owner, own in owned.items()]

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[own] for own in range(len(self))[index]]
        model, point = self.models[self.owners[index]], self.points[index]
        if point is model.point:
            return model
        return replace(
            model, point=point, plan=replace(model.plan, index=point.index, settings=dict(point.settings))
        )


def plan_experiment(
    points: Sequence[Point],
    machine: Machine | None = None,
    ranks: int = 1,
    keep: Mapping[int, Choices] | None = None,
    simplify: bool = True,
    survey: Callable[[bool], Machine] | None = None,
    explain: bool = False,
    repeats: int = 1,
    loaded: frozenset[Footprint] = frozenset(),
) -> PlannedPoints:
    """Plan for `machine`, or for this one. `keep` holds an earlier run's choices, by point index.

    `survey` stands in for `this_machine`, for a process that has only a share of its host. With `explain`,
    plans list their candidates. Each point is to run at `repeats` bindings. `loaded` is what earlier steps
    will have left in the process.
    Raises ConfigError for outputs that cannot be given, and BudgetError for what does not fit.
    """
    check_rank_count(ranks)
    points = Points.of(points)
    survey = survey or partial(this_machine, wanted=gpu_indices(points, keep or {}))
    planner = _Planner(points, ranks, keep or {}, {} if simplify else None, explain, repeats)
    try:
        planned, errors = planner.plan(machine or survey(False), ExperimentSize.of(points, loaded))
    except LookForGpus:
        planned, errors = planner.plan(survey(True), ExperimentSize.of(points, loaded))
    if errors:
        kind = ConfigError if any(isinstance(error, ConfigError) for _, error in errors) else BudgetError
        raise kind(*dict.fromkeys(finding for pair in errors for finding in _findings(*pair)))
    return planned


def gpu_indices(points: Sequence[Point], keep: Mapping[int, Choices]) -> set[int]:
    devices = {point.device for point in Points.of(points).distinct}
    devices |= {one.device or "cpu" for kept in set(keep.values()) for one in kept.methods}
    return {int(device.partition(":")[2] or 0) for device in devices - {"cpu"}}


def check_rank_count(ranks: int) -> None:
    if ranks < 1 or ranks & (ranks - 1):
        advice = f"use {1 << max(ranks, 1).bit_length() - 1} or {1 << max(ranks, 1).bit_length()} ranks"
        raise ConfigError.of(
            Code.RANKS, f"the number of ranks must be a power of two, not {ranks}", help=advice
        )


def plan_findings(points: Sequence[Point], machine: Machine | None = None) -> list[Diagnostic]:
    """The errors and warnings of planning for a described machine or, with none, by the budget alone."""
    return plan_and_findings(points, machine)[1]


def plan_and_findings(
    points: Sequence[Point], machine: Machine | None, loaded: frozenset[Footprint] = frozenset()
) -> tuple[PlannedPoints | None, list[Diagnostic]]:
    points = copy(Points.of(points))
    if machine is None:
        points.models = [model._replace(point=_on_budgeted_device(model.point)) for model in points.models]
    planned, errors = _Planner(points, 1, {}, {}).plan(
        machine or ANY_MACHINE, ExperimentSize.of(points, loaded)
    )
    findings: list[Diagnostic] = []
    for point, error in errors:
        # A run that no budget limits cannot fail its budget, but one past all address space deserves a word.
        is_soft = machine is None and isinstance(error, DoesNotFit) and not error.is_budgeted
        findings += [replace(one, severity="warning") if is_soft else one for one in _findings(point, error)]
    warned = dict.fromkeys(warning for one in planned.models for warning in one.plan.warnings)
    return None if errors else planned, [*dict.fromkeys(findings), *list(warned)[:_MAX_FINDINGS]]


def _on_budgeted_device(point: Point) -> Point:
    """With no machine to go by, `device: auto` means the GPU only where the budget speaks of one."""
    if point.device != "auto" or needs_gpu(point):
        return point
    return replace(point, device="cpu" if point.budget.device_memory is None else "gpu")


@dataclass(frozen=True)
class _Planner:
    points: Points
    ranks: int
    keep: Mapping[int, Choices]
    decompositions: dict[Hashable, Decomposition] | None
    explain: bool = False
    repeats: int = 1

    def plan(
        self, machine: Machine, size: ExperimentSize
    ) -> tuple[PlannedPoints, list[tuple[Point, FlowsimError]]]:
        points, alike = self.points, Counter[Hashable]()
        for owner, count in Counter(points.owners).items():
            point = points.models[owner].point
            alike[point.circuit, point.precision] += count * self.repeats
        numbers: dict[Hashable, int] = {}
        settled: dict[tuple[int, int], int] = {}
        models: list[PlannedPoint] = []
        owners: list[int] = []
        errors: list[tuple[Point, FlowsimError]] = []
        for index, owner in enumerate(points.owners):
            kept = self.keep.get(index)
            if (known := settled.get((owner, id(kept)))) is not None:
                owners.append(known)
                continue
            point = points[index]
            kept = self.keep.get(point.index)
            kind = key = _kind(point, kept)
            if kind not in numbers:
                key = kind, (own := signature(point, point.values))
            if key not in numbers:
                count, optimizer = alike[point.circuit, point.precision], kept.optimizer if kept else None
                sizer = Sizer(point, machine, size, self.ranks, count, optimizer, self.decompositions)
                try:
                    choice = choose(sizer, kept, self.explain)
                    key = key if choice.depends_on_values and any(one is not None for one in own) else kind
                    numbers[key] = len(models)
                    models.append(PlannedPoint(point, _point_plan(choice), choice.sizing, key is not kind))
                except (BudgetError, ConfigError) as error:
                    numbers[key] = -1
                    errors.append((point, error))
                    if len(errors) == _MAX_FINDINGS:
                        break
            owners.append(numbers[key])
            if key is kind:
                settled[owner, id(kept)] = numbers[key]
        loads = [
            one.sizing.size.footprints.union(each.footprint for each in one.sizing.workloads)
            for one in models
        ]
        footprints = size.footprints.union(*loads)
        if len(set(loads)) > 1 and footprints != size.footprints and not errors:
            return self.plan(machine, replace(size, footprints=footprints))
        return PlannedPoints(points, models, owners), errors


def signature(point: Point, values: Values) -> tuple[Hashable, ...]:
    """What the values decide of the point's plan."""
    methods = METHODS.values() if point.method == "auto" else [METHODS[point.method]]
    return tuple(method.signature(point.circuit, fixed_values(point, values)) for method in methods)


def _kind(point: Point, kept: Choices | None) -> Hashable:
    """All that a plan depends on. Values are not part of it."""
    objective = point.objective
    search = objective and (
        objective.output,
        objective.optimizer,
        objective.max_iterations,
        objective.restarts,
        len(objective.symbols),
    )
    settings = (
        point.method,
        point.engine,
        point.precision,
        point.device,
        *point.options.values(),
        point.trajectories,
    )
    return point.circuit, id(point.outputs), settings, point.budget, search, kept


def _point_plan(choice: Choice) -> PointPlan:
    sizing, costliest = choice.sizing, choice.sizing.costliest
    point, limits = sizing.point, sizing.limits.items()
    return PointPlan(
        index=point.index,
        settings=dict(point.settings),
        method=costliest.method.name,
        engine=point.engine,
        device=costliest.device,
        precision=point.precision,
        reason=choice.reason,
        allocations=sizing.allocations,
        peak=sizing.peaks,
        limit={space: limit.bytes for space, limit in limits},
        limit_source={space: limit.source for space, limit in limits},
        workspace_limit=costliest.estimate.workspace or sizing.workspace,
        threads=sizing.threads,
        seconds=sizing.seconds,
        methods=tuple(
            Assignment(
                one.method.name,
                own.outputs if sizing.workloads[1:] else None,
                one.device,
                tuple(pair for pair in one.estimate.chosen.items() if pair[1] is not None),
            )
            for own in sizing.workloads
            for one in (own, *own.rivals)
        ),
        candidates=choice.candidates,
        optimizer=sizing.optimizer,
        notes=tuple(plan_notes(sizing)),
        warnings=tuple(plan_warnings(sizing)),
        ranks=costliest.estimate.settings.ranks,
        exchanges=costliest.estimate.exchanges,
    )


def _findings(point: Point, error: FlowsimError) -> Iterator[Diagnostic]:
    """Name the sweep point, where the finding is about its size."""
    where = ", ".join(f"{key} = {value}" for key, value in point.settings.items())
    for finding in error.diagnostics:
        is_own = where and finding.code == Code.MEMORY
        yield replace(finding, message=f"at {where}: {finding.message}") if is_own else finding
