"""What a run will do and allocate."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from flowsim.errors import Diagnostic
from flowsim.records.documents import FORMAT
from flowsim.records.settings import EngineName, Method, Optimizer, Precision

Space = Literal["host", "device"]


@dataclass(frozen=True)
class Allocation:
    """One buffer, or one kind of buffer."""

    name: str
    space: Space
    bytes: int
    lifetime: str = "run"
    """`run`, or a phase such as `evolve` or `measure`. Buffers of different phases never coexist."""
    scratch: bool = False
    """Counts against `budget.workspace`."""
    estimate: bool = False
    """The size could not be queried."""


def peak_bytes(allocations: Iterable[Allocation], space: Space) -> int:
    """What lasts for the whole run, plus the largest phase.

    >>> rows = [Allocation("a", "host", 8), Allocation("b", "host", 2, "evolve")]
    >>> peak_bytes([*rows, Allocation("c", "host", 3, "measure")], "host")
    11
    """
    phases: dict[str, int] = {}
    for allocation in allocations:
        if allocation.space == space:
            phases[allocation.lifetime] = phases.get(allocation.lifetime, 0) + allocation.bytes
    return phases.pop("run", 0) + max(phases.values(), default=0)


@dataclass(frozen=True)
class Exchanges:
    """What one rank sends to the others in one pass through the circuit. It receives as much."""

    count: int
    bytes: int


@dataclass(frozen=True)
class Choices:
    """Automatic choices that an earlier run recorded. None leaves one to be made again."""

    method: Method
    device: str | None = None
    max_bond: int | None = None
    optimizer: Optimizer | None = None


@dataclass(frozen=True)
class PointPlan:
    """The plan of one sweep point."""

    index: int
    method: Method
    engine: EngineName
    device: str
    precision: Precision
    reason: str
    allocations: tuple[Allocation, ...]
    peak: dict[Space, int]
    limit: dict[Space, int]
    workspace_limit: int | None
    threads: int
    seconds: float
    max_bond: int | None = None
    min_fidelity: float | None = None
    optimizer: Optimizer | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    limit_source: dict[Space, str] = field(default_factory=dict)
    """What sets each limit: a budget key, free memory, a cgroup or an rlimit."""
    ranks: int = 1
    """Allocations, peaks and limits are those of one rank."""
    exchanges: Exchanges | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The point's sweep values."""

    @property
    def choices(self) -> Choices:
        return Choices(self.method, self.device, self.max_bond, self.optimizer)


def plan_document(name: str, plans: Iterable[PointPlan]) -> dict[str, Any]:
    """The plans as plain data, in the layout of `flowsim plan --json`."""
    return {"format": FORMAT, "name": name, "points": [point_document(plan) for plan in plans]}


def point_document(plan: PointPlan) -> dict[str, Any]:
    """One entry of that document's `points`."""
    document = {
        "index": plan.index,
        "settings": plan.settings,
        "method": plan.method,
        "engine": plan.engine,
        "device": plan.device,
        "precision": plan.precision,
        "reason": plan.reason,
        "max_bond": plan.max_bond,
        "min_fidelity": plan.min_fidelity,
        "optimizer": plan.optimizer,
        "ranks": plan.ranks,
        "exchanges": plan.exchanges and vars(plan.exchanges).copy(),
        "threads": plan.threads,
        "estimated_seconds": float(f"{plan.seconds:.3g}"),
        "memory": {space: {"planned": size} for space, size in plan.peak.items()},
        "limits": plan.limit | ({} if plan.workspace_limit is None else {"workspace": plan.workspace_limit}),
        "allocations": [vars(allocation).copy() for allocation in plan.allocations],
        "notes": list(plan.notes),
        "warnings": [f"{warning.code.identifier} {warning.message}" for warning in plan.warnings],
    }
    return {key: value for key, value in document.items() if value is not None}
