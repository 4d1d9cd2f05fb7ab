"""What an approximate method says of its sizes, so that its values can be refined and their errors found."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.records.text import format_duration

_USUAL_SECONDS = 20.0
_MOST_GAIN = 6.0


class ErrorModel(NamedTuple):
    """Fitted on half of the runs of `benchmarks.calibration`.

    An error is taken to grow as a power of the dropped weight, so its size follows from how the value
    moved between two runs. A share of the range is added, as two values may be close by chance.
    """

    power: float
    safety: float
    share: float
    share_power: float
    locality: float = math.inf
    """The qubits whose losses one number feels, where the loss is that of a whole state."""
    runs: int = 2
    """The smaller runs that it takes."""
    grains: float = 0.0
    """An error is at least so many of the pieces that were dropped, as a few of them need not cancel."""
    least_gain: float = 0.0
    """Of the last move, at least this share is taken to be left, however fast the loss fell."""

    def error(
        self, value: Any, loss: Any, grain: Any, coarser: Sequence[tuple[Any, Any]], spans: Any, qubits: int
    ) -> NDArray[np.float64]:
        """`coarser` has the values and the losses of smaller runs."""
        loss = np.broadcast_to(loss, np.shape(value))
        found = self.least_gain * (loss > 0) * np.abs(value - (coarser[0][0] if coarser else value))
        # Runs that dropped no more than this one show nothing.
        is_shown = reduce(np.logical_or, (its_loss > 1.05 * loss for _, its_loss in coarser), np.False_)
        for other, its_loss in coarser:
            ratio = np.minimum(loss / np.maximum(its_loss, 1e-300), 1) ** self.power
            moved = np.abs(value - other) * ratio / np.maximum(1 - ratio, 1 / _MOST_GAIN)
            found = np.maximum(found, moved)
        local = np.minimum(loss * min(self.locality / qubits, 1), 1)
        share = np.where(is_shown, self.share * local**self.share_power, np.sqrt(local) / 4) + local**2 / 4
        return np.asarray(np.maximum(self.safety * found + spans * share, self.grains * grain * spans))


@dataclass(frozen=True)
class Ladder:
    key: str
    """The option that its sizes set."""
    sizes: tuple[int, ...]
    """Rising. The last is the one that is planned."""
    seconds: tuple[float, ...]
    costs: tuple[float, ...]
    """Its seconds on two cores. They steer a climb, so that it takes the same steps on every machine."""
    model: ErrorModel
    step: float
    """Errors are found from runs that are each smaller by this factor."""
    climbs: bool
    """Whether it starts small and stops once it is good enough. Otherwise it runs at its last size."""
    has_defaults: bool = False
    """Whether outputs that state no tolerance have their usual one."""
    is_capped: bool = False
    """The last size is the config's, not the budget's."""

    @property
    def usual_seconds(self) -> float:
        """How far a climb goes shows only as it runs."""
        if not self.climbs:
            return 1.3 * self.seconds[-1]
        return sum(seconds for seconds in self.seconds if seconds <= _USUAL_SECONDS) or self.seconds[0]

    def notes(self, method: str) -> Iterator[str]:
        if self.climbs and self.sizes[1:]:
            picks = sorted({*range(0, len(self.sizes), -(-len(self.sizes) // 5)), len(self.sizes) - 1})
            rungs = ", ".join(f"{self.sizes[at]:,} ({format_duration(self.seconds[at])})" for at in picks)
            yield f"`{method}.{self.key}` rises only as far as the outputs need, through {rungs}"


def grain_of(loss: float, distance: float) -> float:
    """For a state, whose `distance` adds up the roots of its losses. From 1 on, that tells nothing.

    >>> round(grain_of(1e-6, 1e-3), 4), grain_of(0.5, 1), grain_of(0, 0)
    (0.001, 0.0, 0.0)
    """
    return loss * max(1 / max(distance, 1e-300) - 1, 0.0)
