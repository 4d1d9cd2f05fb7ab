"""What a run will do and allocate."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, get_args

from flowsim.errors import Diagnostic
from flowsim.records.documents import FORMAT
from flowsim.records.settings import EngineName, Optimizer, Precision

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


def scratch_bytes(allocations: Iterable[Allocation]) -> int:
    """The peak of what counts against `budget.workspace`, in the space that has more of it."""
    scratch = [row for row in allocations if row.scratch]
    return max(peak_bytes(scratch, space) for space in get_args(Space))


@dataclass(frozen=True)
class Exchanges:
    """What one rank sends to the others in one pass through the circuit. It receives as much."""

    count: int
    bytes: int


@dataclass(frozen=True)
class Assignment:
    """Some of a point's outputs, and the method that gives them."""

    method: str
    outputs: tuple[str, ...] | None = None
    """None for all of them."""
    device: str | None = None
    options: tuple[tuple[str, Any], ...] = ()
    """What the method chose for itself, such as a bond cap."""


@dataclass(frozen=True)
class Choices:
    """Automatic choices that an earlier run recorded. What is left out is chosen again."""

    methods: tuple[Assignment, ...]
    optimizer: Optimizer | None = None

    def without(self, **blanks: Any) -> "Choices":
        return replace(self, methods=tuple(replace(one, **blanks) for one in self.methods))


@dataclass(frozen=True)
class Candidate:
    """A method that `auto` considered, with its estimate or its reason for refusing."""

    method: str
    outputs: tuple[str, ...] | None = None
    device: str | None = None
    estimated_seconds: float | None = None
    bytes: int | None = None
    """Its own peak, in the memory that holds its state."""
    accuracy: str | None = None
    doubt: str | None = None
    refusal: str | None = None


@dataclass(frozen=True)
class PointPlan:
    """The plan of one sweep point. Its `method` and `device` are those of its costliest outputs."""

    index: int
    method: str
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
    methods: tuple[Assignment, ...]
    candidates: tuple[Candidate, ...] = ()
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
        return Choices(self.methods, self.optimizer)

    @property
    def options(self) -> dict[str, Any]:
        """What its methods chose for themselves."""
        return {key: value for one in self.methods for key, value in one.options}


@dataclass(frozen=True)
class Plans(Sequence[PointPlan]):
    """The plans of a sweep's points. Most differ only in `index` and `settings`, and are made on demand."""

    models: Sequence[PointPlan]
    owners: Sequence[int]
    """The number of each point's model."""
    settings: Callable[[int], dict[str, Any]]

    @classmethod
    def of(cls, plans: Sequence[PointPlan]) -> "Plans":
        return cls(plans, range(len(plans)), lambda index: plans[index].settings)

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[own] for own in range(len(self))[index]]
        return replace(
            self.models[self.owners[index]], index=index % len(self), settings=self.settings(index)
        )

    def texts(self, indices: Iterable[int]) -> Iterator[bytes]:
        """The JSON of each one's `point_document`."""

        @lru_cache(64)
        def rest(model: int) -> bytes:
            return json.dumps(dict(islice(point_document(self.models[model]).items(), 2, None))).encode()[1:]

        for index in indices:
            yield b'{"index": %d, "settings": %b, %b' % (
                index,
                json.dumps(self.settings(index)).encode(),
                rest(self.owners[index]),
            )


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
        **plan.options,
        "methods": [_present(vars(one)) | {"options": dict(one.options)} for one in plan.methods]
        if plan.methods[1:]
        else None,
        "candidates": [_present(vars(one)) for one in plan.candidates] or None,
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
    return _present(document)


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in fields.items()
        if value is not None
    }
