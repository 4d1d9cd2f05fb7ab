"""The cuSOLVER routines that CuPy does not bind, through nvmath-python."""

import threading
from typing import Any

import numpy as np

from flowsim.devices.device import Array
from flowsim.engines.mps.algebra import Reals
from flowsim.engines.mps.workspace import Request, Workspace

REAL_64, COMPLEX_64 = 1, 5
"""CUDA's codes for float64 and complex128."""

_WITH_VECTORS, _LOWER, _ECONOMICAL = 1, 0, 1


class Cusolver:
    """Keeps a handle for each thread. Raises ImportError or RuntimeError if the routines are missing."""

    def __init__(self, workspace: Workspace) -> None:
        from nvmath.bindings import cusolverDn

        self._library, self._workspace = cusolverDn, workspace
        self._handles: dict[int, tuple[int, int]] = {}
        try:
            self.eigh_request(1, 2)
        except Exception as error:  # The bindings' errors share no narrower class.
            self.close()
            raise RuntimeError(f"cuSOLVER has no batched eigensolver: {error}") from error

    def eigh_request(self, count: int, side: int) -> Request:
        return Request(*self._library.xsyev_batched_buffer_size(*self._eigh_problem(side, 0, 0), count))

    def eigh(self, stack: Array, buffer: Array, host_bytes: int) -> Reals:
        """Rising eigenvalues. The rows of each matrix become its adjoint eigenvectors.

        cuSOLVER reads a matrix by columns, so it sees the conjugate and returns the conjugate vectors.
        """
        count, side, _ = stack.shape
        values = self._workspace.empty((count, side), np.float64)
        status = self._workspace.empty((count,), np.int32)
        problem = self._eigh_problem(side, stack.data.ptr, values.data.ptr)
        host = np.empty(host_bytes, np.uint8)
        self._library.xsyev_batched(*problem, *_buffers(buffer, host), status.data.ptr, count)
        return _checked(values, status)

    def gesvdp(self, matrix: Array, rows: Array) -> Reals:
        """The singular values, by polar decomposition. `rows` get the adjoint right vectors."""
        xp, (height, width) = self._workspace.device.xp, matrix.shape
        rank = min(height, width)
        # Read by columns the matrix is its transpose, whose left vectors are the wanted rows.
        spoilt, unused = matrix.copy(), xp.empty((rank, height), np.complex128)
        values, status = xp.empty(rank, np.float64), xp.empty(1, np.int32)
        problem = (
            *(*self._handle(), _WITH_VECTORS, _ECONOMICAL, width, height),
            *(COMPLEX_64, spoilt.data.ptr, width, REAL_64, values.data.ptr),
            *(COMPLEX_64, rows.data.ptr, width, COMPLEX_64, unused.data.ptr, height, COMPLEX_64),
        )
        request = self._workspace.request(
            ("gesvdp", height, width),
            matrix.nbytes,
            lambda: Request(*self._library.xgesvdp_buffer_size(*problem)),
        )
        buffer, host = xp.empty(request.device, np.uint8), np.empty(request.host, np.uint8)
        self._library.xgesvdp(*problem, *_buffers(buffer, host), status.data.ptr)
        return _checked(values, status)

    def close(self) -> None:
        while self._handles:
            handle, parameters = self._handles.popitem()[1]
            self._library.destroy_params(parameters)
            self._library.destroy(handle)

    def _handle(self) -> tuple[int, int]:
        thread = threading.get_ident()
        if thread not in self._handles:
            self._handles[thread] = self._library.create(), self._library.create_params()
        stream = self._workspace.device.xp.cuda.get_current_stream()
        self._library.set_stream(self._handles[thread][0], stream.ptr)
        return self._handles[thread]

    def _eigh_problem(self, side: int, matrices: int, values: int) -> tuple[int, ...]:
        layout = (COMPLEX_64, matrices, side, REAL_64, values, COMPLEX_64)
        return (*self._handle(), _WITH_VECTORS, _LOWER, side, *layout)


def _buffers(device: Array, host: Any) -> tuple[int, int, int, int]:
    return device.data.ptr, device.size, host.ctypes.data, host.size


def _checked(values: Array, status: Array) -> Reals:
    if status.get().any():
        raise np.linalg.LinAlgError("cuSOLVER did not converge")
    return np.asarray(values.get(), np.float64)
