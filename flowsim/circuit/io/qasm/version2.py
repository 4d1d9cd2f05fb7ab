"""OpenQASM 2, through Qiskit's reader."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from qiskit import qasm2
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError

from flowsim.circuit.expression import Apply, Bits, Values
from flowsim.circuit.gate_names import gate_help
from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.io.qasm.extensions import QUANTINUUM_GATES, RESET, extra_gate
from flowsim.circuit.io.qasm.program import Binding, UPhase, no_qubits, not_finite
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.io.qasm.survey import IDLE, Survey
from flowsim.circuit.io.sources import InputFile
from flowsim.circuit.modifiers import placed
from flowsim.circuit.operations import (
    Body,
    Circuit,
    Composite,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    distinct_steps,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError, did_you_mean

_LOCATED = re.compile(r"<input>:(\d+),(\d+): (.*)", re.DOTALL)
_UNDEFINED = re.compile(r"'(\w+)' is not defined|cannot use non-builtin custom instruction '(\w+)'")
_FAULTS = (
    (re.compile("out-of-range"), Code.QUBIT, "indices count from 0, so the last is one less than the size"),
    (re.compile("duplicate qubits"), Code.QUBIT, "give each of a gate's qubits once"),
    (re.compile("quantum argument"), Code.QUBIT, "list the gate's qubits with commas between them"),
    (re.compile("broadcast"), Code.QUBIT, "whole registers in one statement must have one size"),
    (re.compile(r"takes \d+ parameter"), Code.ANGLES, "list its angles in brackets, with points in decimals"),
    (re.compile("divide by zero|undefined for|non-positive|negative"), Code.ANGLES, "correct the angle"),
    (
        re.compile("non-ASCII"),
        Code.QASM,
        "OpenQASM 2 is plain ASCII: write `pi` for π, or start with `OPENQASM 3.0;`",
    ),
    (re.compile("`#`"), Code.QASM, "a comment starts with `//`"),
    (re.compile("leading zeroes"), Code.QASM, "remove them"),
    (re.compile(r"`\*` is not"), Code.QASM, "in OpenQASM 2 a power is written with `^`"),
    (re.compile("register, not a gate"), Code.QASM, "rename the register"),
    (re.compile("already defined"), Code.QASM, "rename one of them"),
    (re.compile(""), Code.QASM, "correct the statement; if it is OpenQASM 3, start with `OPENQASM 3.0;`"),
)


class Program2:
    """A version 2 program. It has no inputs."""

    def __init__(self, source: Source) -> None:
        self.files: Sequence[InputFile] = list(source.files.values())
        if source.pragmas:
            place, help = (
                source.place(source.text.index(next(iter(source.pragmas)))),
                "start the file with `OPENQASM 3.0;`",
            )
            raise ConfigError.of(Code.QASM_UNSUPPORTED, "OpenQASM 2 has no pragmas", place, help)
        survey = Survey(source)
        loaded = _load(survey)
        if not loaded.num_qubits:
            raise no_qubits(source.file)
        operations = tuple(_Converter(survey, loaded).operations())
        self._binding = Binding(Circuit(loaded.num_qubits, operations, loaded.num_clbits))

    def bind(self, parameters: Values, u_phase: UPhase | None = None) -> Binding:
        return self._binding


@functools.cache
def _built_in(is_quantinuum: bool = False) -> dict[str, Any]:
    """The whole gate table. Qiskit holds its own standard gates far more compactly than others."""
    standard = get_standard_gate_name_mapping()

    def instruction(name: str, own_name: str, angles: int, qubits: int) -> Any:
        def other(*params: float) -> Any:
            return QiskitGate(own_name, qubits, list(params))

        constructor = standard[own_name].base_class if own_name in standard else other
        return qasm2.CustomInstruction(name, angles, qubits, constructor, builtin=True)

    table = {
        name: instruction(name, spec.name, len(spec.params), spec.qubits)
        for name, spec in GATE_NAMES.items()
        if spec.qubits
    }
    extras = {IDLE: (1, 1), RESET: (0, 1)} | (QUANTINUUM_GATES if is_quantinuum else {})
    return table | {name: instruction(name, name, *shape) for name, shape in extras.items()}


def _load(survey: Survey) -> Any:
    """Qiskit's circuit. The file's own names hide the built-in gates."""
    own = survey.gate_sizes.keys() | survey.registers.keys()
    try:
        return qasm2.loads(
            survey.text,
            include_path=(),
            custom_instructions=[
                custom
                for name, custom in _built_in("hqslib1.inc" in survey.source.libraries).items()
                if name not in own
            ],
            custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL,
        )
    except (QiskitError, RecursionError) as error:
        raise _explained(survey, getattr(error, "message", str(error))) from None


def _explained(survey: Survey, text: str) -> ConfigError:
    source = survey.source
    located = _LOCATED.match(text)
    if located is None:
        return ConfigError.of(Code.QASM, text, source.file, _FAULTS[-1][2])
    message = re.sub(r"'([^']+)'", r"`\1`", located[3])
    rest = source.text.split("\n", int(located[1]) - 1)[-1]
    offset = len(source.text) - len(rest) + int(located[2])
    if undefined := _UNDEFINED.match(located[3]):
        return _undefined(survey, undefined[1] or undefined[2], offset)
    if "capital letters" in message:
        return source.error(Code.QASM, message, offset, "write the name in lower case")
    code, help = next((code, help) for pattern, code, help in _FAULTS if pattern.search(message))
    if message.startswith(("needed", "unexpected end")):
        return source.syntax_error(message, offset, help)
    return source.error(code, message, offset, help)


def _undefined(survey: Survey, name: str, offset: int) -> ConfigError:
    source = survey.source
    start = source.text.rfind(name, 0, offset + len(name) + 1)
    before = source.text[:start].rstrip()
    in_condition = re.search(r"if\s*\([^;)]*\)$", before[-500:])
    if before and before[-1] not in ";{}" and not in_condition:
        help = did_you_mean(name, survey.registers.keys() - {name}) or "declare it before this line"
        return source.error(Code.QASM, f"`{name}` is not declared", start, help)
    help = gate_help(name, sorted({*GATE_NAMES, *survey.gate_sizes, "measure", "barrier", "reset"} - {name}))
    if name in survey.gate_sizes:
        help = "move its definition above this line; a gate cannot call itself"
    elif name in ("qubit", "bit", "input", "for", "while", "def", "ctrl", "gphase"):
        help = "this is OpenQASM 3: start the file with `OPENQASM 3.0;`"
    return source.error(
        Code.UNKNOWN_GATE, f"no gate is named `{name}`", start, help or "define it with `gate`"
    )


class _Converter:
    """Qiskit's instructions as operations. Each definition is expanded once for each set of angles."""

    def __init__(self, survey: Survey, loaded: Any) -> None:
        self._survey = survey
        self._loaded = loaded
        self._qubits = _numbered(loaded.qubits)
        self._bits = _numbered(loaded.clbits)
        self._registers = {
            register.name: Bits(tuple(self._bits[bit] for bit in register)) for register in loaded.cregs
        }
        self._bodies: dict[tuple[str, tuple[float, ...]], Body] = {}
        self._made: dict[tuple[str, tuple[int, ...], tuple[float, ...]], Gate | Composite] = {}

    def operations(self) -> Iterator[Operation]:
        instructions = enumerate(one for one in self._loaded.data if one.name != "barrier")
        extensions, has_resets = self._survey.extensions, RESET in self._survey.text
        for index, instruction in instructions:
            if index in extensions.inserted:
                yield from extensions.inserted.pop(index)
            try:
                if index in extensions.conditions:
                    condition, count = extensions.conditions[index]
                    own = [
                        instruction,
                        *(later for _, later in itertools.islice(instructions, max(count - 1, 0))),
                    ]
                    operation: Operation = If(condition, tuple(map(self._operation, own)))
                elif instruction.is_control_flow():
                    # Qiskit tests the condition again for each qubit, after the first may have changed it.
                    more = self._survey.conditional_measures.get(index, 1) - 1
                    rest = [later for _, later in itertools.islice(instructions, max(more, 0))]
                    operation = self._conditional([instruction, *rest])
                else:
                    operation = self._operation(instruction)
                yield from _with_resets(operation) if has_resets else (operation,)
            except ConfigError as error:
                place = self._survey.source.place(self._survey.offset_of(index))
                raise ConfigError(replace(error.diagnostics[0], place=place)) from None
        yield from itertools.chain.from_iterable(extensions.inserted.values())

    def _conditional(self, instructions: list[Any]) -> If:
        register, value = instructions[0].operation.condition
        then = tuple(self._operation(instruction.params[0].data[0]) for instruction in instructions)
        return If(Apply("==", (self._registers[register.name], value)), then)

    def _operation(self, instruction: Any) -> Operation:
        name = instruction.name
        if name == "measure":
            return Measure(self._qubits[instruction.qubits[0]], self._bits[instruction.clbits[0]])
        if name == "reset":
            return Reset(self._qubits[instruction.qubits[0]])
        return self._gate(instruction, self._qubits)

    def _gate(self, instruction: Any, numbers: Mapping[Any, int]) -> Gate | Composite:
        name, angles = instruction.name, tuple(instruction.params)
        qubits = tuple([numbers[qubit] for qubit in instruction.qubits])
        if not all(map(math.isfinite, angles)):
            raise not_finite(name)
        is_defined = name in self._survey.gate_sizes and self._is_own(instruction)
        if not is_defined and angles:
            return _table_gate(name, qubits, angles)
        key = (name if is_defined else name.upper(), qubits, angles)
        if key not in self._made:
            self._made[key] = (
                Composite(name, qubits, placed(self._body(instruction, angles), qubits))
                if is_defined
                else _table_gate(name, qubits, angles)
            )
        return self._made[key]

    @staticmethod
    def _is_own(instruction: Any) -> bool:
        """A file that defines `cx` or `u` does so with `CX` or `U`, which Qiskit gives those names."""
        return not instruction.is_standard_gate() and type(instruction.operation) is not QiskitGate

    def _body(self, instruction: Any, angles: tuple[float, ...]) -> Body:
        key = (instruction.name, angles)
        if key not in self._bodies:
            try:
                # The copy keeps the expansion from staying alive in Qiskit's circuit.
                definition = instruction.operation.copy().definition
            except (QiskitError, ArithmeticError, ValueError, TypeError):
                raise not_finite(instruction.name) from None
            numbers = _numbered(definition.qubits)
            inner = (instruction for instruction in definition.data if instruction.name != "barrier")
            self._bodies[key] = tuple(self._gate(instruction, numbers) for instruction in inner)
        return self._bodies[key]


def _with_resets(operation: Operation) -> Iterator[Operation]:
    """A call whose definition resets a qubit is no gate, so it is unpacked."""
    if isinstance(operation, If):
        yield If(operation.condition, tuple(step for one in operation.then for step in _with_resets(one)))
    elif isinstance(operation, Gate) and operation.name == RESET:
        yield Reset(operation.qubits[0])
    elif isinstance(operation, Composite) and any(
        step.name == RESET for step in distinct_steps(operation.body)
    ):
        yield from (step for one in operation.body for step in _with_resets(one))
    else:
        yield operation


def _numbered(bits: Any) -> dict[Any, int]:
    return {bit: index for index, bit in enumerate(bits)}


def _table_gate(name: str, qubits: tuple[int, ...], angles: tuple[float, ...]) -> Gate | Composite:
    spec = GATE_NAMES.get(name)
    if name == IDLE:
        return Gate("id", qubits)
    if spec is None and (extra := extra_gate(name, qubits, angles)):
        return extra
    if spec is None or (spec.qubits, len(spec.params)) != (len(qubits), len(angles)):
        message = f"`{name}` is opaque: the file does not say what it does"
        raise ConfigError.of(Code.QASM_UNSUPPORTED, message, help="replace `opaque` with a `gate` definition")
    return Gate(spec.name, qubits, angles)
