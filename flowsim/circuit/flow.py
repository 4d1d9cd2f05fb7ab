"""A circuit's shape in time: which measurements are final, and what makes a run branch."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from flowsim.circuit.expression import Bits, leaves
from flowsim.circuit.operations import (
    Assign,
    Channel,
    Circuit,
    Composite,
    Evolution,
    Gate,
    If,
    Measure,
    Operation,
    Reset,
    Snapshot,
    Store,
    While,
    walk,
)


@dataclass(frozen=True, eq=False)
class Flow:
    """A circuit as it is run: `body`, then the state outputs, then the measurements of `final`."""

    body: tuple[Operation, ...]
    """All but the final measurements, and the resets of qubits that are still 0."""
    final: Mapping[int, int]
    """For each bit that a final measurement decides, its qubit. Several bits may read one qubit."""
    collapses: int
    """Measurements and resets in `body`, each counted once as it is written."""
    channels: int
    evolutions: tuple[Evolution, ...]
    has_conditions: bool
    """Whether `body` holds an If, While, Store or Assign."""
    has_loops: bool
    snapshots: Mapping[str, int]
    """How often each snapshot is written."""
    mixed_snapshots: frozenset[str]
    """The snapshots that a measurement, reset or channel may come before."""
    noisy_moments: frozenset[str | None]
    """The snapshots that noise may come before, and None if it may come before the end."""

    def is_mixture(self, at: str | None = None) -> bool:
        """Whether the state may be mixed at this snapshot or, for None, at the end."""
        return bool(self.collapses or self.channels) if at is None else at in self.mixed_snapshots


_FLOWS: WeakKeyDictionary[Circuit, Flow] = WeakKeyDictionary()


def flow_of(circuit: Circuit) -> Flow:
    """The circuit's flow, worked out once for each Circuit object.

    >>> flow = flow_of(Circuit(2, (Reset(0), Gate("h", (0,)), Measure(0, 1), Gate("x", (1,))), bits=2))
    >>> [gate.name for gate in flow.body], flow.final, flow.is_mixture()
    (['h', 'x'], {1: 0}, False)
    """
    if circuit not in _FLOWS:
        _FLOWS[circuit] = _analyse(circuit)
    return _FLOWS[circuit]


def qubits_of(operation: Operation) -> tuple[int, ...]:
    """The qubits that an operation may act on, those inside a condition or loop included."""
    if isinstance(operation, Gate):
        return operation.support
    if isinstance(operation, Channel | Composite):
        return operation.qubits
    if isinstance(operation, Evolution):
        return operation.hamiltonian.qubits
    if isinstance(operation, Measure | Reset):
        return (operation.qubit,)
    if isinstance(operation, If | While):
        inner = (step for step in walk([operation]) if not isinstance(step, If | While))
        return tuple({qubit: None for step in inner for qubit in qubits_of(step)})
    return ()


def bits_read(operation: Operation) -> set[int]:
    """The classical bits that an operation may read."""
    bits: set[int] = set()
    for step in walk([operation]):
        if isinstance(step, If | While | Store | Assign):
            expression = step.condition if isinstance(step, If | While) else step.value
            bits.update(*(leaf.indices for leaf in leaves(expression) if isinstance(leaf, Bits)))
    return bits


def bits_written(operation: Operation) -> set[int]:
    """The classical bits that an operation may write."""
    bits: set[int] = set()
    for step in walk([operation]):
        if isinstance(step, Measure):
            bits.add(step.bit)
        elif isinstance(step, Store):
            bits.update(step.bits)
    return bits


def _analyse(circuit: Circuit) -> Flow:
    operations: Sequence[Operation] = circuit.operations
    kinds = set(map(type, operations))
    final: dict[int, int] = {}
    if Reset in kinds and circuit.starts_at_zero:
        operations = _without_idle_resets(operations)
    if Measure in kinds:
        operations, final = _split_final(operations)
    events = [operation for operation in operations if type(operation) is not Gate]
    steps = list(walk(events))
    counts = Counter(map(type, steps))
    return Flow(
        body=tuple(operations),
        final=final,
        collapses=counts[Measure] + counts[Reset],
        channels=counts[Channel],
        evolutions=tuple(step for step in steps if isinstance(step, Evolution)),
        has_conditions=any(counts[kind] for kind in (If, While, Store, Assign)),
        has_loops=counts[While] > 0,
        snapshots=Counter(step.name for step in steps if isinstance(step, Snapshot)),
        mixed_snapshots=frozenset(filter(None, _moments_after(events, _may_mix))),
        noisy_moments=_moments_after(events, _is_noise),
    )


def _without_idle_resets(operations: Iterable[Operation]) -> list[Operation]:
    kept: list[Operation] = []
    used: set[int] = set()
    for operation in operations:
        if isinstance(operation, Reset) and operation.qubit not in used:
            continue
        used.update(qubits_of(operation))
        kept.append(operation)
    return kept


def _split_final(operations: Sequence[Operation]) -> tuple[list[Operation], dict[int, int]]:
    """Walk back from the end, taking out each measurement whose qubit and bit nothing later uses."""
    first = next(index for index, operation in enumerate(operations) if isinstance(operation, Measure))
    tail: list[Operation] = []
    final: dict[int, int] = {}
    busy_qubits: set[int] = set()
    busy_bits: set[int] = set()
    overwritten: set[int] = set()
    for operation in reversed(operations[first:]):
        if isinstance(operation, Measure) and not (
            operation.qubit in busy_qubits or operation.bit in busy_bits
        ):
            if operation.bit not in overwritten:
                final.setdefault(operation.bit, operation.qubit)
            continue
        tail.append(operation)
        busy_qubits.update(qubits_of(operation))
        if isinstance(operation, Measure | Store):
            overwritten |= bits_written(operation)
            busy_bits |= bits_read(operation)
        elif not isinstance(operation, Gate):
            # A write under a condition may not happen, so the earlier value has to be there.
            busy_bits |= bits_read(operation) | bits_written(operation)
    return [*operations[:first], *reversed(tail)], dict(sorted(final.items()))


def _may_mix(operation: Operation) -> bool:
    return isinstance(operation, Measure | Reset | Channel)


def _is_noise(operation: Operation) -> bool:
    return isinstance(operation, Channel) and len(operation.kraus) > 1


def _moments_after(events: Iterable[Operation], test: Callable[[Operation], bool]) -> frozenset[str | None]:
    """The snapshots, and None for the end, that an operation which passes the test may come before."""
    moments: set[str | None] = set()
    for step in walk(events):
        # A loop's last operation comes before its first, on the next turn.
        if not moments and any(map(test, walk([step]) if isinstance(step, While) else [step])):
            moments.add(None)
        if moments and isinstance(step, Snapshot):
            moments.add(step.name)
    return frozenset(moments)
