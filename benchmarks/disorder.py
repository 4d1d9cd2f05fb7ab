"""How often DMRG ends in a local minimum of a disordered Hamiltonian, and whether it then says so.

    python -m benchmarks.disorder [WORD ...]

The exact levels come from dynamic programming, free fermions, or diagonalising. For the 60 spins, they are
the lowest that simulated annealing finds in 300 tries.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np
from scipy.sparse.linalg import eigsh

import flowsim
from benchmarks.harness import print_table
from flowsim.records.results import PointResult

DRAWS = 12
Terms = list[tuple[float, str]]
Problem = tuple[int, Terms, np.ndarray]
"""The qubits, the Hamiltonian, and its two lowest energies."""


def bonds(pairs: list, strengths: np.ndarray, letters: str) -> Terms:
    return [
        (float(strength), f"{letter}{one} {letter}{other}")
        for (one, other), strength in zip(pairs, strengths, strict=True)
        for letter in letters
    ]


def fields(strengths: np.ndarray, letter: str) -> Terms:
    return [(float(strength), f"{letter}{site}") for site, strength in enumerate(strengths)]


def chain(sites: int) -> list[tuple[int, int]]:
    return [(site, site + 1) for site in range(sites - 1)]


def lowest_two(couplings: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """The levels of a classical chain in fields, by dynamic programming."""
    spins = np.array([1, -1])
    lowest = np.column_stack([strengths[0] * spins, [np.inf, np.inf]])
    for coupling, field in zip(couplings, strengths[1:], strict=True):
        joined = lowest + coupling * np.outer(spins, spins)[:, :, None]
        lowest = np.sort(joined.reshape(2, 4))[:, :2] + field * spins[:, None]
    return np.sort(lowest.ravel())[:2]


def random_field_chain(rng: np.random.Generator, sites: int = 120) -> Problem:
    couplings, own = rng.uniform(-1, 1, sites - 1), rng.uniform(-0.1, 0.1, sites)
    return sites, bonds(chain(sites), couplings, "X") + fields(own, "X"), lowest_two(couplings, own)


def random_xx_chain(rng: np.random.Generator, sites: int = 50) -> Problem:
    couplings, own = rng.uniform(0.2, 1, sites - 1), rng.uniform(-1, 1.5, sites)
    modes = np.linalg.eigvalsh(np.diag(2 * couplings, -1) - np.diag(2 * own))
    energy = own.sum() + modes[modes < 0].sum()
    terms = bonds(chain(sites), couplings, "XY") + fields(own, "Z")
    return sites, terms, np.array([energy, energy + np.abs(modes).min()])


def random_ising_chain(rng: np.random.Generator, sites: int = 50) -> Problem:
    couplings, own = rng.uniform(0, 1, sites - 1), rng.uniform(0, 1.3, sites)
    modes = np.linalg.svd(np.diag(own) + np.diag(couplings, 1), compute_uv=False)
    terms = bonds(chain(sites), -couplings, "Z") + fields(-own, "X")
    return sites, terms, np.array([0, 2 * modes.min()]) - modes.sum()


def random_pairs(rng: np.random.Generator, sites: int, degree: int) -> list[tuple[int, int]]:
    every = list(combinations(range(sites), 2))
    return [every[number] for number in rng.permutation(len(every))[: sites * degree // 2]]


def wide_glass(rng: np.random.Generator, sites: int = 60) -> Problem:
    pairs, own = random_pairs(rng, sites, 3), rng.uniform(-0.3, 0.3, sites)
    strengths, matrix, spins = rng.normal(size=len(pairs)), np.zeros((sites, sites)), np.ones((300, sites))
    matrix[*np.transpose(pairs)] = strengths
    for beta in np.geomspace(0.15, 100, 2000):
        for site, row in enumerate(matrix + matrix.T):
            spins[:, site] = np.sign(
                rng.uniform(-1, 1, len(spins)) - np.tanh(beta * (spins @ row + own[site]))
            )
    spins = np.unique(spins, axis=0)
    energies = (spins @ matrix * spins).sum(axis=1) + spins @ own
    return sites, bonds(pairs, strengths, "Z") + fields(own, "Z"), np.sort([*energies, np.inf])[:2]


def glass(rng: np.random.Generator, sites: int, degree: int, transverse: float) -> Problem:
    from qiskit.quantum_info import SparsePauliOp

    pairs = random_pairs(rng, sites, degree)
    terms = bonds(pairs, rng.normal(size=len(pairs)), "Z") + fields(rng.uniform(-0.3, 0.3, sites), "Z")
    terms += fields(np.full(sites * bool(transverse), -transverse), "X")
    spelled = [(words.split(), strength) for strength, words in terms]
    sparse = [("".join(one[0] for one in own), [int(one[1:]) for one in own], size) for own, size in spelled]
    matrix = SparsePauliOp.from_sparse_list(sparse, sites).to_matrix(sparse=True).real
    levels = eigsh(matrix, 2, which="SA")[0] if transverse else matrix.diagonal()
    return sites, terms, np.sort(levels)[:2]


FAMILIES: dict[str, Callable[[np.random.Generator], Problem]] = {
    "random-field chain, 120": random_field_chain,
    "random XX chain, 50": random_xx_chain,
    "random Ising chain, 50": random_ising_chain,
    "classical glass, all pairs of 23": partial(glass, sites=23, degree=22, transverse=0),
    "classical glass, degree 4, 23": partial(glass, sites=23, degree=4, transverse=0),
    "quantum glass, all pairs of 17": partial(glass, sites=17, degree=16, transverse=0.8),
    "classical glass, degree 3, 60": wide_glass,
}


def searched(qubits: int, terms: Terms) -> PointResult:
    config = {
        "observables": {"H": " ".join(f"{strength:+.17g} {words}" for strength, words in terms)},
        "circuit": {"qubits": qubits, "initial_state": {"ground_state": "H"}, "gates": []},
        "outputs": {"energy": {"expectation": "H"}},
        "method": "mps",
        "device": "cpu",
    }
    with tempfile.TemporaryDirectory() as folder:
        return flowsim.run(config, out=folder, check=False).points[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    words, rows = parser.parse_args().words, []
    warnings.simplefilter("ignore")
    for name, family in FAMILIES.items():
        if words and not any(word in name for word in words):
            continue
        counts, seconds = np.zeros(4, int), 0.0
        for seed in range(DRAWS):
            qubits, terms, (lowest, second) = family(np.random.default_rng([seed, 1]))
            started = time.perf_counter()
            point = searched(qubits, terms)
            seconds += (time.perf_counter() - started) / DRAWS
            search, error = point.ground_state, point.outputs["energy"].error or 0.0
            is_wrong = search.energy - lowest > max(error, 1e-8)
            is_gap_large = (search.gap or 0) > 2 * (second - lowest)
            counts += [is_wrong and search.converged, not search.converged, search.degenerate, is_gap_large]
        rows.append([name, *counts.tolist(), seconds])
    header = ["Hamiltonian", "wrong but converged", "not converged", "degenerate", "gap twice too large", "s"]
    print_table(f"Of {DRAWS} draws", header, rows)


if __name__ == "__main__":
    main()
