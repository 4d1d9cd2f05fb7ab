"""What stateful methods share in planning: refusals, held states, and the cost of branches."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, get_args

from flowsim.circuit.expression import Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.io.state_files import is_density_matrix
from flowsim.codes import Code
from flowsim.devices.device import Device
from flowsim.errors import Diagnostic
from flowsim.methods.method import Estimate, Method, Target, largest_fitting, unavailable
from flowsim.methods.runner import Settings, Task
from flowsim.methods.stateful.adjoint import adjoint_block
from flowsim.methods.stateful.noise import error_rates, struck_histories
from flowsim.methods.stateful.protocol import Engine, Traits
from flowsim.methods.stateful.runner import StatefulRunner, branch_points, wanted_states
from flowsim.methods.stateful.walk import MAX_BRANCHES
from flowsim.outputs.request import Average, Request, WholeState
from flowsim.records.plan import Allocation, Exchanges, Space, peak_bytes

NO_AMPLITUDES = "ask for `probabilities`, or set `method: statevector`"


@dataclass(frozen=True)
class PassCost:
    """The memory of one task, and the time of one pass over its circuit."""

    allocations: tuple[Allocation, ...]
    evolve: float
    reading: float
    """Of all its outputs, from one branch."""
    branching: float
    """What a branch adds: a look at the state, a copy of it, and gates that can no longer be fused."""
    start: float = 0.0
    """Spent once, however often the task runs."""
    notes: tuple[str, ...] = ()
    freed: int = 0
    exchanges: Exchanges | None = None


class StatefulMethod(Method):
    traits: ClassVar[Traits]

    @abstractmethod
    def pass_cost(self, task: Task, settings: Settings, target: Target) -> PassCost:
        """With `settings.held_states` for this very task."""

    @abstractmethod
    def engine(self, settings: Settings, device: Device) -> Engine: ...

    def open(self, settings: Settings, device: Device) -> StatefulRunner:
        return StatefulRunner(settings, device, self.engine(settings, device), self.traits)

    def refuses(self, task: Task, settings: Settings, values: Values) -> Iterator[Diagnostic]:
        noisy, mixed = flow_of(task.circuit).noisy_moments, self.traits.mixed
        if not mixed and is_density_matrix(task.circuit.initial_state):
            message = "the initial state is a density matrix"
            yield Diagnostic(Code.INITIAL_STATE, message, help="set `method: density_matrix`")
        for name, request in task.requests.items():
            if request.reads.amplitudes and request.at in noisy:
                cause, advice = "noise leaves a mixture, which has no amplitudes", "or remove `noise`"
                yield unavailable(name, request, cause, f"ask for `probabilities`, {advice}")
            elif request.reads.amplitudes and mixed:
                yield unavailable(name, request, f"{self.noun} has no amplitudes", NO_AMPLITUDES)
            elif isinstance(request, WholeState) and request.at in noisy and not mixed:
                cause = f"noise leaves a mixture, which {self.noun} cannot hold"
                yield unavailable(name, request, cause, "set `method: density_matrix`")

    def has_adjoint(self, task: Task) -> bool:
        return adjoint_block(task, self.traits) is not None

    def estimate(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """With as many held states as help and fit."""

        def size(count: int) -> Estimate:
            return self.sized(tasks, replace(settings, held_states=count), target)

        return largest_fitting(range(2, self._wanted(tasks, settings) + 1), size, target) or size(1)

    def sized(self, tasks: Sequence[Task], settings: Settings, target: Target) -> Estimate:
        """Tasks run one after another, so each space holds the buffers of the one that needs most there."""
        held = (min(settings.held_states, wanted_states(task, settings, self.traits)) for task in tasks)
        costs = [
            self.pass_cost(task, replace(settings, held_states=count), target)
            for task, count in zip(tasks, held, strict=True)
        ]
        rows: list[Allocation] = []
        for space in get_args(Space):
            largest = max(
                (cost.allocations for cost in costs), key=partial(peak_bytes, space=space), default=()
            )
            rows += [row for row in largest if row.space == space]
        seconds = sum(self._seconds(task, cost, settings) for task, cost in zip(tasks, costs, strict=True))
        costliest = max(costs, key=lambda cost: cost.evolve, default=PassCost((), 0, 0, 0))
        is_sampled = any(
            self._is_sampled(task, request) for task in tasks for request in task.requests.values()
        )
        return Estimate(
            settings,
            tuple(rows),
            seconds + costliest.start / settings.repeats,
            "sampled" if is_sampled else "exact",
            next(filter(None, map(self._doubt, tasks)), ""),
            caveat=", which samples any noise" * is_sampled,
            notes=(*self._held_note(tasks, settings), *costliest.notes),
            freed=max((cost.freed for cost in costs), default=0),
            exchanges=costliest.exchanges,
        )

    def _wanted(self, tasks: Sequence[Task], settings: Settings) -> int:
        return max((wanted_states(task, settings, self.traits) for task in tasks), default=1)

    def _held_note(self, tasks: Sequence[Task], settings: Settings) -> Iterator[str]:
        if settings.held_states < (wanted := self._wanted(tasks, settings)):
            loss = "the optimiser goes without adjoint gradients"
            if any(branch_points(task, self.traits) for task in tasks):
                loss = "branches are replayed from the start"
            held = settings.held_states
            yield f"there is room for {held} of the {wanted} states that would help, so {loss}"

    def _has_too_many_branches(self, task: Task) -> bool:
        return not self.traits.mixed and flow_of(task.circuit).collapses >= MAX_BRANCHES.bit_length()

    def _is_sampled(self, task: Task, request: Request) -> bool:
        flow = flow_of(task.circuit)
        if self.traits.mixed or request.reads.shots or not flow.is_mixture(request.at):
            return False
        return request.at in flow.noisy_moments or self._has_too_many_branches(task)

    def _doubt(self, task: Task) -> str:
        flow = flow_of(task.circuit)
        for name, request in task.requests.items():
            if self.traits.mixed or not flow.is_mixture(request.at):
                continue
            if isinstance(request, WholeState):
                return f"it gives `{name}` only if the state turns out pure"
            if (
                request.reads.rows
                and not isinstance(request, Average)
                and request.at not in flow.noisy_moments
                and self._has_too_many_branches(task)
            ):
                return f"it gives `{name}` only if the measurements leave {MAX_BRANCHES:,} branches at most"
        return ""

    def _seconds(self, task: Task, cost: PassCost, settings: Settings) -> float:
        """Histories share the part of the circuit that comes before they first differ."""
        flow, draws = flow_of(task.circuit), sum(reads.shots * reads.experiments for reads in task.reads)
        if not branch_points(task, self.traits):
            return cost.evolve + cost.reading
        if not all(reads.shots for reads in task.reads):
            is_sampled = any(self._is_sampled(task, request) for request in task.requests.values())
            draws += settings.trajectories if is_sampled else MAX_BRANCHES
        errors, sites = (0.0, 0) if self.traits.mixed else error_rates(task.circuit, self.traits.may_shrink)
        outcomes = min(2.0 ** min(flow.collapses, 40), draws)
        struck = struck_histories(errors, sites * outcomes, draws)
        histories = min(outcomes + struck, draws) if draws else 1
        share = 1 / -math.expm1(-errors) - 1 / errors if errors > 1e-6 else 0.5
        parted = max(flow.collapses - math.log2(outcomes), 0)
        branches = outcomes * (2 + parted) * bool(flow.collapses) + struck * max(errors, 1)
        own = (outcomes - 1) * (parted + 2) / (flow.collapses + 2) + struck * share
        return cost.evolve * (1 + own) + cost.reading * histories + cost.branching * branches
