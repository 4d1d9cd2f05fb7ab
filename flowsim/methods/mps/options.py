"""The `mps` section of a config."""

from dataclasses import dataclass

from flowsim.methods.method import option

MAX_BOND = 1 << 20
DEFAULT_MIN_FIDELITY = 0.99
SVD_DRIVERS = {"cpu": ("gesdd", "gesvd"), "cuda": ("gesvd", "gesvdj", "gesvdp"), "rocm": ("gesvd",)}
"""For each platform, in the order in which they are tried."""


@dataclass(frozen=True)
class MpsOptions:
    """How a matrix product state is truncated."""

    max_bond: int | None = option(
        "The largest bond dimension. By default the budget sets it.", whole=(1, MAX_BOND)
    )
    cutoff: float | None = option(
        "The weight that one split may drop: 1e-16 by default, 1e-12 in single.", between=(0, 1)
    )
    min_fidelity: float | None = option(
        "The run exits 4 unless the fidelity is shown to reach this. With no `max_bond` it is 0.99.",
        between=(0, 1),
    )
    svd: str = option(
        "How a pair of tensors is split.",
        "auto",
        words=("auto", "gram", "gesvd", "gesdd", "gesvdj", "gesvdp"),
    )
    refined: bool | None = None
    """Recorded by the plan: `auto` lets the cap rise only as far as the usual tolerances need."""
    check_bond: int | None = None
    """Set by the plan: the largest cap at which a second run may check the fidelity."""
    workspace: int | None = None
    """Set by the plan: what batches may take. One split always gets what it needs."""

    @property
    def fidelity_floor(self) -> float | None:
        """`min_fidelity`, which has a default where the budget sets the cap."""
        is_default = self.min_fidelity is None and self.max_bond is None
        return DEFAULT_MIN_FIDELITY if is_default else self.min_fidelity
