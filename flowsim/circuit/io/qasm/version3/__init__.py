"""OpenQASM 3, lowered from the reference parser's tree.

Lowering runs the program. What is known beforehand (loop counters, constants, most variables) is worked
out and leaves only gates. What depends on a measurement becomes conditions, loops and assignments.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flowsim.circuit.expression import Values
from flowsim.circuit.io.jumps import without_unread
from flowsim.circuit.io.qasm.program import Binding, UPhase, no_qubits
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.io.qasm.version3.builder import Builder
from flowsim.circuit.io.qasm.version3.statements import Interpreter
from flowsim.circuit.io.qasm.version3.syntax import Syntax
from flowsim.circuit.io.sources import InputFile
from flowsim.circuit.limits import MAX_BITS, too_deep
from flowsim.circuit.operations import Circuit

_STACK_FRAMES = 4000
"""Enough for the stated nesting: the parser takes a dozen frames for each level."""


class Program3:
    """A version 3 program."""

    def __init__(self, source: Source) -> None:
        self.files: Sequence[InputFile] = list(source.files.values())
        self._file = source.file
        with self._deep_stack():
            self._syntax = Syntax(source)

    def bind(self, parameters: Values, u_phase: UPhase | None = None) -> Binding:
        with self._deep_stack():
            # Scratch bits are numbered after the declared ones, which only a first reading can count.
            builder = self._lower(parameters, u_phase, first_scratch_bit=MAX_BITS)
            if builder.used_scratch:
                builder = self._lower(parameters, u_phase, first_scratch_bit=builder.bits)
            operations = without_unread(builder.operations, builder.with_parameters)
        if not builder.qubits:
            raise no_qubits(self._file)
        circuit = Circuit(builder.qubits, operations, builder.bits)
        skipped = self._syntax.gates_outside(builder.reached)
        return Binding(circuit, frozenset(builder.inputs), frozenset(builder.structural), skipped)

    def _lower(self, parameters: Values, u_phase: UPhase | None, first_scratch_bit: int) -> Builder:
        builder = Builder(parameters, first_scratch_bit)
        Interpreter(self._syntax, builder, u_phase).run_program()
        return builder

    @contextmanager
    def _deep_stack(self) -> Iterator[None]:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(max(before, _STACK_FRAMES))
        try:
            yield
        except RecursionError:
            raise too_deep(self._file) from None
        finally:
            sys.setrecursionlimit(before)
