"""Plans every point of an experiment, once for each kind of point."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from flowsim.codes import Code
from flowsim.config.point import Point
from flowsim.devices.machine import this_machine
from flowsim.devices.presets import ANY_MACHINE
from flowsim.errors import BudgetError, ConfigError, Diagnostic, FlowsimError
from flowsim.planner.choosing import Chooser, LookForGpus, needs_gpu
from flowsim.planner.describing import point_plan
from flowsim.planner.job import Job
from flowsim.planner.overheads import Bulk, EngineKind
from flowsim.planner.route import Route
from flowsim.planner.sizing import fit_bond_cap
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Choices, PointPlan

_MAX_FINDINGS = 10


@dataclass(frozen=True, eq=False)
class PlannedPoint:
    """A point, its plan, and the work that carries the plan out."""

    point: Point
    plan: PointPlan
    route: Route
    jobs: tuple[Job, ...]
    """One for each part of the route."""
    machine: Machine
    gpu: Gpu | None
    results_room: int
    safe_bond_cap: int | None = None
    """For an MPS whose worst case passes the limit: the largest cap that does not."""


def plan_experiment(
    points: Sequence[Point],
    machine: Machine | None = None,
    ranks: int = 1,
    keep: Mapping[int, Choices] | None = None,
    simplify: bool = True,
    survey: Callable[[bool], Machine] | None = None,
) -> list[PlannedPoint]:
    """Plan for `machine`, or for this one. `keep` holds an earlier run's choices, by point index.

    `survey` stands in for `this_machine`, for a process that has only a share of its host.
    Raises ConfigError for outputs that cannot be given, and BudgetError for what does not fit.
    """
    check_rank_count(ranks)
    survey = survey or partial(this_machine, wanted=gpu_indices(points, keep or {}))
    chooser = Chooser(machine or survey(False), Bulk.of(points), ranks, simplify, {})
    try:
        planned, errors = _plan_all(points, chooser, keep or {})
    except LookForGpus:
        planned, errors = _plan_all(points, replace(chooser, machine=survey(True)), keep or {})
    if errors:
        kind = ConfigError if any(isinstance(error, ConfigError) for error in errors) else BudgetError
        raise kind(*_findings(errors))
    return planned


def gpu_indices(points: Sequence[Point], keep: Mapping[int, Choices]) -> set[int]:
    devices = {point.device for point in points} | {kept.device or "cpu" for kept in keep.values()}
    return {int(device.partition(":")[2] or 0) for device in devices - {"cpu"}}


def check_rank_count(ranks: int) -> None:
    if ranks < 1 or ranks & (ranks - 1):
        advice = f"use {1 << max(ranks, 1).bit_length() - 1} or {1 << max(ranks, 1).bit_length()} ranks"
        raise ConfigError.of(
            Code.RANKS, f"the number of ranks must be a power of two, not {ranks}", help=advice
        )


def plan_findings(points: Sequence[Point], machine: Machine | None = None) -> list[Diagnostic]:
    """The errors and warnings of planning for a described machine or, with none, by the budget alone."""
    if machine is None:
        points = [_on_budgeted_device(point) for point in points]
    planned, errors = _plan_all(points, Chooser(machine or ANY_MACHINE, Bulk.of(points), 1, True, {}), {})
    warnings = dict.fromkeys(warning for one in planned for warning in one.plan.warnings)
    findings = _findings(errors) + list(warnings)[:_MAX_FINDINGS]
    return [_softened(finding) for finding in findings] if machine is None else findings


def _on_budgeted_device(point: Point) -> Point:
    """With no machine to go by, `device: auto` means the GPU only where the budget speaks of one."""
    if point.device != "auto" or needs_gpu(point):
        return point
    return replace(point, device="cpu" if point.budget.device_memory is None else "gpu")


def _softened(finding: Diagnostic) -> Diagnostic:
    """A run that no budget limits cannot fail its budget, but one past all address space deserves a word."""
    is_unbudgeted = finding.code == Code.MEMORY and "`budget." not in finding.message
    return replace(finding, severity="warning") if is_unbudgeted else finding


def _plan_all(
    points: Sequence[Point], chooser: Chooser, keep: Mapping[int, Choices]
) -> tuple[list[PlannedPoint], list[FlowsimError]]:
    kinds = [_kind(point, keep.get(point.index)) for point in points]
    alike = Counter((point.circuit, point.precision) for point in points)
    models: dict[Hashable, PlannedPoint | None] = {}
    planned: list[PlannedPoint] = []
    errors: list[FlowsimError] = []
    for point, kind in zip(points, kinds, strict=True):
        if kind not in models:
            try:
                models[kind] = _plan(
                    point, chooser, keep.get(point.index), alike[point.circuit, point.precision]
                )
            except (BudgetError, ConfigError) as error:
                models[kind] = None
                errors.append(_at_point(error, point))
                if len(errors) == _MAX_FINDINGS:
                    break
        if model := models[kind]:
            plan = replace(model.plan, index=point.index, settings=dict(point.settings))
            planned.append(replace(model, point=point, plan=plan))
    engines = chooser.bulk.kinds.union(EngineKind.of(one.plan, one.gpu) for one in models.values() if one)
    if len(engines) > 1 and engines != chooser.bulk.kinds and not errors:
        return _plan_all(points, replace(chooser, bulk=replace(chooser.bulk, kinds=engines)), keep)
    return planned, errors


def _kind(point: Point, kept: Choices | None) -> Hashable:
    """All that a plan depends on. Angles and seeds are not part of it."""
    objective = point.objective
    search = objective and (
        objective.output,
        objective.optimizer,
        objective.max_iterations,
        len(objective.symbols),
    )
    settings = (point.method, point.engine, point.precision, point.device, point.mps, point.trajectories)
    return point.circuit, id(point.outputs), settings, point.budget, search, kept


def _plan(point: Point, chooser: Chooser, kept: Choices | None, alike: int) -> PlannedPoint:
    choice = chooser.choose(point, kept, alike)
    sizing = choice.sizing
    safe_cap = fit_bond_cap(sizing.with_cap(1)).settings.max_bond if sizing.shortfall else None
    plan = point_plan(choice, safe_cap)
    hardware = chooser.machine, sizing.target.gpu
    return PlannedPoint(point, plan, sizing.route, sizing.jobs, *hardware, sizing.results_room, safe_cap)


def _at_point(error: FlowsimError, point: Point) -> FlowsimError:
    """Name the sweep point, where the finding is about its size."""
    where = ", ".join(f"{key} = {value}" for key, value in point.settings.items())
    findings = [
        replace(finding, message=f"at {where}: {finding.message}")
        if where and finding.code == Code.MEMORY
        else finding
        for finding in error.diagnostics
    ]
    return type(error)(*findings)


def _findings(errors: Sequence[FlowsimError]) -> list[Diagnostic]:
    return list(dict.fromkeys(finding for error in errors for finding in error.diagnostics))
