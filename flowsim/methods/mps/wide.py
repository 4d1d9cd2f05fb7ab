"""Gates on more than two sites: as one matrix on neighbours, or as a sum of products along the chain."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from flowsim.circuit.expression import Values, evaluate
from flowsim.circuit.gates import PAULI, Matrix
from flowsim.circuit.operations import PAULI_ROTATION, Gate
from flowsim.devices.device import Array
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.steps import reordered

Term: TypeAlias = Mapping[int, Matrix]
"""A matrix product operator: for some sites, a core with the indices (left, right, out, in)."""

_PROJECTORS = np.array([np.diag([1, 0]), np.diag([0, 1])], np.complex128)


def apply_dense(chain: Chain, first: int, matrix: Matrix) -> None:
    """Apply a matrix to the sites from `first` on."""
    algebra, last = chain.algebra, first + len(matrix).bit_length() - 2
    chain.prepare(first, last + 1)
    joined = chain.tensor(first)
    for site in range(first + 1, last + 1):
        bond = chain.bond(site)
        joined = algebra.matmul(joined.reshape(-1, bond), chain.tensor(site).reshape(bond, -1))
    joined = chain.mixed(matrix, joined.reshape(chain.bond(first), len(matrix), -1))
    spread(chain, first, joined)


def spread(chain: Chain, first: int, joined: Array) -> None:
    """Make a tensor with the indices (bond, bits of several sites, bond) into the sites from `first` on."""
    left, last = len(joined), first + joined.shape[1].bit_length() - 2
    for site in range(last, first, -1):
        right = joined.shape[2]
        joined, rows, dropped = chain.split_off(first, site, joined.reshape(left, -1, 2 * right), chain.rule)
        chain.store(site, rows.reshape(-1, 2, right))
        chain.record(site - 1, dropped)
    chain.store(first, joined)


def apply_sum(chain: Chain, gate: Gate, values: Values, site_of: Sequence[int]) -> None:
    """Apply a controlled gate or a Pauli rotation without moving a qubit."""
    terms = _terms(gate, values, site_of)
    sites = [site_of[qubit] for qubit in gate.support]
    first, last = min(sites), max(sites)
    chain.prepare(first, last + 1)
    widths = [1] * len(terms)
    for site in range(first, last + 1):
        cores = [_core_at(term, site, width) for term, width in zip(terms, widths, strict=True)]
        widths = [core.shape[1] for core in cores]
        _multiply(chain, site, _summed(cores, site == first, site == last))
    tensor, log_factor = chain.sweep_left(first, last)
    chain.store(first, tensor, math.exp(log_factor))
    for site in range(first, last):
        chain.record(site, chain.diagonalise(site, chain.rule))


def sum_width(gate: Gate) -> int:
    """The largest bond of the operator that `apply_sum` makes of the gate."""
    if gate.name == PAULI_ROTATION:
        return 2 + (len(gate.support) > len(gate.qubits))
    return 1 + (1 << len(gate.targets) // 2 * 2)


def _terms(gate: Gate, values: Values, site_of: Sequence[int]) -> list[Term]:
    """The gate as 1 + (projectors on the controls) (U - 1)."""
    held = {site_of[qubit]: _core(_PROJECTORS[1]) for qubit in gate.all_controls}
    held |= {site_of[qubit]: _core(_PROJECTORS[0]) for qubit in gate.anticontrols}
    targets = [site_of[qubit] for qubit in gate.targets]
    if gate.name == PAULI_ROTATION:
        half = evaluate(gate.params[0], values) * (-0.5 if gate.inverse else 0.5)
        letters = {site: _core(PAULI[letter]) for site, letter in zip(targets, gate.paulis, strict=True)}
        turned = _scaled(held | letters, -1j * math.sin(half))
        if not held:
            return [{targets[0]: _core(PAULI["I"] * math.cos(half))}, turned]
        return [{}, _scaled(held, math.cos(half) - 1), turned]
    change = gate.target_matrix(values) - np.eye(1 << len(targets))
    if not targets:
        return [{}, _scaled(held, change[0, 0])]
    return [{}, held | _factored(reordered(change, targets[::-1], sorted(targets)), sorted(targets))]


def _factored(matrix: Matrix, sites: list[int]) -> dict[int, Matrix]:
    """A matrix over these sites as a product of cores."""
    count, cores = len(sites), {}
    paired = [axis for site in range(count) for axis in (site, count + site)]
    rest = matrix.reshape((2,) * 2 * count).transpose(paired).reshape(1, -1)
    for site in sites[:-1]:
        core, remainder = np.linalg.qr(rest.reshape(4 * len(rest), -1))
        cores[site] = core.reshape(len(rest), 2, 2, -1).transpose(0, 3, 1, 2)
        rest = remainder
    return cores | {sites[-1]: rest.reshape(-1, 1, 2, 2)}


def _core(matrix: Matrix) -> Matrix:
    return matrix.reshape(1, 1, 2, 2)


def _core_at(term: Term, site: int, width: int) -> Matrix:
    """A site that takes no part in a term's bond lets it pass."""
    core = term.get(site, _core(PAULI["I"]))
    return core if len(core) == width else np.eye(width)[:, :, None, None] * core


def _scaled(term: Term, factor: complex) -> Term:
    site = min(term)
    return {**term, site: term[site] * factor}


def _summed(cores: list[Matrix], is_first: bool, is_last: bool) -> Matrix:
    """One site's core of a sum: the terms' cores along the diagonal, closed at the two ends."""
    whole = np.zeros((sum(map(len, cores)), sum(core.shape[1] for core in cores), 2, 2), np.complex128)
    row = column = 0
    for core in cores:
        whole[row : row + core.shape[0], column : column + core.shape[1]] = core
        row, column = row + core.shape[0], column + core.shape[1]
    ends = (0,) * is_first + (1,) * is_last
    return np.asarray(whole.sum(axis=ends, keepdims=True))


def _multiply(chain: Chain, site: int, core: Matrix) -> None:
    tensor = chain.tensor(site)
    left, _, right = tensor.shape
    product = chain.algebra.zeros((core.shape[0] * left, 2, core.shape[1] * right))
    for row, column in np.argwhere(core.any(axis=(2, 3))).tolist():
        block = product[row * left : (row + 1) * left, :, column * right : (column + 1) * right]
        chain.algebra.assign(block, chain.mixed(core[row, column], tensor))
    chain.store(site, product)
