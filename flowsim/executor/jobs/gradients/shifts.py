"""Gradients from whole runs: exact parameter shifts, or finite differences where those do not hold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from flowsim.circuit.expression import Apply, Expression, Symbol, Values
from flowsim.circuit.operations import Assign, Circuit, Gate, If, Operation, Store, While, walk
from flowsim.executor.jobs.gradients.calculus import Derivatives, depends_on, shift_rule
from flowsim.executor.jobs.gradients.generators import frequencies

Measured = Callable[[Circuit, Values], float]
"""Runs a circuit and gives the number that is being differentiated."""


def allows_shifts(circuit: Circuit, symbols: Mapping[str, int]) -> bool:
    """Whether the symbols act through angles alone, of gates that run at most once and read no variable."""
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
        self.angles: dict[str, tuple[Gate, int]] = {}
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
        name = f"shift {len(self.angles)}"  # No parameter has a space in its name.
        self.angles[name] = gate, angle
        return Apply("+", (gate.params[angle], Symbol(name)))


_SHIFTABLE: WeakKeyDictionary[Circuit, dict[tuple[str, ...], _Shiftable]] = WeakKeyDictionary()


def add_shifts(
    circuit: Circuit, symbols: Mapping[str, int], values: Values, measured: Measured, into: Derivatives
) -> None:
    known = _SHIFTABLE.setdefault(circuit, {})
    if tuple(symbols) not in known:
        known[tuple(symbols)] = _Shiftable(circuit, symbols)
    shiftable = known[tuple(symbols)]
    unshifted = {**values, **dict.fromkeys(shiftable.angles, 0.0)}
    for name, (gate, angle) in shiftable.angles.items():
        shifts, weights = shift_rule(*frequencies(gate, angle))
        numbers = [measured(shiftable.circuit, {**unshifted, name: shift}) for shift in shifts.tolist()]
        into.add(gate.params[angle], float(weights @ numbers))


def add_differences(
    circuit: Circuit,
    symbols: Mapping[str, int],
    values: Values,
    measured: Measured,
    step: float,
    into: Derivatives,
) -> None:
    for name in filter(values.__contains__, symbols):
        above, below = (measured(circuit, {**values, name: values[name] + move}) for move in (step, -step))
        into.add(Symbol(name), (above - below) / (2 * step))
