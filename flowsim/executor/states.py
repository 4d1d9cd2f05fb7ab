"""The distance between two saved states, each a vector, a density matrix or an MPS."""

from typing import Any


def state_distance(first: Any, second: Any) -> float:
    raise NotImplementedError
