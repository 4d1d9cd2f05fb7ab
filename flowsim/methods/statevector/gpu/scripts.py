"""Runs a script on a GPU: one launch takes a step for all members."""

import time
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flowsim.devices.device import Array
from flowsim.devices.kernels import Launch
from flowsim.methods.statevector.batch.script import (
    READING_STEPS,
    Bind,
    Buffers,
    Evolve,
    Grow,
    Inputs,
    Multiply,
    Read,
    Script,
    Step,
    Total,
    Traces,
)
from flowsim.methods.statevector.compile.reading import Integers
from flowsim.methods.statevector.gpu.generic_table import generic_table
from flowsim.records.settings import AMPLITUDE_BYTES

if TYPE_CHECKING:
    from flowsim.methods.statevector.gpu.backend import GpuBackend

_THREADS = 128
"""As in steps.cu."""


class GpuScript:
    def __init__(self, backend: "GpuBackend", script: Script) -> None:
        self.script, self._backend = script, backend
        passes = dict.fromkeys(step.step for step in script.steps if isinstance(step, Evolve))
        self._passes = {step: generic_table(step, script.tuning) for step in passes}
        backend.prepare_scripts(script.tuning, {step.is_dense for step in passes})
        sources = {step: [(step.sources % script.numbers).astype(np.int32)] for step in passes}
        tables = [sources[step.step] if isinstance(step, Evolve) else _tables(step) for step in script.steps]
        distinct = list({id(table): table for own in tables for table in own}.values())
        self._memory, addresses = self._uploaded(distinct)
        address_of = dict(zip(map(id, distinct), addresses, strict=True))
        self._tables = [[address_of[id(table)] for table in own] for own in tables]

    def _uploaded(self, arrays: Sequence[np.ndarray]) -> tuple[Array, list[int]]:
        """In one copy. Gives the memory, and each one's address in it."""
        starts = np.cumsum([0, *(array.nbytes + -array.nbytes % 16 for array in arrays)]).tolist()
        joined = np.empty(starts[-1], np.uint8)
        for start, array in zip(starts, arrays, strict=False):
            joined[start : start + array.nbytes] = np.ravel(array).view(np.uint8)
        memory = self._backend.device.xp.asarray(joined)
        return memory, [self._backend.device.address(memory) + start for start in starts[:-1]]

    def run(
        self,
        buffers: Buffers,
        inputs: Inputs | None = None,
        steps: range | None = None,
        windows: Integers | None = None,
    ) -> float:
        device, script, members = self._backend.device, self.script, len(buffers.outputs)
        steps = range(len(script.steps)) if steps is None else steps
        rows = _Rows(*((device.address(one), one.shape[1] * (len(one) > 1)) for one in buffers[:5]))
        jobs = dict.fromkeys(steps, (0, members))
        if windows is not None:
            lists = self._jobs(steps, windows)
            _memory, addresses = self._uploaded(list(lists.values()))
            jobs = dict(zip(lists, zip(addresses, map(len, lists.values()), strict=True), strict=True))
        started, reading = time.perf_counter(), 0.0
        for is_reading, numbers in groupby(
            jobs, lambda number: isinstance(script.steps[number], READING_STEPS)
        ):
            began = time.perf_counter()
            for number in numbers:
                self._take(number, jobs[number], rows, inputs)
            device.wait()
            reading += is_reading * (time.perf_counter() - began)
        return reading / (time.perf_counter() - started)

    def _jobs(self, steps: range, windows: Integers) -> dict[int, Integers]:
        """For each step that some member takes: a row for each such member, with its range in the step."""
        times, found = self.script.times, {}
        active = np.flatnonzero(windows[:, 0] < windows[:, 1])
        since, until = windows[active].T
        for number in steps:
            start, end, step = times[number], times[number + 1], self.script.steps[number]
            if start < end and len(own := np.flatnonzero((since < end) & (until > start))):
                ticks = np.clip(windows[active[own]], start, end) - start
                ticks = self._passes[step.step].addresses[ticks] if isinstance(step, Evolve) else ticks
                found[number] = np.column_stack([active[own], ticks])
        return found

    def _take(self, number: int, jobs: tuple[int, int], rows: "_Rows", inputs: Inputs | None) -> None:
        backend, tables, members = self._backend, self._tables[number], jobs[1]
        size, (kets, reals), bras = AMPLITUDE_BYTES[backend.precision], rows.ket, rows.bra[0]
        stride = reals // 2

        def launch(name: str, threads: int, *arguments: Any, shared: int = 0) -> None:
            backend.steps.launch(name, Launch.over(-(-threads // _THREADS), _THREADS, shared), arguments)

        def from_column(own: tuple[int, int], first: int) -> tuple[int, int]:
            return own[0] + 8 * first, own[1]

        match self.script.steps[number]:
            case Bind(formulas):
                assert inputs is not None
                _memory, given = self._uploaded(inputs[:2])
                varying = backend.device.xp.asarray(inputs.varying)
                own = rows.numbers[0], self.script.numbers, members, *given, varying, inputs.stride
                launch(
                    "bind",
                    members * _THREADS,
                    *own,
                    len(inputs.places),
                    tables[0],
                    len(formulas.calls),
                    *tables[1:],
                )
            case Grow(start, stop):
                launch("grow", members * (stop - start), *jobs, kets, stride, start, stop - start)
            case Evolve(step, on_bra):
                tuning, count = self.script.tuning, len(step.sources)
                module = backend.generic(step.is_dense, tuning)
                module.write("table", self._passes[step].words)
                shared = (size << tuning.tile) + size // 2 * (count + -count % 128)
                own = bras if on_bra else kets, stride, 1 << step.live_before, step.live - tuning.tile
                grid = Launch(members * step.tiles, 1 << tuning.tile - tuning.registers, shared)
                module.launch("run_pass", grid, (*own, *rows.numbers, *tables, count, jobs[0]))
            case Read(trips, parts, first, has_bra):
                target = rows.sums if parts > 1 else from_column(rows.outputs, first)
                threads, shared = (
                    members * len(trips.inside) * parts * _THREADS,
                    size << trips.inside.shape[1] + has_bra,
                )
                launch(
                    "read_paulis",
                    threads,
                    *jobs,
                    kets,
                    bras * has_bra,
                    stride,
                    *target,
                    *tables,
                    shared=shared,
                )
            case Total(first, count, parts, source):
                sums = rows.sums if parts else from_column(rows.numbers, source)
                launch(
                    "total",
                    members * count,
                    *jobs,
                    *sums,
                    *from_column(rows.outputs, first),
                    count,
                    parts or 1,
                )
            case Traces(diagonal, terms, first):
                own = tables[0], len(diagonal), tables[1], len(terms)
                launch(
                    "traces",
                    members * len(terms),
                    *jobs,
                    kets,
                    stride,
                    *from_column(rows.outputs, first),
                    *own,
                )
            case Multiply(live, groups, _):
                own = *rows.numbers, tables[0], len(groups), tables[1]
                launch("multiply", members << live, *jobs, kets, bras, stride, live, *own)


class _Rows(NamedTuple):
    """Each buffer's address, and the reals from one member's row to the next."""

    ket: tuple[int, int]
    bra: tuple[int, int]
    numbers: tuple[int, int]
    sums: tuple[int, int]
    outputs: tuple[int, int]


def _tables(step: Step) -> list[np.ndarray]:
    match step:
        case Bind(formulas):
            return [formulas.calls, formulas.places, formulas.weights]
        case Read(trips, parts):
            arrays = trips.inside, trips.outside, trips.bounds, trips.groups, trips.masks
            sizes = trips.inside.shape[1], trips.outside.shape[1], parts, len(trips.inside), len(trips.masks)
            offsets = np.cumsum([len(sizes) + len(arrays), *(array.size for array in arrays[:-1])])
            return [np.concatenate([sizes, offsets, *(array.ravel() for array in arrays)])]
    return [field for field in step if isinstance(field, np.ndarray)]
