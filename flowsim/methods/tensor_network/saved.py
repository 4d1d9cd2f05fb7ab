"""A saved state as leaves: one for a vector, and one for each site of an MPS."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.io.state_files import check_norm, is_chain, read_outline, read_tensors, read_vector
from flowsim.methods.tensor_network.network import ZERO, Legs, Source


def saved_leaves(path: Path, wires: Sequence[int], index: Callable[[int], int]) -> list[tuple[Source, Legs]]:
    """`index` makes a new index of a size. The file's numbers are read only for a contraction."""
    if not is_chain(path):
        return [(partial(_vector, path, len(wires)), tuple(reversed(wires)))]
    outline, chain = read_outline(path), _Chain(path)
    bonds = [index(bond) if bond > 1 else ZERO for bond in outline.bonds]
    return [
        (partial(chain.tensor, site), (bonds[site], wires[qubit], bonds[site + 1]))
        for site, qubit in enumerate(outline.order)
    ]


def _vector(path: Path, qubits: int, _: Values) -> Matrix:
    vector = np.array(read_vector(path, qubits), np.complex128)
    check_norm(path, norm := float(np.linalg.norm(vector)))
    vector /= norm
    return vector.reshape((2,) * qubits)


class _Chain:
    """Each tensor is asked for once, in order, and the whole file is read for the first."""

    def __init__(self, path: Path) -> None:
        self._path, self._tensors = path, dict[int, Matrix]()

    def tensor(self, site: int, _: Values) -> Matrix:
        if site == 0:
            self._tensors, square = dict(enumerate(read_tensors(self._path))), np.ones((1, 1), np.complex128)
            for tensor in self._tensors.values():
                carried = (square @ tensor.reshape(len(tensor), -1)).reshape(-1, tensor.shape[2])
                square = tensor.reshape(carried.shape).conj().T @ carried
            check_norm(self._path, norm := math.sqrt(abs(square[0, 0])))
            self._tensors[0] = self._tensors[0] / norm
        return self._tensors.pop(site)
