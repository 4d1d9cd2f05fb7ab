"""What a run found."""

from dataclasses import dataclass
from typing import Any, Literal

Accuracy = Literal["exact", "sampled", "truncated"]


@dataclass(frozen=True)
class Output:
    """The answer to one request. `value` is plain JSON data."""

    value: Any
    accuracy: Accuracy = "exact"
    stderr: Any = None
    """The standard error of a sampled value, in the value's shape."""


@dataclass(frozen=True)
class Truncation:
    """What an MPS's splits removed. Trotter error and rounding are not counted."""

    max_bond: int
    """The largest bond reached."""
    discarded_weight: float
    fidelity_estimate: float
    """The product of each split's kept weight; not a bound."""
    fidelity_bound: float
