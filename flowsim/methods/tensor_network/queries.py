"""The networks that a task's requests need. They are made when first asked for, and live with the circuit."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import or_
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import Z
from flowsim.circuit.flow import flow_of
from flowsim.circuit.operations import Channel, Circuit, Operation, Reset
from flowsim.circuit.pauli import PauliString
from flowsim.methods.cones import operations_in_cones, probes_of
from flowsim.methods.means import stops_of, strings_at
from flowsim.methods.runner import Task
from flowsim.methods.tensor_network.building import Builder
from flowsim.methods.tensor_network.network import Network
from flowsim.outputs.measured import Measured
from flowsim.outputs.request import Probe, Request
from flowsim.outputs.tables import MAX_OUTCOMES

_OPEN_BITS, _ALL_AT_ONCE = 10, 16
"""Bits are drawn so many at a time, each lot given those before it; or all together, if they are this few."""
_GROWTH, _RECENT_GROUPS = 1.1, 64
"""A string joins a network if their joint cone is hardly larger than either's."""

Made = TypeVar("Made")
_MADE: WeakKeyDictionary[Circuit, dict[Hashable, Any]] = WeakKeyDictionary()


@dataclass(eq=False)
class Query:
    """A network that is yet to be built, and how it is used."""

    make: Callable[[], Network]
    operations: int
    rows: int = 1
    """At most."""
    bits: int = 0
    is_amplitude: bool = False
    """Its square is the probability."""

    @cached_property
    def network(self) -> Network:
        return self.make()


@dataclass
class Group:
    """Strings that share a network."""

    cone: int
    least: int
    """The operations of the largest cone among them."""
    strings: list[PauliString] = field(default_factory=list)

    @property
    def qubits(self) -> list[int]:
        return sorted({qubit for x, z in self.strings for qubit in members_of(x | z)})

    def rows(self) -> NDArray[np.uint8]:
        qubits = self.qubits
        return np.array([[z >> k & 1 | (x >> k & 1) << 1 for k in qubits] for x, z in self.strings], np.uint8)


def origins_of(circuit: Circuit, request: Request) -> tuple[int | None, ...]:
    """The qubit that each column of its bitstrings reads, if any."""
    if not isinstance(request, Measured):
        return tuple(range(circuit.qubits))
    final = flow_of(circuit).final
    return request.qubits if request.qubits is not None else tuple(map(final.get, request.bits or ()))


def is_drawn(request: Request) -> bool:
    """Whether its bitstrings are found lot by lot, and not listed."""
    return isinstance(request, Measured) and request.keys is not None and request.keys[1] is None


class Moment:
    """A circuit up to a snapshot, or to its end."""

    def __init__(self, circuit: Circuit, stop: int) -> None:
        self._circuit, self._stop, self._body = circuit, stop, flow_of(circuit).body[:stop]

    def _kept(self, key: tuple[Hashable, ...], make: Callable[[], Made]) -> Made:
        made = _MADE.setdefault(self._circuit, {})
        if (key := (self._stop, *key)) not in made:
            made[key] = make()
        return cast(Made, made[key])

    def groups(self, strings: tuple[PauliString, ...]) -> list[Group]:
        """The widest cone first."""

        def gather() -> list[Group]:
            cones = operations_in_cones(self._body, list(map(probes_of, strings)))
            groups: list[Group] = []
            for cone, string in sorted(zip(cones, strings, strict=True), key=lambda one: -one[0].bit_count()):
                fitting = (
                    one
                    for one in groups[-_RECENT_GROUPS:]
                    if (one.cone | cone).bit_count() <= _GROWTH * one.least
                )
                if (home := min(fitting, key=lambda one: one.least, default=None)) is None:
                    groups.append(home := Group(0, cone.bit_count()))
                home.cone |= cone
                home.strings.append(string)
            return groups

        return self._kept(("groups", strings), gather) if strings else []

    def means(self, group: Group) -> Query:
        def make() -> Query:
            flipped = reduce(or_, (string.x for string in group.strings))
            close = partial(Builder.with_paulis, qubits=group.qubits, flipped=flipped)
            return self._query(self._in_cone(group.cone), True, close, rows=len(group.strings))

        return self._kept(("means", id(group)), make)

    def bits(self, request: Request, fixed: int | None = None, end: int | None = None) -> Query:
        """The chances of a request's columns up to `end`, all but the first `fixed` being open."""
        circuit, origins = self._circuit, origins_of(self._circuit, request)[:end]
        readout = circuit.readout if isinstance(request, Measured) else ()
        if fixed is None:
            fixed, rows = len(origins), request.reads.rows
        else:
            most = cast(Measured, request).most_outcomes(circuit, request.reads.shots or MAX_OUTCOMES)
            rows = min(most, 1 << min(fixed, 40))

        def make() -> Query:
            close = partial(Builder.with_bits, origins=origins, fixed=fixed, readout=readout)
            read = {qubit for qubit in origins if qubit is not None}
            if self._is_pure and not readout and len(read) == circuit.qubits:
                return self._query(self._body, False, close, rows=rows, bits=len(origins))
            (cone,) = operations_in_cones(self._body, [[Probe(None, qubit, Z) for qubit in read]])
            return self._query(self._in_cone(cone), True, close, rows=rows, bits=len(origins))

        return self._kept(("bits", origins, fixed, rows, bool(readout)), make)

    def lots(self, request: Measured) -> list[tuple[Query, int]]:
        """The chances of each lot of bits given those before it, with the number of its bits."""
        step = _OPEN_BITS if request.width > _ALL_AT_ONCE else _ALL_AT_ONCE
        ends = range(request.width, 0, -step)[::-1]
        return [(self.bits(request, max(end - step, 0), end), min(step, end)) for end in ends]

    def overlap(self, path: Path) -> Query:
        close, bits = partial(Builder.with_state, path=path), self._circuit.qubits
        return self._kept(
            ("overlap", path), lambda: self._query(self._body, not self._is_pure, close, bits=bits)
        )

    @property
    def _is_pure(self) -> bool:
        return not any(isinstance(one, Channel | Reset) for one in self._body)

    def _in_cone(self, cone: int) -> list[Operation]:
        return [self._body[place] for place in members_of(cone)]

    def _query(
        self, operations: Sequence[Operation], doubled: bool, close: Callable[[Builder], Network], **use: int
    ) -> Query:
        """It must not keep the circuit alive."""
        build = partial(Builder, self._circuit.qubits, self._circuit.initial_state, operations, doubled)
        return Query(lambda: close(build()), len(operations), is_amplitude=not doubled, **use)


def queries_of(task: Task) -> Iterator[Query]:
    """Those that are likely to cost most come first."""
    for at in dict.fromkeys(request.at for request in task.requests.values()):
        strings = strings_at(task, at)
        for stop in reversed(stops_of(task.circuit, at)):
            moment = Moment(task.circuit, stop)
            for request in (one for one in task.requests.values() if one.at == at):
                if request.reads.reference:
                    yield moment.overlap(cast(Path, request.reads.reference))
                elif is_drawn(request):
                    yield from (query for query, _ in reversed(moment.lots(cast(Measured, request))))
                elif request.reads.rows:
                    yield moment.bits(request)
            yield from map(moment.means, moment.groups(strings))
