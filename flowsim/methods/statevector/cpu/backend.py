"""Runs the compiled loops on NumPy buffers, over the device's threads."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import moved_bits, parity_signs
from flowsim.devices.compiler import Source
from flowsim.devices.cpu import Team
from flowsim.devices.device import Array, Device
from flowsim.devices.llvm import Library, LlvmCompiler, host_vector_bytes
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.backend import REAL_TYPE, Indices, Leaves, Reals, renderer_digest
from flowsim.methods.statevector.compile.passes import Pass, Stage
from flowsim.methods.statevector.cpu import measure_code, stage_code, tables
from flowsim.methods.statevector.cpu.ir import Vector
from flowsim.methods.statevector.tuning import Tuning, cpu_tuning
from flowsim.records.settings import AMPLITUDE_BYTES, Precision

_PARALLEL_BITS = 17
"""Below this many slots, waking another thread takes longer than reading the state."""

_PARTS = 64
"""Sums are split this way whatever the number of threads, so that they round alike."""


class CpuKernel:
    def __init__(self, backend: "CpuBackend", step: Pass) -> None:
        self.step, self.specialised = step, False
        self._backend, size = backend, AMPLITUDE_BYTES[backend.precision]
        self.stages = tables.stage_table(step, backend.tuning, size)
        self.stages[:, tables.STAGE_FUNCTION] = backend.generic.address("run_stage")
        self._tables = tables.header_table(step, size), self.stages, tables.op_table(step, backend.tuning)
        self._addresses = [table.ctypes.data for table in self._tables]
        self._in_place = step.tiles == 1 and step.reads == step.writes
        self._live_bytes = size << step.live_before

    def run(self, buffer: Array, coefficients: np.ndarray) -> None:
        backend, state, counter = self._backend, buffer.ctypes.data, ctypes.c_int64()
        self.stages[0, tables.STAGE_END] = state + self._live_bytes
        run = partial(backend.run_pass, *self._addresses, coefficients.ctypes.data, state)
        if self._in_place:
            run(state, ctypes.addressof(counter))
            return
        scratch = backend.scratch
        members = min(backend.team.threads, self.step.tiles)
        backend.team.run(members, lambda member: run(scratch[member].ctypes.data, ctypes.addressof(counter)))


class CpuBackend:
    def __init__(self, device: Device, precision: Precision, tuning: Tuning | None = None) -> None:
        self.device, self.precision = device, precision
        self.tuning = tuning or cpu_tuning(precision, host_vector_bytes())
        self.team = Team(device.threads)
        self.compiler = LlvmCompiler()
        self._vector = Vector.of(precision, self.tuning.lanes)
        self._functions: dict[str, Callable[..., None]] = {}

    def _source(self, name: object, text: Callable[[], str]) -> Source:
        return Source(f"{renderer_digest()} {self._vector} {self.tuning.registers} {name}", text)

    @cached_property
    def generic(self) -> Library:
        def text() -> str:
            return stage_code.generic_text(self._vector, self.tuning) + measure_code.measure_text(
                self._vector
            )

        return self.compiler.build([self._source("generic", text)])[0]

    @cached_property
    def run_pass(self) -> Callable[..., None]:
        return self.generic.function("run_pass", 7)

    @cached_property
    def scratch(self) -> Array:
        """A tile for each thread. Scattered through the state, a tile would fight itself for cache sets."""
        row = sizes.tiles(self.tuning, self.precision, self.team.threads)
        return self.device.allocate(row.name, row.bytes, np.uint8, row.scratch).reshape(self.team.threads, -1)

    def _stage_source(self, stage: Stage) -> Source:
        outline = tuple((op.shape, op.first - tables.first_coefficient(stage)) for op in stage.ops)
        return self._source(outline, partial(stage_code.specialised_text, self._vector, self.tuning, outline))

    def prepare(self, step: Pass, look_in_cache: bool) -> CpuKernel:
        kernel = CpuKernel(self, step)
        if look_in_cache:
            self._install(kernel, [self.compiler.cached(self._stage_source(stage)) for stage in step.stages])
        return kernel

    def specialise(self, kernels: Sequence[CpuKernel]) -> None:
        for kernel in kernels:
            self._install(
                kernel, self.compiler.build([self._stage_source(stage) for stage in kernel.step.stages])
            )

    @staticmethod
    def _install(kernel: CpuKernel, libraries: Sequence[Library | None]) -> None:
        kernel.specialised = all(libraries)
        for row, library in zip(kernel.stages, libraries, strict=True):
            if library:
                row[tables.STAGE_FUNCTION] = library.address("run_stage")

    def _call(
        self, name: str, arrays: Sequence[np.ndarray], integers: Sequence[int], count: int, work: int
    ) -> None:
        """Run a loop of `count` turns that touches `work` amplitudes in all."""
        if name not in self._functions:
            self._functions[name] = self.generic.function(name, len(arrays) + len(integers) + 2)
        function = partial(self._functions[name], *(array.ctypes.data for array in arrays), *integers)
        self.team.split(count, work >> _PARALLEL_BITS > 0, function)

    def read(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        self._call("read_window", (buffer, window, rows, columns), [len(columns)], len(rows), window.size)

    def write(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        self._call("write_window", (buffer, window, rows, columns), [len(columns)], len(rows), window.size)

    def leaf_weights(self, buffer: Array, leaves: int, leaf_bits: int) -> Reals:
        weights = np.empty(leaves)
        self._call(
            "leaf_weights",
            (buffer, weights),
            [1 << leaf_bits - self.tuning.lanes],
            leaves,
            leaves << leaf_bits,
        )
        return weights

    def draw(
        self,
        buffer: Array,
        leaves: Leaves,
        places: Sequence[int | None],
        shots: int,
        rng: np.random.Generator,
    ) -> Indices:
        # The running sums of exponential gaps are uniform draws that come already sorted.
        depths = rng.standard_exponential(shots + 1)
        np.cumsum(depths, out=depths)
        depths *= leaves.bounds[-1] / depths[-1]
        depths = depths[:-1]
        starts = np.append(depths.searchsorted(leaves.bounds[:-1]), shots)
        hits = np.diff(starts)
        depths -= leaves.bounds[:-1].repeat(hits)
        found, hit = np.empty(shots, np.int64), np.flatnonzero(hits)
        arrays = buffer, leaves.numbers[hit], np.append(starts[hit], shots), depths, found
        self._call("locate", arrays, [1 << leaves.bits], len(hit), len(hit) << leaves.bits)
        return moved_bits(found, places)

    def pauli_sums(
        self,
        bra: Array,
        ket: Array,
        bits: int,
        flip: int,
        skip: int,
        signs: Indices,
        imaginary: NDArray[np.bool_],
    ) -> Reals:
        lanes = self.tuning.lanes
        cells = min(1 << bits - lanes, measure_code.RUN_CELLS)
        runs = (1 << bits - lanes) // cells
        parts = min(runs, _PARTS) if bits >= _PARALLEL_BITS else 1
        masks, sums = signs >> lanes, np.zeros((parts, len(signs), 1 << lanes))
        arrays = bra, ket, masks, imaginary.astype(np.int64), parity_signs(np.arange(cells), masks), sums
        self._call(
            "pauli_sums",
            arrays,
            (flip, -1 << skip - lanes, len(signs), cells, runs // parts),
            parts,
            1 << bits,
        )
        return np.asarray((sums.sum(axis=0) * parity_signs(np.arange(1 << lanes), signs)).sum(axis=1))

    def add_paulis(
        self,
        total: Array,
        buffer: Array,
        bits: int,
        flip: int,
        signs: Indices,
        weights: NDArray[np.complex128],
    ) -> None:
        lanes = self.tuning.lanes
        signed = weights[:, None] * parity_signs(np.arange(1 << lanes), signs)
        cells = np.stack([signed.real, signed.imag], axis=1).astype(REAL_TYPE[self.precision], order="C")
        self._call(
            "add_paulis",
            (total, buffer, signs >> lanes, cells),
            (flip, len(signs)),
            1 << bits - lanes,
            1 << bits,
        )

    def close(self) -> None:
        self.team.close()
        self.__dict__.pop("scratch", None)
