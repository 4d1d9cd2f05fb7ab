"""Light cones: carry observables backwards through a circuit, and see which operations can matter to them.

Many observables travel at once, each in a lane: bit k of every mask here stands for lane k. Of an
observable, only its letter on each qubit is tracked. An operation that commutes with it is passed over.
Leaving such an operation in does no harm either, so the union of two cones serves both observables.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowsim.circuit.bits import members_of
from flowsim.circuit.commuting import ANY, CLASHES, LETTERS, ChannelShapes, Z, gate_letters
from flowsim.circuit.flow import bits_read, bits_written, qubits_of
from flowsim.circuit.operations import Channel, Gate, Measure, Operation, Reset, Snapshot
from flowsim.circuit.pauli import PauliString
from flowsim.outputs.request import Probe

LANES = 2048
"""The most that travel together: each qubit holds several masks of this many bits."""

_FIRST_CHECK, _LISTED_LANES = 256, 64


class Cone(NamedTuple):
    qubits: frozenset[int]
    """Empty if no operation matters: the probe then reads a qubit or a bit that is 0."""
    reach: frozenset[int]
    """With the qubits that share a Pauli channel with it. Probes are independent if these do not meet."""


class TooWideError(Exception):
    """A cone passed the width at which it could be of use."""


def find_cones(
    body: Sequence[Operation], lanes: Sequence[Iterable[Probe]], shapes: ChannelShapes, max_width: int
) -> list[Cone]:
    """The cone of each lane. Gives up with TooWideError soon after one passes `max_width` qubits."""
    cones: list[Cone] = []
    for start in range(0, len(lanes), LANES):
        tracer = Tracer(lanes[start : start + LANES], shapes)
        check = _FIRST_CHECK
        for done, _ in enumerate(tracer.trace(body)):
            if done == check:
                tracer.cones(max_width)
                check *= 2
        cones += tracer.cones(max_width)
    return cones


class Tracer:
    def __init__(self, lanes: Sequence[Iterable[Probe]], shapes: ChannelShapes) -> None:
        self._count = len(lanes)
        self._shapes = shapes
        self._probes: dict[str | None, list[tuple[Probe, int]]] = defaultdict(list)
        for lane, probes in enumerate(lanes):
            for probe in probes:
                self._probes[probe.at].append((probe, 1 << lane))
        self._clash: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        """For each qubit and letter, the lanes that may not commute with that letter there."""
        self._live: dict[int, int] = defaultdict(int)
        """For each bit, the lanes that depend on its present value."""
        self._before_reset: dict[int, int] = defaultdict(int)
        self._linked: dict[int, int] = defaultdict(int)
        self._worked, self._every = 0, (1 << len(lanes)) - 1
        self._reached, self._saturated = set[int](), set[int]()
        """The qubits on which some lane clashes, and those on which all clash with every letter."""

    def trace(self, body: Sequence[Operation]) -> Iterator[tuple[Operation, int]]:
        """Each operation, from last to first, with the lanes that it matters to."""
        self._insert(None)
        end = len(body)
        while end:
            last = body[end - 1]
            if type(last) is Gate and (
                (is_outside := self._reached.isdisjoint(support := last.support))
                or self._saturated.issuperset(support)
            ):
                self._worked |= (lanes := 0 if is_outside else self._every)
                yield last, lanes
                end -= 1
                continue
            start = end - 3 if end >= 3 and _is_zz_phase(body[end - 3 : end]) else end - 1
            lanes = self._through(last) if start == end - 1 else self._meet(qubits_of(last), (Z, Z))
            self._worked |= lanes
            for operation in reversed(body[start:end]):
                yield operation, lanes
            end = start

    def cones(self, max_width: int) -> list[Cone]:
        """The cones as far as they have been traced."""
        qubits: list[set[int]] = [set() for _ in range(self._count)]
        for qubit, clash in self._clash.items():
            for lane in members_of((clash[ANY] | self._before_reset.get(qubit, 0)) & self._worked):
                qubits[lane].add(qubit)
                if len(qubits[lane]) > max_width:
                    raise TooWideError
        reach = [set(own) for own in qubits]
        for qubit, lanes in self._linked.items():
            for lane in members_of(lanes):
                reach[lane].add(qubit)
        return [Cone(frozenset(own), frozenset(near)) for own, near in zip(qubits, reach, strict=True)]

    def _insert(self, at: str | None) -> None:
        for probe, lane in self._probes.get(at, ()):
            if probe.letter is None:
                self._live[probe.wire] |= lane
            else:
                self._spread((probe.wire,), (probe.letter,), lane)

    def _through(self, operation: Operation) -> int:
        if isinstance(operation, Gate):
            return self._meet(operation.support, gate_letters(operation))
        if isinstance(operation, Channel):
            return self._through_channel(operation)
        if isinstance(operation, Measure):
            return self._meet((operation.qubit,), (Z,), self._live.pop(operation.bit, 0))
        if isinstance(operation, Reset):
            lanes = self._clash[operation.qubit][ANY]
            self._before_reset[operation.qubit] |= lanes
            self._clash[operation.qubit] = [0, 0, 0, 0]
            self._saturated.discard(operation.qubit)
            return lanes
        if isinstance(operation, Snapshot):
            self._insert(operation.name)
            return 0
        return self._through_condition(operation)

    def _through_channel(self, channel: Channel) -> int:
        shape = self._shapes.shape(channel.kraus)
        if shape.paulis is None and not shape.keeps_z:
            return self._meet(channel.qubits, shape.letters)
        lanes = self._clashing(channel.qubits, shape.letters)
        if shape.paulis is None:
            self._spread(channel.qubits, (ANY,), self._clashing(channel.qubits, (Z,)))
        else:
            for qubit in channel.qubits:
                self._linked[qubit] |= lanes
        return lanes

    def _through_condition(self, operation: Operation) -> int:
        qubits, readers = qubits_of(operation), 0
        for bit in bits_written(operation):
            readers |= self._live[bit]
        lanes = self._meet(qubits, (ANY,) * len(qubits), readers)
        for bit in bits_read(operation):
            self._live[bit] |= lanes
        return lanes

    def _meet(self, qubits: Sequence[int], letters: Sequence[int], readers: int = 0) -> int:
        lanes = readers | self._clashing(qubits, letters)
        if lanes:
            self._spread(qubits, letters, lanes)
        return lanes

    def _clashing(self, qubits: Sequence[int], letters: Sequence[int]) -> int:
        lanes = 0
        for qubit, letter in zip(qubits, letters, strict=True):
            lanes |= self._clash[qubit][letter]
        return lanes

    def _spread(self, qubits: Sequence[int], letters: Sequence[int], lanes: int) -> None:
        for qubit, letter in zip(qubits, letters, strict=True):
            clash = self._clash[qubit]
            for other in CLASHES[letter]:
                clash[other] |= lanes
            self._reached.add(qubit)
            if min(clash) == self._every:
                self._saturated.add(qubit)


def _is_zz_phase(operations: Sequence[Operation]) -> bool:
    """Whether these are `cx`, a diagonal gate on its target, and `cx` again: how files spell out `rzz`."""
    first, middle, last = operations
    if not (isinstance(last, Gate) and last.name == "cx" and len(last.support) == 2):
        return False
    if not (isinstance(first, Gate) and first.name == "cx" and first.support == last.support):
        return False
    return isinstance(middle, Gate) and middle.support == last.targets and gate_letters(middle) == (Z,)


def operations_in_cones(body: Sequence[Operation], lanes: Sequence[Iterable[Probe]]) -> Iterator[int]:
    """For each lane, a mask with bit k set if operation k can matter to it."""
    shapes = ChannelShapes()
    for start in range(0, len(lanes), _LISTED_LANES):
        some = lanes[start : start + _LISTED_LANES]
        width = (len(some) + 7) // 8
        masks = b"".join(mask.to_bytes(width, "little") for _, mask in Tracer(some, shapes).trace(body))
        table = np.unpackbits(
            np.frombuffer(masks, np.uint8).reshape(-1, width)[::-1], axis=1, bitorder="little"
        )
        for row in np.packbits(table.T[: len(some)], axis=1, bitorder="little"):
            yield int.from_bytes(row.tobytes(), "little")


def probes_of(string: PauliString) -> list[Probe]:
    return [Probe(None, qubit, LETTERS[letter]) for qubit, letter in string.factors()]
