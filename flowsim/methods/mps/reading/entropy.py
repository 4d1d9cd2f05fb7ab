"""Entanglement entropy: of a cut of the chain, of a few qubits, or of any set that can be made a cut."""

from collections.abc import Collection

import numpy as np

from flowsim.codes import Code
from flowsim.errors import ConfigError
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.reading.environments import density_matrix
from flowsim.methods.mps.routing import SWAP
from flowsim.methods.mps.truncation import Account, Rule
from flowsim.outputs.entropy import shannon_entropy, von_neumann_entropy

MATRIX_ELEMENTS = 1 << 18
"""The largest stack of environments for a reduced density matrix of more than two qubits."""


def sorting_bond(bond: int) -> int:
    """How far the bonds of a copy may grow while a set's qubits are moved to one end of it."""
    return max(2 * bond, 256)


def entropy(chain: Chain, sites: Collection[int]) -> float:
    is_inside = np.zeros(len(chain.tensors), bool)
    is_inside[list(sites)] = True
    borders = np.flatnonzero(is_inside[1:] != is_inside[:-1]) + 1
    if len(borders) < 2:
        return _cut_entropy(chain, int(borders[0])) if len(borders) else 0.0
    fewer = min(np.flatnonzero(is_inside), np.flatnonzero(~is_inside), key=len).tolist()
    if len(fewer) <= 2 or max(chain.bonds()) ** 2 << 2 * len(fewer) <= MATRIX_ELEMENTS:
        return von_neumann_entropy(density_matrix(chain, fewer))
    # Which set goes left is free, so take the one that is further left already.
    goes_left = is_inside == (np.flatnonzero(is_inside).mean() < np.flatnonzero(~is_inside).mean())
    return _cut_entropy(_sorted_copy(chain, goes_left), int(goes_left.sum()))


def _sorted_copy(chain: Chain, goes_left: np.ndarray) -> Chain:
    chain.restore(0, 1)
    other, goes_left = chain.copy(), goes_left.copy()
    negligible = float(np.finfo(chain.dtype).eps) * 1e-5
    other.rule, other.account = Rule(negligible, sorting_bond(max(chain.bonds()))), Account()
    while len(misplaced := np.flatnonzero(goes_left[1:] & ~goes_left[:-1])):
        other.apply_layer((site, SWAP) for site in misplaced.tolist())
        goes_left[misplaced], goes_left[misplaced + 1] = True, False
        if other.account.largest > negligible:
            raise ConfigError.of(
                Code.OUTPUT_UNAVAILABLE,
                f"the entropy of these qubits needs a bond above {other.rule.cap}: "
                "they are neither few nor one end of the MPS's chain",
                help="ask for one or two qubits or for one end of the chain, or set `method: statevector`",
            )
    return other


def _cut_entropy(chain: Chain, bond: int) -> float:
    chain.restore(bond, bond)
    return shannon_entropy(chain.values[bond] ** 2)
