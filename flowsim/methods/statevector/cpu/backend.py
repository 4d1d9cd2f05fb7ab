"""Runs the compiled loops on NumPy buffers, over the device's threads."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

import numpy as np

from flowsim.circuit.bits import moved_bits
from flowsim.devices.compiler import Source
from flowsim.devices.cpu import Team
from flowsim.devices.device import Array, Device
from flowsim.devices.llvm import Library, LlvmCompiler, host_vector_bytes
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.backend import Indices, Leaves, Reals, renderer_digest
from flowsim.methods.statevector.batch.script import Script
from flowsim.methods.statevector.compile.passes import Pass, Stage
from flowsim.methods.statevector.cpu import stage_code, tables
from flowsim.methods.statevector.cpu.ir import Vector
from flowsim.methods.statevector.cpu.measure_code import measure_text
from flowsim.methods.statevector.cpu.pauli_code import pauli_text
from flowsim.methods.statevector.cpu.scripts import CpuScript
from flowsim.methods.statevector.cpu.step_code import steps_text
from flowsim.methods.statevector.cpu.tape_code import tape_text
from flowsim.methods.statevector.tuning import Tuning, cpu_tuning
from flowsim.records.plan import Allocation
from flowsim.records.settings import AMPLITUDE_BYTES, Precision

_PARALLEL_BITS = 17
"""Below this many slots, waking another thread takes longer than reading the state."""


class CpuKernel:
    def __init__(self, backend: "CpuBackend", step: Pass) -> None:
        self.step, self.specialised = step, False
        self._backend, size = backend, AMPLITUDE_BYTES[backend.precision]
        self.stages = tables.stage_table(step, backend.tuning, size)
        self.stages[:, tables.STAGE_FUNCTION] = backend.address("run_stage")
        self._ops = tables.op_table(step, backend.tuning)
        self.header = tables.header_table(step, size, self.stages, self._ops)

    def run(self, buffer: Array, coefficients: np.ndarray) -> None:
        backend, counter = self._backend, ctypes.c_int64()
        run = partial(backend.run_pass, self.header.ctypes.data, coefficients.ctypes.data, buffer.ctypes.data)
        members, scratch = (
            min(backend.team.threads, self.step.tiles),
            [buffer] if self.step.is_in_place else backend.scratch,
        )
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
            vector = self._vector
            parts = (measure_text, steps_text, pauli_text)
            return (
                stage_code.generic_text(vector, self.tuning)
                + tape_text()
                + "".join(one(vector) for one in parts)
            )

        return self.compiler.build([self._source("generic", text)])[0]

    @cached_property
    def address(self) -> Callable[[str], int]:
        """Of a function of the generic code."""
        return cache(self.generic.address)

    @cached_property
    def run_pass(self) -> Callable[..., None]:
        return self.generic.function("run_pass", 5)

    @cached_property
    def run_script(self) -> Callable[..., None]:
        return self.generic.function("run_script", 2)

    @cached_property
    def scratch(self) -> Array:
        """A tile for each thread. Scattered through the state, a tile would fight itself for cache sets."""
        return self._for_each_thread(sizes.tiles(self.tuning, self.precision, self.team.threads))

    @cached_property
    def coefficients(self) -> Array:
        return self._for_each_thread(sizes.coefficients(self.tuning, self.precision, self.team.threads))

    def _for_each_thread(self, row: Allocation) -> Array:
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
        self.team.split(count, self.team.threads if work >> _PARALLEL_BITS else 1, function)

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

    def load(self, script: Script, repeats: int) -> CpuScript:
        return CpuScript(self, script, repeats)

    def close(self) -> None:
        self.team.close()
        for name in ("scratch", "coefficients"):
            self.__dict__.pop(name, None)
