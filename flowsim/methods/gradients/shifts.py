"""Gradients from whole runs: exact parameter shifts, or finite differences where those do not hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.expression import Apply, Expression, Symbol, Values
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Assign, Circuit, Gate, If, Operation, Store, While, walk
from flowsim.methods.gradients.calculus import depends_on, shift_rule
from flowsim.methods.gradients.generators import frequencies


class Move(NamedTuple):
    """The derivative by `expression` sums the results at these shifts of `symbol`, times `factors`."""

    symbol: str
    expression: Expression
    shifts: NDArray[np.float64]
    factors: NDArray[np.float64]


def allows_shifts(circuit: Circuit, symbols: Mapping[str, int]) -> bool:
    """Whether the symbols act through angles alone, of gates that run at most once and read no variable."""
    evolutions = flow_of(circuit).evolutions
    sums = {one.hamiltonian for one in (*evolutions, circuit.ground_state) if one}
    formulas = {*(one.time for one in evolutions), *(formula for one in sums for formula in one.formulas)}
    if any(depends_on(formula, symbols) for formula in formulas):
        return False
    for operation in walk(circuit.operations):
        if isinstance(operation, While | Assign):
            return False
        if isinstance(operation, If) and depends_on(operation.condition, symbols):
            return False
        if isinstance(operation, Store) and depends_on(operation.value, symbols):
            return False
    return True


class _Shiftable:
    """The circuit with a symbol of its own added to each angle that depends on the symbols."""

    def __init__(self, circuit: Circuit, symbols: Mapping[str, int]) -> None:
        self._symbols = symbols
        self.moves: list[Move] = []
        self.circuit = replace(circuit, operations=self._rewrite(circuit.operations))

    def _rewrite(self, operations: Sequence[Operation]) -> tuple[Operation, ...]:
        return tuple(map(self._rewrite_one, operations))

    def _rewrite_one(self, operation: Operation) -> Operation:
        if isinstance(operation, If):
            return If(operation.condition, self._rewrite(operation.then), self._rewrite(operation.otherwise))
        if isinstance(operation, Gate) and operation.params:
            params = (self._shiftable(operation, angle) for angle in range(len(operation.params)))
            return operation._replace(params=tuple(params))
        return operation

    def _shiftable(self, gate: Gate, angle: int) -> Expression:
        if not depends_on(gate.params[angle], self._symbols):
            return gate.params[angle]
        name = f"shift {len(self.moves)}"  # No parameter has a space in its name.
        self.moves.append(Move(name, gate.params[angle], *shift_rule(*frequencies(gate, angle))))
        return Apply("+", (gate.params[angle], Symbol(name)))


_SHIFTABLE: WeakKeyDictionary[Circuit, dict[tuple[str, ...], _Shiftable]] = WeakKeyDictionary()


def shifted(circuit: Circuit, symbols: Mapping[str, int]) -> tuple[Circuit, list[Move]]:
    known = _SHIFTABLE.setdefault(circuit, {})
    if tuple(symbols) not in known:
        known[tuple(symbols)] = _Shiftable(circuit, symbols)
    return known[tuple(symbols)].circuit, known[tuple(symbols)].moves


def differences(symbols: Mapping[str, int], values: Values, step: float) -> list[Move]:
    shifts = np.array([step, -step])
    return [Move(name, Symbol(name), shifts, 0.5 / shifts) for name in symbols if name in values]
