"""Runs a script on the CPU. Threads take whole members where there are enough, and else share each step."""

import time
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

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
    takes_whole_members,
)
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.reading import RUN_BITS, Integers
from flowsim.methods.statevector.cpu.pauli_code import multiply_tables
from flowsim.methods.statevector.cpu.step_code import OWN_FIELDS, RECORD_WORDS
from flowsim.methods.statevector.tuning import CACHE_WORTHY_BITS, specialising_pays
from flowsim.records.settings import AMPLITUDE_BYTES

if TYPE_CHECKING:
    from flowsim.methods.statevector.cpu.backend import CpuBackend, CpuKernel

_PARALLEL_BITS = 15
"""Waking the other threads takes longer than a step over fewer amplitudes."""


class CpuScript:
    def __init__(self, backend: "CpuBackend", script: Script, repeats: int) -> None:
        self.script, self._backend = script, backend
        self._held: list[np.ndarray] = []
        passes = dict.fromkeys(step.step for step in script.steps if isinstance(step, Evolve))
        is_worthy = repeats << script.slots >> CACHE_WORTHY_BITS > 0
        self.kernels: dict[Pass, CpuKernel] = {step: backend.prepare(step, is_worthy) for step in passes}
        if specialising_pays(script.slots, repeats, backend.precision, None, backend.team.threads):
            backend.specialise([kernel for kernel in self.kernels.values() if not kernel.specialised])
        self._sources = {step: (step.sources % script.numbers).astype(np.int32) for step in passes}
        self._records = np.zeros((len(script.steps), RECORD_WORDS), np.int64)
        for record, step in zip(self._records, script.steps, strict=True):
            units, *fields = map(self._word, self._fields(step))
            record[:2] = backend.address(type(step).__name__.lower()), units
            record[OWN_FIELDS : OWN_FIELDS + len(fields)] = fields
        self._records[:, 2], self._records[:, 3] = script.times[:-1], script.times[1:]
        self._reads = np.array([isinstance(step, READING_STEPS) for step in script.steps])

    def _word(self, field: int | np.ndarray) -> int:
        if not isinstance(field, np.ndarray):
            return field
        self._held.append(np.ascontiguousarray(field))
        return self._held[-1].ctypes.data

    def _fields(self, step: Step) -> tuple[int | np.ndarray, ...]:
        """Its units, and then what `step_code.FIELDS` names."""
        tuning, size = self.script.tuning, AMPLITUDE_BYTES[self._backend.precision]
        match step:
            case Bind(formulas):
                return (
                    1,
                    formulas.calls,
                    formulas.places,
                    formulas.weights,
                    len(formulas.calls),
                    8 * self.script.numbers,
                )
            case Grow(start, stop):
                return 1, start * size, stop * size
            case Evolve(own, on_bra):
                return (
                    own.tiles,
                    self.kernels[own].header,
                    self._sources[own],
                    len(own.sources) >> tuning.lanes,
                    on_bra,
                )
            case Read(trips, parts, first, has_bra):
                tables = trips.inside, trips.outside, trips.bounds, trips.groups, trips.masks
                sizes = trips.inside.shape[1], trips.outside.shape[1], parts, len(trips.masks)
                return len(trips.inside) * parts, *tables, *sizes, first, has_bra
            case Total():
                return 1, *step
            case Traces(diagonal, terms, first):
                return len(terms), diagonal, terms, len(diagonal), first
            case Multiply(live, groups, terms):
                bits = min(live, tuning.tile)
                groups, terms = multiply_tables(groups, terms, tuning.lanes)
                return 1 << live - bits, groups, terms, len(groups), 1 << bits - tuning.lanes - RUN_BITS

    def run(
        self,
        buffers: Buffers,
        inputs: Inputs | None = None,
        steps: range | None = None,
        windows: Integers | None = None,
    ) -> float:
        script, backend, members = self.script, self._backend, len(buffers.outputs)
        team = backend.team
        steps = range(len(script.steps)) if steps is None else steps
        laps = np.zeros((len(steps) + 1, 2), np.int64)
        job = [0, self._records[steps.start :].ctypes.data, len(steps), 1, members, buffers.is_by_thread]
        job += buffers.ket.ctypes.data, *_rows(buffers.bra), *_rows(buffers.numbers), *_rows(buffers.sums)
        job += (
            *_rows(buffers.outputs),
            *(_rows(backend.scratch) if script.slots >= script.tuning.tile else (0, 0)),
        )
        job += _rows(backend.coefficients)
        job += 0 if windows is None else windows.ctypes.data, laps.ctypes.data
        job += (*(one.ctypes.data for one in inputs[:3]), len(inputs.places), inputs.stride) if inputs else ()
        words = np.array(job + [0] * 5, np.int64)
        if buffers.is_by_thread or takes_whole_members(script, members, team.threads):
            is_long = members * int(script.times[-1]) << script.slots >> _PARALLEL_BITS + 4
            self._call(words, min(team.threads, members) if is_long else 1)
            seconds = np.diff(laps[:, 0]) + 1e-9 * np.diff(laps[:, 1])
        else:
            seconds = np.array([self._share_step(words, number, members) for number in steps])
        total = seconds.sum()
        return (
            min(max(float(seconds @ self._reads[steps.start : steps.stop] / total), 0), 1)
            if total > 0
            else 0.0
        )

    def _share_step(self, words: Integers, number: int, members: int) -> float:
        started, units = time.perf_counter(), int(self._records[number, 1])
        words[:5] = 0, self._records[number].ctypes.data, 1, units, units * members
        is_large = members << self.script.slots >> _PARALLEL_BITS
        self._call(words, min(self._backend.team.threads, units * members) if is_large else 1)
        return time.perf_counter() - started

    def _call(self, words: Integers, threads: int) -> None:
        self._backend.team.run(threads, partial(self._backend.run_script, words.ctypes.data))


def _rows(array: np.ndarray) -> tuple[int, int]:
    """Its address and its stride. A single row serves all."""
    return array.ctypes.data, array.strides[0] * (len(array) > 1)
