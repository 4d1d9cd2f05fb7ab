"""The tensors of one state, and how much of their canonical form holds."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np

from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Array
from flowsim.methods.mps.algebra.base import Reals
from flowsim.methods.mps.factoring import GRAM_FLOOR, Bases, leading_bases
from flowsim.methods.mps.layer import Pair, Splitter
from flowsim.methods.mps.truncation import Account, Rule

_ONE = np.ones(1)


@dataclass
class _Wear:
    """How far truncation and rounding have spoilt the canonical form, and on which sites."""

    first: int
    last: int
    weight: float = 0.0
    cuts: int = 0
    """Splits that dropped more than rounding."""


class Chain:
    """Tensors whose product is the state. They are never changed in place, so copies share them.

    Up to bond `weighted_to`, `values[k]` squared is the diagonal of everything to the left of bond k. From
    site `isometric_from`, the tensors are right-isometric. Where both hold, the values are Schmidt values.
    A measurement moves these marks to its site, and the sweeps that move them back go only as far as needed.
    """

    def __init__(self, splitter: Splitter, rule: Rule, tensors: list[Array]) -> None:
        self.splitter, self.algebra, self.dtype = splitter, splitter.algebra, splitter.dtype
        self.rule, self.account = rule, Account()
        self.tensors = tensors
        self.values: list[Reals] = [_ONE] * (len(tensors) + 1)
        self.weighted_to, self.isometric_from = len(tensors), 0
        self._wear: _Wear | None = None
        self._rounding = float(np.finfo(self.dtype).eps)
        self._lossless = Rule(GRAM_FLOOR if self.dtype == np.complex128 else self._rounding**2)

    def copy(self) -> Self:
        other = copy.copy(self)
        other.tensors, other.values = self.tensors.copy(), self.values.copy()
        other.account, other._wear = copy.copy(self.account), copy.copy(self._wear)
        return other

    def dump(self) -> tuple[Any, ...]:
        """All but the tensors' numbers."""
        shapes, wear = [tensor.shape for tensor in self.tensors], self._wear and astuple(self._wear)
        return shapes, self.values, self.weighted_to, self.isometric_from, astuple(self.account), wear

    def load(self, described: Any, fill: Callable[[Array], None]) -> None:
        shapes, self.values, self.weighted_to, self.isometric_from, account, wear = described
        self.account, self._wear = Account(*account), wear and _Wear(*wear)
        for site, shape in enumerate(shapes):
            self.tensors[site] = self.algebra.workspace.lasting(shape, self.dtype)
            fill(self.tensors[site])

    def bond(self, index: int) -> int:
        return int(self.tensors[index].shape[0]) if index < len(self.tensors) else 1

    def bonds(self) -> tuple[int, ...]:
        """The bonds between sites."""
        return tuple(tensor.shape[0] for tensor in self.tensors[1:])

    def tensor(self, site: int) -> Array:
        """A site's tensor in double precision."""
        return self.algebra.widened(self.tensors[site])

    def store(self, site: int, tensor: Array, factor: float = 1.0) -> None:
        self.tensors[site] = self.algebra.kept(tensor, self.dtype, factor)
        self.algebra.tidy()

    def mixed(self, matrix: Matrix, tensor: Array) -> Array:
        """A matrix applied to a tensor's middle index."""
        out = self.algebra.empty(tensor.shape)
        self.algebra.mix(matrix[None], tensor[None], out[None])
        return out

    def apply_to_site(self, site: int, matrix: Matrix) -> None:
        self.store(site, self.mixed(matrix, self.tensor(site)))
        self._wear_out(site, 0.0)

    def apply_layer(self, gates: Iterable[tuple[int, Matrix]]) -> None:
        """Apply unitaries to disjoint pairs of neighbours, each named by its left site."""
        ordered = sorted(gates, key=lambda gate: gate[0])
        self.prepare(ordered[-1][0], ordered[0][0] + 2)
        pairs = [
            Pair(site, matrix, (self.bond(site), self.bond(site + 1), self.bond(site + 2)))
            for site, matrix in ordered
        ]
        dropped = self.splitter.split_layer(self.tensors, self.values, pairs, self.rule)
        for pair in pairs:
            self.record(pair.site, dropped[pair.site])

    def move_product_site(self, source: int, target: int) -> None:
        """Move an unentangled site to a place where the bond is 1. No arithmetic is needed."""
        self.tensors.insert(target, self.tensors.pop(source))
        self.values.insert(target, self.values.pop(source))
        if self._wear:
            self._wear_out(min(source, target), 0.0)
            self._wear_out(max(source, target), 0.0)

    def record(self, site: int, dropped: float) -> None:
        """Account for a split of the bond to the right of `site`."""
        self.account.add(self.bond(site + 1), dropped)
        self._wear_out(site, dropped)

    def prepare(self, weighted_to: int, isometric_from: int) -> None:
        """Move the marks at least this far. Some wear may stay: it only blunts the choice of what to drop."""
        is_ready = self.weighted_to >= weighted_to and self.isometric_from <= max(isometric_from, 1)
        if not is_ready or self._is_worn():
            self.restore(weighted_to, isometric_from)

    def restore(self, weighted_to: int, isometric_from: int) -> None:
        """Move the marks at least this far, with the canonical form and the norm exact."""
        wear = self._wear if self._wear and self._wear.weight > 16 * self._rounding else None
        if wear:
            self.spoil(wear.first, wear.last)
            self._wear = None
            self.account.close_period()
        centre = max(min(isometric_from - 1, self.weighted_to), 0)
        if wear or centre < self.isometric_from - 1:
            self.normalise(centre)
        for site in range(self.weighted_to, min(weighted_to, len(self.tensors) - 1)):
            self.diagonalise(site, self._lossless)
        self.weighted_to = max(self.weighted_to, weighted_to)

    def spoil(self, first: int, last: int) -> None:
        """Note that these sites have changed by something that is not unitary."""
        self.weighted_to = min(self.weighted_to, first)
        self.isometric_from = max(self.isometric_from, last + 1)

    def normalise(self, centre: int) -> float:
        """Make the sites past `centre` isometric and the norm 1. Returns the logarithm of the norm before."""
        tensor, log_norm = self.sweep_left(centre, self.isometric_from - 1)
        weight = float(self.algebra.row_weights(tensor.reshape(len(tensor), -1)) @ self.values[centre] ** 2)
        if not 0 < weight < math.inf:
            return -math.inf
        self.store(centre, tensor, weight**-0.5)
        self.weighted_to, self.isometric_from = centre, centre + 1
        return log_norm + math.log(weight) / 2

    def sweep_left(self, first: int, last: int) -> tuple[Array, float]:
        """Make sites `first + 1` to `last` isometric. Returns what `first` must become, and a log factor."""
        algebra, tensor, log_factor = self.algebra, self.tensor(last), 0.0
        for site in range(last, first, -1):
            carry, rows = algebra.lq(tensor.reshape(len(tensor), -1))
            self.store(site, rows.reshape(len(rows), 2, -1))
            # Small factors would compound past the range of a float along a long chain.
            if site % 64 == 0 and (largest := float(algebra.row_weights(carry).max())) > 0:
                carry, log_factor = algebra.copied(carry, largest**-0.5), log_factor + math.log(largest) / 2
            previous = self.tensor(site - 1)
            tensor = algebra.matmul(previous.reshape(-1, len(carry)), carry).reshape(len(previous), 2, -1)
        return tensor, log_factor

    def diagonalise(self, site: int, rule: Rule) -> float:
        """Turn the bond to the right of `site` to its Schmidt basis, and cut it. Returns the loss."""
        first, rows, dropped = self.split_off(site, site + 1, self.tensor(site), rule)
        self.store(site, first)
        second = self.tensor(site + 1)
        self.store(
            site + 1, self.algebra.matmul(rows, second.reshape(len(second), -1)).reshape(len(rows), 2, -1)
        )
        return dropped

    def split_off(self, site: int, bond: int, tensor: Array, rule: Rule) -> tuple[Array, Array, float]:
        """Factor a tensor that starts at `site` before its last index, which sets the values of `bond`.

        Returns the tensor with a new last index, the rows that lead from that to the old one, and the loss.
        """
        left, middle, width = tensor.shape
        bases = self._bases(tensor, self.values[site], rule)
        self.values[bond], factor = bases.schmidt(0)
        rows = bases.rows[0, : len(self.values[bond])]
        first = self.algebra.matmul(tensor.reshape(-1, width), rows, "right").reshape(left, middle, -1)
        self.algebra.assign(first, first, factor)
        return first, rows, float(bases.dropped[0])

    def _bases(self, tensor: Array, values: Reals, rule: Rule) -> Bases:
        weighted = self.algebra.copied(tensor, values[:, None, None]).reshape(1, -1, tensor.shape[2])
        rank = np.array([min(weighted.shape[1:])])
        return leading_bases(self.algebra, weighted, rank, rule, self.splitter.driver)

    def _wear_out(self, site: int, dropped: float) -> None:
        wear = self._wear = self._wear or _Wear(site, site)
        wear.first, wear.last = min(wear.first, site), max(wear.last, site)
        wear.weight += dropped + self._rounding / 16
        wear.cuts += dropped > self._rounding

    def _is_worn(self) -> bool:
        """Whether the loss is large, or has gone on so long that a sweep is cheap beside the work done."""
        if self._wear is None:
            return False
        span = self._wear.last - self._wear.first + 1
        return self._wear.weight > span / 2 or (self._wear.cuts > 12 * span and self.account.distance > 0.05)
