"""The schedule of DMRG's sweeps: how the bond grows, and when a stage has settled."""

import math
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.hamiltonians.dmrg import Dmrg, Step, Sweep

COARSE_CUTOFF, FINE_BOND = 1e-12, 32
"""With no stated cutoff, a bond grows past FINE_BOND only for weights above COARSE_CUTOFF."""
FIRST_BOND, _LIKELY_CAP = 12, 512
_NOISES = 1e-2, 1e-4
"""Of the first sweeps. With long-range terms, every stage begins with some."""
_POLISHED_BOND, _POLISHES = 40, 2
"""From this bond on, up to so many one-site sweeps follow each two-site one."""
_SWEEP_SHARE = 0.15
"""Of what is left of the progress bar."""


class Progress(NamedTuple):
    sweep: Sweep
    uncertainty: float
    """How far its energy may still fall, roughly."""
    is_settled: bool
    """More sweeps at this stage would gain little."""
    is_last_stage: bool


def _tick_sweep(tick: Callable[[float], None], done: float, share: float) -> None:
    tick(done + (1 - done) * _SWEEP_SHARE * share)


def first_bond(cap: int) -> int:
    """One whose doublings end at a cap that may well be reached, so that no stage lies just below it.

    >>> first_bond(112), first_bond(100), first_bond(5), first_bond(1000)
    (14, 13, 5, 12)
    """
    if cap > _LIKELY_CAP:
        return FIRST_BOND
    while cap > sizes.DMRG_FIRST_BOND:
        cap = -(-cap // 2)
    return cap


class Stages:
    def __init__(self, sites: int, cutoff: float, is_cutoff_stated: bool, is_long_range: bool) -> None:
        self._sites, self._cutoff, self._is_long_range = sites, cutoff, is_long_range
        self._coarse = cutoff if is_cutoff_stated else max(cutoff, COARSE_CUTOFF)

    def sweeps(
        self,
        dmrg: Dmrg,
        cap: int,
        tick: Callable[[float], None],
        holding: Callable[[int], AbstractContextManager[object]] = nullcontext,
        is_rough: bool = False,
    ) -> Generator[Progress, None, None]:
        """Sweeps without end. Slow modes are cheap to settle at a small bond, so each stage does that.

        `holding` claims a stage's memory. If `is_rough`, the cap is settled no better than a bond below it.
        """
        bond = max(first_bond(cap), *map(len, dmrg.tensors))
        noises, earlier, done = list(_NOISES), list[Sweep](), 0.0
        while True:
            with holding(bond):
                while True:
                    noise = noises.pop(0) if noises else 0.0
                    products = 9 if bond < 64 else sizes.DMRG_PRODUCTS
                    step = Step(partial(self._kept, bond), self._cutoff, products, noise)
                    ticks = partial(_tick_sweep, tick, done)
                    held = max(map(len, dmrg.tensors))
                    sweep = dmrg.sweep(step, ticks)
                    # One sweep can at most double a bond.
                    is_last_stage = (bond == cap and not is_rough) or sweep.bond < min(bond, 1.9 * held)
                    done += (1 - done) * _SWEEP_SHARE
                    progress = self._judged(sweep, [] if noise else earlier, is_last_stage)
                    if sweep.bond >= _POLISHED_BOND and not (
                        noise or (progress.is_settled and is_last_stage)
                    ):
                        progress = self._polished(dmrg, progress, lambda _, ticks=ticks: ticks(1))  # type: ignore[misc]
                    earlier = [] if noise else [*earlier[-1:], sweep]
                    yield progress
                    if progress.is_settled and not progress.is_last_stage:
                        break
            bond = min(2 * bond, cap)
            noises = [min(sum(sweep.dropped), _NOISES[-1])] * self._is_long_range

    def _polished(self, dmrg: Dmrg, progress: Progress, tick: Callable[[float], None]) -> Progress:
        """It is settled too if the two-site sweep had little to add, and these find little to gain."""
        sweep, dropped = progress.sweep, sum(progress.sweep.dropped)
        energy = sweep.energy
        for _ in range(_POLISHES if progress.is_last_stage else 1):
            before, energy = energy, dmrg.polish(sizes.DMRG_PRODUCTS, tick)
            if before - energy <= 0.3 * dropped + 1e-14 * self._sites:
                if progress.is_settled or sweep.residual > 40 * dropped:
                    break
                # After a sweep with noise there was no change to judge by.
                uncertainty = min(progress.uncertainty, self._uncertainty(sweep, abs(sweep.energy - energy)))
                return progress._replace(is_settled=True, uncertainty=uncertainty)
        return progress

    def _kept(self, bond: int, weights: Reals) -> int:
        tails = np.maximum(weights[:0:-1], 0).cumsum()
        fine, coarse = len(weights) - tails.searchsorted((self._cutoff, self._coarse), "right")
        return min(int(max(min(fine, FINE_BOND), coarse)), bond)

    def _judged(self, sweep: Sweep, earlier: list[Sweep], is_last_stage: bool) -> Progress:
        """Truncation can leave the two directions of sweeping with an energy each."""
        if not earlier:
            return Progress(sweep, math.inf, False, is_last_stage)
        before, dropped, rounding = earlier[-1], sum(sweep.dropped), 1e-14 * self._sites
        change, there_and_back = (abs(one.energy - sweep.energy) for one in (before, earlier[0]))
        if is_last_stage:
            is_quiet = sweep.residual <= 20 * dropped + 1e-24 or sweep.residual > 0.7 * before.residual
            is_settled = min(change, 10 * there_and_back) <= 0.3 * dropped + rounding and is_quiet
        else:
            is_settled = change <= 10 * dropped + rounding or sweep.bond > before.bond
        return Progress(sweep, self._uncertainty(sweep, change), is_settled, is_last_stage)

    def _uncertainty(self, sweep: Sweep, change: float) -> float:
        return 3 * change + 4 * sweep.residual + 1e-14 * self._sites
