"""A ground state by DMRG: from the best of its starts, and with further searches for the gap.

Energies here are in units of the Hamiltonian's local norm, and without its constant.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import islice

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.bounds import capped_bonds
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.hamiltonians.dmrg import Dmrg, whole_variance
from flowsim.methods.mps.hamiltonians.mpo import build_mpo, on_sites, outline_of
from flowsim.methods.mps.hamiltonians.stages import FIRST_BOND, Progress, Stages, first_bond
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
from flowsim.methods.stateful.hamiltonian import Hamiltonian, phase_angles
from flowsim.records.results import GroundStateSearch

DEFAULT_SWEEPS = 100
_RESTARTS = 3
_SWEEPS_A_START = 12
_BROKEN_SYMMETRY = 0.9
_Level = tuple[list[Array] | None, float | None]
"""A state below the one found, if there is one; or else the gap, unless it cannot be told from 0."""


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
        self._limit, self._sweeps, self._unit = (
            2 * (limit or DEFAULT_SWEEPS),
            0,
            hamiltonian.local_norm or 1.0,
        )
        self._strings = on_sites(hamiltonian.strings, np.argsort(order).tolist())
        self._outline = outline_of(self._strings, self._sites)
        self._stages = Stages(self._sites, chain.rule.cutoff, is_cutoff_stated, self._outline.is_long_range)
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
                    is_whole = (
                        not self._outline.is_long_range or bond * self._width <= sizes.WHOLE_VARIANCE_SIDE
                    )
                    if is_whole and self._outline.is_long_range:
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
        bond, multistart = first_bond(self._cap), self._multistart
        if not self._outline.is_long_range:
            return start_number(0, self._host_mpo, bond)
        with self._holding(bond):
            while multistart.starts < max(self._limit // 4, UNANIMOUS) and not multistart.is_confirmed:
                dmrg = Dmrg(self._algebra, self._mpo, start_number(multistart.starts, self._host_mpo, bond))
                for progress in islice(self._stages.sweeps(dmrg, bond, tick, is_rough=True), _SWEEPS_A_START):
                    if progress.is_settled:
                        break
                tensors = list(map(self._device.to_host, dmrg.upright()))
                multistart.add(Minimum(progress.sweep.energy, progress.uncertainty, tensors))
        return multistart.best.tensors

    def _is_lowest(self, energy: float, last: Progress) -> bool:
        multistart = self._multistart
        return not multistart.starts or (
            multistart.is_confirmed and multistart.ties(Minimum(energy, last.uncertainty, []))
        )

    def _descend(
        self, start: list[Array], tick: Callable[[float], None]
    ) -> tuple[list[Array], list[Reals], Progress, float, float]:
        """The tensors, their Schmidt values, the last sweep, the energy and the two-site variance."""
        dmrg = Dmrg(self._algebra, self._mpo, start)
        with closing(self._stages.sweeps(dmrg, self._cap, tick, self._holding)) as stages:
            for progress in stages:
                self._sweeps += 1
                if (progress.is_settled and progress.is_last_stage) or self._sweeps >= self._limit:
                    break
            energy, variance, values = dmrg.measure()
        return dmrg.tensors, values, progress, energy, variance

    def _gap(
        self, ground: list[Array], energy: float, last: Progress, seed: int, tick: Callable[[float], None]
    ) -> _Level:
        """A random start finds other sectors of a symmetry, and a grown one other domains."""
        cap = min(self._cap, max(FIRST_BOND, *map(len, ground)))
        bond, rng = first_bond(cap), np.random.default_rng([seed, 1])

        def above(start: Tensors, known: float, tick: Callable[[float], None]) -> _Level:
            dmrg = Dmrg(self._algebra, self._mpo, start, ground, penalty=4.0)
            return self._next_level(dmrg, self._stages.sweeps(dmrg, cap, tick), energy, last, known)

        lower, first = above(random_start(self._host_mpo, bond, rng), math.inf, tick)
        if first is None:
            return lower, None
        start = self._multistart.twin or grown_start(self._host_mpo, bond, rng, level=1)
        lower, second = above(start, first, lambda _: tick(1.0))
        return lower, second and min(first, second)

    def _next_level(
        self, dmrg: Dmrg, stages: Iterator[Progress], energy: float, last: Progress, known: float
    ) -> _Level:
        """From one start, which is given up if it does not soon beat the gap that is known."""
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
