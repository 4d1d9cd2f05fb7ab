"""Launches the kernels on CuPy buffers. Nothing waits for the GPU until a result is read."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from importlib.resources import files

import numpy as np

from flowsim.devices.compiler import Compiler, Source
from flowsim.devices.device import Array, Device
from flowsim.devices.kernels import Launch, Module
from flowsim.methods.statevector.backend import Indices, Leaves, Reals, renderer_digest
from flowsim.methods.statevector.batch import formulas
from flowsim.methods.statevector.batch.script import Script
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.gpu import pass_code
from flowsim.methods.statevector.gpu.generic_code import generic_text
from flowsim.methods.statevector.gpu.generic_table import TEST_BITS, generic_table
from flowsim.methods.statevector.gpu.scripts import GpuScript
from flowsim.methods.statevector.tuning import Tuning, compile_threads
from flowsim.records.settings import AMPLITUDE_BYTES, Precision

_THREADS = 256
"""As in measure.cu."""


def file_text(name: str, precision: Precision) -> str:
    kinds = f"#define TURN {formulas.TURN}\n#define SPLIT {formulas.SPLIT}\n"
    return pass_code.prelude(precision) + kinds + (files(__package__) / name).read_text(encoding="utf-8")


class GpuKernel:
    def __init__(self, backend: "GpuBackend", step: Pass) -> None:
        self.step, self._backend = step, backend
        self.module: Module | None = None
        self._tables: dict[int, np.ndarray] = {}
        tuning = backend.tuning
        assert (
            Launch.over(1 << 62, 1 << tuning.tile - tuning.registers).blocks << tuning.tile == 1 << TEST_BITS
        )
        shared_bytes = AMPLITUDE_BYTES[backend.precision] << tuning.tile
        self._launch = Launch.over(step.tiles, 1 << tuning.tile - tuning.registers, shared_bytes)

    @property
    def specialised(self) -> bool:
        return self.module is not None

    def _table(self, first_tile: int) -> np.ndarray:
        if first_tile not in self._tables:
            self._tables[first_tile] = generic_table(self.step, self._backend.tuning, first_tile).words
        return self._tables[first_tile]

    def run(self, buffer: Array, coefficients: np.ndarray) -> None:
        module = self.module or self._backend.generic(self.step.is_dense)
        module.write("coefficients", coefficients)
        for first_tile in range(0, self.step.tiles, self._launch.blocks):
            if self.module is None:
                module.write("table", self._table(first_tile))
            module.launch("run_pass", self._launch, (buffer, first_tile, 1 << self.step.live_before))


class GpuBackend:
    def __init__(
        self, device: Device, precision: Precision, tuning: Tuning, compiler: Compiler[Module]
    ) -> None:
        self.device, self.precision, self.tuning, self.compiler = device, precision, tuning, compiler
        self._generics: dict[tuple[bool, Tuning | None], Module] = {}

    def _source(self, name: object, text: Callable[[], str]) -> Source:
        tuning = self.tuning
        sizes = tuning.tile, tuning.registers, tuning.coalesced
        return Source(f"{renderer_digest()} {self.precision} {sizes} {name}", text)

    def _generic_source(self, dense: bool, batched: Tuning | None) -> Source:
        text = partial(generic_text, self.precision, batched or self.tuning, dense, bool(batched))
        return self._source(("generic", dense, batched and batched.tile), text)

    def _file_source(self, name: str) -> Source:
        return self._source(name, partial(file_text, name, self.precision))

    def generic(self, dense: bool, batched: Tuning | None = None) -> Module:
        if (dense, batched) not in self._generics:
            self._generics[dense, batched] = self.compiler.build([self._generic_source(dense, batched)])[0]
        return self._generics[dense, batched]

    def prepare_scripts(self, tuning: Tuning, densities: Iterable[bool]) -> None:
        """Compile what is missing side by side."""
        if sources := [
            self._generic_source(dense, tuning)
            for dense in densities
            if (dense, tuning) not in self._generics
        ]:
            self.compiler.build(
                [*sources, self._file_source("steps.cu")], compile_threads(self.device.threads)
            )

    @cached_property
    def _measure(self) -> Module:
        return self.compiler.build([self._file_source("measure.cu")])[0]

    @cached_property
    def steps(self) -> Module:
        return self.compiler.build([self._file_source("steps.cu")])[0]

    def _pass_source(self, step: Pass) -> Source:
        name = step.reads, step.writes, step.live > step.live_before, step.stages
        return self._source(name, partial(pass_code.specialised_text, self.precision, self.tuning, step))

    def prepare(self, step: Pass, look_in_cache: bool) -> GpuKernel:
        kernel = GpuKernel(self, step)
        if look_in_cache:
            kernel.module = self.compiler.cached(self._pass_source(step))
        return kernel

    def specialise(self, kernels: Sequence[GpuKernel]) -> None:
        sources = [self._pass_source(kernel.step) for kernel in kernels]
        for kernel, module in zip(
            kernels, self.compiler.build(sources, compile_threads(self.device.threads)), strict=True
        ):
            kernel.module = module

    def _each(self, name: str, count: int, arguments: Sequence[object]) -> None:
        """Launch a thread for each of `count` items."""
        self._measure.launch(name, Launch.over(-(-count // _THREADS), _THREADS), arguments)

    def _copy(self, name: str, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        tables = map(self.device.xp.asarray, (rows, columns))
        self._each(name, window.size, (buffer, window, *tables, len(columns), window.size))

    def read(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        self._copy("read_window", buffer, rows, columns, window)

    def write(self, buffer: Array, rows: Indices, columns: Indices, window: Array) -> None:
        self._copy("write_window", buffer, rows, columns, window)

    def leaf_weights(self, buffer: Array, leaves: int, leaf_bits: int) -> Reals:
        weights = self.device.xp.empty(leaves, np.float64)
        self._measure.launch(
            "leaf_weights", Launch.over(leaves, _THREADS), (buffer, weights, leaves, 1 << leaf_bits)
        )
        return self.device.to_host(weights)

    def draw(
        self,
        buffer: Array,
        leaves: Leaves,
        places: Sequence[int | None],
        shots: int,
        rng: np.random.Generator,
    ) -> Indices:
        xp = self.device.xp
        # Sorted uniform draws lie exponential gaps apart, and the sum of k such gaps is a gamma variate.
        sizes = np.diff(np.arange(0, shots, _THREADS), append=shots)
        ends = rng.standard_gamma(np.append(sizes, 1)).cumsum()
        bounds = xp.asarray(np.append(0, ends[:-1]) * (leaves.bounds[-1] / ends[-1]))
        depths, found = xp.empty(shots, np.float64), xp.empty(shots, np.int64)
        self._each("sorted_draws", shots, (bounds, depths, shots, int(rng.integers(1 << 63))))
        self._measure.write("slot_keys", np.array([0 if at is None else 1 << at for at in places], np.int64))
        tables = map(xp.asarray, (leaves.numbers, leaves.bounds))
        arguments = buffer, *tables, depths, found, len(leaves.numbers), 1 << leaves.bits, shots
        self._measure.launch("locate", Launch.over(len(leaves.numbers), _THREADS), arguments)
        return self.device.to_host(found)

    def load(self, script: Script, repeats: int) -> GpuScript:
        return GpuScript(self, script)

    def close(self) -> None:
        """The backend holds no buffer of its own."""
