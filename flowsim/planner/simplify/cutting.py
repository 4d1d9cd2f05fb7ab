"""Cuts the circuit of a group of qubits out of a wider one."""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import ChannelShapes
from flowsim.circuit.flow import flow_of, qubits_of
from flowsim.circuit.operations import Channel, Circuit, Gate, If, Measure, Operation, Reset, Snapshot, While
from flowsim.methods.cones import LANES, Tracer
from flowsim.outputs.request import Probe

PHASE_QUBIT = 0
"""The global phase goes with this qubit, so that a product of amplitudes holds it once."""


@dataclass(eq=False)
class Group:
    """Qubits that are run together."""

    qubits: tuple[int, ...]
    complete: bool
    """It keeps every operation on its qubits, so its circuit does not depend on who reads it."""
    probes: set[Probe] = field(default_factory=set)
    """Otherwise it keeps what matters to these."""

    @functools.cached_property
    def places(self) -> dict[int, int]:
        return {qubit: place for place, qubit in enumerate(self.qubits)}


def cut_circuits(circuit: Circuit, groups: Sequence[Group], shapes: ChannelShapes) -> Iterator[Circuit]:
    """A circuit for each group. Classical bits keep their numbers."""
    flow = flow_of(circuit)
    final: dict[int, list[int]] = defaultdict(list)
    for bit, qubit in flow.final.items():
        final[qubit].append(bit)
    for start in range(0, len(groups), LANES):
        batch = groups[start : start + LANES]
        for group, body in zip(batch, _bodies(flow.body, batch, shapes), strict=True):
            operations = list(_renumbered(body, group.places, shapes))
            # What followed a measurement may be gone, and that must not make it a final one.
            measured = sorted({step.qubit for step in operations if isinstance(step, Measure)})
            operations += [Gate("id", (qubit,)) for qubit in measured]
            operations += [
                Measure(place, bit) for qubit, place in group.places.items() for bit in final[qubit]
            ]
            readout = tuple(circuit.readout[qubit] for qubit in group.qubits) if circuit.readout else ()
            yield Circuit(len(group.qubits), tuple(operations), circuit.bits, readout=readout)


def _bodies(
    body: Sequence[Operation], groups: Sequence[Group], shapes: ChannelShapes
) -> list[list[Operation]]:
    everyone = (1 << len(groups)) - 1
    holders: dict[int, int] = defaultdict(int)
    for lane, group in enumerate(groups):
        for qubit in group.qubits if group.complete else ():
            holders[qubit] |= 1 << lane
    complete = functools.reduce(operator.or_, holders.values(), 0)

    def keepers(operation: Operation) -> int:
        if isinstance(operation, Snapshot):
            return everyone
        masks = [holders[qubit] for qubit in qubits_of(operation)]
        if isinstance(operation, Gate) and not masks:
            return holders[PHASE_QUBIT]
        if isinstance(operation, Channel) and shapes.shape(operation.kraus).paulis is not None:
            return functools.reduce(operator.or_, masks)
        return functools.reduce(operator.and_, masks, complete)

    traced: Iterable[tuple[Operation, int]] = ((operation, 0) for operation in reversed(body))
    if complete != everyone:
        traced = Tracer([() if group.complete else group.probes for group in groups], shapes).trace(body)
    bodies: list[list[Operation]] = [[] for _ in groups]
    for operation, lanes in traced:
        for lane in members_of(lanes | keepers(operation)):
            bodies[lane].append(operation)
    return [kept[::-1] for kept in bodies]


def _renumbered(
    operations: Iterable[Operation], places: Mapping[int, int], shapes: ChannelShapes
) -> Iterator[Operation]:
    def moved(qubits: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([places[qubit] for qubit in qubits])

    def inner(steps: tuple[Operation, ...]) -> tuple[Operation, ...]:
        return tuple(_renumbered(steps, places, shapes))

    for step in operations:
        if isinstance(step, Gate):
            yield Gate(
                step.name,
                moved(step.qubits),
                step.params,
                moved(step.controls),
                moved(step.anticontrols),
                step.inverse,
                step.matrix,
                step.paulis,
            )
        elif isinstance(step, Channel):
            inside = tuple(position for position, qubit in enumerate(step.qubits) if qubit in places)
            kraus = step.kraus if len(inside) == len(step.qubits) else shapes.marginal(step.kraus, inside)
            yield Channel(tuple(places[step.qubits[position]] for position in inside), kraus)
        elif isinstance(step, Measure | Reset):
            yield replace(step, qubit=places[step.qubit])
        elif isinstance(step, If):
            yield If(step.condition, inner(step.then), inner(step.otherwise))
        elif isinstance(step, While):
            yield replace(step, body=inner(step.body))
        else:
            yield step
