"""Dense and free-fermion answers for Hamiltonians, and configs that ask for the same."""

import shutil

import numpy as np
from scipy.linalg import expm

import flowsim
from flowsim.circuit.pauli import PauliString
from tests import oracle

METHODS = ["statevector", "density_matrix", "mps"]
ATOL = {"statevector": 1e-10, "density_matrix": 1e-10, "mps": 2e-6}


def string(text):
    return PauliString.of((int(word[1:]), word[0]) for word in text.split())


def dense(terms, qubits):
    """`terms` are pairs of a coefficient and a text such as `X0 Z2`."""
    columns = np.eye(1 << qubits, dtype=complex)
    return sum(
        coefficient * np.array([oracle.pauli_times(column, string(text)) for column in columns]).T
        for coefficient, text in terms
    )


def written(terms):
    return " + ".join(f"({coefficient!r}) {text or 'I'}" for coefficient, text in terms)


def random_terms(qubits, count, rng, widest=3):
    """With a field on every qubit, so that no level is degenerate."""
    terms = [(float(rng.normal()), f"{rng.choice(list('XYZ'))}{qubit}") for qubit in range(qubits)]
    for _ in range(count):
        chosen = sorted(rng.permutation(qubits)[: rng.integers(1, widest + 1)])
        terms.append((float(rng.normal()), " ".join(f"{rng.choice(list('XYZ'))}{one}" for one in chosen)))
    return [*terms, (0.7, "")]


def ising(field, coupling=1):
    return [{"sum": f"-{coupling} Z(i) Z(j)", "over": "chain"}, {"sum": f"-{field} X(i)", "over": "all"}]


def heisenberg(over="chain"):
    return [{"sum": "(X(i) X(j) + Y(i) Y(j) + Z(i) Z(j))/4", "over": over}]


def point_of(config, folder, **keys):
    """The one point's results, whether or not its checks pass."""
    config = {"device": "cpu", **config, **keys}
    shutil.rmtree(folder / "archive", ignore_errors=True)
    return flowsim.run(config, out=folder / "archive", check=False).points[0]


def values_of(config, **keys):
    return {name: one.value[0] for name, one in flowsim.evaluate({"device": "cpu", **config, **keys}).items()}


def amplitudes(output):
    """As a vector, from those of all bitstrings."""
    vector = np.zeros(len(output), complex)
    for text, value in output.items():
        vector[int(text[::-1], 2)] = complex(*value) if isinstance(value, list) else value
    return vector


def all_bitstrings(qubits):
    return [format(index, f"0{qubits}b") for index in range(1 << qubits)]


def renyi(density, order=1):
    weights = np.linalg.eigvalsh(density)
    weights = weights[weights > 1e-14]
    if order == np.inf:
        return -np.log2(weights.max())
    return -weights @ np.log2(weights) if order == 1 else np.log2((weights**order).sum()) / (1 - order)


class FreeFermions:
    """The open chain -ΣZZ - hΣX. X_k is i a_2k a_2k+1, and Z_k Z_k+1 is i a_2k+1 a_2k+2."""

    def __init__(self, sites, field):
        self.sites = sites
        energies, modes = np.linalg.eigh(1j * self._generator(field))
        self.energy = -np.abs(energies).sum() / 4
        self.means = (1j * modes * np.sign(energies) @ modes.conj().T).real

    def _generator(self, field):
        upper = np.diag(np.resize([-2.0 * field, -2.0], 2 * self.sites - 1), 1)
        return upper - upper.T

    def evolve(self, field, time):
        turn = expm(self._generator(field) * time)
        self.means = turn @ self.means @ turn.T

    def zz(self):
        """The size of each, by Wick's theorem: a Pfaffian is the root of a determinant."""
        matrix = np.eye(self.sites)
        for i, j in zip(*np.triu_indices(self.sites, 1), strict=True):
            block = self.means[2 * i + 1 : 2 * j + 1, 2 * i + 1 : 2 * j + 1]
            matrix[i, j] = matrix[j, i] = np.sqrt(abs(np.linalg.det(block)))
        return matrix

    def entropies(self):
        found = []
        for cut in range(1, self.sites):
            weights = (1 + np.linalg.eigvalsh(1j * self.means[: 2 * cut, : 2 * cut])) / 2
            found.append(-weights[weights > 1e-16] @ np.log2(weights[weights > 1e-16]))
        return np.array(found)
