"""Matrices and states that users supply, checked before they are used."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.codes import Code
from flowsim.errors import ConfigError

UNITARY_TOLERANCE = 1e-6
"""Wide enough for seven typed digits or single precision. What remains is projected out."""
NORM_TOLERANCE = 2e-4
"""Wide enough for a state that a long single-precision run saved."""

_CHUNK = 1 << 20


def map_array(path: Path, code: Code) -> NDArray[Any]:
    """A `.npy` file of numbers, mapped rather than read."""
    help = "save one array of numbers with numpy.save"
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # NumPy's header parser lets the tokenizer's own errors through.
        raise ConfigError.of(code, f"`{path.name}` is not a usable .npy file: {error}", help=help) from None
    if array.dtype.kind not in "biufc":
        raise ConfigError.of(code, f"`{path.name}` holds {array.dtype}, not numbers", help=help)
    return array


def matrix_width(matrix: Matrix) -> int:
    """How many qubits a matrix acts on."""
    side = len(matrix) if matrix.ndim == 2 else 0
    if side < 2 or side & side - 1 or matrix.shape != (side, side):
        message = f"the matrix has shape {'×'.join(map(str, matrix.shape)) or '()'}"
        raise ConfigError.of(Code.MATRIX, message, help="on k qubits it must be 2^k × 2^k, as a list of rows")
    return side.bit_length() - 1


def nearest_unitary(matrix: Matrix) -> Matrix:
    """The matrix, with the rounding of its digits removed. Refuses one that is not unitary."""
    with np.errstate(all="ignore"):
        miss = np.abs(matrix.conj().T @ matrix - np.eye(len(matrix))).max()
    if not miss <= UNITARY_TOLERANCE:
        message = f"the matrix is not unitary: U†U is {miss:.2g} away from the identity"
        raise ConfigError.of(
            Code.MATRIX, message, help="give exact entries, such as 1/sqrt(2), or more digits"
        )
    if miss < 1e-14:
        return matrix
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right, np.complex128)


def from_textbook_order(matrix: Matrix) -> Matrix:
    """The same operator, with the first qubit as its index's lowest bit in place of the highest."""
    index = np.arange(len(matrix)).reshape((2,) * matrix_width(matrix)).T.ravel()
    return np.asarray(matrix[np.ix_(index, index)], np.complex128)


def check_saved_mps(path: Path, qubits: int) -> None:
    """Refuse an `.npz` file without a tensor for each qubit. The engine that loads it checks the numbers."""
    help = "name a file that `{state: true}` saved from a circuit of as many qubits"
    try:
        with zipfile.ZipFile(path) as archive:
            tensors = sum(name.startswith("tensor_") for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        message = f"`{path.name}` is not a usable .npz file: {error}"
        raise ConfigError.of(Code.INITIAL_STATE, message, help=help) from None
    if tensors != qubits:
        message = f"`{path.name}` holds {tensors} MPS tensors, but the circuit has {qubits} qubits"
        raise ConfigError.of(Code.INITIAL_STATE, message, help=help)


def check_dense_state(path: Path, qubits: int) -> None:
    """Refuse a `.npy` file that is not a normalised state, or density matrix, of this many qubits."""
    array = map_array(path, Code.INITIAL_STATE)
    size = 1 << qubits
    if array.shape not in ((size,), (size, size)):
        message = f"`{path.name}` has shape {array.shape}, but {qubits} qubits need 2^{qubits} amplitudes"
        raise ConfigError.of(Code.INITIAL_STATE, message, help="name a state of as many qubits")
    with np.errstate(all="ignore"):
        if array.ndim == 2:
            weight = float(np.trace(array).real)
        else:
            chunks = (np.array(array[start : start + _CHUNK], complex) for start in range(0, size, _CHUNK))
            weight = sum(float(np.vdot(chunk, chunk).real) for chunk in chunks)
    if not abs(weight - 1) <= NORM_TOLERANCE:
        message = f"the probabilities of the state in `{path.name}` add up to {weight:.6g}, not 1"
        raise ConfigError.of(Code.INITIAL_STATE, message, help="divide it by its norm")
