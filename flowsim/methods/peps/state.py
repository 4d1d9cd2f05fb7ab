"""The tensors, and gates on them.

Each tensor holds the root of its bonds' Schmidt values, so the message of belief propagation along a bond is
the diagonal matrix of those values. A gate widens its bond by its own rank, and a pair of projectors cuts
the bond back. Nothing is inverted but the values that are kept.
"""

from collections import defaultdict
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Array, Device
from flowsim.methods.peps.layout import Edge, edge_of

_SMALL, _SMALL_SIDE = 4096, 32
"""Up to these sizes, a tensor is factored by QR and a bond by an SVD. Larger ones go by Gram matrices."""
_HOST_SIDE = 128
"""One of the host's threads factors a bond of this size as fast as a GPU, which takes them one at a time."""
_FLOOR, GRAM_FLOOR = 1e-26, 1e-14
"""Weights that each way's rounding makes."""


class Factors(NamedTuple):
    """A two-qubit gate as a sum of products: for each qubit, a stack of 2 × 2 matrices."""

    first: Matrix
    second: Matrix

    @classmethod
    def of(cls, matrix: Matrix) -> "Factors":
        """Diagonal gates get diagonal factors, which halve the work."""
        is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
        table = (
            matrix.diagonal().reshape(2, 2).T
            if is_diagonal
            else matrix.reshape(2, 2, 2, 2).transpose(1, 3, 0, 2).reshape(4, 4)
        )
        left, values, right = np.linalg.svd(table)
        roots = np.sqrt(values[values > 1e-14])[:, None]
        sides = left.T[: len(roots)] * roots, right[: len(roots)] * roots
        return cls(*(one[:, :, None] * np.eye(2) if is_diagonal else one.reshape(-1, 2, 2) for one in sides))


IDENTITY = Factors.of(np.eye(4, dtype=np.complex128))


class Site(NamedTuple):
    tensor: Array
    """Its bit first."""
    near: tuple[int, ...] = ()
    """The neighbour at each further axis."""


class PepsState:
    def __init__(self, device: Device, cap: int, cutoff: float) -> None:
        self.device, self._xp, self._cap, self._cutoff = device, device.xp, cap, cutoff
        zero = Site(device.xp.asarray(np.array([1, 0], np.complex128)))
        self.sites: dict[int, Site] = defaultdict(lambda: zero)
        self.values: dict[Edge, NDArray[np.float64]] = {}

    def turn(self, qubit: int, matrix: Matrix) -> None:
        tensor, near = self.sites[qubit]
        self.sites[qubit] = Site(
            (self._xp.asarray(matrix) @ tensor.reshape(2, -1)).reshape(tensor.shape), near
        )

    def apply(self, one: int, other: int, factors: Factors) -> float:
        """Gives the weight that it drops. Gates with no qubit in common may run at once."""
        ends = self._facing(one, other), self._facing(other, one)
        side = len(factors.first) * ends[0].tensor.shape[-1]
        xp = np if side**3 <= self.device.threads * _HOST_SIDE**3 else self._xp
        (left, is_exact), (right, is_exact_too) = (
            self._reduced(xp, qubit, site, own)
            for qubit, site, own in zip((one, other), ends, factors, strict=True)
        )
        bond = left @ right.T
        if is_fine := is_exact and is_exact_too and max(bond.shape) <= _SMALL_SIDE:
            columns, schmidt, rows = np.linalg.svd(self._on(np, bond), full_matrices=False)
            weights, vectors = schmidt**2, xp.asarray(rows.conj().T)
        else:
            rising, vectors = xp.linalg.eigh(bond.conj().T @ bond)
            weights, vectors = np.maximum(self._on(np, rising)[::-1], 0), vectors[:, ::-1]
        total = weights.sum()
        tails = np.append(weights[::-1].cumsum()[::-1], 0) / total
        is_wanted = (tails[:-1] > self._cutoff) & (weights > total * (_FLOOR if is_fine else GRAM_FLOOR))
        kept = max(min(int(is_wanted.sum()), self._cap), 1)
        values, norm = np.sqrt(weights[:kept]), np.sqrt(weights[:kept].sum())
        # Dividing by a value magnifies rounding, which only the Gram matrix's higher floor keeps small.
        others = (
            xp.asarray(columns[:, :kept]) if is_fine else bond @ vectors[:, :kept] * xp.asarray(1 / values)
        )
        scales = xp.asarray((values * norm) ** -0.5)
        projectors = right.T @ (vectors[:, :kept] * scales), left.T @ (others.conj() * scales)
        for qubit, site, own, projector in zip((one, other), ends, factors, projectors, strict=True):
            self.sites[qubit] = self._projected(xp, site, own, projector)
        self.values[edge_of(one, other)] = values / norm
        return float(tails[kept])

    def weights(self, qubit: int, near: tuple[int, ...]) -> Array:
        """The product of the values of the bonds to these neighbours, laid flat."""
        return self._xp.asarray(self._weights(qubit, near))

    def _weights(self, qubit: int, near: tuple[int, ...]) -> NDArray[np.float64]:
        own = (self.values[edge_of(qubit, other)] for other in near)
        return reduce(lambda flat, more: (flat[:, None] * more).ravel(), own, np.ones(1))

    def _on(self, xp: Any, array: Array) -> Array:
        return self.device.to_host(array) if xp is np and not isinstance(array, np.ndarray) else array

    def _facing(self, qubit: int, other: int) -> Site:
        """With the bond to `other` last."""
        tensor, near = self.sites[qubit]
        if other in near:
            tensor = self._xp.ascontiguousarray(self._xp.moveaxis(tensor, near.index(other) + 1, -1))
        return Site(
            tensor if other in near else tensor[..., None], (*(one for one in near if one != other), other)
        )

    def _reduced(self, xp: Any, qubit: int, site: Site, factors: Matrix) -> tuple[Array, bool]:
        """A small `xp` matrix that gives the widened bond the same Gram matrix; and whether it is exact."""
        bond, rank = site.tensor.shape[-1], len(factors)
        flat, roots = site.tensor.reshape(2, -1, bond), np.sqrt(self._weights(qubit, site.near[:-1]))[:, None]
        if flat.size * rank <= _SMALL or flat.size <= rank * bond**2:
            scaled = self._on(xp, flat) * xp.asarray(roots)
            wide = (xp.asarray(factors.reshape(-1, 2)) @ scaled.reshape(2, -1)).reshape(rank, -1, bond)
            wide = wide.transpose(1, 0, 2).reshape(-1, rank * bond)
            return (xp.linalg.qr(wide, mode="r") if len(wide) > rank * bond else wide), True
        scaled, products = flat * self._xp.asarray(roots), np.einsum("kap,laq->pqkl", factors.conj(), factors)
        gram: Array = sum(
            xp.kron(xp.asarray(products[bit, bit]), self._on(xp, _gram(self._xp, scaled[bit])))
            for bit in (0, 1)
        )
        if products[0, 1].any():
            mixed = xp.kron(xp.asarray(products[0, 1]), self._on(xp, scaled[0].conj().T @ scaled[1]))
            gram += mixed + mixed.conj().T
        # What this adds can only make a weight seem larger.
        gram += 1e-15 * gram.trace().real * xp.eye(len(gram))
        return xp.linalg.cholesky(gram).conj().T, False

    def _projected(self, xp: Any, site: Site, factors: Matrix, projector: Array) -> Site:
        (*outer, bond), kept = site.tensor.shape, projector.shape[1]
        flat = site.tensor.reshape(2, -1, bond)
        blocks = (xp.asarray(factors.reshape(-1, 4).T) @ projector.reshape(len(factors), -1)).reshape(
            2, 2, bond, kept
        )
        blocks, tensor = self._xp.asarray(blocks), self._xp.empty((2, flat.shape[1], kept), np.complex128)
        for bit in (0, 1):
            self._xp.matmul(flat[bit], blocks[bit, bit], out=tensor[bit])
            if factors[:, bit, 1 - bit].any():
                tensor[bit] += flat[1 - bit] @ blocks[bit, 1 - bit]
        return Site(tensor.reshape(*outer, kept), site.near)


def _gram(xp: Any, matrix: Array) -> Array:
    """NumPy sees that a real matrix meets its own transpose, and then does half the work."""
    if xp is not np:
        return matrix.conj().T @ matrix
    reals = matrix.view(np.float64)
    square = reals.T @ reals
    return square[::2, ::2] + square[1::2, 1::2] + 1j * (square[::2, 1::2] - square[1::2, ::2])
