"""Reading, writing and slicing registers, variables and arrays."""

from collections.abc import Sequence

import numpy as np

from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.io.qasm.version3 import values
from flowsim.circuit.io.qasm.version3.builder import Builder
from flowsim.circuit.io.qasm.version3.faults import invalid
from flowsim.circuit.io.qasm.version3.names import (
    Array,
    BitRegister,
    Entity,
    Qubits,
    Storage,
    Variable,
    VariableBits,
)
from flowsim.circuit.io.qasm.version3.values import Type, Value
from flowsim.codes import Code
from flowsim.records.text import plural


def allocate(builder: Builder, name: str, type: Type) -> BitRegister | Variable:
    """Room for a value, until the builder releases it. Its bits are never shown."""
    if type.kind == "bit":
        return BitRegister(builder.scratch_bits(type.bit_count), single=type.width is None)
    return Variable(builder.new_variable(name), type)


def read(builder: Builder, entity: Entity) -> Value:
    if isinstance(entity, Value):
        return entity
    if isinstance(entity, Variable):
        return Value(entity.type, builder.read_variable(entity.name))
    if isinstance(entity, BitRegister):
        return Value(entity.type, builder.read_bits(entity.indices))
    if isinstance(entity, VariableBits):
        return Value(entity.type, gathered(values.pattern(read(builder, entity.variable)), entity.positions))
    if isinstance(entity, Qubits):
        raise invalid("a qubit has no value to read", "measure it into a bit first")
    raise invalid("a whole array has no single value", "give it an index")


def write(builder: Builder, target: Storage, value: Value) -> None:
    expression = values.cast(value, target.type).expression
    if isinstance(target, Variable):
        builder.assign(target.name, expression)
    elif isinstance(target, BitRegister):
        builder.store(target.indices, expression)
    else:
        old = values.pattern(read(builder, target.variable))
        bits = folded("&", old, ~sum(1 << position for position in set(target.positions)))
        for start, offset, count in _stretches(target.positions):
            part = folded("unsigned", folded(">>", expression, offset), count)
            bits = folded("|", bits, folded("<<", part, start))
        write(builder, target.variable, values.from_pattern(bits, target.variable.type))


def measure(builder: Builder, qubits: Qubits, target: Storage | None) -> None:
    """Bits take the outcome directly, so that a last measurement stays one that nothing reads."""
    count = len(qubits.indices)
    if target is not None and target.type.kind == "bit" and target.type.bit_count != count:
        message = f"{plural(count, 'qubit')} cannot be measured into a {target.type}"
        raise invalid(message, "give one bit for each qubit", Code.QUBIT)
    bits = target if isinstance(target, BitRegister) else BitRegister(builder.scratch_bits(count), False)
    for qubit, bit in zip(qubits.indices, bits.indices, strict=True):
        builder.measure(qubit, bit)
    if target is not None and target is not bits:
        write(builder, target, read(builder, bits))


def as_storage(entity: Entity) -> Storage:
    if isinstance(entity, Value):
        raise invalid("a constant, input or loop counter cannot be changed", "copy it into a variable first")
    if isinstance(entity, Qubits | Array):
        raise invalid("only a classical variable or bit can take this value", "name one in its place")
    return entity


def as_qubits(entity: Entity) -> Qubits:
    if not isinstance(entity, Qubits):
        raise invalid("a classical value stands where qubits must", "name a qubit or a register", Code.QUBIT)
    return entity


def position(index: int, length: int, of_qubits: bool = False) -> int:
    """A negative index counts back from the end."""
    if not -length <= index < length:
        message = f"index {index} is out of range for a size of {length}"
        help = f"the last index is {length - 1}, and a range such as `0:{length - 1}` includes its end"
        raise invalid(message, help, Code.QUBIT if of_qubits else Code.QASM)
    return index % length


def length(entity: Entity, axis: int) -> int:
    if isinstance(entity, Array):
        return int(entity.cells.shape[position(axis, entity.cells.ndim)])
    return len(entity.indices) if isinstance(entity, Qubits) else entity.type.bit_count


def items(array: Array, chosen: Sequence[int | Sequence[int]]) -> Array | Variable:
    """An array's part, given a position or positions along each of its first axes."""
    cells = array.cells
    for axis in reversed(range(len(chosen))):
        cells = cells.take(chosen[axis], axis)
    return Array(cells) if isinstance(cells, np.ndarray) else cells


def concatenated(left: Entity, right: Entity) -> Entity:
    if isinstance(left, Array) and isinstance(right, Array):
        return Array(np.concatenate([left.cells, right.cells]))
    if not (isinstance(left, Qubits | BitRegister) and isinstance(right, type(left))):
        raise invalid(
            "`++` joins qubits with qubits, bits with bits or arrays with arrays", "join like parts"
        )
    if set(left.indices) & set(right.indices):
        raise invalid("the two sides of `++` overlap", "join parts that share nothing", Code.QUBIT)
    return type(left)((*left.indices, *right.indices), False)


def gathered(bits: Expression, positions: Sequence[int]) -> Expression:
    """The integer made of these bits of another."""
    result: Expression | None = None
    for start, offset, count in _stretches(positions):
        part = folded("unsigned", folded(">>", bits, start), count)
        result = part if result is None else folded("|", result, folded("<<", part, offset))
    return result or 0


def _stretches(positions: Sequence[int]) -> list[tuple[int, int, int]]:
    """For each rising stretch of positions: its first, where that stands in the list, and its length."""
    stretches: list[tuple[int, int, int]] = []
    for offset, place in enumerate(positions):
        if offset and place == positions[offset - 1] + 1:
            start, first, count = stretches.pop()
            stretches.append((start, first, count + 1))
        else:
            stretches.append((place, offset, 1))
    return stretches
