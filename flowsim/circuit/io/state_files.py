"""Saved states.

An MPS is an `.npz` of plain arrays: `qubits`, the qubit of each site, and `tensor_0`, `tensor_1` and so on,
with the indices (left bond, bit, right bond). Their product is the state, with its norm and global phase.
"""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.codes import Code
from flowsim.errors import ConfigError, Place

NORM_TOLERANCE = 1e-4
"""Loose enough for a state that was saved in single precision."""


class Outline(NamedTuple):
    """What a saved MPS holds, without its numbers."""

    order: tuple[int, ...]
    """The qubit of each site."""
    bonds: tuple[int, ...]
    """The two outer ones included."""


class ExpectedState(type(Path())):  # type: ignore[misc]
    """While a study is planned, it stands for the file that an earlier step will save."""

    qubits: int
    is_mixed = False
    outline: Outline | None = None
    """Of an MPS, at its largest."""


def is_chain(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def is_density_matrix(path: Path | None) -> bool:
    if isinstance(path, ExpectedState):
        return path.is_mixed
    return path is not None and not is_chain(path) and np.load(path, mmap_mode="r").ndim == 2


def write_chain(path: Path, order: Sequence[int], tensors: Iterable[NDArray[Any]]) -> None:
    """One tensor at a time, and with no dates, so that equal states give equal files."""
    with zipfile.ZipFile(path, "w") as archive:
        _write(archive, "qubits", np.array(order, np.int64))
        for site, tensor in enumerate(tensors):
            _write(archive, f"tensor_{site}", tensor)


def read_outline(path: Path) -> Outline:
    """Raises ConfigError unless the arrays' shapes make a chain."""
    if isinstance(path, ExpectedState) and path.outline:
        return path.outline
    with _reading(path), zipfile.ZipFile(path) as archive:
        sites = len(archive.namelist()) - 1
        if "qubits.npy" not in archive.namelist() or _shape(archive, "qubits") != (sites,):
            raise ValueError("it must hold `qubits` and a tensor for each of them")
        order = _read(archive, "qubits").tolist()
        if not all(isinstance(qubit, int) for qubit in order) or sorted(order) != list(range(sites)):
            raise ValueError("`qubits` must name each qubit once")
        bonds = [1]
        for site in range(sites):
            shape = _shape(archive, f"tensor_{site}")
            if len(shape) != 3 or shape[:2] != (bonds[-1], 2) or shape[2] < 1:
                raise ValueError(f"`tensor_{site}` has the shape {shape}, not ({bonds[-1]}, 2, bond)")
            bonds.append(shape[2])
        if bonds[-1] != 1:
            raise ValueError("the last tensor's right bond must be 1")
    return Outline(tuple(order), tuple(bonds))


def read_tensors(path: Path) -> Iterator[Matrix]:
    """The tensors of a file whose outline has been read."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        for site in range(len(archive.namelist()) - 1):
            tensor = np.ascontiguousarray(_read(archive, f"tensor_{site}"), np.complex128)
            if not np.isfinite(tensor).all():
                raise ValueError(f"`tensor_{site}` holds a number that is not finite")
            yield tensor


def read_vector(path: Path, qubits: int) -> NDArray[Any]:
    """A state vector's `.npy`, mapped into memory."""
    with _reading(path):
        vector: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
        if vector.dtype.kind not in "cfiu" or vector.shape != (1 << qubits,):
            raise ValueError(f"it holds {vector.dtype} of shape {vector.shape}, not 2^{qubits} amplitudes")
    return vector


def dense_vector(path: Path) -> NDArray[np.complex128]:
    """A saved MPS as a normalised state vector, index bit k for qubit k. It takes twice the vector's size."""
    outline = read_outline(path)
    count, tensors = len(outline.order), list(read_tensors(path))
    # Two halves meet in the middle, so nothing on the way is larger than the result.
    left, right = np.ones((1, 1), np.complex128), np.ones((1, 1), np.complex128)
    for tensor in tensors[: count // 2]:
        left = (left @ tensor.reshape(len(tensor), -1)).reshape(-1, tensor.shape[2])
    for tensor in reversed(tensors[count // 2 :]):
        right = (tensor.reshape(-1, tensor.shape[2]) @ right).reshape(len(tensor), -1)
    by_site = left @ right
    norm = math.sqrt(np.vdot(by_site, by_site).real)
    check_norm(path, norm)
    by_site /= norm
    return by_site.reshape((2,) * count).transpose(np.argsort(outline.order)[::-1]).reshape(-1)


def check_norm(path: Path, norm: float) -> None:
    if not abs(norm - 1) <= NORM_TOLERANCE:
        raise bad_state(path, f"its norm is {norm:.6g}, not 1")


def bad_state(path: Path, cause: str) -> ConfigError:
    return ConfigError.of(
        Code.INITIAL_STATE,
        f"{path.name} cannot be used as a state: {cause}",
        help="use a file that an output `{state: true}` saved from a circuit with as many qubits",
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise bad_state(path, str(error.args[0])) from error
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise bad_state(path, str(error)) from error


def _write(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
        npy.write_array(member, array, allow_pickle=False)


def _read(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(f"{name}.npy") as member:
        is_first_version = npy.read_magic(member) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(
            member
        )
    if (
        dtype.kind not in "cfiu"
        or math.prod(shape) * dtype.itemsize > archive.getinfo(f"{name}.npy").file_size
    ):
        raise ValueError(f"`{name}` is not a whole array of numbers")
    return tuple(shape)


def vector_chunks(path: Path, qubits: int, size: int) -> Iterator[NDArray[np.complex128]]:
    """The amplitudes of a `.npy` vector or an `.npz` MPS, `size` at a time. Index bit k is qubit k."""
    whole = None
    if path.suffix == ".npz":
        whole = dense_vector(path)
    for start in range(0, 1 << qubits, size):
        # A mapping that stayed open would count the whole file as the process's memory.
        vector = np.load(path, mmap_mode="r") if whole is None else whole
        if vector.shape != (1 << qubits,):
            raise ConfigError.of(
                Code.INITIAL_STATE,
                f"a state of {qubits} qubits has {1 << qubits} amplitudes, not the shape {vector.shape}",
                Place(path.name),
                help="start from a state that a circuit of the same width saved",
            )
        yield np.array(vector[start : start + size], np.complex128)
