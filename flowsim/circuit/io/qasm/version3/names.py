"""What the names of an OpenQASM 3 program stand for, and where each can be seen."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from flowsim.circuit.io.qasm.version3.faults import invalid
from flowsim.circuit.io.qasm.version3.values import BIT, FLOAT, Type, Value
from flowsim.errors import did_you_mean


@dataclass(frozen=True, slots=True)
class Qubits:
    indices: Sequence[int]
    single: bool
    """One qubit, as opposed to a register that may happen to hold one."""


@dataclass(frozen=True, slots=True)
class BitRegister:
    """Classical bits of the circuit, declared or scratch."""

    indices: Sequence[int]
    single: bool

    @property
    def type(self) -> Type:
        return BIT if self.single else Type("bit", len(self.indices))


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    """Its name in the circuit, which no other living variable has."""
    type: Type


@dataclass(frozen=True, slots=True)
class VariableBits:
    """Some bits of an integer or an angle."""

    variable: Variable
    positions: Sequence[int]
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Array:
    cells: NDArray[Any]
    """A Variable for each item."""


Storage: TypeAlias = BitRegister | Variable | VariableBits
Entity: TypeAlias = Qubits | Storage | Array | Value
"""A name for a Value cannot be assigned to: it is a constant, an input or a loop's counter."""

_CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "\u212f": math.e}
_CONSTANTS["\u2107"] = math.e


@dataclass(eq=False)
class Scope:
    """The names of one block."""

    parent: Scope | None = None
    kind: Literal["block", "gate", "subroutine"] = "block"
    entities: dict[str, Entity] = field(default_factory=dict)
    was_read: bool = False

    def declare(self, name: str, entity: Entity) -> None:
        if name in self.entities:
            raise invalid(f"`{name}` is declared twice", "rename one of them")
        self.entities[name] = entity

    def find(self, name: str) -> Entity:
        scope: Scope | None = self
        inside = "block"
        while scope is not None:
            entity = scope.entities.get(name)
            if entity is not None:
                if inside != "block":
                    _check_visible(name, entity, inside)
                scope.was_read = True
                return entity
            if scope.kind != "block":
                inside = scope.kind
            scope = scope.parent
        if name in _CONSTANTS:
            return Value(FLOAT, _CONSTANTS[name])
        help = did_you_mean(name, [*self._names(), *_CONSTANTS]) or "declare it before this line"
        raise invalid(f"`{name}` is not declared", help)

    def _names(self) -> Iterator[str]:
        yield from self.entities
        if self.parent is not None:
            yield from self.parent._names()


def _check_visible(name: str, entity: Entity, inside: str) -> None:
    if isinstance(entity, Value) or (isinstance(entity, Qubits) and inside == "subroutine"):
        return
    help = "pass it as an argument" + ("" if isinstance(entity, Qubits) else ", or declare it `const`")
    raise invalid(f"`{name}` cannot be seen inside a {inside}", help)
