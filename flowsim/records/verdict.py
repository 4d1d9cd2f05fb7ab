"""How an output stood against `expect`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Verdict:
    """One entry of `expect`, judged at one point."""

    point: int
    output: str
    passed: bool
    expected: Any = None
    """In the output's shape."""
    minimum: float | None = None
    maximum: float | None = None
    miss: str | None = None
    """What was found and what was allowed."""


@dataclass(frozen=True)
class Verdicts:
    """The layout of `checks.json`."""

    checks: list[Verdict]
