"""A first look at OpenQASM 2 text, which sizes it before Qiskit's reader expands anything.

It accepts any text, and leaves to the reader the faults that the reader finds.
"""

import re
from dataclasses import replace

from flowsim.circuit.gates import GATE_NAMES
from flowsim.circuit.io.qasm.extensions import Extensions, respelled
from flowsim.circuit.io.qasm.source import Source
from flowsim.circuit.limits import (
    MAX_BITS,
    MAX_DEFINITIONS,
    MAX_NESTING,
    MAX_OPERATIONS,
    check_width,
    past_limit,
    too_deep,
    too_many_operations,
)
from flowsim.codes import Code
from flowsim.errors import ConfigError

IDLE = "u0"
"""The old library's gate that waits: the identity, with a duration as its parameter."""

_STATEMENT = re.compile(
    r"\s*+(?:gate\s++(?P<defined>\w++)(?P<signature>[^{};]*+)\{(?P<body>[^{}]*+)\}"
    r"|(?P<condition>if\s*+\([^;)]*+\)\s*+)?(?P<name>\w*+)(?P<rest>[^;]*+);?)"
)
_REGISTER = re.compile(r"\s*+(\w++)\s*+\[\s*+([0-9]{1,18})\s*+\]")
_HUGE_INDEX = re.compile(r"\[\s*+[0-9]{19}")
_ANGLES = re.compile(r"\s*+\(\s*+\w")
_MAKES_NOTHING = frozenset(["barrier", "opaque", "qreg", "creg", ""])


class Survey:
    """A program's names and sizes. Instructions are numbered as Qiskit lists them, less the barriers."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.registers: dict[str, int] = {}
        self.gate_sizes: dict[str, int] = {}
        self.conditional_measures: dict[int, int] = {}
        """For each `if (c == 1) measure q -> c;`, its first instruction and how many it has."""
        self._depths: dict[str, int] = {}
        self._with_angles = {IDLE, "U", *(name for name, spec in GATE_NAMES.items() if spec.params)}
        self._widths = {"qreg": 0, "creg": 0}
        if huge := _HUGE_INDEX.search(source.text):
            raise past_limit("items in a register", MAX_BITS, source.place(huge.end() - 19))
        self.extensions = Extensions()
        self._written = respelled(source.text, "hqslib1.inc" in source.libraries)
        self._scan()
        self.text = self.extensions.blanked(self._written)
        """What Qiskit's reader is given."""

    def offset_of(self, instruction: int) -> int:
        """Where the statement stands that made this instruction."""
        for statement in _STATEMENT.finditer(self.text):
            if not statement["defined"] and statement["name"] not in _MAKES_NOTHING:
                instruction -= self._repeats(statement["rest"])
                if instruction < 0:
                    return statement.start("name")
        return 0

    def _scan(self) -> None:
        instructions = size = 0
        for statement in _STATEMENT.finditer(self._written):
            defined, _, _, condition, name, rest = statement.groups()
            if defined:
                self._define(statement)
            elif (condition or name == "gphase" or "=" in rest) and self._is_extension(
                statement, instructions
            ):
                size += 1
            elif name in _MAKES_NOTHING:
                self._declare(statement)
                size += self._repeats(rest) if name == "barrier" else 0
            else:
                if name in self._with_angles and "(" not in rest:
                    raise self._no_angles(name, statement.start("name"))
                repeats = self._repeats(rest)
                if condition and name == "measure" and instructions not in self.extensions.conditions:
                    self.conditional_measures[instructions] = repeats
                instructions += repeats
                size += repeats * self.gate_sizes.get(name, 1)
            if size > MAX_OPERATIONS:
                raise too_many_operations(self.source.place(statement.start("name")))

    def _is_extension(self, statement: re.Match[str], number: int) -> bool:
        if statement["name"] in self.gate_sizes and not statement["condition"]:
            return False
        try:
            return self.extensions.note(statement, number, lambda: self._repeats(statement["rest"]))
        except ConfigError as error:
            raise ConfigError(
                replace(error.diagnostics[0], place=self.source.place(statement.start("name")))
            ) from None

    def _repeats(self, rest: str) -> int:
        """A statement on whole registers stands for one on each of their qubits."""
        operands = rest.rpartition(")")[2].replace("->", ",")
        if operands.count("[") > operands.count(","):
            return 1
        names = (operand.strip() for operand in operands.split(","))
        return max((self.registers[name] for name in names if name in self.registers), default=1)

    def _declare(self, statement: re.Match[str]) -> None:
        keyword, offset = statement["name"], statement.start("name")
        if keyword in self._widths and (register := _REGISTER.match(statement["rest"])):
            self.registers[register[1]] = int(register[2])
            if keyword == "creg":
                self.extensions.registers[register[1]] = range(
                    self._widths[keyword], self._widths[keyword] + int(register[2])
                )
            self._widths[keyword] += int(register[2])
            if self._widths[keyword] > 1000:
                check_width(self._widths["qreg"], self._widths["creg"], self.source.place(offset))

    def _define(self, statement: re.Match[str]) -> None:
        name, offset = statement["defined"], statement.start("defined")
        if name in self.gate_sizes:
            raise self.source.error(Code.QASM, f"`{name}` is defined twice", offset, "rename or remove one")
        called = []
        for call in _STATEMENT.finditer(self._written, *statement.span("body")):
            if call["name"] in self._with_angles and "(" not in call["rest"]:
                raise self._no_angles(call["name"], call.start("name"))
            if call["name"]:
                called.append(call["name"])
        self._with_angles.discard(name)
        if _ANGLES.match(statement["signature"]):
            self._with_angles.add(name)
        self.gate_sizes[name] = max(sum(self.gate_sizes.get(call, 1) for call in called), 1)
        self._depths[name] = 1 + max((self._depths.get(call, 0) for call in called), default=0)
        if self._depths[name] > MAX_NESTING:
            raise too_deep(self.source.place(offset))
        if len(self.gate_sizes) > MAX_DEFINITIONS:
            help = "define one gate with parameters in place of many"
            raise past_limit("gate definitions", MAX_DEFINITIONS, self.source.place(offset), help)

    def _no_angles(self, name: str, offset: int) -> ConfigError:
        """Qiskit's reader counts a gate's angles only if they have their brackets."""
        help = f"list them in brackets, as in `{name}(pi/2) q[0];`"
        return self.source.error(Code.ANGLES, f"`{name}` takes angles, but is given none", offset, help)
