"""The MPS's array operations on a GPU, with only the linear algebra that CuPy has on ROCm too."""

from importlib.resources import files
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.devices.compiler import Source
from flowsim.devices.device import Array, Device
from flowsim.devices.faults import missing_library
from flowsim.devices.gpu import GpuDevice
from flowsim.devices.kernels import Launch
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra import lapack
from flowsim.methods.mps.algebra.base import Adjoint, Algebra, Indices, Reals, Wanted
from flowsim.methods.mps.algebra.lanes import Lanes
from flowsim.methods.mps.options import SVD_DRIVERS

BLOCK_THREADS = 256
ON_HOST = "host"
"""The last driver to be tried: LAPACK, on a copy of the matrix."""

_ONE, _ZERO = np.ones(1, np.complex128), np.zeros(1, np.complex128)


def kernel_source() -> str:
    return files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")


class GpuAlgebra(Algebra):
    svd_drivers = (*SVD_DRIVERS["rocm"], ON_HOST)

    def __init__(self, device: Device) -> None:
        super().__init__(device, Lanes(device, sizes.GPU_LANES, self._take_own_stream))
        try:
            from cupy_backends.cuda.libs import cublas, cusolver
        except ImportError as error:
            raise missing_library("an MPS on a GPU needs BLAS and a solver library", error) from error
        self._cupy, self._blas, self._lapack = device.xp, cublas, cusolver
        # Kept, so that each outlives the libraries' handles that are set to it.
        self._streams: list[Any] = []
        compiler = cast(GpuDevice, device).open_compiler()
        (self._kernels,) = compiler.build([Source(kernel_source(), kernel_source)])
        self.compile_seconds = compiler.seconds
        self._libraries = device.ledger.claim("the linear algebra libraries", sizes.GPU_LIBRARY_BYTES)

    def upload(self, array: NDArray[Any]) -> Array:
        target = self.empty(array.shape, array.dtype)
        target.set(np.ascontiguousarray(array))
        return target

    def assign(self, target: Array, source: Array, scale: Reals | float = 1.0) -> None:
        with self.workspace.scope():
            if isinstance(scale, np.ndarray):
                scales = self.upload(scale)
                weighting = (scales.data.ptr, *_strides(scales), 1.0)
            else:
                weighting = (0, 0, 0, 0, 0, float(scale))
            extents = (1, 1, 1, *target.shape)[-3:]
            self._launch("assign", *_view(target), *_view(source), *weighting, *extents, target.size)

    def mix(self, gates: Matrix, stack: Array, out: Array) -> None:
        with self.workspace.scope():
            entries = self.upload(np.asarray(gates, np.complex128))
            self._launch("mix", out, entries, stack, *stack.shape[1:], stack.size)

    def row_weights(self, rows: Array) -> Reals:
        length = rows.shape[-1]
        with self.workspace.scope():
            parts = self.empty((*rows.shape[:-1], min(1 + length // 128, 256)), np.float64)
            self._launch("row_weights", parts, rows, length, parts.shape[-1], parts.size)
            return np.asarray(parts.get().sum(axis=-1), np.float64)

    def take(self, rows: Array, indices: Indices, scales: Reals) -> Array:
        chosen = self.empty((len(indices), *rows.shape[1:]))
        length = rows.size // len(rows)
        self._launch("take", chosen, rows, self.upload(indices), self.upload(scales), length, chosen.size)
        return chosen

    def tidy(self) -> None:
        pool = self._cupy.get_default_memory_pool()
        if pool.free_bytes() > sizes.POOL_BYTES // 2:
            pool.free_all_blocks()

    def close(self) -> None:
        super().close()
        self._libraries.release()
        self._cupy.get_default_memory_pool().free_all_blocks()

    def _take_own_stream(self) -> None:
        self.device.use()
        stream = self._cupy.cuda.Stream(non_blocking=True)
        stream.use()
        self._streams.append(stream)

    def _launch(self, name: str, *arguments: Any) -> None:
        """The last argument is the number of items."""
        self._kernels.launch(name, Launch.over(-(-arguments[-1] // BLOCK_THREADS), BLOCK_THREADS), arguments)

    def _matmul(self, left: Array, right: Array, adjoint: Adjoint, out: Array) -> None:
        # BLAS reads by columns, so it is given the transposed product: the right factor first.
        plain, conjugate = self._blas.CUBLAS_OP_N, self._blas.CUBLAS_OP_C
        self._blas.zgemmStridedBatched(
            self._cupy.cuda.get_cublas_handle(),
            conjugate if adjoint == "right" else plain,
            conjugate if adjoint == "left" else plain,
            *(out.shape[-1], out.shape[-2], left.shape[-2 if adjoint == "left" else -1]),
            *(_ONE.ctypes.data, *_operand(right), *_operand(left), _ZERO.ctypes.data, *_operand(out)),
            len(out) if out.ndim == 3 else 1,
        )

    def _orthonormalise(self, rows: Array, square: Array) -> None:
        blas, (height, width) = self._blas, rows.shape
        self.matmul(rows, rows, "right", out=square)
        upper, factor = blas.CUBLAS_FILL_MODE_UPPER, (square.data.ptr, height)
        solver = self._cupy.cuda.device.get_cusolver_handle()
        size = self._lapack.zpotrf_bufferSize(solver, upper, height, *factor)
        buffer, status = self.empty((max(size, 1),)), self.empty((1,), np.int32)
        self._lapack.zpotrf(solver, upper, height, *factor, buffer.data.ptr, size, status.data.ptr)
        form = (blas.CUBLAS_SIDE_RIGHT, upper, blas.CUBLAS_OP_N, blas.CUBLAS_DIAG_NON_UNIT)
        handle = self._cupy.cuda.get_cublas_handle()
        blas.ztrsm(handle, *form, width, height, _ONE.ctypes.data, *factor, rows.data.ptr, width)
        check_status(status)

    def _eigh(self, stack: Array, rows: Array, wanted: Wanted, buffer: Array, host_bytes: int) -> Reals:
        values = np.empty(stack.shape[:2])
        with self.workspace.borrowed(sizes.library_bytes(stack.shape, on_gpu=True)), _strict():
            for index, matrix in enumerate(stack):
                # The transpose is the conjugate, so its eigenvectors are the conjugates that are wanted.
                rising, vectors = self._cupy.linalg.eigh(matrix.T)
                values[index] = rising.get()[::-1]
                self.assign(rows[index], vectors.T[::-1])
        return values

    def _svd(self, stack: Array, rows: Array, driver: str) -> Reals:
        with _strict():
            return np.stack([self._one_svd(stack[index], rows[index], driver) for index in range(len(stack))])

    def _one_svd(self, matrix: Array, rows: Array, driver: str) -> Reals:
        if driver == ON_HOST:
            size = sizes.library_bytes((1, *matrix.shape), on_gpu=False)
            with self.workspace.borrowed(size, self.device.host_ledger):
                host_values, host_rows = lapack.gesvd(matrix.get())
                rows.set(np.ascontiguousarray(host_rows))
            return host_values
        _, values, vectors = self._cupy.linalg.svd(matrix, full_matrices=False)
        self.assign(rows, vectors)
        return np.asarray(values.get(), np.float64)


def check_status(status: Array) -> None:
    if status.get().any():
        raise np.linalg.LinAlgError("the GPU's solver did not converge")


def _strict() -> Any:
    """CuPy's solvers fail in silence unless they are told to raise."""
    import cupyx

    return cupyx.errstate(linalg="raise")


def _strides(array: Array) -> tuple[int, ...]:
    """Four strides in elements, 0 along a dimension that is absent or has one item."""
    pairs = zip(array.shape, array.strides, strict=True)
    return (0, 0, 0, 0, *(stride // array.itemsize * (extent > 1) for extent, stride in pairs))[-4:]


def _view(array: Array) -> tuple[int, ...]:
    return (array.data.ptr, int(array.itemsize == 8), *_strides(array))


def _operand(array: Array) -> tuple[int, int, int]:
    """The address, the distance between rows and the distance between matrices."""
    _, between_matrices, between_rows, _ = _strides(array)
    return array.data.ptr, max(between_rows, array.shape[-1]), between_matrices
