"""The choices that say how a circuit is simulated."""

from typing import Literal

Precision = Literal["double", "single"]
EngineName = Literal["native", "cuquantum"]
FitKind = Literal["linear", "quadratic", "exponential"]
Optimizer = Literal["l-bfgs-b", "cobyla", "nelder-mead", "spsa"]
BitOrder = Literal["zero_left", "zero_right"]

AMPLITUDE_BYTES: dict[Precision, int] = {"double": 16, "single": 8}
COMPLEX_TYPE: dict[Precision, str] = {"double": "complex128", "single": "complex64"}
DEFAULT_CUTOFF: dict[Precision, float] = {"double": 1e-16, "single": 1e-12}
EXACT_WITHIN: dict[Precision, float] = {"double": 1e-6, "single": 1e-4}
"""A value is not `exact` if all that was dropped on its way could move it by this share of its range."""


DEFAULT_TOLERANCE: dict[Precision, float] = {"double": 1e-9, "single": 1e-4}
"""What rounding may do to a value, relative to the larger of 1 and its size."""
