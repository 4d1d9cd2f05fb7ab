"""Applies blocks, and keeps the programs of those that may come again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from flowsim.circuit.block import Block
from flowsim.circuit.expression import Values
from flowsim.engines.statevector.backend import Backend
from flowsim.engines.statevector.program import Program
from flowsim.engines.statevector.store import Store
from flowsim.engines.statevector.structure import Outlines, Structure
from flowsim.engines.statevector.tiers import specialising_pays

CHUNK_GATES = 4096
"""A longer block is scheduled in pieces, so that time and memory stay linear."""

KEPT_GATES = 32_768
PROGRAM_GATES = 8
"""A program's fixed size, counted in gates."""

_MINOR_PASS_BITS = 5
"""A pass over a state this many slots short of the whole stays generic."""


def structures_of(block: Block) -> Iterator[Structure]:
    chunks = (
        Structure(block.gates[start : start + CHUNK_GATES])
        for start in range(0, len(block.gates), CHUNK_GATES)
    )
    if len(block.gates) > KEPT_GATES:
        return chunks
    if Structure not in block.derived:
        block.derived[Structure] = list(chunks)
    kept: list[Structure] = block.derived[Structure]
    return iter(kept)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Scheduling makes many small objects and no garbage cycles. Searching for those adds a third to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Programs:
    def __init__(self, backend: Backend, repeats: int) -> None:
        self._backend, self._repeats = backend, repeats
        self._kept: dict[tuple[Outlines, int, tuple[int, ...]], Program] = {}
        self._kept_gates = 0

    def program(self, structure: Structure, store: Store) -> Program:
        program = self._kept.pop((structure.outlines, store.qubits, store.slots), None)
        if program is None:
            program = self._new_program(structure, store)
        # With the very same key, the next look-up compares no gates.
        structure.outlines = program.outlines
        self._kept[program.outlines, store.qubits, store.slots] = program
        return program

    def latest(self) -> Program:
        """For benchmarks, which count its work."""
        return next(reversed(self._kept.values()))

    def _new_program(self, structure: Structure, store: Store) -> Program:
        self._kept_gates += len(structure.outlines) + PROGRAM_GATES
        while self._kept and self._kept_gates > KEPT_GATES:
            self._kept_gates -= len(self._kept.pop(next(iter(self._kept))).outlines) + PROGRAM_GATES
        program, device = Program(structure, store), self._backend.device
        pays = specialising_pays(
            store.qubits, self._repeats, self._backend.precision, device.gpu, device.threads
        )
        # A few gates take one trip through memory on any kernel.
        if pays and len(structure.outlines) > PROGRAM_GATES:
            program.specialise(store.qubits - _MINOR_PASS_BITS)
        return program

    def run(self, structure: Structure, store: Store, values: Values) -> None:
        with _collector_paused():
            program = self.program(structure, store)
            program.run(store, program.bind(structure, values))
