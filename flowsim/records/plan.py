"""What a run will do and allocate."""

from dataclasses import dataclass
from typing import Literal

from flowsim.errors import Diagnostic
from flowsim.records.settings import EngineName, Method, Precision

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
    notes: tuple[str, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
