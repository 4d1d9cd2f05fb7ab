"""How a point stood against its checks."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Verdict:
    """One entry of `expect` at one point, or the miss of another check."""

    point: int
    output: str
    """Empty for a check of the whole point."""
    passed: bool
    expected: Any = None
    """In the output's shape."""
    minimum: float | None = None
    maximum: float | None = None
    miss: str | None = None
    """What was found and what was allowed."""
    check: Literal["expect", "min_fidelity", "convergence"] = "expect"


@dataclass(frozen=True)
class Verdicts:
    """The layout of `checks.json`."""

    checks: list[Verdict]
