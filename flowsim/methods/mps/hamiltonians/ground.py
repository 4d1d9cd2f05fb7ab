"""A ground state by DMRG: its bond grows in stages, and a second search finds the gap.

Energies here are in units of the Hamiltonian's local norm, and without its constant.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.bounds import capped_bonds
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.hamiltonians.dmrg import Dmrg, Step, Sweep, whole_variance
from flowsim.methods.mps.hamiltonians.mpo import build_mpo, on_sites, outline_of
from flowsim.methods.mps.hamiltonians.starts import (
    UNANIMOUS,
    Minimum,
    Multistart,
    Tensors,
    grown_start,
    random_start,
    start_number,
)
from flowsim.methods.mps.reading.environments import expectations
from flowsim.methods.mps.truncation import Rule
from flowsim.methods.stateful.hamiltonian import Hamiltonian, phase_angles
from flowsim.records.results import GroundStateSearch

DEFAULT_SWEEPS = 100
COARSE_CUTOFF, FINE_BOND = 1e-12, 32
"""With no stated cutoff, a bond grows past FINE_BOND only for weights above COARSE_CUTOFF."""
_FIRST_BOND, _LIKELY_CAP = 12, 512
_NOISES = 1e-2, 1e-4
"""Of the first sweeps. With long-range terms, every stage begins with some."""
_POLISHED_BOND, _POLISHES = 40, 2
"""From this bond on, up to so many one-site sweeps follow each two-site one."""
_SWEEP_SHARE = 0.15
"""Of what is left of the progress bar."""
_RESTARTS = 3
_START_SWEEPS = 12
_BROKEN_SYMMETRY = 0.9


class _Progress(NamedTuple):
    sweep: Sweep
    uncertainty: float
    """How far its energy may still fall, roughly."""
    is_settled: bool
    """More sweeps at this stage would gain little."""
    is_last_stage: bool


def _tick_sweep(tick: Callable[[float], None], done: float, share: float) -> None:
    tick(done + (1 - done) * _SWEEP_SHARE * share)


def _first_bond(cap: int) -> int:
    """One whose doublings end at a cap that may well be reached, so that no stage lies just below it.

    >>> _first_bond(112), _first_bond(100), _first_bond(5), _first_bond(1000)
    (14, 13, 5, 12)
    """
    if cap > _LIKELY_CAP:
        return _FIRST_BOND
    while cap > sizes.DMRG_FIRST_BOND:
        cap = -(-cap // 2)
    return cap


class GroundSearch:
    def __init__(
        self,
        chain: Chain,
        order: Sequence[int],
        hamiltonian: Hamiltonian,
        is_cutoff_stated: bool,
        limit: int | None,
    ) -> None:
        """The chain takes the result, with the qubits in this order."""
        self._chain, self._order, self._hamiltonian = chain, order, hamiltonian
        self._algebra, self._device, self._sites = chain.algebra, chain.algebra.device, len(order)
        self._cap = min(chain.rule.cap, 1 << min(self._sites // 2, 30))
        self._coarse = chain.rule.cutoff if is_cutoff_stated else max(chain.rule.cutoff, COARSE_CUTOFF)
        self._limit, self._sweeps, self._unit = (
            2 * (limit or DEFAULT_SWEEPS),
            0,
            hamiltonian.local_norm or 1.0,
        )
        self._strings = on_sites(hamiltonian.strings, np.argsort(order).tolist())
        self._outline = outline_of(self._strings, self._sites)
        self._mpo: list[Array] = []
        self._host_mpo, self._multistart = Tensors(), Multistart()

    def run(self, tick: Callable[[float], None]) -> GroundStateSearch:
        hamiltonian, outline, xp = self._hamiltonian, self._outline, self._device.xp
        with self._device.holding(*sizes.mpo(outline, self._sites, self._algebra.on_gpu)):
            coefficients = (hamiltonian.coefficients / self._unit).tolist()
            self._host_mpo = build_mpo(self._strings, coefficients, self._sites, outline.is_real)
            self._mpo = list(map(xp.asarray, self._host_mpo))
            search = self._of_one_site() if self._sites == 1 else self._search(tick)
        self._mpo, self._host_mpo = [], []
        return search

    def _of_one_site(self) -> GroundStateSearch:
        (low, high), vectors = np.linalg.eigh(self._host_mpo[0][0, -1])
        self._keep([self._device.xp.asarray(vectors[:, 0].reshape(1, 2, 1).copy())], [])
        return self._report(low, 0.0, True, high - low or None)

    def _search(self, tick: Callable[[float], None]) -> GroundStateSearch:
        start = self._best_start(lambda _: tick(0.0))
        for attempt in range(1, _RESTARTS + 1):
            tensors, values, last, energy, variance = self._descend(start, lambda done: tick(0.7 * done))
            is_converged = last.is_settled and last.is_last_stage and self._is_lowest(energy, last)
            bond = max(map(len, tensors))
            with self._holding(bond, with_avoided=True):
                lower, gap = (
                    self._gap(tensors, energy, last, attempt, lambda done: tick(0.7 + 0.3 * done))
                    if is_converged
                    else (None, None)
                )
                if not lower or attempt == _RESTARTS:
                    is_whole = self._outline.span < 2 or bond * self._width <= sizes.WHOLE_VARIANCE_SIDE
                    if is_whole and self._outline.span > 1:
                        whole = whole_variance(self._device.xp, self._mpo, tensors, energy)
                        variance = max(variance, whole - 1e-15 * self._sites)
                    self._keep(tensors, values)
                    break
            start = lower
        is_converged = is_converged and not lower
        if gap and self._breaks_a_symmetry():
            gap = None
        gap = gap and min(gap, self._multistart.spacing)
        # Davis and Kahan's bound. Above a degenerate level, the gap of a critical chain is assumed.
        distance = math.sqrt(variance) / (gap or 1 / self._sites) if is_converged else 1.0
        account = self._chain.account
        for dropped in last.sweep.dropped:
            account.add(bond, dropped)
        account.angle, account.distance = math.asin(min(distance, 1.0)), 0.0
        return self._report(energy, variance, is_converged, gap, is_whole)

    def _report(
        self, energy: float, variance: float, is_converged: bool, gap: float | None, is_whole: bool = True
    ) -> GroundStateSearch:
        return GroundStateSearch(
            algorithm="dmrg",
            energy=float(self._hamiltonian.constant + self._unit * energy),
            variance=self._unit**2 * variance,
            converged=is_converged,
            iterations=-(-self._sweeps // 2),
            degenerate=is_converged and gap is None,
            gap=gap and float(self._unit * gap),
            two_site_variance=not is_whole or None,
            starts=self._multistart.starts or None,
            agreeing_starts=self._multistart.agreeing or None,
        )

    @property
    def _width(self) -> int:
        return max(len(tensor) for tensor in self._mpo)

    def _holding(self, bond: int, with_avoided: bool = False) -> AbstractContextManager[None]:
        bonds = capped_bonds(np.full(self._sites + 1, 30), bond)
        outline = self._outline._replace(width=self._width)
        return self._device.holding(*sizes.dmrg(bonds, outline, self._algebra.on_gpu, with_avoided))

    def _best_start(self, tick: Callable[[float], None]) -> Tensors:
        """Terms past neighbours can frustrate each other, and then one start is not enough."""
        bond, multistart = _first_bond(self._cap), self._multistart
        if self._outline.span < 2:
            return start_number(0, self._host_mpo, bond)
        with self._holding(bond):
            while multistart.starts < max(self._limit // 4, UNANIMOUS) and not multistart.is_confirmed:
                dmrg = Dmrg(self._algebra, self._mpo, start_number(multistart.starts, self._host_mpo, bond))
                for progress in islice(
                    self._stages(dmrg, bond, tick, is_claimed=True, is_rough=True), _START_SWEEPS
                ):
                    if progress.is_settled:
                        break
                tensors = list(map(self._device.to_host, dmrg.upright()))
                multistart.add(Minimum(progress.sweep.energy, progress.uncertainty, tensors))
        return multistart.best.tensors

    def _is_lowest(self, energy: float, last: _Progress) -> bool:
        multistart = self._multistart
        return not multistart.starts or (
            multistart.is_confirmed and multistart.ties(Minimum(energy, last.uncertainty, []))
        )

    def _descend(
        self, start: list[Array], tick: Callable[[float], None]
    ) -> tuple[list[Array], list[Reals], _Progress, float, float]:
        """The tensors, their Schmidt values, the last sweep, the energy and the two-site variance."""
        dmrg = Dmrg(self._algebra, self._mpo, start)
        with closing(self._stages(dmrg, self._cap, tick, is_claimed=False)) as stages:
            for progress in stages:
                self._sweeps += 1
                if (progress.is_settled and progress.is_last_stage) or self._sweeps >= self._limit:
                    break
            energy, variance, values = dmrg.measure()
        return dmrg.tensors, values, progress, energy, variance

    def _stages(
        self, dmrg: Dmrg, cap: int, tick: Callable[[float], None], is_claimed: bool, is_rough: bool = False
    ) -> Generator[_Progress, None, None]:
        """Sweeps without end. Slow modes are cheap to settle at a small bond, so each stage does that."""
        bond = max(_first_bond(cap), *map(len, dmrg.tensors))
        noises, earlier, done = list(_NOISES), list[Sweep](), 0.0
        while True:
            with nullcontext() if is_claimed else self._holding(bond):
                while True:
                    noise = noises.pop(0) if noises else 0.0
                    products = 9 if bond < 64 else sizes.DMRG_PRODUCTS
                    step = Step(partial(self._kept, bond), self._chain.rule.cutoff, products, noise)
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
            noises = [min(sum(sweep.dropped), _NOISES[-1])] * (self._outline.span > 1)

    def _polished(self, dmrg: Dmrg, progress: _Progress, tick: Callable[[float], None]) -> _Progress:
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
        fine, coarse = (
            int(Rule(cutoff, cap).cut(np.maximum(weights, 0)[None])[0][0])
            for cutoff, cap in ((self._chain.rule.cutoff, min(bond, FINE_BOND)), (self._coarse, bond))
        )
        return max(fine, coarse)

    def _judged(self, sweep: Sweep, earlier: list[Sweep], is_last_stage: bool) -> _Progress:
        """Truncation can leave the two directions of sweeping with an energy each."""
        if not earlier:
            return _Progress(sweep, math.inf, False, is_last_stage)
        before, dropped, rounding = earlier[-1], sum(sweep.dropped), 1e-14 * self._sites
        change, there_and_back = (abs(one.energy - sweep.energy) for one in (before, earlier[0]))
        if is_last_stage:
            is_quiet = sweep.residual <= 20 * dropped + 1e-24 or sweep.residual > 0.7 * before.residual
            is_settled = min(change, 10 * there_and_back) <= 0.3 * dropped + rounding and is_quiet
        else:
            is_settled = change <= 10 * dropped + rounding or sweep.bond > before.bond
        return _Progress(sweep, self._uncertainty(sweep, change), is_settled, is_last_stage)

    def _uncertainty(self, sweep: Sweep, change: float) -> float:
        return 3 * change + 4 * sweep.residual + 1e-14 * self._sites

    def _gap(
        self, ground: list[Array], energy: float, last: _Progress, seed: int, tick: Callable[[float], None]
    ) -> tuple[list[Array] | None, float | None]:
        """A state below the one found, if there is one; or else the gap, unless it cannot be told from 0.

        A random start finds other sectors of a symmetry, and a grown one other domains.
        """
        cap, least = min(self._cap, max(_FIRST_BOND, *map(len, ground))), math.inf
        bond, rng, twin = _first_bond(cap), np.random.default_rng([seed, 1]), self._multistart.twin
        for is_second in (False, True):
            if is_second:
                start = twin or grown_start(self._host_mpo, bond, rng, level=1)
            else:
                start = random_start(self._host_mpo, bond, rng)
            dmrg = Dmrg(self._algebra, self._mpo, start, ground, penalty=4.0)
            stages = self._stages(dmrg, cap, (lambda _: tick(1.0)) if is_second else tick, is_claimed=True)
            lower, gap = self._next_level(dmrg, stages, energy, last, least)
            if gap is None:
                return lower, None
            least = min(least, gap)
            del dmrg, stages
        return None, least

    def _next_level(
        self, dmrg: Dmrg, stages: Iterator[_Progress], energy: float, last: _Progress, known: float
    ) -> tuple[list[Array] | None, float | None]:
        """The same from one start, which is given up if it does not soon beat the gap that is known."""
        residual = math.inf
        for number, progress in enumerate(islice(stages, 2 * DEFAULT_SWEEPS)):
            gap, doubt = progress.sweep.energy - energy, progress.uncertainty + last.uncertainty
            if number and gap > known:
                return None, known
            # A residual that grows is the sign of a state that has begun to fall to a lower level.
            is_falling, residual = progress.sweep.residual > residual, progress.sweep.residual
            if gap > 4 * doubt and (progress.is_settled or not is_falling):
                return None, gap - doubt
            if gap < -2 * doubt - 1e-10 * self._sites:
                return dmrg.upright(), None
            if progress.is_settled and progress.is_last_stage:
                break
        # Truncation raises both energies alike, so their difference is known better than either.
        return None, gap / 2 if gap > max(doubt / 4, 1e-10 * self._sites) else None

    def _breaks_a_symmetry(self) -> bool:
        """A symmetry then turns the state into another of the same energy."""
        means = expectations(self._chain, self._order, self._hamiltonian.symmetries(self._sites))
        return bool((np.abs(means) < _BROKEN_SYMMETRY).any())

    def _keep(self, tensors: list[Array], values: list[Reals]) -> None:
        """Into the chain, with the phase of the convention."""
        chain, xp, angles = self._chain, self._device.xp, phase_angles(self._sites)
        row = xp.ones(1, tensors[0].dtype)
        for qubit, tensor in zip(self._order, tensors, strict=True):
            row = row @ (math.cos(angles[qubit]) * tensor[:, 0] + math.sin(angles[qubit]) * tensor[:, 1])
            row /= max(float(xp.linalg.norm(row)), 1e-300)
        phase = complex(np.exp(-1j * np.angle(complex(row[0])))) / float(xp.linalg.norm(tensors[0]))
        for site, tensor in enumerate(tensors):
            chain.store(site, tensor.astype(np.complex128) * (1 if site else phase))
        chain.values[1:-1] = values
