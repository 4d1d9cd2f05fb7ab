"""Entanglement entropy: of a cut of the chain, of a few qubits, or of any set that can be made a cut."""

from collections.abc import Collection, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.reading.environments import density_matrix
from flowsim.methods.mps.routing import SWAP
from flowsim.methods.mps.truncation import Account, Rule
from flowsim.outputs.entropy import matrix_entropy, spectrum_entropy

MATRIX_ELEMENTS = 1 << 18
"""The largest stack of environments for a reduced density matrix of more than two qubits."""


def sorting_bond(bond: int) -> int:
    """How far the bonds of a copy may grow while a set's qubits are moved to one end of it."""
    return max(2 * bond, 256)


def entropy(chain: Chain, sites: Collection[int], order: float) -> float:
    is_inside = np.zeros(len(chain.tensors), bool)
    is_inside[list(sites)] = True
    borders = np.flatnonzero(is_inside[1:] != is_inside[:-1]) + 1
    if len(borders) < 2:
        return _cut_entropy(chain, int(borders[0]), order) if len(borders) else 0.0
    fewer = min(np.flatnonzero(is_inside), np.flatnonzero(~is_inside), key=len).tolist()
    if len(fewer) <= 2 or max(chain.bonds()) ** 2 << 2 * len(fewer) <= MATRIX_ELEMENTS:
        return matrix_entropy(density_matrix(chain, fewer), order)
    # Which set goes left is free, so take the one that is further left already.
    goes_left = is_inside == (np.flatnonzero(is_inside).mean() < np.flatnonzero(~is_inside).mean())
    return _cut_entropy(sorted_copy(chain, ~goes_left), int(goes_left.sum()), order)


def cut_entropies(chain: Chain, qubit_at: Sequence[int], order: float) -> list[float]:
    """Of the first qubit, the first two, and so on."""
    in_order = sorted_copy(chain, np.array(qubit_at))
    return [_cut_entropy(in_order, bond, order) for bond in range(1, len(qubit_at))]


def sorted_copy(chain: Chain, ranks: NDArray[Any]) -> Chain:
    """With its sites in the order of their ranks, and nothing dropped. It may be the chain itself."""
    chain.restore(0, 1)
    other, ranks = chain, ranks.astype(np.int64)
    negligible = float(np.finfo(chain.dtype).eps) * 1e-5
    for parity in cycle((0, 1)):
        if not len(misplaced := np.flatnonzero(ranks[1:] < ranks[:-1])):
            break
        if other is chain:
            other = chain.copy()
            other.rule, other.account = Rule(negligible, sorting_bond(max(chain.bonds()))), Account()
        if len(misplaced := misplaced[misplaced % 2 == parity]):
            other.apply_layer((site, SWAP) for site in misplaced.tolist())
            ranks[misplaced], ranks[misplaced + 1] = ranks[misplaced + 1], ranks[misplaced]
        if other.account.largest > negligible:
            raise ConfigError.of(
                Code.OUTPUT_UNAVAILABLE,
                "an entropy or a fidelity needs the MPS's qubits in another order, "
                f"which needs a bond above {other.rule.cap}",
                help="ask for one or two qubits or for one end of the chain, or set `method: statevector`",
            )
    return other


def _cut_entropy(chain: Chain, bond: int, order: float) -> float:
    chain.restore(bond, bond)
    return spectrum_entropy(chain.values[bond] ** 2, order)
