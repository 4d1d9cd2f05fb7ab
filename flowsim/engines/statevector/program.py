"""A structure, scheduled for one arrangement of the state, and run with any angles."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.engines.bits import mask_of
from flowsim.engines.statevector.backend import REAL_TYPE, Kernel
from flowsim.engines.statevector.fusion import Fusion
from flowsim.engines.statevector.graph import Graph
from flowsim.engines.statevector.passes import Pass
from flowsim.engines.statevector.patterns import MAX_SIDE
from flowsim.engines.statevector.schedule import Scheduler, WideStep
from flowsim.engines.statevector.store import Store
from flowsim.engines.statevector.structure import Structure
from flowsim.engines.statevector.tape import Numbers, Tape
from flowsim.engines.statevector.tiers import CACHE_WORTHY_BITS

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

    def run(self, store: Store, binding: Binding) -> None:
        for step in self._all_steps():
            if isinstance(step, Pass):
                self.kernels[step].run(store.buffer, self._coefficients(step, binding))
            else:
                store.apply_wide(step, binding.matrix(step))
        store.slots = self._slots
        store.factor *= binding.overall
