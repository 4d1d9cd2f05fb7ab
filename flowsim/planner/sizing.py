"""Sizes one way of running a point: its methods' estimates, with all else that the process holds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.config.point import Point, Share
from flowsim.devices.limits import Limit
from flowsim.methods.method import Aim, Estimate, Method, Target
from flowsim.methods.runner import Settings, Task, Tolerances
from flowsim.outputs.expectation import Expectation
from flowsim.planner.overheads import (
    RESULTS,
    ExperimentSize,
    Footprint,
    results_bytes,
    runtime_rows,
    search_row,
)
from flowsim.planner.simplify.decomposition import Decomposition, simplify
from flowsim.records.machine import Gpu, Machine
from flowsim.records.plan import Allocation, Space, peak_bytes, scratch_bytes
from flowsim.records.settings import Optimizer
from flowsim.records.text import GIB, MIB

_USUAL_ITERATIONS = 200
_ADJOINT_RUNS = 3
_POINT_SECONDS, _OUTPUT_SECONDS, _ENTRY_SECONDS = 2e-4, 5e-5, 8e-7
_SURE_RESULTS_BYTES = 16 * MIB
"""Results past this size are rarely as large as their bound, so no run is refused on that part of it."""


class Shortfall(NamedTuple):
    """A limit that some allocations pass. With no `space`, it is the workspace's."""

    space: Space | None
    need: int
    limit: Limit


@dataclass(frozen=True, eq=False)
class Workload:
    """Some of a point's outputs, on one method and one device."""

    method: Method
    decomposition: Decomposition
    gpu: Gpu | None
    estimate: Estimate
    runs: int = 1
    """How often its tasks are expected to run for one point."""
    optimizer: Optimizer | None = None
    """If a search is for one of its outputs."""
    rivals: tuple["Workload", ...] = ()
    """Other approximations of the same outputs. Only one runs at a time, so they share its room."""
    checkers: tuple["Workload", ...] = ()
    """The same, for the outputs with `cross_check`."""

    def joined_by(self, rivals: Sequence["Workload"] = (), checkers: Sequence["Workload"] = ()) -> "Workload":
        """In each space it takes the allocations of the one that needs most."""
        every = [one.estimate.allocations for one in (self, *rivals, *checkers)]
        rows = (
            row
            for space in get_args(Space)
            for row in max(every, key=partial(peak_bytes, space=space))
            if row.space == space
        )
        seconds = self.estimate.seconds + sum(one.estimate.seconds for one in checkers) / self.runs
        estimate = replace(self.estimate, allocations=tuple(rows), seconds=seconds)
        return replace(self, estimate=estimate, rivals=(*self.rivals, *rivals), checkers=tuple(checkers))

    @cached_property
    def tasks(self) -> dict[int, Task]:
        """Those that are asked for something, by their numbers in the decomposition."""
        return {number: task for number, task in enumerate(self.decomposition.tasks) if task.requests}

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.decomposition.combiners)

    @property
    def device(self) -> str:
        return f"gpu:{self.gpu.index}" if self.gpu else "cpu"

    @property
    def space(self) -> Space:
        """Where its state lives."""
        return "device" if self.gpu else "host"

    @property
    def seconds(self) -> float:
        return self.runs * self.estimate.seconds

    @property
    def footprint(self) -> Footprint:
        return Footprint(
            tuple(self.method.libraries(self.estimate.settings, bool(self.gpu)).items()), bool(self.gpu)
        )


@dataclass(frozen=True, eq=False)
class Sizing:
    """Workloads that are open side by side, under a point's limits."""

    point: Point
    machine: Machine
    size: ExperimentSize
    workloads: tuple[Workload, ...]

    @cached_property
    def gpu(self) -> Gpu | None:
        return next((one.gpu for one in self.workloads if one.gpu), None)

    @property
    def threads(self) -> int:
        return self.point.budget.threads or self.machine.cores

    @cached_property
    def limits(self) -> dict[Space, Limit]:
        machine, budget = self.machine, self.point.budget
        host = Limit(machine.host_limit_bytes, machine.host_limit_source)
        limits: dict[Space, Limit] = {
            "host": _least(host, budget.host_memory, machine.host_total_bytes, "host")
        }
        if gpu := self.gpu:
            free = Limit(gpu.free_bytes, f"free memory on gpu:{gpu.index}" if machine.is_here else gpu.name)
            limits["device"] = _least(free, budget.device_memory, gpu.total_bytes, "device")
            if gpu.is_integrated:
                whole = limits["host"]
                kept = min(whole.bytes, machine.process_bytes + max(2 * GIB, host.bytes // 10))
                limits["host"] = whole._replace(bytes=kept)
                limits["device"] = min(
                    limits["device"], Limit(host.bytes - kept, "the memory that it shares with the host")
                )
        return limits

    @property
    def workspace(self) -> int | None:
        total = self.gpu.total_bytes if self.gpu else self.machine.host_total_bytes
        return _in_bytes(self.point.budget.workspace, total)

    @cached_property
    def overheads(self) -> list[Allocation]:
        """The rows that no method claims, but for the results."""
        tasks = [task for one in self.workloads for task in one.decomposition.tasks]
        footprints = frozenset(one.footprint for one in self.workloads)
        rows = runtime_rows(self.point, tasks, footprints, self.machine, self.size)
        if self.point.objective and self.point.objective.is_search and self.optimizer:
            rows.append(search_row(self.point.objective, self.optimizer))
        return rows

    @property
    def optimizer(self) -> Optimizer | None:
        return next((one.optimizer for one in self.workloads if one.optimizer), None)

    @cached_property
    def results_need(self) -> int:
        return results_bytes(self.point, sum(one.estimate.freed for one in self.workloads))

    @cached_property
    def _without_results(self) -> list[Allocation]:
        return [*self.overheads, *(row for one in self.workloads for row in one.estimate.allocations)]

    def _left(self, space: Space) -> int:
        return self.limits[space].bytes - peak_bytes(self._without_results, space)

    @cached_property
    def results_row(self) -> Allocation:
        """The room that the methods leave, or half of it where their worst case would take all."""
        left = self._left("host")
        if left < min(self.results_need, _SURE_RESULTS_BYTES) and self.least is not self:
            left = self.least._left("host") // 2
        return Allocation(RESULTS, "host", min(self.results_need, max(left, _SURE_RESULTS_BYTES)))

    @cached_property
    def results_room(self) -> int:
        """What the results may really take: their row, and whatever the plan leaves over."""
        return max(self.results_row.bytes, self._left("host"), _SURE_RESULTS_BYTES)

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:
        rows = [*self._without_results, self.results_row]
        return tuple(sorted(rows, key=lambda row: row.space != ("device" if self.gpu else "host")))

    @cached_property
    def peaks(self) -> dict[Space, int]:
        """A worst case past the limit is never reached: the ledger stops the run first."""
        return {
            space: min(peak_bytes(self.allocations, space), limit.bytes)
            for space, limit in self.limits.items()
        }

    def target(self) -> Target:
        """For the last workload, while it has no allocations. Large results keep half of the host's room."""
        room = {space: self._left(space) for space in self.limits}
        room["host"] -= min(
            self.results_need, max((room["host"] + _SURE_RESULTS_BYTES) // 2, _SURE_RESULTS_BYTES)
        )
        workspace = self.workspace and self.workspace - scratch_bytes(self._without_results)
        return Target(self.workloads[-1].gpu, self.threads, room, workspace)

    @cached_property
    def shortfall(self) -> Shortfall | None:
        """The first limit that is passed, a GPU's first."""
        for space in sorted(self.limits):
            if (need := peak_bytes(self.allocations, space)) > self.limits[space].bytes:
                return Shortfall(space, need, self.limits[space])
        if self.workspace is not None and (need := scratch_bytes(self.allocations)) > self.workspace:
            return Shortfall(None, need, Limit(self.workspace, "`budget.workspace`", "budget"))
        return None

    @cached_property
    def least(self) -> "Sizing":
        """With what its methods are sure to need, in place of their worst cases."""
        if not any(one.estimate.least for one in self.workloads):
            return self
        return replace(
            self,
            workloads=tuple(
                replace(one, estimate=one.estimate.least or one.estimate) for one in self.workloads
            ),
        )

    @property
    def certain_shortfall(self) -> Shortfall | None:
        return self.shortfall and self.least.shortfall

    @cached_property
    def seconds(self) -> float:
        """With the time that the results take to become text."""
        snapshots, circuit = flow_of(self.point.circuit).snapshots, self.point.circuit
        each = (
            snapshots.get(request.at or "", 1)
            * (_OUTPUT_SECONDS + _ENTRY_SECONDS * request.size(circuit).entries)
            for request in self.point.outputs.values()
        )
        rows = min((one.estimate.settings.rows for one in self.workloads), default=1)
        share = 1 / min(rows, 20) if all(one.reads.strings for one in self.point.outputs.values()) else 1
        return (_POINT_SECONDS + sum(each)) * share + sum(one.seconds for one in self.workloads)

    @cached_property
    def costliest(self) -> Workload:
        return max(self.workloads, key=lambda one: one.seconds)


def _in_bytes(size: int | Share | None, total: int) -> int | None:
    return int(size.fraction * total) if isinstance(size, Share) else size


def _least(machine: Limit, stated: int | Share | None, total: int, space: Space) -> Limit:
    budget = _in_bytes(stated, total)
    return (
        machine
        if budget is None or budget > machine.bytes
        else Limit(budget, f"`budget.{space}_memory`", "budget")
    )


def fixed_values(point: Point, values: Values) -> Values:
    """Without those that the point's search will move."""
    free = set(point.objective.symbols) if point.objective else ()
    return {name: value for name, value in values.items() if name not in free} if free else values


def evaluations(point: Point) -> int:
    """How often a point's objective is expected to be evaluated."""
    objective = point.objective
    if not (objective and objective.is_search):
        return 1
    return objective.restarts * (objective.max_iterations or _USUAL_ITERATIONS) + 1


@dataclass(frozen=True)
class Sizer:
    """Sizes workloads for `alike` points of one structure."""

    point: Point
    machine: Machine
    size: ExperimentSize
    ranks: int
    alike: int
    kept_optimizer: Optimizer | None
    decompositions: dict[Hashable, Decomposition] | None
    """Shared by all points, whatever their budget or precision. None if circuits are to run whole."""

    def settings(
        self, method: Method, names: Sequence[str], kept: tuple[tuple[str, Any], ...] = ()
    ) -> Settings:
        point = self.point
        is_searched = point.objective is not None and point.objective.output in names
        requests = [point.outputs[name] for name in names]
        stated = [request.tolerance for request in requests]
        possible = (one.tolerance or one.usual_tolerance(point.values) is not None for one in requests)
        return Settings(
            point.engine,
            point.precision,
            point.options.get(method.name),
            kept,
            is_stated=point.method != "auto",
            ranks=self.ranks,
            repeats=self.alike * (evaluations(point) if is_searched else 1),
            rows=point.objective.together if point.objective and point.objective.is_search else self.alike,
            trajectories=point.trajectories,
            tolerances=Tolerances(any(stated), all(stated), all(possible)),
            is_searched=is_searched,
        )

    def task(self, names: Sequence[str]) -> Task:
        """What methods are asked for these outputs."""
        circuit, outputs = self.point.circuit, self.point.outputs
        for name in names:
            circuit = outputs[name].prepared(circuit)
        return Task(circuit, {name: outputs[name].asked for name in names})

    def sized(
        self,
        method: Method,
        names: tuple[str, ...],
        settings: Settings,
        gpu: Gpu | None,
        beside: tuple[Workload, ...] = (),
    ) -> Sizing:
        """Fitted to the limits if it can be; else the least that it would take."""
        aims = method.aims(settings) if self.decompositions is not None else ()
        first, *others = aims or (None,)
        sizing = self._fitted(method, self._decomposed(method, names, first), settings, gpu, beside)
        for aim in others:
            if sizing.shortfall:
                narrower = self._decomposed(method, names, aim)
                if narrower.width < sizing.workloads[-1].decomposition.width:
                    sizing = self._fitted(method, narrower, settings, gpu, beside)
        return sizing

    def _decomposed(self, method: Method, names: tuple[str, ...], aim: Aim | None) -> Decomposition:
        known = {} if self.decompositions is None else self.decompositions
        key = self.point.circuit, id(self.point.outputs), names, aim, aim and method.copies
        if key not in known:
            task = self.task(names)
            known[key] = (
                simplify(task.circuit, task.requests, aim, method.copies)
                if aim
                else Decomposition.whole(task.circuit, task.requests)
            )
        return known[key]

    def _fitted(
        self,
        method: Method,
        decomposition: Decomposition,
        settings: Settings,
        gpu: Gpu | None,
        beside: tuple[Workload, ...],
    ) -> Sizing:
        objective, runs, optimizer = self.point.objective, 1, None
        if objective and objective.output in decomposition.combiners:
            name = objective.output
            tasks = [task.only(name) for task in decomposition.tasks if name in task.requests]
            # An objective that is sampled has no slope.
            is_noisy = not method.exact_noise and any(flow_of(task.circuit).channels for task in tasks)
            request = self.point.outputs[name]
            usual: Optimizer = "spsa" if request.reads.shots else "cobyla" if is_noisy else "l-bfgs-b"
            optimizer = objective.optimizer or self.kept_optimizer or usual
            runs = evaluations(self.point)
            if optimizer == "l-bfgs-b":
                settings = replace(
                    settings, differentiated=name if isinstance(request, Expectation) else None
                )
                runs *= (
                    _ADJOINT_RUNS if all(map(method.has_adjoint, tasks)) else 1 + 2 * len(objective.symbols)
                )
        blank = Workload(method, decomposition, gpu, Estimate(settings, (), 0.0), runs, optimizer)
        bare = Sizing(self.point, self.machine, self.size, (*beside, blank))
        estimate = method.estimate(list(blank.tasks.values()), settings, bare.target())
        return replace(bare, workloads=(*beside, replace(blank, estimate=estimate)))
