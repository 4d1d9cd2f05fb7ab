"""cuTensorNet's gate split, on arrays in C order."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from flowsim.codes import Code
from flowsim.devices.cuquantum import load_binding
from flowsim.devices.device import Array
from flowsim.errors import RunError
from flowsim.methods.mps.algebra.cuda import COMPLEX_64
from flowsim.methods.mps.algebra.workspace import WorkspaceRequest
from flowsim.methods.mps.layer import Shape

_RELATIVE_CUTOFF = 1e-15
"""Singular values this far below the largest are rounding. flowsim's own rule cuts the rest."""


class GateSplit:
    """Contracts two tensors with a gate and factors the result, the singular values being kept apart."""

    def __init__(self, drivers: tuple[str, ...]) -> None:
        self._owned = ExitStack()
        self._library = library = load_binding("cuTensorNet")
        self._handle = self._own(library.create(), library.destroy)
        self._info = self._own(library.create_tensor_svd_info(self._handle), library.destroy_tensor_svd_info)
        self._work = self._own(
            library.create_workspace_descriptor(self._handle), library.destroy_workspace_descriptor
        )
        self._configs = {driver: self._config(driver) for driver in drivers}

    def request(self, shape: Shape, driver: str) -> WorkspaceRequest:
        library = self._library
        with self._descriptors(shape) as descriptors:
            library.workspace_compute_gate_split_sizes(
                self._handle, *descriptors, *self._method(driver), self._work
            )
        device, host = (
            library.workspace_get_memory_size(
                self._handle, self._work, library.WorksizePref.MIN, space, library.WorkspaceKind.SCRATCH
            )
            for space in (library.Memspace.DEVICE, library.Memspace.HOST)
        )
        return WorkspaceRequest(device, host)

    def run(
        self, shape: Shape, driver: str, arrays: list[Array], buffer: Array, host_bytes: int, stream: Any
    ) -> int:
        """`arrays` are the two tensors and the gate, then room for U, S and V. Returns the new bond."""
        library, handle = self._library, self._handle
        first, second, gate, u, s, v = (array.data.ptr for array in arrays)
        host = np.empty(host_bytes, np.uint8)
        for space, address, size in (
            (library.Memspace.DEVICE, buffer.data.ptr, buffer.size),
            (library.Memspace.HOST, host.ctypes.data, host_bytes),
        ):
            kind = library.WorkspaceKind.SCRATCH
            library.workspace_set_memory(handle, self._work, space, kind, address if size else 0, size)
        with self._descriptors(shape) as (of_first, of_second, of_gate, of_u, of_v):
            operands = (of_first, first, of_second, second, of_gate, gate, of_u, u, s, of_v, v)
            try:
                library.gate_split(
                    handle, *operands, *self._method(driver), self._info, self._work, stream.ptr
                )
            except library.cuTensorNetError as error:
                if error.status == library.Status.CUSOLVER_ERROR:
                    raise np.linalg.LinAlgError(f"cuTensorNet's {driver} did not converge") from error
                raise RunError.of(
                    Code.ENGINE,
                    f"cuTensorNet could not split a pair with the bonds {shape}: {error}",
                    help="set `engine: native`, or another `mps.svd`",
                ) from error
            finally:
                # The host's workspace must outlive the work.
                stream.synchronize()
            if driver == "gesvdj" and not self._jacobi_converged():
                raise np.linalg.LinAlgError("cuTensorNet's gesvdj did not converge")
            # A cutoff shrinks the descriptor, and the data is packed to match.
            _, modes, extents, _ = library.get_tensor_details(handle, of_v)
            return int(extents[list(modes).index(ord("n"))])

    def close(self) -> None:
        self._owned.close()

    def _own(self, pointer: int, destroy: Any) -> int:
        self._owned.callback(destroy, pointer)
        return pointer

    def _method(self, driver: str) -> tuple[int, int, int]:
        library = self._library
        return library.GateSplitAlgo.DIRECT, self._configs[driver], library.ComputeType.COMPUTE_64F

    def _config(self, driver: str) -> int:
        library, names = self._library, self._library.TensorSVDConfigAttribute
        config = self._own(library.create_tensor_svd_config(self._handle), library.destroy_tensor_svd_config)
        for name, value in (
            (names.ALGO, library.TensorSVDAlgo[driver.upper()]),
            (names.REL_CUTOFF, _RELATIVE_CUTOFF),
        ):
            held = np.array([value], library.get_tensor_svd_config_attribute_dtype(name))
            library.tensor_svd_config_set_attribute(self._handle, config, name, held.ctypes.data, held.nbytes)
        return config

    def _jacobi_converged(self) -> bool:
        library = self._library
        status = np.zeros(1, library.tensor_svd_algo_status_get_dtype(library.TensorSVDAlgo.GESVDJ))
        name = library.TensorSVDInfoAttribute.ALGO_STATUS
        library.tensor_svd_info_get_attribute(
            self._handle, self._info, name, status.ctypes.data, status.nbytes
        )
        return bool(status["residual"][0] < 1e-10)

    @contextmanager
    def _descriptors(self, shape: Shape) -> Iterator[list[int]]:
        """Of the two tensors, the gate, U and V. The new bond `n` is the most that the matrix allows."""
        left, middle, right = shape
        extents = {"l": left, "m": middle, "r": right, "n": full_rank(shape)}
        with ExitStack() as stack:
            descriptors = []
            for modes in ("lpm", "mqr", "PQpq", "lPn", "nQr"):
                # With no strides given, the first mode is the fastest.
                labels = [ord(mode) for mode in reversed(modes)]
                sizes = [extents.get(mode, 2) for mode in reversed(modes)]
                descriptors.append(
                    self._library.create_tensor_descriptor(
                        self._handle, len(modes), sizes, 0, labels, COMPLEX_64
                    )
                )
                stack.callback(self._library.destroy_tensor_descriptor, descriptors[-1])
            yield descriptors


def full_rank(shape: Shape) -> int:
    return 2 * min(shape[0], shape[2])
