"""The steps of an optimisation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Evaluation:
    """One call of the objective. `value` is the output's own, also under `maximize`."""

    parameters: tuple[float, ...]
    """The optimised parameters, in the order of `over`, with lists laid flat."""
    value: float
    gradient: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Trace:
    """An optimiser replays `earlier`, which an interrupted run left, and hands each new step to `record`."""

    earlier: Iterable[Evaluation] = ()
    record: Callable[[Evaluation], None] = lambda evaluation: None
