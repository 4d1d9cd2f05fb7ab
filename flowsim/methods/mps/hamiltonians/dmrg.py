"""Two-site DMRG, in real numbers where the Hamiltonian is real.

Every sweep runs from left to right, and then the whole system is mirrored. An environment has the indices
(channel, bra bond, ket bond), as seen from its own end of the chain.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.mps.algebra.base import Algebra, Reals
from flowsim.methods.mps.hamiltonians.mpo import mirrored_mpo, mirrored_mps
from flowsim.methods.mps.hamiltonians.spectrum import eigenbasis, left_basis

_SHARED_BOND = 256
"""From this bond on, BLAS's threads take the place of those that share a product's rows."""
_SMALL_PRODUCT = 1 << 17
"""Up to this many multiplications, calls cost more than they do."""
_SINGLE = {"float64": np.float32, "complex128": np.complex64}

_Operator = Callable[[Array], Array]


class Step(NamedTuple):
    """How one sweep optimises and truncates."""

    keep: Callable[[Reals], int]
    """From the falling weights of a bond."""
    finest: float
    """The least weight that `keep` tells apart."""
    products: int
    """With H, for each pair of sites."""
    noise: float = 0.0


class Sweep(NamedTuple):
    """What it found."""

    energy: float
    residual: float
    """The squared residuals of the pairs before they were optimised, summed: about the variance."""
    dropped: list[float]
    bond: int


class Dmrg:
    """The state's centre is at its first site. With `avoided`, overlapping that state costs `penalty`."""

    def __init__(
        self,
        algebra: Algebra,
        mpo: Sequence[Array],
        tensors: Sequence[Array],
        avoided: Sequence[Array] = (),
        penalty: float = 0.0,
    ) -> None:
        """`tensors` need not be canonical, nor on the device."""
        self._algebra, self._xp, self._penalty = algebra, algebra.device.xp, penalty
        self.tensors, self._mpo, self._avoided = (
            list(map(self._xp.asarray, tensors)),
            list(mpo),
            list(avoided),
        )
        self._is_mirrored, self._rng = False, np.random.default_rng(0)
        self._edge = self._xp.asarray(np.array([1, 0], mpo[0].dtype).reshape(2, 1, 1))
        count = len(self.tensors)
        self._environments: list[Array] = [self._edge, *[None] * (count - 1), self._edge]
        self._overlaps: list[Array] = [self._edge[0]] * (count + 1)
        self._mirror()
        for site in range(count - 1):
            basis, rest = self._xp.linalg.qr(self.tensors[site].reshape(-1, self.tensors[site].shape[2]))
            self._advance(site, basis, (rest / self._xp.linalg.norm(rest)) @ self._flat(site + 1))
        self._mirror()

    def sweep(self, step: Step, tick: Callable[[float], None]) -> Sweep:
        residual, dropped, count = 0.0, [], len(self.tensors)
        with self._shared():
            for site in range(count - 1):
                tick(site / count)
                pair = self._pair(site)
                if step.noise:
                    # A state in one sector of a symmetry could never leave it.
                    kick = self._rng.standard_normal(pair.shape) * math.sqrt(step.noise / pair.size)
                    pair += self._xp.asarray(kick)
                energy, first, pair = self._lowest(site, 2, pair, step.products)
                basis, weights = self._split(site, pair, step)
                self._advance(site, basis, basis.conj().T @ pair)
                residual += first**2
                dropped.append(max(float(weights[basis.shape[1] :].sum()), 0.0))
        self._mirror()
        return Sweep(energy, residual, dropped, max(len(tensor) for tensor in self.tensors))

    def polish(self, products: int, tick: Callable[[float], None]) -> float:
        """A sweep of one site at a time, which takes half as long but changes no bond. Gives the energy."""
        count = len(self.tensors)
        with self._shared():
            for site in range(count - 1):
                tick(site / count)
                centre = self.tensors[site].reshape(-1, len(self.tensors[site + 1]))
                energy, _, centre = self._lowest(site, 1, centre, products)
                with self._algebra.shared_solver(len(centre)):
                    basis, rest = self._xp.linalg.qr(centre)
                self._advance(site, basis, rest @ self._flat(site + 1))
        self._mirror()
        return energy

    def measure(self) -> tuple[float, float, list[Reals]]:
        """The energy, the two-site variance and the Schmidt values.

        The tensors end the right way round, right-canonical in the Schmidt bases. No sweep can follow.
        """
        xp, variance, values, turned = self._xp, 0.0, [], self.tensors[0]
        with self._shared():
            for site in range(len(self.tensors) - 1):
                pair = self._pair(site)
                rest = self._operator(site, 2, pair.dtype)(pair)
                energy = float(xp.vdot(pair, rest).real)
                rest -= energy * pair
                centre = self.tensors[site].reshape(len(pair), -1)
                turn = xp.ascontiguousarray(left_basis(self._algebra, centre.conj().T, np.min)[0])
                with self._algebra.shared_solver(len(centre)):
                    basis, triangle = xp.linalg.qr(centre @ turn)
                if site + 2 < len(self.tensors):
                    rest -= basis @ (basis.conj().T @ rest)
                variance += float(xp.vdot(rest, rest).real)
                triangle /= xp.linalg.norm(triangle)
                own, turned = turned, turn.conj().T @ self._flat(site + 1)
                self._advance(site, basis, triangle @ turned)
                if not self._is_mirrored:
                    self.tensors[site] = (own.reshape(len(pair), -1) @ turn).reshape(-1, 2, turn.shape[1])
                values.append(np.abs(self._algebra.device.to_host(triangle.diagonal())))
        if self._is_mirrored:
            self._mirror()
            return energy, variance, values[::-1]
        self.tensors[-1] = turned.reshape(-1, 2, 1)
        return energy, variance, values

    def upright(self) -> list[Array]:
        """The tensors the right way round."""
        return mirrored_mps(self.tensors) if self._is_mirrored else self.tensors

    def _shared(self) -> Any:
        return self._algebra.shared_if(max(len(tensor) for tensor in self.tensors) >= _SHARED_BOND)

    def _mirror(self) -> None:
        contiguous = self._xp.ascontiguousarray
        for tensors in (self.tensors, self._avoided):
            tensors[:] = mirrored_mps(tensors)
            for site, tensor in enumerate(tensors):
                tensors[site] = contiguous(tensor)
        self._mpo = mirrored_mpo(self._mpo)
        self._environments.reverse()
        self._overlaps.reverse()
        self._is_mirrored = not self._is_mirrored

    def _flat(self, site: int) -> Array:
        return self.tensors[site].reshape(len(self.tensors[site]), -1)

    def _pair(self, site: int) -> Array:
        """Normalised, with the indices (left bond and bit, bit and right bond)."""
        pair = self.tensors[site].reshape(-1, len(self.tensors[site + 1])) @ self._flat(site + 1)
        pair /= self._xp.linalg.norm(pair)
        return pair

    def _from_left(self, left: Array, ket: Array, rows: slice) -> Array:
        """Rows of an environment on a tensor: (bra bond, channel, rest). Channel 0 is the identity."""
        ket = ket.reshape(left.shape[2], -1)
        product = self._xp.empty((rows.stop - rows.start, len(left), ket.shape[1]), ket.dtype)
        product[:, 0] = ket[rows]
        self._xp.matmul(left[1:, rows], ket, out=product[:, 1:].transpose(1, 0, 2))
        return product

    def _through(self, site: int, ket: Array, rows: slice) -> Array:
        """That of the left, and the site's operator: (bra bond and bit, channel and rest)."""
        tensor, product = self._mpo[site], self._from_left(self._environments[site], ket, rows)
        matrix = tensor.transpose(2, 1, 0, 3).reshape(-1, 2 * len(tensor))
        return (matrix @ product.reshape(len(product), 2 * len(tensor), -1)).reshape(2 * len(product), -1)

    def _operator(self, site: int, sites: int, dtype: Any) -> _Operator:
        """H on one site or two. What it acts on has the left bond and the first bit as its rows."""
        left, mirrored = self._environments[site], self._environments[site + sites]
        middle, bond = self._mpo[site], mirrored.shape[1]
        if sites == 2:
            second = self._mpo[site + 1]
            both = middle.transpose(2, 0, 3, 1).reshape(-1, len(second)) @ second.reshape(len(second), -1)
            middle = both.reshape(2, len(left), 2, len(mirrored), 2, 2).transpose(0, 4, 3, 1, 2, 5)
        else:
            middle = middle.transpose(2, 1, 0, 3)
        middle = middle.reshape(-1, len(left) << sites).astype(dtype, copy=False)
        left = left.astype(dtype, copy=False)
        right = mirrored[:0:-1].transpose(0, 2, 1).astype(dtype, order="C").reshape(-1, bond)

        def part(ket: Array, rows: slice) -> Array:
            product = self._from_left(left, ket, rows)
            product = (middle @ product.reshape(len(product), -1, bond)).reshape(len(product) << sites, -1)
            result = product[:, :-bond] @ right
            result += product[:, -bond:]
            return result

        def apply(ket: Array) -> Array:
            parts = self._algebra.in_parts(left.shape[1], partial(part, ket))
            return (self._xp.concatenate(parts) if parts[1:] else parts[0]).reshape(ket.shape)

        return self._penalised(apply, site, sites, dtype)

    def _small_operator(self, site: int) -> _Operator:
        """H on two sites, in two calls that take twice the multiplications."""
        left, first = self._environments[site], self._mpo[site]
        right, second = self._environments[site + 2][::-1], self._mpo[site + 1]
        rows, columns, channels = left.shape[1], right.shape[1], len(second)
        before = (left.reshape(len(left), -1).T @ first.reshape(len(left), -1)).reshape(rows, rows, -1, 2, 2)
        before = before.transpose(0, 3, 2, 1, 4).reshape(-1, 2 * rows)
        after = second.transpose(0, 2, 3, 1).reshape(-1, len(right)) @ right.reshape(len(right), -1)
        after = (
            after.reshape(channels, 2, 2, columns, columns).transpose(0, 2, 4, 1, 3).reshape(-1, 2 * columns)
        )
        return self._penalised(
            lambda pair: (before @ pair).reshape(2 * rows, -1) @ after, site, 2, left.dtype
        )

    def _penalised(self, operator: _Operator, site: int, sites: int, dtype: Any) -> _Operator:
        if not self._avoided:
            return operator
        first, right = self._avoided[site], self._overlaps[site + sites].T
        if sites == 2:
            second = self._avoided[site + 1]
            right = (second.reshape(-1, second.shape[2]) @ right).reshape(len(second), -1)
        left = (self._overlaps[site] @ first.reshape(len(first), -1)).reshape(-1, len(right))
        avoided = (left @ right).astype(dtype, copy=False)

        def apply(ket: Array) -> Array:
            result = operator(ket)
            result += self._penalty * self._xp.vdot(avoided, ket) * avoided
            return result

        return apply

    def _lowest(self, site: int, sites: int, start: Array, products: int) -> tuple[float, float, Array]:
        """By a few Lanczos steps: the energy, the first residual, and the better tensor.

        They find a small correction to a few digits, so on a CPU all but the first are in single precision.
        """
        xp, channels = self._xp, len(self._mpo[site + 1])
        is_small = sites == 2 and start.size * len(start) * channels <= _SMALL_PRODUCT
        operator = self._small_operator(site) if is_small else self._operator(site, sites, start.dtype)
        start = start / math.sqrt(float(xp.vdot(start, start).real))
        vector = operator(start)
        energy = float(xp.vdot(start, vector).real)
        vector -= energy * start
        vector -= xp.vdot(start, vector) * start
        first = beta = math.sqrt(float(xp.vdot(vector, vector).real))
        if first <= (floor := 1e-13 * (1 + abs(energy))):
            return energy, first, start
        dtype = start.dtype if is_small or self._algebra.on_gpu else _SINGLE[start.dtype.name]
        if dtype != start.dtype:
            operator = self._operator(site, sites, dtype)
        basis, small = xp.empty((products, start.size), dtype), np.zeros((products, products))
        basis[0], rounding = start.ravel(), 300 * float(np.finfo(dtype).eps) * (1 + abs(energy))
        # Where products are quick, a test after each would take longer than they do.
        tested = 5 if is_small else 1 + products // 8
        for count in range(2, products + 1):
            latest, small[count - 1, count - 2] = basis[count - 1], beta
            xp.multiply(vector.ravel(), 1 / beta, out=latest, casting="same_kind")
            vector = operator(latest.reshape(start.shape)).ravel()
            # The energy is large beside the rest, so it is taken out first.
            vector -= energy * latest
            parts = (basis[:count] @ vector.conj()).conj()
            vector -= parts @ basis[:count]
            small[count - 1, count - 1] = float(parts[-1].real)
            beta = math.sqrt(float(xp.vdot(vector, vector).real))
            is_last = count == products or beta <= rounding
            if is_last or count % tested == 0:
                values, vectors = np.linalg.eigh(small[:count, :count])
                if is_last or abs(beta * vectors[-1, 0]) <= max(0.03 * first, floor):
                    break
        start *= vectors[0, 0]
        start += (xp.asarray(vectors[1:, 0], dtype) @ basis[1:count]).reshape(start.shape)
        return energy + float(values[0]), first, start / math.sqrt(float(xp.vdot(start, start).real))

    def _split(self, site: int, pair: Array, step: Step) -> tuple[Array, Reals]:
        """The left basis that is kept, and all weights. White's noise adds what H's terms lead to."""
        if step.noise:
            reached = self._through(site, pair, slice(0, len(pair) // 2))[:, pair.shape[1] : -pair.shape[1]]
            reached = reached @ reached.conj().T
            density = pair @ pair.conj().T + step.noise / max(float(reached.trace().real), 1e-300) * reached
            vectors, weights = eigenbasis(self._algebra, density)
            weights = weights[: 1 << min(len(self.tensors) - site - 1, 30)]
        else:
            vectors, weights = left_basis(
                self._algebra, pair, lambda own: max(step.finest, own[min(step.keep(own), len(own) - 1)])
            )
        return self._xp.ascontiguousarray(vectors[:, : step.keep(weights)]), weights

    def _advance(self, site: int, basis: Array, centre: Array) -> None:
        """Move the centre on, and bring the environments past the site."""
        bond, adjoint = basis.shape[1], basis.conj().T
        self.tensors[site] = self._xp.ascontiguousarray(basis).reshape(-1, 2, bond)
        self.tensors[site + 1] = centre.reshape(bond, 2, -1)

        def part(rows: slice) -> Array:
            return adjoint[:, 2 * rows.start : 2 * rows.stop] @ self._through(site, self.tensors[site], rows)

        grown = reduce(self._xp.add, self._algebra.in_parts(len(basis) // 2, part)).reshape(bond, -1, bond)
        self._environments[site + 1] = self._xp.ascontiguousarray(grown.transpose(1, 0, 2))
        if self._avoided:
            other = self._avoided[site]
            half = self._overlaps[site] @ other.reshape(len(other), -1)
            self._overlaps[site + 1] = adjoint @ half.reshape(-1, other.shape[2])
        self._algebra.tidy()


def whole_variance(xp: Any, mpo: Sequence[Array], tensors: Sequence[Array], energy: float) -> float:
    """<(H - E)²>, with the energy taken out a little at each site."""
    environment = xp.zeros((1, 2, 2, 1), tensors[0].dtype)
    environment[0, 0, 0, 0] = 1
    for operator, tensor in zip(mpo, tensors, strict=True):
        shifted = operator.copy()
        shifted[0, -1] -= energy / len(mpo) * xp.eye(2)
        environment = xp.tensordot(environment, tensor, (3, 0))
        environment = xp.tensordot(environment, shifted, ((2, 3), (0, 3)))
        environment = xp.tensordot(environment, shifted, ((1, 4), (0, 3)))
        environment = xp.tensordot(tensor.conj(), environment, ((0, 1), (0, 4))).transpose(0, 3, 2, 1)
    return float(environment[0, -1, -1, 0].real)
