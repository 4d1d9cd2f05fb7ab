"""The few array operations that the MPS is written in. Each device supplies them.

Temporaries are complex128 in both precisions; only the tensors that a state keeps may be single.
Weights, indices and scale factors live on the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowsim.circuit.gates import Matrix
from flowsim.devices.device import Array, Device
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra.lanes import Lanes
from flowsim.methods.mps.algebra.workspace import Workspace, WorkspaceRequest

Reals: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Adjoint: TypeAlias = Literal["left", "right", None]
Wanted: TypeAlias = Callable[[Reals], int]
"""From a matrix's falling eigenvalues, how many of their vectors are of use."""


_ORTHONORMAL_TO = 1e-13


class Algebra(ABC):
    """Linear algebra on one device. A failure to converge raises `numpy.linalg.LinAlgError`."""

    svd_drivers: tuple[str, ...]
    solves_in_buffer = False
    """Whether `eigh` takes nothing but the workspace that it asks for."""
    compile_seconds = 0.0

    def __init__(self, device: Device, lanes: Lanes) -> None:
        self.device, self.lanes = device, lanes
        self.on_gpu = device.gpu is not None
        self.workspace = Workspace(device)
        self.empty = self.workspace.empty

    def zeros(self, shape: tuple[int, ...]) -> Array:
        array = self.empty(shape)
        self.device.clear(array)
        return array

    def copied(self, source: Array, scale: Reals | float = 1.0) -> Array:
        """A contiguous temporary."""
        target = self.empty(source.shape)
        self.assign(target, source, scale)
        return target

    def widened(self, tensor: Array) -> Array:
        """A state's tensor in double precision."""
        return tensor if tensor.dtype == np.complex128 else self.copied(tensor)

    def kept(self, source: Array, dtype: DTypeLike, scale: float = 1.0) -> Array:
        """A copy that outlives the workspace."""
        target = self.workspace.lasting(source.shape, dtype)
        self.assign(target, source, scale)
        return target

    def matmul(self, left: Array, right: Array, adjoint: Adjoint = None, out: Array | None = None) -> Array:
        """The product of two matrices, two stacks, or one of each. Rows must be contiguous."""
        if out is None:
            rows = left.shape[-1 if adjoint == "left" else -2]
            columns = right.shape[-2 if adjoint == "right" else -1]
            out = self.empty((*(left.shape[:-2] or right.shape[:-2]), rows, columns))
        self._matmul(left, right, adjoint, out)
        return out

    def gram(self, stack: Array) -> Array:
        """Each matrix's adjoint times itself, for `eigh` alone: a part that it does not read may be unset."""
        return self.matmul(stack, stack, "left")

    def eigh_request(self, count: int, side: int) -> WorkspaceRequest:
        """The workspace that `eigh` takes for a stack of this shape."""
        problem_bytes = count * side * side * sizes.WIDE_BYTES
        return self.workspace.request(
            ("eigh", count, side), problem_bytes, lambda: self._query_eigh(count, side)
        )

    def eigh(self, stack: Array, rows: Array, wanted: Wanted = len) -> Reals:
        """Falling eigenvalues of Hermitian matrices, which are spoilt.

        `rows` get the adjoint vectors, of which those that are not wanted may be zero.
        """
        request = self.eigh_request(*stack.shape[:2])
        with self.workspace.scope(), self.workspace.borrowed(request.host, self.device.host_ledger):
            return self._eigh(stack, rows, wanted, self.empty((request.device,), np.uint8), request.host)

    def svd(self, stack: Array, rows: Array, driver: str) -> Reals:
        """Falling singular values. `rows` get the adjoint right vectors."""
        with self.workspace.borrowed(sizes.library_bytes(stack.shape, self.on_gpu)):
            return self._svd(stack, rows, driver)

    def lq(self, matrix: Array) -> tuple[Array, Array]:
        """Two factors of a matrix, the second with orthonormal rows."""
        if matrix.shape[0] <= matrix.shape[1]:
            with suppress(np.linalg.LinAlgError):
                rows = self._cholesky_rows(matrix)
                return self.matmul(matrix, rows, "right"), rows
        with self.workspace.borrowed(sizes.library_bytes((1, *matrix.shape), self.on_gpu)):
            columns, triangle = self.device.xp.linalg.qr(matrix.T)
            return self.copied(triangle.T), self.copied(columns.T)

    def shortened(self, stack: Array) -> Array:
        """Square matrices with the same Gram matrices as these tall ones."""
        with self.workspace.borrowed(4 * stack.nbytes):
            return self.copied(self.device.xp.linalg.qr(stack, mode="r"))

    def at_work(self) -> AbstractContextManager[None]:
        """Wraps each operation on a state."""
        return nullcontext()

    def shared_if(self, is_large: bool) -> AbstractContextManager[None]:
        """All of a CPU's threads for large calls, unless they are at work in lanes."""
        return nullcontext()

    def shared_solver(self, side: int) -> AbstractContextManager[None]:
        """Inside `shared_if`, for a factorisation: one gains from threads only at a larger size."""
        return nullcontext()

    def in_parts(self, rows: int, work: Callable[[slice], Array]) -> list[Array]:
        """What `work` gives for ranges that together cover a bond's rows, in their order."""
        return [work(slice(0, rows))]

    def tidy(self) -> None:
        """Give cached memory back to the system, where there is any."""
        return

    def close(self) -> None:
        self.lanes.close()
        self.workspace.release()

    def _cholesky_rows(self, matrix: Array) -> Array:
        """Several times faster than QR. The error goes with the condition squared; a second pass mends it."""
        rows, square = self.copied(matrix), self.empty((len(matrix), len(matrix)))
        for tolerable in (_ORTHONORMAL_TO**0.5, 0):
            self._orthonormalise(rows, square)
            error = np.abs(self.row_weights(rows) - 1).max()
            if error < _ORTHONORMAL_TO:
                return rows
            if not error < tolerable:
                break
        raise np.linalg.LinAlgError("the rows are too nearly dependent")

    def _query_eigh(self, count: int, side: int) -> WorkspaceRequest:
        return WorkspaceRequest()

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Array:
        """A host array as a temporary, which must not be written to."""

    @abstractmethod
    def assign(self, target: Array, source: Array, scale: Reals | float = 1.0) -> None:
        """target = source * scale, for views of up to four dimensions. The scale is broadcast."""

    @abstractmethod
    def mix(self, gates: Matrix, stack: Array, out: Array) -> None:
        """Apply each of the host's gates to the middle index of one three-index tensor of the stack."""

    @abstractmethod
    def row_weights(self, rows: Array) -> Reals:
        """The squared norms along the last index of a contiguous array."""

    @abstractmethod
    def take(self, rows: Array, indices: Indices, scales: Reals) -> Array:
        """Some items of a contiguous array, each times its scale."""

    @abstractmethod
    def _matmul(self, left: Array, right: Array, adjoint: Adjoint, out: Array) -> None: ...

    @abstractmethod
    def _orthonormalise(self, rows: Array, square: Array) -> None:
        """Divide rows by the Cholesky factor of their Gram matrix, for which `square` is room."""

    @abstractmethod
    def _eigh(self, stack: Array, rows: Array, wanted: Wanted, buffer: Array, host_bytes: int) -> Reals: ...

    @abstractmethod
    def _svd(self, stack: Array, rows: Array, driver: str) -> Reals: ...
