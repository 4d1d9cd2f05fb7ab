"""The scripts that an engine keeps, and the memory in which their members run."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from flowsim.devices.device import Array
from flowsim.methods.runner import Settings
from flowsim.methods.statevector import sizes
from flowsim.methods.statevector.backend import REAL_TYPE
from flowsim.methods.statevector.batch.script import (
    Buffers,
    LoadedScript,
    Script,
    takes_whole_members,
)
from flowsim.methods.statevector.batch.writer import Arguments, ScriptWriter, TapeLayout, TooWide
from flowsim.methods.statevector.compile.structure import Structure
from flowsim.methods.statevector.engine import VectorEngine, VectorState
from flowsim.methods.statevector.program import KEPT_GATES, PROGRAM_GATES, collector_paused
from flowsim.methods.statevector.store import Store
from flowsim.methods.statevector.tuning import batch_tuning
from flowsim.records.settings import AMPLITUDE_BYTES

Handles = TypeVar("Handles")

_ALIGNMENT = 64
_CORE_WORK = 1 << 29
"""Of operations times amplitudes: about a fifth of a second."""


class Prepared(NamedTuple, Generic[Handles]):
    """A script, with one task's numbers."""

    loaded: LoadedScript
    handles: Handles
    """What its writer noted for making sense of the outputs."""
    arguments: Arguments

    @property
    def script(self) -> Script:
        return self.loaded.script


class Batches:
    def __init__(self, engine: VectorEngine, settings: Settings) -> None:
        self.engine, self.backend, self.device = engine, engine.backend, engine.backend.device
        self._settings = settings
        self._scripts: dict[Hashable, tuple[LoadedScript, TapeLayout, Any] | None] = {}
        self._tasks: dict[Hashable, Any] = {}
        self._size = 0

    def kept(self, key: Hashable, make: Callable[[], Handles]) -> Handles:
        """What was made for a task, until the scripts that are kept have grown too large."""
        if key not in self._tasks:
            if self._size > KEPT_GATES:
                self._scripts, self._tasks, self._size = {}, {}, 0
            with collector_paused():
                self._tasks[key] = make()
            self._size += 1
        found: Handles = self._tasks[key]
        return found

    def prepared(
        self,
        key: Hashable,
        qubits: int,
        structures: Sequence[Structure],
        write: Callable[[ScriptWriter], Handles],
        repeats: int = 1,
        **tuned: Any,
    ) -> Prepared[Handles] | None:
        """None if a gate is too wide. `structures` are all that `write` applies, in that order.

        `key` stands for whatever else `write` depends on. It is to run `repeats` times for each point.
        """
        numbers = {structure: number for number, structure in enumerate(dict.fromkeys(structures))}
        key = key, qubits, *(one.pattern for one in numbers), *map(numbers.get, structures)
        gates = sum(len(one.outlines) for one in numbers) + PROGRAM_GATES
        self._size += gates // 8
        if key not in self._scripts:
            backend = self.backend
            tuning = replace(
                batch_tuning(backend.tuning, qubits, backend.precision, self.device.gpu), **tuned
            )
            writer, self._scripts[key] = ScriptWriter(qubits, tuning), None
            with suppress(TooWide):
                handles = write(writer)
                script, layout = writer.finish()
                self._scripts[key] = backend.load(script, repeats * self._settings.repeats), layout, handles
                self._size += max(gates, len(script.steps))
        if (found := self._scripts[key]) is None:
            return None
        return Prepared(found[0], found[2], Arguments(found[1], list(numbers)))

    def state_bytes(self, script: Script) -> int:
        return AMPLITUDE_BYTES[self.backend.precision] << script.slots

    def fitting(self, script: Script, member_bytes: int, columns: int) -> tuple[int, int]:
        """How many members the memory holds, and how many one call should take, given their host arrays."""
        room, most = self._settings.batch.pool, self._settings.batch.rows // sizes.row_bytes(columns)
        if not self.device.gpu:
            threads = self.device.threads
            most = min(most, threads * max(_CORE_WORK // (int(script.times[-1]) << script.slots), 1))
        return max(room // member_bytes, 1), max(most, 1)

    def holding_rows(self) -> AbstractContextManager[None]:
        return self.device.holding(sizes.batch_rows(self._settings.batch.rows))

    def carved(self, *shapes: tuple[int, int, Any]) -> list[Array]:
        """An array in the engine's pool for each number of rows, of columns, and type."""
        needs = [rows * columns * np.dtype(kind).itemsize for rows, columns, kind in shapes]
        starts = [0, *accumulate(need + -need % _ALIGNMENT for need in needs)]
        pool = self.engine.pool(starts[-1])
        return [
            pool[start : start + need].view(kind).reshape(rows, columns)
            for start, need, (rows, columns, kind) in zip(starts, needs, shapes, strict=False)
        ]

    def each(
        self, prepared: Prepared[Any], rows: int, columns: int, has_bra: bool = False, most_kept: int = 0
    ) -> Iterator[tuple[range, Buffers]]:
        """The rows of each batch, with its buffers. The caller's own arrays have `columns` for each row.

        With `most_kept`, a batch has no more rows than that, and their states are left in the buffers.
        """
        script, copies, threads = prepared.script, 1 + has_bra, self.device.threads
        member = copies * self.state_bytes(script) + 8 * (script.numbers + script.sums + script.outputs)
        held, most = self.fitting(script, member, columns + prepared.arguments.count + script.outputs)
        is_by_thread = (
            not (self.device.gpu or most_kept)
            and threads <= min(held, rows, most)
            and takes_whole_members(script, rows, threads)
        )
        count = min(rows, most, most_kept or most, rows if is_by_thread else held)
        held, real = threads if is_by_thread else count, REAL_TYPE[self.backend.precision]
        with self.holding_rows():
            ket, bra, numbers, sums = self.carved(
                (held, 2 << script.slots, real),
                (held * has_bra, 2 << script.slots, real),
                (held, script.numbers, np.float64),
                (held, script.sums, np.float64),
            )
            outputs = self.device.xp.empty((count, script.outputs), np.float64)
            for start in range(0, rows, count):
                own = range(start, min(start + count, rows))
                yield (
                    own,
                    Buffers(ket, bra if has_bra else ket, numbers, sums, outputs[: len(own)], is_by_thread),
                )

    def view(self, buffer: Array, qubits: int, slots: tuple[int, ...], factor: complex) -> VectorState:
        """A member as a state that can be read. It is not to be closed."""
        return self.engine.state_on(Store(self.backend, buffer, qubits, slots, factor))
