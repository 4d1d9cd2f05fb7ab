"""The `tensor_network` section of a config."""

from dataclasses import dataclass

from flowsim.methods.method import option

DEFAULT_SEARCH_SECONDS = 60.0


@dataclass(frozen=True)
class TensorNetworkOptions:
    """How long a contraction's path is searched for."""

    search_time: float | None = option(
        "About how many seconds the search may take: 60 by default. It ends sooner where more would not pay.",
        between=(0, 1e6),
    )
    path_seconds: float | None = None
    """Set by the plan: each network's share of that."""
    width: int | None = None
    """Set by the plan: no tensor of a slice has more than 2 to this power of elements."""
    workspace: int | None = None
    """Set by the plan: what the rows that are contracted together may take."""
