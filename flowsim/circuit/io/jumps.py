"""`break`, `continue` and `return` as flags and conditions, which is all that a Circuit has."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from flowsim.circuit.expression import Apply, Expression, Symbol, leaves
from flowsim.circuit.operations import (
    Assign,
    Composite,
    Gate,
    If,
    Operation,
    Store,
    While,
    distinct_steps,
    walk,
)


def variable(name: str, number: int) -> str:
    """The name of a run-time variable. No parameter can have it."""
    return f"{name}#{number}"


def is_variable(name: str) -> bool:
    """Whether the circuit assigns this symbol while it runs, so that it is no parameter."""
    return "#" in name


def jump(flag: str) -> Assign:
    """Leave the operations that `landing` is later given with this flag."""
    return Assign(flag, True)


def landing(operations: Iterable[Operation], flag: str) -> list[Operation]:
    """The operations, with all that follows a `jump(flag)` in them skipped."""
    return [Assign(flag, False), *_guarded(operations, flag)[0]]


def _guarded(operations: Iterable[Operation], flag: str) -> tuple[tuple[Operation, ...], bool]:
    """Also says whether they may jump. Guards stand side by side, so that nesting does not grow."""
    staying = Apply("not", (Symbol(flag),))
    runs: list[list[Operation]] = [[]]
    for operation in operations:
        if isinstance(operation, Assign) and operation.name == flag:
            runs[-1].append(operation)
            runs.append([])
            break
        jumps = False
        if isinstance(operation, If):
            (then, first), (otherwise, second) = (
                _guarded(operation.then, flag),
                _guarded(operation.otherwise, flag),
            )
            operation, jumps = If(operation.condition, then, otherwise), first or second
        elif isinstance(operation, While):
            body, jumps = _guarded(operation.body, flag)
            if jumps:
                operation = While(Apply("and", (staying, operation.condition)), body, operation.place)
        runs[-1].append(operation)
        if jumps:
            runs.append([])
    return (*runs[0], *(If(staying, tuple(run)) for run in runs[1:] if run)), len(runs) > 1


def without_unread(
    operations: Sequence[Operation], finish: Callable[[Expression], Expression] = lambda value: value
) -> tuple[Operation, ...]:
    """Drop the assignments that nothing reads. `finish` is applied to the values of those that stay."""
    if not {Assign, If, While} & set(map(type, operations)):
        return tuple(operations)
    return _pruned(operations, _read_variables(operations), finish)


def _read_variables(operations: Iterable[Operation]) -> set[str]:
    sources: dict[str, set[Expression]] = {}
    pending: set[Expression] = set()
    for operation in walk(operations):
        if isinstance(operation, Assign):
            sources.setdefault(operation.name, set()).add(operation.value)
        elif isinstance(operation, If | While):
            pending.add(operation.condition)
        elif isinstance(operation, Store):
            pending.add(operation.value)
        elif isinstance(operation, Gate | Composite):
            for gate in (operation,) if isinstance(operation, Gate) else distinct_steps(operation.body):
                angles = gate.params if isinstance(gate, Gate) else ()
                pending.update(angle for angle in angles if type(angle) is not float)
    read: set[str] = set()
    while pending:
        for name in {leaf.name for leaf in leaves(pending.pop()) if isinstance(leaf, Symbol)} - read:
            read.add(name)
            pending.update(sources.get(name, ()))
    return read


def _pruned(
    operations: Iterable[Operation], read: set[str], finish: Callable[[Expression], Expression]
) -> tuple[Operation, ...]:
    kept: list[Operation] = []
    for operation in operations:
        if isinstance(operation, Assign):
            if operation.name in read:
                kept.append(Assign(operation.name, finish(operation.value)))
        elif isinstance(operation, If):
            then, otherwise = (_pruned(part, read, finish) for part in (operation.then, operation.otherwise))
            if then or otherwise:
                kept.append(If(operation.condition, then, otherwise))
        elif isinstance(operation, While):
            kept.append(replace(operation, body=_pruned(operation.body, read, finish)))
        else:
            kept.append(operation)
    return tuple(kept)
