"""The MPS's array operations on a CUDA or ROCm GPU."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.gates import Matrix
from flowsim.codes import Code
from flowsim.devices.device import Array, Device
from flowsim.engines.mps import sizes
from flowsim.engines.mps.algebra import Adjoint, Algebra, Indices, Reals
from flowsim.engines.mps.cpu_algebra import lapack_gesvd
from flowsim.engines.mps.cusolver import Cusolver
from flowsim.engines.mps.workspace import Request
from flowsim.errors import BudgetError

BLOCK_THREADS, MOST_BLOCKS = 256, 1 << 15

_KERNELS = ("assign", "mix", "row_weights", "take")
_ONE, _ZERO = np.ones(1, np.complex128), np.zeros(1, np.complex128)


def kernel_source() -> str:
    return files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8")


class GpuAlgebra(Algebra):
    """With nvmath-python a stack is one call of cuSOLVER. Without it, as on ROCm, CuPy's solvers serve."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._cupy = device.xp
        started = time.perf_counter()
        try:
            from cupy_backends.cuda.libs import cublas, cusolver
        except ImportError as error:
            raise BudgetError.of(
                Code.LIBRARY,
                f"an MPS on a GPU needs its BLAS and solver libraries: {str(error).splitlines()[0]}",
                help='in the flowsim checkout, run `pip install ".[cuda13]"` (or `cuda12`, `rocm`)',
            ) from error
        self._libraries = device.ledger.claim("the linear algebra libraries", sizes.GPU_LIBRARY_BYTES)
        self._blas, self._lapack = cublas, cusolver
        module = self._cupy.RawModule(code=kernel_source())
        self._kernels = {name: module.get_function(name) for name in _KERNELS}
        self.cusolver: Cusolver | None = None
        self.svd_drivers = ("gesvd", "host")
        if not self._cupy.cuda.runtime.is_hip:
            self.svd_drivers = ("gesvd", "gesvdj", "host")
            with contextlib.suppress(ImportError, RuntimeError):
                self.cusolver = Cusolver(self.workspace)
                self.svd_drivers = ("gesvd", "gesvdj", "gesvdp", "host")
                self.solves_in_buffer = True
        # A thread for each lane, so that a lane keeps its libraries' handles.
        self._lanes: list[tuple[ThreadPoolExecutor, Any]] = []
        self.compile_seconds = time.perf_counter() - started

    def zeros(self, shape: tuple[int, ...]) -> Array:
        array = self.empty(shape)
        array.data.memset_async(0, array.nbytes)
        return array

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
            self._launch("mix", out, self.upload(gates), stack, *stack.shape[1:], stack.size)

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

    def lq(self, matrix: Array) -> tuple[Array, Array]:
        """Through the Cholesky factor where that proves accurate, as for a nearly isometric matrix."""
        if matrix.shape[0] <= matrix.shape[1]:
            rows = self._cholesky_rows(matrix)
            if np.abs(self.row_weights(rows) - 1).max() < 1e-13:
                return self.matmul(matrix, rows, "right"), rows
            del rows
        return super().lq(matrix)

    def in_lanes(self, work: Callable[[int], None], lanes: int) -> None:
        """A stream and a thread to each lane: a solver call waits on the host and fills little of a GPU."""
        if lanes == 1:
            work(0)
            return
        while len(self._lanes) < lanes:
            self._lanes.append((ThreadPoolExecutor(1), self._cupy.cuda.Stream(non_blocking=True)))
        self.device.wait()
        running = [self._lanes[lane][0].submit(self._on_stream, work, lane) for lane in range(lanes)]
        wait(running)
        for future in running:
            future.result()

    def tidy(self) -> None:
        pool = self._cupy.get_default_memory_pool()
        if pool.free_bytes() > sizes.POOL_BYTES // 2:
            pool.free_all_blocks()

    def close(self) -> None:
        super().close()
        while self._lanes:
            self._lanes.pop()[0].shutdown()
        if self.cusolver:
            self.cusolver.close()
        self._libraries.release()
        self._cupy.get_default_memory_pool().free_all_blocks()

    def _on_stream(self, work: Callable[[int], None], lane: int) -> None:
        assert self.device.gpu is not None
        stream = self._lanes[lane][1]
        with self._cupy.cuda.Device(self.device.gpu.index), stream:
            try:
                work(lane)
            finally:
                stream.synchronize()

    def _launch(self, name: str, *arguments: Any) -> None:
        """The last argument is the number of items."""
        blocks = min(-(-arguments[-1] // BLOCK_THREADS), MOST_BLOCKS)
        self._kernels[name]((blocks,), (BLOCK_THREADS,), arguments)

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

    def _cholesky_rows(self, matrix: Array) -> Array:
        blas, (height, width) = self._blas, matrix.shape
        gram, rows = self.matmul(matrix, matrix, "right"), self.copied(matrix)
        upper, factor = blas.CUBLAS_FILL_MODE_UPPER, (gram.data.ptr, height)
        solver = self._cupy.cuda.device.get_cusolver_handle()
        size = self._lapack.zpotrf_bufferSize(solver, upper, height, *factor)
        buffer, status = self.empty((max(size, 1),)), self.empty((1,), np.int32)
        self._lapack.zpotrf(solver, upper, height, *factor, buffer.data.ptr, size, status.data.ptr)
        form = (blas.CUBLAS_SIDE_RIGHT, upper, blas.CUBLAS_OP_N, blas.CUBLAS_DIAG_NON_UNIT)
        handle = self._cupy.cuda.get_cublas_handle()
        blas.ztrsm(handle, *form, width, height, _ONE.ctypes.data, *factor, rows.data.ptr, width)
        return rows

    def _query_eigh(self, count: int, side: int) -> Request:
        return self.cusolver.eigh_request(count, side) if self.cusolver else Request()

    def _eigh(self, stack: Array, rows: Array, buffer: Array, host_bytes: int) -> Reals:
        if self.cusolver:
            values = self.cusolver.eigh(stack, buffer, host_bytes)
            self.assign(rows, stack[:, ::-1])
            return values[:, ::-1]
        values = np.empty(stack.shape[:2])
        with self.workspace.borrowed(sizes.library_bytes(*stack.shape, on_gpu=True)), _strict():
            for index, matrix in enumerate(stack):
                rising, vectors = self._cupy.linalg.eigh(matrix.T)
                values[index] = rising.get()[::-1]
                self.assign(rows[index], vectors.T[::-1])
        return values

    def _svd(self, stack: Array, rows: Array, driver: str) -> Reals:
        with _strict():
            return np.stack([self._one_svd(stack[index], rows[index], driver) for index in range(len(stack))])

    def _one_svd(self, matrix: Array, rows: Array, driver: str) -> Reals:
        if driver == "gesvdp" and self.cusolver:
            return self.cusolver.gesvdp(matrix, rows)
        if driver == "host":
            with self.workspace.borrowed(
                sizes.library_bytes(1, *matrix.shape, False), self.device.host_ledger
            ):
                host_values, host_rows = lapack_gesvd(matrix.get())
                rows.set(np.ascontiguousarray(host_rows))
            return host_values
        if driver == "gesvdj":
            from cupyx.cusolver import gesvdj

            # The transpose's left vectors are the wanted rows.
            vectors, values, _ = gesvdj(matrix.T, full_matrices=False)
            self.assign(rows, vectors.T)
        else:
            _, values, vectors = self._cupy.linalg.svd(matrix, full_matrices=False)
            self.assign(rows, vectors)
        return np.asarray(values.get(), np.float64)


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
