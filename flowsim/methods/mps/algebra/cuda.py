"""The MPS's array operations on an NVIDIA GPU, where cuSOLVER factors a whole stack in one call."""

import threading

import numpy as np
from numpy.typing import NDArray

from flowsim.devices.device import Array, Device
from flowsim.devices.faults import missing_library
from flowsim.methods.mps.algebra.base import Reals, Wanted
from flowsim.methods.mps.algebra.gpu import ON_HOST, GpuAlgebra, check_status
from flowsim.methods.mps.algebra.workspace import WorkspaceRequest
from flowsim.methods.mps.options import SVD_DRIVERS

REAL_64, COMPLEX_64 = 1, 5
"""CUDA's codes for float64 and complex128."""

_WITH_VECTORS, _LOWER, _ECONOMICAL = 1, 0, 1


class CudaAlgebra(GpuAlgebra):
    """The routines that CuPy does not bind come through nvmath-python, with a handle for each thread."""

    svd_drivers = (*SVD_DRIVERS["cuda"], ON_HOST)
    solves_in_buffer = True

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._handles: dict[int, tuple[int, int]] = {}
        try:
            from nvmath.bindings import cusolverDn

            self._solver = cusolverDn
            # The bindings look a routine up only when it is called.
            self._query_eigh(1, 2)
        except Exception as error:  # Their errors share no narrower class.
            self.close()
            raise missing_library("an MPS on an NVIDIA GPU needs cuSOLVER's batched solver", error) from error

    def close(self) -> None:
        super().close()
        while self._handles:
            handle, parameters = self._handles.popitem()[1]
            self._solver.destroy_params(parameters)
            self._solver.destroy(handle)

    def _query_eigh(self, count: int, side: int) -> WorkspaceRequest:
        return WorkspaceRequest(
            *self._solver.xsyev_batched_buffer_size(*self._eigh_problem(side, 0, 0), count)
        )

    def _eigh(self, stack: Array, rows: Array, wanted: Wanted, buffer: Array, host_bytes: int) -> Reals:
        count, side, _ = stack.shape
        values, status = self.empty((count, side), np.float64), self.empty((count,), np.int32)
        problem = self._eigh_problem(side, stack.data.ptr, values.data.ptr)
        host = np.empty(host_bytes, np.uint8)
        # cuSOLVER reads by columns, so it sees the conjugate and leaves the conjugate vectors, rising.
        self._solver.xsyev_batched(*problem, *_buffers(buffer, host), status.data.ptr, count)
        self.assign(rows, stack[:, ::-1])
        return _checked(values, status)[:, ::-1]

    def _one_svd(self, matrix: Array, rows: Array, driver: str) -> Reals:
        """Read by columns a matrix is its transpose, whose left vectors are the wanted rows."""
        if driver == "gesvdp":
            return self._gesvdp(matrix, rows)
        if driver != "gesvdj":
            return super()._one_svd(matrix, rows, driver)
        from cupyx.cusolver import gesvdj

        vectors, values, _ = gesvdj(matrix.T, full_matrices=False)
        self.assign(rows, vectors.T)
        return np.asarray(values.get(), np.float64)

    def _gesvdp(self, matrix: Array, rows: Array) -> Reals:
        cupy, (height, width) = self._cupy, matrix.shape
        rank = min(height, width)
        spoilt, unused = matrix.copy(), cupy.empty((rank, height), np.complex128)
        values, status = cupy.empty(rank, np.float64), cupy.empty(1, np.int32)
        problem = (
            *(*self._handle(), _WITH_VECTORS, _ECONOMICAL, width, height),
            *(COMPLEX_64, spoilt.data.ptr, width, REAL_64, values.data.ptr),
            *(COMPLEX_64, rows.data.ptr, width, COMPLEX_64, unused.data.ptr, height, COMPLEX_64),
        )
        request = self.workspace.request(
            ("gesvdp", height, width),
            matrix.nbytes,
            lambda: WorkspaceRequest(*self._solver.xgesvdp_buffer_size(*problem)),
        )
        buffer, host = cupy.empty(request.device, np.uint8), np.empty(request.host, np.uint8)
        self._solver.xgesvdp(*problem, *_buffers(buffer, host), status.data.ptr)
        return _checked(values, status)

    def _handle(self) -> tuple[int, int]:
        thread = threading.get_ident()
        if thread not in self._handles:
            self._handles[thread] = self._solver.create(), self._solver.create_params()
        self._solver.set_stream(self._handles[thread][0], self._cupy.cuda.get_current_stream().ptr)
        return self._handles[thread]

    def _eigh_problem(self, side: int, matrices: int, values: int) -> tuple[int, ...]:
        layout = (COMPLEX_64, matrices, side, REAL_64, values, COMPLEX_64)
        return (*self._handle(), _WITH_VECTORS, _LOWER, side, *layout)


def _buffers(device: Array, host: NDArray[np.uint8]) -> tuple[int, int, int, int]:
    return device.data.ptr, device.size, host.ctypes.data, host.size


def _checked(values: Array, status: Array) -> Reals:
    check_status(status)
    return np.asarray(values.get(), np.float64)
