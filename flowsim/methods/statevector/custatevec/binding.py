"""Gates in the form that the updater takes."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import Matrix
from flowsim.circuit.pauli import PauliString
from flowsim.codes import Code
from flowsim.devices.cuquantum import load_binding
from flowsim.devices.device import Array
from flowsim.devices.gpu import GpuDevice
from flowsim.errors import BudgetError, RunError
from flowsim.methods.statevector.backend import REAL_TYPE
from flowsim.methods.statevector.compile.structure import Outline, Structure
from flowsim.methods.statevector.custatevec.cost import HANDLE_BYTES
from flowsim.records.settings import AMPLITUDE_BYTES, Precision
from flowsim.records.text import format_bytes


class Operator(NamedTuple):
    entries: Matrix
    """A square matrix in C order, or only its diagonal. The first target is the index's lowest bit."""
    targets: tuple[int, ...]
    controls: tuple[int, ...]
    control_values: tuple[int, ...]


def operators(structure: Structure, values: Values) -> Iterator[Operator]:
    """The gates in order, with these angles. Only a global phase comes out with no target."""
    sizes = [outline.form.entries for outline in structure.outlines if outline.form.literal is None]
    bounds = np.cumsum([0, *sizes])
    numbers = np.empty(bounds[-1], np.complex128)
    structure.write_matrices(values, numbers, bounds[:-1])
    start = 0
    for outline in structure.outlines:
        form = outline.form
        if form.literal is None:
            entries = numbers[start : start + form.entries]
            start += len(entries)
            if len(entries) < form.side**2:
                entries = np.ascontiguousarray(structure.wide_matrix(entries[0]))
        else:
            entries = np.frombuffer(form.literal, np.complex128)
        yield _operator(outline, entries.reshape(form.side, form.side))


def _operator(outline: Outline, matrix: Matrix) -> Operator:
    _, targets, ones, zeros = outline
    controls, wanted = ones + zeros, (1,) * len(ones) + (0,) * len(zeros)
    if controls and not targets:
        entries = np.ones(2, np.complex128)
        entries[wanted[0]] = matrix.item()
        return Operator(entries, controls[:1], controls[1:], wanted[1:])
    # The updater fuses diagonals over far more qubits than dense matrices, but only if it is told.
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    return Operator(matrix.diagonal().copy() if is_diagonal else matrix, targets, controls, wanted)


_DATA_TYPE: dict[Precision, int] = {"single": 4, "double": 5}
"""CUDA_C_32F and CUDA_C_64F."""

_MOST_FUSING_THREADS = 16
_BATCH_STRINGS = 1024


class Library:
    """cuStateVec on one device in one precision, with its updater."""

    def __init__(self, device: GpuDevice, precision: Precision) -> None:
        self.device, self.precision, self.data_type = device, precision, _DATA_TYPE[precision]
        self.core: Any = load_binding("cuStateVec")
        self.ex: Any = import_module("cuquantum.bindings.custatevecEx")
        ex, threads = self.ex, min(device.threads, _MOST_FUSING_THREADS)
        with self.doing("start"), ExitStack() as stack:
            items = [ex.SVUpdaterConfigItem(ex.SVUpdaterConfigName.MAX_NUM_HOST_THREADS, threads)]
            config = ex.configure_sv_updater(self.data_type, items)
            stack.callback(ex.dictionary_destroy, config)
            self.updater = ex.sv_updater_create(config, 0)
        self.close = weakref.finalize(self, ex.sv_updater_destroy, self.updater)

    @contextmanager
    def doing(self, task: str) -> Iterator[None]:
        """Turns the library's failures into flowsim's."""
        try:
            yield
        except self.core.cuStateVecError as error:
            status, message = self.core.Status, f"cuStateVec could not {task} on {self.device.name}: {error}"
            if error.status == status.ALLOC_FAILED:
                raise MemoryError(message) from error
            if error.status == status.ARCH_MISMATCH:
                raise BudgetError.of(Code.DEVICE, message, help="set `engine: native`") from error
            help = "run `flowsim doctor`, or set `engine: native`"
            raise RunError.of(Code.ENGINE, message, help=help) from error


class Vector:
    """A state vector that the library allocates. It counts in the ledger for as long as it lives."""

    def __init__(self, library: Library, name: str, wires: int) -> None:
        self._library, self._wires = library, wires
        self._size = AMPLITUDE_BYTES[library.precision] << wires
        device, ex = library.device, library.ex
        with library.doing(f"allocate {format_bytes(self._size)}"), ExitStack() as owned:
            owned.enter_context(device.ledger.claim(name, self._size + HANDLE_BYTES))
            device.xp.get_default_memory_pool().free_all_blocks()
            config = ex.configure_state_vector_single_device(
                library.data_type, wires, wires, device.gpu.index, 0
            )
            owned.callback(ex.dictionary_destroy, config)
            self._descriptor = ex.state_vector_create_single_process(config, 0, 0, 0)
            owned.callback(ex.state_vector_destroy, self._descriptor)
            _, self.address, _, self._handle = ex.state_vector_get_resources_from_device_sub_sv(
                self._descriptor, 0
            )
            weakref.finalize(self, owned.pop_all().close)

    def reals(self) -> Array:
        """The amplitudes as a CuPy array, which keeps the vector alive."""
        device = self._library.device
        cuda, kind = device.xp.cuda, REAL_TYPE[self._library.precision]
        memory = cuda.UnownedMemory(self.address, self._size, self, device.gpu.index)
        return device.xp.ndarray(2 << self._wires, kind, cuda.MemoryPointer(memory, 0))

    def apply(self, operators: Iterable[Operator]) -> None:
        """Fuse the operators and apply them."""
        library, ex = self._library, self._library.ex
        kinds = {1: ex.MatrixType.DIAGONAL, 2: ex.MatrixType.DENSE}
        double, by_rows = _DATA_TYPE["double"], library.core.MatrixLayout.ROW
        with library.doing("apply gates"):
            ex.sv_updater_clear(library.updater)
            for entries, targets, controls, wanted in operators:
                matrix = entries.ctypes.data, double, kinds[entries.ndim], by_rows, 0
                wires = targets, len(targets), controls, wanted, len(controls)
                ex.sv_updater_enqueue_matrix(library.updater, *matrix, *wires)
            ex.sv_updater_apply(library.updater, self._descriptor, 0, 0)
            self._restore_wires()
            ex.state_vector_synchronize(self._descriptor)

    def _restore_wires(self) -> None:
        """The library is free to move wires among an index's bits, but the native kernels read raw memory."""
        ex, wires = self._library.ex, np.empty(self._wires, np.int32)
        ordering = ex.StateVectorProperty.WIRE_ORDERING
        ex.state_vector_get_property(self._descriptor, ordering, wires.ctypes.data, wires.nbytes)
        if (wires != np.arange(self._wires)).any():
            scatter = ex.PermutationType.SCATTER
            ex.state_vector_permute_index_bits(self._descriptor, wires.tolist(), self._wires, scatter)

    def draw(self, shots: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """The rising indices of `shots` draws. The squared norm need not be 1."""
        library, core, handle = self._library, self._library.core, self._handle
        uniforms, indices = rng.random(shots), np.empty(shots, np.int64)
        with library.doing("draw shots"), ExitStack() as stack:
            sampler, size = core.sampler_create(handle, self.address, library.data_type, self._wires, shots)
            stack.callback(core.sampler_destroy, sampler)
            workspace = library.device.allocate("cuStateVec's sampler", size, np.uint8, scratch=True)
            core.sampler_preprocess(handle, sampler, workspace.data.ptr, size)
            bits, rising = list(range(self._wires)), core.SamplerOutput.ASCENDING_ORDER
            core.sampler_sample(
                handle, sampler, indices.ctypes.data, bits, len(bits), uniforms.ctypes.data, shots, rising
            )
            library.device.wait()
        return indices

    def expectations(self, strings: Sequence[PauliString]) -> NDArray[np.float64]:
        """Not divided by the squared norm."""
        library, values = self._library, np.empty(len(strings))
        with library.doing("evaluate Pauli strings"):
            for start in range(0, len(strings), _BATCH_STRINGS):
                batch = [dict(string.factors()) for string in strings[start : start + _BATCH_STRINGS]]
                letters = [[library.core.Pauli[letter] for letter in one.values()] for one in batch]
                wires = [list(one) for one in batch]
                library.ex.compute_expectation_on_pauli_basis(
                    self._descriptor,
                    values[start:].ctypes.data,
                    letters,
                    len(batch),
                    wires,
                    [*map(len, batch)],
                )
            library.ex.state_vector_synchronize(self._descriptor)
        return values
