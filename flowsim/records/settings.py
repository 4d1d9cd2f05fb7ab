"""The choices that say how a circuit is simulated."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["statevector", "mps", "density_matrix"]
Precision = Literal["double", "single"]
EngineName = Literal["native", "cuquantum"]
Optimizer = Literal["l-bfgs-b", "cobyla", "nelder-mead"]
BitOrder = Literal["zero_left", "zero_right"]

AMPLITUDE_BYTES: dict[Precision, int] = {"double": 16, "single": 8}
COMPLEX_TYPE: dict[Precision, str] = {"double": "complex128", "single": "complex64"}
DEFAULT_CUTOFF: dict[Precision, float] = {"double": 1e-16, "single": 1e-12}
EXACT_WITHIN: dict[Precision, float] = {"double": 1e-6, "single": 1e-4}
"""A value is not `exact` if all that was dropped on its way could move it by this share of its range."""


@dataclass(frozen=True)
class EngineSettings:
    """All that an engine is told, with no `auto` left in the method. Equal settings may share an engine."""

    method: Method = "statevector"
    engine: EngineName = "native"
    precision: Precision = "double"
    max_bond: int | None = None
    """MPS only. None: no cap but the ledger's."""
    cutoff: float | None = None
    """MPS only. None: the precision's default."""
    svd: str = "auto"
    check_bond: int | None = None
    """MPS only: the largest cap at which a second run may check the fidelity."""
    ranks: int = 1
    """MPI ranks that share one state."""
    repeats: int = 1
    """How often each circuit structure is expected to run. It may change the time taken, never a result."""
