"""`state`: a vector, a density matrix or an MPS, saved as a file."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.circuit.io.state_files import dense_vector, is_chain, read_outline, read_tensors
from flowsim.outputs.request import Allowance, Readable, Reads, Statement, WholeState
from flowsim.records.results import Output
from flowsim.records.settings import BitOrder

_MOST_DENSE_QUBITS = 28
_CHUNK_AMPLITUDES = 1 << 20


@dataclass(frozen=True, eq=False)
class SavedState(WholeState):
    key, written_as, number = "state", "true", "file"
    doc = "Save the state in the archive."

    @classmethod
    def parse(cls, statement: Statement) -> Self:
        return cls()

    @property
    def reads(self) -> Reads:
        return Reads(whole_state=True)

    def read(self, state: Readable, width: int, path: Callable[[], Path]) -> Path:
        return state.save(path())

    def mixed_qubits(self, width: int) -> Sequence[int]:
        return range(width)

    def read_mixture(self, density: Matrix, dtype: str, path: Callable[[], Path]) -> Path:
        file = Path(f"{path()}.npy")
        np.save(file, density.astype(dtype, copy=False))
        return file

    def error(self, spans: NDArray[np.float64], distance: float, value: Any) -> float:
        return 2.0 if distance == 1 else 2 * math.sin(math.asin(distance) / 2)

    def plain(self, value: Any, bit_order: BitOrder) -> Any:
        return value.item() if isinstance(value, np.ndarray) else str(value)

    @classmethod
    def differences(cls, one: Output, other: Output, allowance: Allowance) -> Iterator[tuple[Any, str]]:
        with allowance.arrays[0](one.value) as ours, allowance.arrays[1](other.value) as theirs:
            try:
                distance = state_distance(ours, theirs)
            except (ValueError, EOFError) as error:
                yield None, f"has states that cannot be compared: {error}"
                return
        allowance.note(distance)
        if not distance <= allowance.tolerance:
            yield None, f"has states that lie {distance:.3g} apart, with {allowance.tolerance:.3g} allowed"


def state_distance(first: Path, second: Path) -> float:
    """The 2-norm of the difference, global phase included. Raises ValueError if it cannot be taken."""
    if is_chain(first) and is_chain(second) and read_outline(first).order == read_outline(second).order:
        square = _overlap(first, first) + _overlap(second, second) - 2 * _overlap(first, second)
        return math.sqrt(max(square, 0.0))
    one, other = sorted((_dense(first), _dense(second)), key=np.ndim)
    if other.shape not in (one.shape, one.shape * 2) or other.ndim not in (1, 2) or not other.size:
        raise ValueError(f"their shapes are {one.shape} and {other.shape}")
    rows = max(1, _CHUNK_AMPLITUDES * len(other) // other.size)
    square = 0.0
    for start in range(0, len(other), rows):
        part = one[start : start + rows].astype(np.complex128)
        if one.ndim < other.ndim:
            part = np.outer(part, one.conj())
        square += float(np.linalg.norm(part - other[start : start + rows])) ** 2
    return math.sqrt(square)


def _dense(path: Path) -> NDArray[Any]:
    if not is_chain(path):
        array: NDArray[Any] = np.load(path, mmap_mode="r", allow_pickle=False)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "cf":
            raise ValueError("one is not an array of amplitudes")
        return array
    if len(read_outline(path).order) > _MOST_DENSE_QUBITS:
        raise ValueError(
            f"an MPS of over {_MOST_DENSE_QUBITS} qubits is compared only with one in the same order"
        )
    return dense_vector(path)


def _overlap(first: Path, second: Path) -> float:
    """The real part of the inner product of two chains whose sites hold the same qubits."""
    environment = np.ones((1, 1), np.complex128)
    for bra, ket in zip(read_tensors(first), read_tensors(second), strict=True):
        environment = np.tensordot(bra.conj(), np.tensordot(environment, ket, 1), ([0, 1], [0, 1]))
    return float(environment.real.item())
