"""Where a split cuts its spectrum, and the account of what the cuts removed."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from flowsim.methods.mps.algebra.base import Indices, Reals
from flowsim.methods.runner import Settings
from flowsim.records.results import Truncation
from flowsim.records.settings import DEFAULT_CUTOFF, Precision

NO_CAP = 1 << 24

NOISE: dict[Precision, float] = {"double": 1e-28, "single": 1e-14}
"""Weights that rounding alone makes. They are dropped whatever the cutoff."""


@dataclass(frozen=True)
class Rule:
    """Drop at most the weight `cutoff`, unless more than `cap` values would stay."""

    cutoff: float
    cap: int = NO_CAP

    @classmethod
    def of(cls, settings: Settings) -> Self:
        cutoff = (
            DEFAULT_CUTOFF[settings.precision] if settings.options.cutoff is None else settings.options.cutoff
        )
        return cls(max(cutoff, NOISE[settings.precision]), min(settings.options.max_bond or NO_CAP, NO_CAP))

    def cut(self, weights: Reals) -> tuple[Indices, Reals]:
        """How many of each row's falling weights stay, one at least, and the weight that goes.

        >>> Rule(cutoff=0.3).cut(np.array([[0.5, 0.25, 0.25], [1, 0, 0]]))
        (array([2, 1]), array([0.25, 0.  ]))
        """
        tails = np.zeros(weights.shape)
        weights[:, :0:-1].cumsum(axis=1, out=tails[:, -2::-1][:, : weights.shape[1] - 1])
        last = np.minimum((tails > self.cutoff).sum(axis=1), self.cap - 1)
        return last + 1, tails[np.arange(len(weights)), last]


@dataclass
class Account:
    """What truncation has cost one state.

    A split that drops the weight w moves the state by at most sqrt(w), in canonical form or not: truncation
    only ever shrinks the true environments below those that later splits assume. So the sine of the angle
    turned between two canonical forms is at most the sum of those roots, and the angles add up to a bound.
    """

    max_bond: int = 1
    discarded: float = 0.0
    largest: float = 0.0
    log_kept: float = 0.0
    angle: float = 0.0
    """Up to the last canonical form."""
    distance: float = 0.0
    """Since then."""

    def add(self, bond: int, dropped: float) -> None:
        self.max_bond = max(self.max_bond, bond)
        self.discarded += dropped
        self.largest = max(self.largest, dropped)
        self.log_kept += math.log1p(-dropped)
        self.distance += math.sqrt(dropped)

    def close_period(self) -> None:
        """Note that the state is canonical again."""
        self.angle, self.distance = self.total_angle(), 0.0

    def summary(self, bonds: tuple[int, ...]) -> Truncation:
        estimate = math.exp(self.log_kept)
        angle = self.total_angle()
        bound = math.cos(angle) ** 2 if angle < math.pi / 2 else 0.0
        return Truncation(self.max_bond, self.discarded, estimate, min(bound, estimate), bonds)

    def total_angle(self) -> float:
        """A bound on the angle between the state and the true one."""
        return self.angle + math.asin(min(self.distance, 1))
