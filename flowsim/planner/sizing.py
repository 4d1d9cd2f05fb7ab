"""Sizes one way of running a point, and fits its free choices (held states, the bond cap) to the limits."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from flowsim.circuit.flow import flow_of
from flowsim.circuit.requests import Counts, Expectation
from flowsim.config.point import Point
from flowsim.engines import registry
from flowsim.engines.protocol import Needs, Workload
from flowsim.planner.job import Job
from flowsim.planner.overheads import Bulk, runtime_rows, search_row
from flowsim.planner.results import RESULTS, results_bytes
from flowsim.planner.route import Part, Route
from flowsim.planner.target import Shortfall, Target
from flowsim.records.plan import Allocation, Space, peak_bytes
from flowsim.records.settings import EngineSettings, Optimizer
from flowsim.records.units import MIB

BOND_CAPS = sorted({mantissa << shift for mantissa in range(1, 33) for shift in range(12)})
"""The caps that a plan chooses from. Steps of a few percent keep the choice steady as free memory wavers."""

ADJOINT_STATES = 2
_USUAL_ITERATIONS = 200
_MAX_HELD_SMALL, _MAX_HELD_LARGE, _MAX_HELD_MPS = 64, 24, 4
_SMALL_STATE_QUBITS = 16
_SURE_RESULTS_BYTES = 16 * MIB
"""Results past this size are rarely as large as their bound, so no run is refused on that part of it."""


@dataclass(frozen=True, eq=False)
class Sizing:
    """A route on a target, with all that it allocates."""

    point: Point
    route: Route
    settings: EngineSettings
    target: Target
    bulk: Bulk
    held_limit: int = 1
    results_limit: int = _SURE_RESULTS_BYTES
    workspace: int = 0
    """The scratch memory that an engine may plan on. It always gets the least that it can run with."""
    kept_optimizer: Optimizer | None = None
    """What an earlier run of the point chose."""

    @cached_property
    def jobs(self) -> tuple[Job, ...]:
        """One for each part of the route."""
        return tuple(
            Job(part.circuit, part.requests, self.settings, self._held(part), self.point.trajectories)
            for part in self.route.parts
        )

    @cached_property
    def needs(self) -> list[Needs]:
        hardware = self.target.machine, self.target.gpu, self.target.threads
        return [
            registry.needs(
                Workload(job.circuit, job.requests, job.settings, *hardware, job.held_states, self.workspace)
            )
            for job in self.jobs
        ]

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:
        """Jobs run one after another, so each space holds the buffers of the one that needs most there."""
        rows = runtime_rows(self.point, self.route, self.settings, self.target, self.bulk)
        for space in self.target.limits:
            listed = (needs.allocations for needs in self.needs)
            largest = max(listed, key=lambda own: peak_bytes(own, space), default=())
            rows += [row for row in largest if row.space == space]
        if self.point.objective and self.optimizer:
            rows.append(search_row(self.point.objective, self.optimizer))
        rows.append(Allocation(RESULTS, "host", min(self.results_need, self.results_limit)))
        return tuple(sorted(rows, key=lambda row: row.space != self.target.space))

    @cached_property
    def results_need(self) -> int:
        rows = (row for needs in self.needs for row in needs.allocations if row.space == "host")
        freed = max((row.bytes for row in rows if row.name == "state"), default=0)
        return results_bytes(self.point, freed)

    @cached_property
    def shortfall(self) -> Shortfall | None:
        return self.target.shortfall(self.allocations)

    @cached_property
    def seconds(self) -> float:
        """A rough time for the point."""
        pairs = zip(self.jobs, self.needs, strict=True)
        return evaluations(self.point) * sum(needs.seconds * _evolutions(job) for job, needs in pairs)

    @property
    def workspace_limit(self) -> int | None:
        return self.workspace or self.target.workspace

    def room(self, space: Space) -> int:
        return self.target.limits[space].bytes - peak_bytes(self.allocations, space)

    @property
    def results_room(self) -> int:
        """What the results may really take: their row, and whatever the plan leaves over."""
        return min(self.results_need, self.results_limit) + max(self.room("host"), 0)

    def with_half_for_results(self) -> "Sizing":
        """For an MPS, whose tensors and results may both ask for more than there is."""
        return replace(self, results_limit=self.results_limit + self.room("host") // 2)

    def with_cap(self, cap: int) -> "Sizing":
        """With room to check the fidelity at half the cap, where there is a floor to hold it to."""
        check = max(cap // 2, 1) if self.point.mps.fidelity_floor else None
        return replace(self, settings=replace(self.settings, max_bond=cap, check_bond=check), workspace=0)

    def with_finer_check(self) -> "Sizing":
        """Twice the cap checks the fidelity more sharply than half of it does."""
        cap, check = self.settings.max_bond, self.settings.check_bond
        return replace(self, settings=replace(self.settings, check_bond=2 * cap)) if cap and check else self

    @cached_property
    def optimizer(self) -> Optimizer | None:
        """Unless one is stated: L-BFGS-B, or COBYLA for an objective that is sampled and so has no slope."""
        if (objective := self.point.objective) is None:
            return None
        if stated := objective.optimizer or self.kept_optimizer:
            return stated
        flows = [flow_of(part.circuit) for part in self.route.parts if objective.output in part.requests]
        is_noisy = self.settings.method != "density_matrix" and any(flow.channels for flow in flows)
        return "cobyla" if is_noisy else "l-bfgs-b"

    def _held(self, part: Part) -> int:
        return min(self.held_limit, self.wanted_states(part))

    def wanted_states(self, part: Part) -> int:
        """More states save replaying branches, and allow adjoint gradients."""
        flow, method = flow_of(part.circuit), self.settings.method
        events = flow.collapses + flow.channels * (method != "density_matrix")
        if events:
            is_small = part.circuit.qubits * (1 + (method == "density_matrix")) <= _SMALL_STATE_QUBITS
            most = _MAX_HELD_MPS if method == "mps" else _MAX_HELD_SMALL if is_small else _MAX_HELD_LARGE
            return most if flow.has_loops else min(events + 1, most)
        objective = self.point.objective
        if objective and self.optimizer == "l-bfgs-b" and method == "statevector":
            return ADJOINT_STATES if isinstance(part.requests.get(objective.output), Expectation) else 1
        return 1


def evaluations(point: Point) -> int:
    """How often a point's circuit is expected to run."""
    return (point.objective.max_iterations or _USUAL_ITERATIONS) + 1 if point.objective else 1


def _evolutions(job: Job) -> int:
    """A rough count: branches share their first half, on average."""
    flow = flow_of(job.circuit)
    events = flow.collapses + flow.channels * (job.settings.method != "density_matrix")
    draws = [
        request.shots if isinstance(request, Counts) else job.trajectories
        for request in job.requests.values()
    ]
    return max(min(1 << min(events, 40), sum(draws)) // 2, 1)


def fit(least: Sizing) -> Sizing:
    """Give the room that `least` leaves to the results, then to held states, then to the workspace."""
    sizing = least
    if least.results_need > least.results_limit:
        sizing = replace(least, results_limit=least.results_limit + least.room("host"))
    return _with_workspace(_with_held_states(sizing))


def _with_workspace(sizing: Sizing) -> Sizing:
    """An MPS works in batches as large as its workspace allows, so it is held to what the plan gives it."""
    target = sizing.target
    if sizing.settings.method != "mps":
        return sizing
    least = peak_bytes((row for row in sizing.allocations if row.scratch), target.space)
    most = least + sizing.room(target.space)
    wider = replace(sizing, workspace=min(most, target.workspace or most))
    return replace(sizing, workspace=least) if wider.shortfall else wider


def _with_held_states(sizing: Sizing) -> Sizing:
    counts = range(2, max(map(sizing.wanted_states, sizing.route.parts), default=1) + 1)
    return _largest(counts, lambda count: replace(sizing, held_limit=count)) or sizing


def fit_bond_cap(least: Sizing) -> Sizing:
    """The largest cap whose worst case fits. `least` has a cap of 1, and must fit."""
    base = _with_held_states(least.with_half_for_results())
    exact = 1 << min(least.route.width // 2, BOND_CAPS[-1].bit_length())
    return _with_workspace(_largest([cap for cap in BOND_CAPS if cap <= exact], base.with_cap) or base)


def _largest(choices: Sequence[int], size: Callable[[int], Sizing]) -> Sizing | None:
    """Workspace is not monotonic, so a larger choice may fit too; the one returned was seen to fit."""
    fitting: list[Sizing] = []

    def fails(choice: int) -> bool:
        sizing = size(choice)
        if sizing.shortfall is None:
            fitting.append(sizing)
        return sizing.shortfall is not None

    if choices and fails(choices[-1]):
        bisect_left(choices[:-1], True, key=fails)
    return fitting[-1] if fitting else None
