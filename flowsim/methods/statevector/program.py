"""A structure, scheduled for one arrangement of the state, and run with any angles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np

from flowsim.circuit.bits import mask_of
from flowsim.circuit.expression import Values
from flowsim.circuit.operations import Block
from flowsim.methods.statevector.backend import REAL_TYPE, Backend, Kernel
from flowsim.methods.statevector.compile.fusion import Fusion
from flowsim.methods.statevector.compile.graph import Graph
from flowsim.methods.statevector.compile.passes import Pass
from flowsim.methods.statevector.compile.patterns import MAX_SIDE
from flowsim.methods.statevector.compile.schedule import Scheduler, WideStep
from flowsim.methods.statevector.compile.structure import Outlines, Structure
from flowsim.methods.statevector.compile.tape import Numbers, Tape
from flowsim.methods.statevector.store import Store
from flowsim.methods.statevector.tuning import CACHE_WORTHY_BITS, specialising_pays

_ALIGNMENT = 64


@dataclass(frozen=True)
class Binding:
    """The numbers of one run: the tape's, the factor on the whole state, and each step's coefficients."""

    structure: Structure
    numbers: Numbers
    overall: complex
    coefficients: dict[Pass, np.ndarray]

    def matrix(self, step: WideStep) -> Numbers:
        side = 1 << len(step.targets)
        if side > MAX_SIDE:
            return self.structure.wide_matrix(self.numbers[step.offset])
        return self.numbers[step.offset : step.offset + side * side].reshape(side, side)


class Program:
    """The first run launches each pass while the next is being scheduled, and keeps them all."""

    def __init__(self, structure: Structure, store: Store) -> None:
        self._backend, tape = store.backend, Tape()
        fusion = Fusion(structure.outlines, store.qubits, tape)
        graph = Graph(fusion.pieces(), mask_of(store.slot_of), tape)
        self.outlines = structure.outlines
        self._constant: tuple[Structure, Binding] | None = None
        self._evaluator = tape.finish()
        self._inputs = np.array(fusion.inputs, np.intp)
        self._overall = np.array([scalar.offset for scalar in graph.overall], np.intp)
        self._qubit_of = {wire: qubit for qubit, wire in enumerate(fusion.wire_of)}
        self._scheduler: Scheduler | None = Scheduler(
            graph.nodes, store.slots, store.qubits, self._backend.tuning
        )
        self._unscheduled = self._scheduler.steps()
        self._slots = store.slots
        self.steps: list[Pass | WideStep] = []
        self.kernels: dict[Pass, Kernel] = {}

    def _all_steps(self) -> Iterator[Pass | WideStep]:
        yield from self.steps
        if self._scheduler is None:
            return
        for step in self._unscheduled:
            if isinstance(step, Pass):
                self.kernels[step] = self._backend.prepare(step, step.live >= CACHE_WORTHY_BITS)
            self.steps.append(step)
            yield step
        self._slots = tuple(self._qubit_of.get(wire, wire) for wire in self._scheduler.slots)
        self._scheduler = None

    def specialise(self, least_slots: int) -> None:
        """Compile the passes over at least this many slots."""
        passes = [step for step in self._all_steps() if isinstance(step, Pass) and step.live >= least_slots]
        if generic := [self.kernels[step] for step in passes if not self.kernels[step].specialised]:
            self._backend.specialise(generic)

    def bind(self, structure: Structure, values: Values) -> Binding:
        if self._constant and self._constant[0] is structure:
            return self._constant[1]
        numbers = self._evaluator.start.copy()
        structure.write_matrices(values, numbers, self._inputs)
        self._evaluator.run(numbers)
        binding = Binding(structure, numbers, complex(numbers[self._overall].prod()), {})
        if structure.is_constant:
            self._constant = structure, binding
        return binding

    def _coefficients(self, step: Pass, binding: Binding) -> np.ndarray:
        if step not in binding.coefficients:
            padded = np.empty(len(step.sources) + _ALIGNMENT, REAL_TYPE[self._backend.precision])
            start = -padded.ctypes.data % _ALIGNMENT // padded.itemsize
            binding.coefficients[step] = aligned = padded[start : start + len(step.sources)]
            aligned[:] = binding.numbers.view(np.float64)[step.sources]
        return binding.coefficients[step]

    def running(self, store: Store, binding: Binding, done: int = 0) -> Iterator[tuple[int, int]]:
        """After each further step: how many are done, and the slots that are then filled."""
        for count, step in islice(enumerate(self._all_steps(), 1), done, None):
            if isinstance(step, Pass):
                self.kernels[step].run(store.buffer, self._coefficients(step, binding))
            else:
                store.apply_wide(step, binding.matrix(step))
            yield count, step.live
        store.slots = self._slots
        store.factor *= binding.overall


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
def collector_paused() -> Iterator[None]:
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
        for _ in self.running(structure, store, values):
            pass

    def running(
        self, structure: Structure, store: Store, values: Values, done: int = 0
    ) -> Iterator[tuple[int, int]]:
        with collector_paused():
            program = self.program(structure, store)
            yield from program.running(store, program.bind(structure, values), done)
