"""A list of `gates`, counted before it is built and with its loops unrolled."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from flowsim.circuit.expression import Expression, folded
from flowsim.circuit.formula import NAME
from flowsim.circuit.gates import GATE_NAMES, controlled_name
from flowsim.circuit.limits import MAX_OPERATIONS, past_limit, too_many_operations
from flowsim.circuit.operations import (
    DELAY,
    PAULI_ROTATION,
    UNITARY,
    Evolution,
    Gate,
    Measure,
    Operation,
    Reset,
    Snapshot,
)
from flowsim.circuit.trotter import NAMED_ROTATIONS
from flowsim.codes import Code
from flowsim.config.build.evolutions import EVOLVE, Evolutions
from flowsim.config.build.items import INVERSE, REPEAT, Items, head_of
from flowsim.config.build.observables import Observables
from flowsim.config.build.parameters import check_name
from flowsim.config.build.scope import Scope
from flowsim.config.yaml.data import described, texts_in
from flowsim.config.yaml.document import At
from flowsim.errors import ConfigError

MAX_UNEVEN_STEPS = 100_000
"""Items, over all turns, of loops that hold a loop whose length depends on their variable."""

GATES: At = ("circuit", "gates")


@dataclass
class Unbuilt:
    """What is written in an item with an error, or in a loop of no turns. Other sections may name it."""

    gates: set[str] = field(default_factory=set)
    snapshots: set[str] = field(default_factory=set)

    def add(self, item: Any) -> None:
        for key, raw in item.items() if isinstance(item, dict) else ():
            name = key.lower()
            if name == "snapshot":
                self.snapshots.add(str(raw))
            elif name in GATE_NAMES or name in (UNITARY, PAULI_ROTATION):
                controls = item.get("controls", [])
                count = len(controls) if isinstance(controls, list) else int(controls is not None)
                self.gates.add(controlled_name(name, count) if count else name)
            elif name in ("measure", "reset", DELAY):
                self.gates.add(name)
            elif name == "trotter":
                self.gates.update((PAULI_ROTATION, *NAMED_ROTATIONS.values()))


class _Span(NamedTuple):
    """Simulated time. It stands among the operations only until they are all built."""

    time: Expression


class InlineGates:
    def __init__(self, scope: Scope, observables: Observables) -> None:
        register = observables.register
        self.items = Items(scope, register)
        self._evolutions = Evolutions(observables, self.items.watched)
        self.unbuilt = Unbuilt()
        self._scope, self._register = scope, register
        self._unvarying: dict[At, Sequence[Operation]] = {}
        self._uneven_steps = 0
        self._has_spans = False
        self.timeline: tuple[Expression | Snapshot, ...] = ()

    def build(self, gates: list[Any]) -> tuple[Operation, ...]:
        """The operations. Errors in items are kept in the scope; one past a limit is raised."""
        self._count(gates, GATES)
        built: Sequence[Any] = self._sequence(gates, GATES)
        if not self._has_spans:
            return tuple(built)
        events = (one for one in built if type(one) in (_Span, Snapshot))
        self.timeline = tuple(one.time if type(one) is _Span else one for one in events)
        return tuple(one for one in built if type(one) is not _Span)

    def _count(self, gates: list[Any], at: At) -> int:
        """Operations, with at least one for each item and turn. What is miswritten is left to the builder."""
        total = 0
        for index, item in enumerate(gates):
            head = next((key for key in item if key.lower() == REPEAT), "") if isinstance(item, dict) else ""
            total += max(
                1,
                self._count_loop(item, head, (*at, index))
                if head
                else self._count_groups(item, (*at, index)),
            )
            if total > MAX_OPERATIONS:
                raise too_many_operations(self._scope.place((*at, index)))
        return max(1, total)

    def _count_groups(self, item: Any, at: At) -> int:
        for key, raw in item.items() if isinstance(item, dict) else ():
            name = key.lower()
            if name == "gates" and isinstance(raw, list):
                return self._count(raw, (*at, key))
            if name == EVOLVE:
                return self._evolutions.count(item, key, at)
            if name in GATE_NAMES or name in ("measure", "reset", "barrier", "unitary", DELAY):
                return self._register.count(raw, GATE_NAMES[name].qubits if name in GATE_NAMES else 1)
        return 1

    def _count_loop(self, item: dict[str, Any], head: str, at: At) -> int:
        try:
            turns, variable, body = self._loop(item, head, at)
        except ConfigError:
            return 1
        if turns > MAX_OPERATIONS or turns == 0:
            return turns
        is_even = variable is None or variable not in _names_in_lengths(body)
        total = 0
        with self._turns(variable, 1 if is_even else turns) as each_turn:
            for _ in each_turn:
                total += self._count(body, (*at, "gates"))
                self._uneven_steps += 0 if is_even else _length(body)
                if self._uneven_steps > MAX_UNEVEN_STEPS:
                    what = "steps in loops whose inner loops vary in length"
                    raise past_limit(what, MAX_UNEVEN_STEPS, self._scope.place(at), "shorten the outer loop")
                if total > MAX_OPERATIONS:
                    break
        return total * turns if is_even else total

    def _loop(self, item: dict[str, Any], head: str, at: At) -> tuple[int, str | None, list[Any]]:
        """Its turns, variable and body."""
        scope, variable, body = self._scope, item.get("as"), item.get("gates")
        if not isinstance(body, list):
            message = f"`repeat` needs a list of `gates`, not {described(body)}"
            raise scope.error(Code.VALUE, message, (*at, "gates"), "write `{repeat: 5, gates: [{h: 0}]}`")
        if variable is not None:
            check_name(
                scope, variable if isinstance(variable, str) else described(variable), (*at, "as"), key=False
            )
            if variable in scope.variables or variable in scope.parameters:
                message = f"`{variable}` is already a parameter or an outer loop's variable"
                raise scope.error(Code.CONFLICT, message, (*at, "as"), "choose another name")
        return scope.integer(item[head], (*at, head), 0), variable, body

    @contextlib.contextmanager
    def _turns(self, variable: str | None, turns: int) -> Iterator[Iterator[None]]:
        """Gives the variable each value in turn, and takes it out of the scope afterwards."""
        scope = self._scope

        def each_turn() -> Iterator[None]:
            for turn in range(turns):
                if variable:
                    scope.variables[variable] = turn
                yield

        try:
            yield each_turn()
        finally:
            scope.variables.pop(variable or "", None)
            scope.variables_read.discard(variable or "")

    def _sequence(self, gates: list[Any], at: At) -> list[Operation]:
        operations: list[Operation] = []
        build = self._item_in_loop if self._scope.variables else self._item
        for index, item in enumerate(gates):
            try:
                operations += build(item, (*at, index))
            except ConfigError as error:
                self._scope.findings.record(self._scope.placed(error, (*at, index)))
                self.unbuilt.add(item)
        return operations

    def _item_in_loop(self, item: Any, at: At) -> Sequence[Operation]:
        """An item that reads no loop variable is built once, and its turns share the operations."""
        if at in self._unvarying:
            return self._unvarying[at]
        scope = self._scope
        outer, scope.variables_read = scope.variables_read, set()
        try:
            operations = self._item(item, at)
            if not scope.variables_read:
                self._unvarying[at] = operations
        finally:
            scope.variables_read |= outer
        return operations

    def _item(self, item: Any, at: At) -> Sequence[Operation]:
        head = head_of(self._scope, item, at)
        key = head if head.lower() == INVERSE else INVERSE
        if not isinstance(is_inverse := item.get(key), bool | None):
            message = f"`inverse` takes `true` or `false`, not {described(is_inverse)}"
            raise self._scope.error(Code.VALUE, message, (*at, key), "write `{inverse: true, gates: […]}`")
        operations = self._forwards(item, head, at)
        if not is_inverse:
            return operations
        with self._scope.placing((*at, key)):
            return inverted(operations)

    def _forwards(self, item: dict[str, Any], head: str, at: At) -> Sequence[Operation]:
        if head.lower() == EVOLVE:
            return [*self._evolutions.operations(item, head, at), self._span(item, "time", at)]
        if head.lower() == "snapshot" and item.get("dt") is not None:
            return [self._span(item, "dt", at), *self.items.operations(item, head, at)]
        if head.lower() == INVERSE:
            if not isinstance(item.get("gates"), list):
                message = f"`inverse` needs a list of `gates`, not {described(item.get('gates'))}"
                raise self._scope.error(Code.VALUE, message, (*at, head), "or add it to a gate's own item")
            return self._sequence(item["gates"], (*at, "gates"))
        if head.lower() != REPEAT:
            return self.items.operations(item, head, at)
        turns, variable, body = self._loop(item, head, at)
        if not turns:
            self._scope.shared.used.update(NAME.findall(" ".join(texts_in(body))))
            self._pass_over(body, (*at, "gates"))
            return []
        if variable is None:
            return self._sequence(body, (*at, "gates")) * turns
        operations: list[Operation] = []
        errors = self._scope.findings.errors
        with self._turns(variable, turns) as each_turn:
            for _ in each_turn:
                operations += self._sequence(body, (*at, "gates"))
                if self._scope.findings.errors > errors:
                    break
        return operations

    def _span(self, item: dict[str, Any], key: str, at: At) -> Operation:
        time, self._has_spans = self._scope.expression(item[key], (*at, key)), True
        self.items.watched[time] = (*at, key)
        with self._scope.placing((*at, key)):
            self._scope.evaluate(time)
        return cast(Operation, _Span(time))

    def _pass_over(self, gates: list[Any], at: At) -> None:
        """A body that never runs may rightly name qubits that are not there, so only its keys are checked."""
        for index, item in enumerate(gates):
            with self._scope.collecting((*at, index)):
                head_of(self._scope, item, (*at, index))
                self.unbuilt.add(item)
                if isinstance(item.get("gates"), list):
                    self._pass_over(item["gates"], (*at, index, "gates"))


def inverted(operations: Sequence[Operation]) -> list[Operation]:
    """Snapshots keep their places between the gates."""

    inverses: dict[int, Operation] = {}
    for one in operations:
        if isinstance(one, Measure | Reset):
            message = f"a `{type(one).__name__.lower()}` has no inverse"
            raise ConfigError.of(Code.CONFLICT, message, help="move it out of the inverted `gates`")
        if id(one) not in inverses and isinstance(one, Gate):
            inverses[id(one)] = one._replace(inverse=not one.inverse)
        elif id(one) not in inverses and isinstance(one, Evolution):
            inverses[id(one)] = replace(one, time=folded("neg", one.time))
    return [inverses.get(id(one), one) for one in reversed(operations)]


def _loops(gates: Any) -> Iterator[dict[str, Any]]:
    for item in gates if isinstance(gates, list) else ():
        if isinstance(item, dict) and "gates" in item:
            yield item
            yield from _loops(item["gates"])


def _names_in_lengths(gates: list[Any]) -> set[str]:
    lengths = [raw for loop in _loops(gates) for key, raw in loop.items() if key.lower() == REPEAT]
    for body in (gates, *(loop["gates"] for loop in _loops(gates) if isinstance(loop["gates"], list))):
        lengths += texts_in([item.get("trotter") for item in body if isinstance(item, dict)])
    return {name for raw in lengths if isinstance(raw, str) for name in NAME.findall(raw)}


def _length(gates: list[Any]) -> int:
    return len(gates) + sum(len(loop["gates"]) for loop in _loops(gates) if isinstance(loop["gates"], list))
