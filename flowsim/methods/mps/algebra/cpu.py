"""The MPS's array operations through NumPy and LAPACK."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from flowsim.circuit.gates import Matrix
from flowsim.devices.cpu import Team
from flowsim.devices.device import Array, Device
from flowsim.methods.mps import sizes
from flowsim.methods.mps.algebra import lapack
from flowsim.methods.mps.algebra.base import Adjoint, Algebra, Indices, Reals, Wanted
from flowsim.methods.mps.algebra.lanes import Lanes
from flowsim.methods.mps.options import SVD_DRIVERS

_SHARED_SIDE, _SHARED_PRODUCT = 512, 1 << 25
"""From this side of a factorisation, and this many multiplications in a product, BLAS's threads pay."""
_PART_ROWS = 32
_UNCHANGED = nullcontext()


class CpuAlgebra(Algebra):
    svd_drivers = SVD_DRIVERS["cpu"]

    def __init__(self, device: Device) -> None:
        super().__init__(device, Lanes(device, device.threads))
        # SciPy brings a BLAS of its own, and only one that is loaded can be limited.
        # Loading takes no import lock, so it must not be left to the lanes.
        for library in ("blas", "lapack"):
            lapack.load(library)
        self._blas: list[Any] = ThreadpoolController().select(user_api="blas").lib_controllers
        self._team = Team(device.threads)

    def upload(self, array: NDArray[Any]) -> Array:
        return array

    def assign(self, target: Array, source: Array, scale: Reals | float = 1.0) -> None:
        if isinstance(scale, float) and scale == 1:
            target[...] = source
        else:
            np.multiply(source, scale, out=target, casting="same_kind")

    def mix(self, gates: Matrix, stack: Array, out: Array) -> None:
        np.matmul(gates[:, None], stack, out=out)

    def row_weights(self, rows: Array) -> Reals:
        parts = rows.view(np.float64)
        weights: Reals = np.vecdot(parts, parts)
        return weights

    def take(self, rows: Array, indices: Indices, scales: Reals) -> Array:
        chosen = self.empty((len(indices), *rows.shape[1:]))
        # Any other mode goes through a second buffer.
        np.take(rows, indices, axis=0, out=chosen, mode="clip")
        parts = chosen.reshape(len(indices), -1).view(np.float64)
        parts *= scales[:, None]
        return chosen

    def at_work(self) -> AbstractContextManager[None]:
        """BLAS is held to one thread: on small matrices more gain nothing, and on a busy host they stall."""
        return self._blas_threads(1)

    def gram(self, stack: Array) -> Array:
        count, _, width = stack.shape
        grams = self.empty((count, width, width))
        with self.shared_if(width >= _SHARED_SIDE):
            for matrix, out in zip(stack, grams, strict=True):
                lapack.gram(matrix, out)
        return grams

    def lq(self, matrix: Array) -> tuple[Array, Array]:
        with self.shared_if(min(matrix.shape) >= _SHARED_SIDE):
            return super().lq(matrix)

    def shared_if(self, is_large: bool) -> AbstractContextManager[None]:
        return self._blas_threads(self.device.threads) if is_large and not self.lanes.are_busy else _UNCHANGED

    def shared_solver(self, side: int) -> AbstractContextManager[None]:
        return self._blas_threads(1) if 128 <= side < _SHARED_SIDE else _UNCHANGED

    def in_parts(self, rows: int, work: Callable[[slice], Array]) -> list[Array]:
        """A thread for each part. That pays at sizes where BLAS's own threads mostly wait for each other."""
        if rows < 2 * _PART_ROWS or any(library.num_threads > 1 for library in self._blas):
            return super().in_parts(rows, work)
        return self._team.split(rows, rows // _PART_ROWS, lambda start, stop: work(slice(start, stop)))

    def close(self) -> None:
        self._team.close()
        super().close()

    @contextmanager
    def _blas_threads(self, count: int) -> Iterator[None]:
        before = [library.num_threads for library in self._blas]
        for library in self._blas:
            library.set_num_threads(count)
        try:
            yield
        finally:
            for library, threads in zip(self._blas, before, strict=True):
                library.set_num_threads(threads)

    def _matmul(self, left: Array, right: Array, adjoint: Adjoint, out: Array) -> None:
        with self.shared_if(out.shape[-1] * left.shape[-1] * left.shape[-2] >= _SHARED_PRODUCT):
            if adjoint is None:
                np.matmul(left, right, out=out)
                return
            with self.workspace.scope():
                if adjoint == "left":
                    np.matmul(np.conjugate(left, out=self.empty(left.shape)).mT, right, out=out)
                else:
                    np.matmul(left, np.conjugate(right, out=self.empty(right.shape)).mT, out=out)

    def _orthonormalise(self, rows: Array, square: Array) -> None:
        lapack.orthonormalise(rows, square)

    def _eigh(self, stack: Array, rows: Array, wanted: Wanted, buffer: Array, host_bytes: int) -> Reals:
        side = stack.shape[1]
        with (
            self.workspace.borrowed(sizes.library_bytes((1, side, side), on_gpu=False)),
            self.shared_if(side >= _SHARED_SIDE),
        ):
            return np.array([lapack.eigh(*pair, wanted) for pair in zip(stack, rows, strict=True)])

    def _svd(self, stack: Array, rows: Array, driver: str) -> Reals:
        if driver == "gesdd":
            with self.shared_if(rows.shape[1] >= _SHARED_SIDE):
                _, values, rows[...] = np.linalg.svd(stack, full_matrices=False)
            return np.asarray(values, np.float64)
        values = np.empty(rows.shape[:2])
        for index, matrix in enumerate(stack):
            values[index], rows[index] = lapack.gesvd(matrix)
        return values
