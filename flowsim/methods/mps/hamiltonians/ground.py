"""A ground state by DMRG: its bond grows in stages, and a second search finds the gap.

Energies here are in units of the Hamiltonian's local norm, and without its constant.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.bounds import capped_bonds
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.hamiltonians.dmrg import Dmrg, Step, Sweep, whole_variance
from flowsim.methods.mps.hamiltonians.mpo import build_mpo, on_sites, outline_of
from flowsim.methods.mps.reading.environments import expectations
from flowsim.methods.mps.truncation import Rule
from flowsim.methods.stateful.hamiltonian import Hamiltonian, phase_angles
from flowsim.records.results import GroundStateSearch

DEFAULT_SWEEPS = 100
COARSE_CUTOFF, FINE_BOND = 1e-12, 32
"""With no stated cutoff, a bond grows past FINE_BOND only for weights above COARSE_CUTOFF."""
_FIRST_BOND = 12
_NOISES = 1e-2, 1e-4
"""Of the first sweeps. With long-range terms, every stage begins with some."""
_POLISHED_BOND, _POLISHES = 40, 2
"""From this bond on, up to so many one-site sweeps follow each two-site one."""
_SWEEP_SHARE = 0.15
"""Of what is left of the progress bar."""
_RESTARTS = 3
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

    def run(self, tick: Callable[[float], None]) -> GroundStateSearch:
        hamiltonian, outline, xp = self._hamiltonian, self._outline, self._device.xp
        with self._device.holding(*sizes.mpo(outline, self._sites, self._algebra.on_gpu)):
            coefficients = (hamiltonian.coefficients / self._unit).tolist()
            self._mpo = list(
                map(xp.asarray, build_mpo(self._strings, coefficients, self._sites, outline.is_real))
            )
            search = self._of_one_site() if self._sites == 1 else self._search(tick)
        self._mpo = []
        return search

    def _of_one_site(self) -> GroundStateSearch:
        (low, high), vectors = np.linalg.eigh(self._device.to_host(self._mpo[0][0, -1]))
        self._keep([self._device.xp.asarray(vectors[:, 0].reshape(1, 2, 1).copy())], [])
        return self._report(low, 0.0, True, high - low or None)

    def _search(self, tick: Callable[[float], None]) -> GroundStateSearch:
        start = self._random(0)
        for attempt in range(1, _RESTARTS + 1):
            tensors, values, last, energy, variance = self._descend(start, lambda done: tick(0.7 * done))
            is_converged = last.is_settled and last.is_last_stage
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
        )

    @property
    def _width(self) -> int:
        return max(len(tensor) for tensor in self._mpo)

    def _holding(self, bond: int, with_avoided: bool = False) -> AbstractContextManager[None]:
        bonds = capped_bonds(np.full(self._sites + 1, 30), bond)
        outline = self._outline._replace(width=self._width)
        return self._device.holding(*sizes.dmrg(bonds, outline, self._algebra.on_gpu, with_avoided))

    def _random(self, seed: int) -> list[Array]:
        rng, bonds = (
            np.random.default_rng(seed),
            capped_bonds(np.full(self._sites + 1, 30), min(self._cap, _FIRST_BOND)),
        )
        arrays = (
            rng.standard_normal((left, 2, right)).astype(self._mpo[0].dtype)
            for left, right in pairwise(bonds)
        )
        return list(map(self._device.xp.asarray, arrays))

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
            if not dmrg.is_mirrored:
                dmrg.polish(2, lambda _: tick(1))
            energy, variance, values = dmrg.measure()
        return dmrg.tensors, values, progress, energy, variance

    def _stages(
        self, dmrg: Dmrg, cap: int, tick: Callable[[float], None], is_claimed: bool
    ) -> Generator[_Progress, None, None]:
        """Sweeps without end. Slow modes are cheap to settle at a small bond, so each stage does that."""
        bond = min(max(_FIRST_BOND, *map(len, dmrg.tensors)), cap)
        noises, before, done = list(_NOISES), None, 0.0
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
                    is_last_stage = bond == cap or sweep.bond < min(bond, 1.9 * held)
                    done += (1 - done) * _SWEEP_SHARE
                    progress = self._judged(sweep, None if noise else before, is_last_stage)
                    if sweep.bond >= _POLISHED_BOND and not (
                        noise or (progress.is_settled and is_last_stage)
                    ):
                        progress = self._polished(dmrg, progress, lambda _, ticks=ticks: ticks(1))  # type: ignore[misc]
                    before = None if noise else sweep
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
                return progress._replace(is_settled=progress.is_settled or sweep.residual <= 40 * dropped)
        return progress

    def _kept(self, bond: int, weights: Reals) -> int:
        fine, coarse = (
            int(Rule(cutoff, cap).cut(np.maximum(weights, 0)[None])[0][0])
            for cutoff, cap in ((self._chain.rule.cutoff, min(bond, FINE_BOND)), (self._coarse, bond))
        )
        return max(fine, coarse)

    def _judged(self, sweep: Sweep, before: Sweep | None, is_last_stage: bool) -> _Progress:
        if before is None:
            return _Progress(sweep, math.inf, False, is_last_stage)
        change, dropped = abs(before.energy - sweep.energy), sum(sweep.dropped)
        rounding = 1e-14 * self._sites
        if is_last_stage:
            is_quiet = sweep.residual <= 20 * dropped + 1e-24 or sweep.residual > 0.7 * before.residual
            is_settled = change <= 0.3 * dropped + rounding and is_quiet
        else:
            is_settled = change <= 10 * dropped + rounding or sweep.bond > before.bond
        return _Progress(sweep, 3 * change + 4 * sweep.residual + rounding, is_settled, is_last_stage)

    def _gap(
        self, ground: list[Array], energy: float, last: _Progress, seed: int, tick: Callable[[float], None]
    ) -> tuple[list[Array] | None, float | None]:
        """A state below the one found, if there is one; or else the gap, unless it cannot be told from 0."""
        dmrg = Dmrg(self._algebra, self._mpo, self._random(seed), ground, penalty=4.0)
        cap = min(self._cap, max(_FIRST_BOND, *map(len, ground)))
        for progress in islice(self._stages(dmrg, cap, tick, is_claimed=True), 2 * DEFAULT_SWEEPS):
            gap, doubt = progress.sweep.energy - energy, progress.uncertainty + last.uncertainty
            if gap > 4 * doubt:
                return None, gap - doubt
            if gap < -2 * doubt - 1e-10 * self._sites:
                if dmrg.is_mirrored:
                    dmrg.polish(2, lambda _: tick(1))
                return dmrg.tensors, None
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
