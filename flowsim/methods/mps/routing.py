"""Takes a circuit's gates to the chain: brings qubits together, and gathers the gates into layers."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np

from flowsim.circuit.expression import Values
from flowsim.circuit.gates import GATES, Matrix
from flowsim.circuit.operations import Block
from flowsim.methods.mps import wide
from flowsim.methods.mps.chain import Chain
from flowsim.methods.mps.steps import NEVER, Step, reordered, steps_of

SWAP = GATES["swap"].matrix()

_SOON = 8
"""A qubit that has left its place stays away if it is needed again within this many steps."""
_QUEUE_LENGTH, _ROOM_FOR_A_STEP = 1 << 15, 1 << 10


@dataclass(slots=True)
class _Queued:
    site: int
    matrix: Matrix
    layer: int


class LayerQueue:
    """Holds gates on neighbours back, each in the earliest layer that its sites allow."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._layers: deque[list[_Queued]] = deque()
        self._latest: dict[int, _Queued] = {}
        self._length = 0

    def add_single(self, site: int, matrix: Matrix) -> None:
        if before := self._latest.get(site):
            before.matrix = (matrix @ before.matrix.reshape(1 + site - before.site, 2, -1)).reshape(4, 4)
        else:
            self.chain.apply_to_site(site, matrix)

    def add_pair(self, site: int, matrix: Matrix) -> None:
        left, right = self._latest.get(site), self._latest.get(site + 1)
        if left and left is right:
            left.matrix = matrix @ left.matrix
            return
        if self._length >= _QUEUE_LENGTH:
            self.flush()
            left = right = None
        queued = _Queued(site, matrix, max(left.layer + 1 if left else 0, right.layer + 1 if right else 0))
        if queued.layer == len(self._layers):
            self._layers.append([])
        self._layers[queued.layer].append(queued)
        self._latest[site] = self._latest[site + 1] = queued
        self._length += 1

    @property
    def is_long(self) -> bool:
        return self._length > _QUEUE_LENGTH - _ROOM_FOR_A_STEP

    def flush(self) -> None:
        for _ in self.flushing():
            pass

    def flushing(self) -> Iterator[None]:
        """Pauses after each layer."""
        self._latest, self._length = {}, 0
        while self._layers:
            self.chain.apply_layer((queued.site, queued.matrix) for queued in self._layers.popleft())
            yield

    def dump(self) -> list[Any]:
        """While it is flushing."""
        return [
            ([one.site for one in layer], np.array([one.matrix for one in layer])) for layer in self._layers
        ]

    def restore(self, layers: list[Any]) -> None:
        self._layers = deque(
            [_Queued(site, matrix, 0) for site, matrix in zip(*own, strict=True)] for own in layers
        )


class Router:
    """Knows which qubit is on which site.

    Each qubit has a home in the order that was chosen for the circuit. One that travels for a gate stays
    where it ends while further gates want it, and then goes home. So the order never decays, and no more
    qubits are away than a gate is wide, which is what bounds the bonds in the plan.
    """

    def __init__(self, chain: Chain, order: Sequence[int]) -> None:
        self.chain, self._queue = chain, LayerQueue(chain)
        self.qubit_at = list(order)
        self.site_of: list[int] = np.argsort(order).tolist()
        self.phase = 1 + 0j
        self._home = self.site_of.copy()
        self._away: dict[int, int] = {}
        """For each qubit that has travelled, the step that needs it next."""
        self._previous: tuple[int, ...] = ()

    def copy(self) -> Self:
        other = copy.copy(self)
        other.chain = self.chain.copy()
        other._queue = LayerQueue(other.chain)
        other.qubit_at, other.site_of = self.qubit_at.copy(), self.site_of.copy()
        other._home, other._away = self._home.copy(), self._away.copy()
        return other

    def dump(self) -> tuple[Any, ...]:
        return (
            self.qubit_at,
            self.site_of,
            self.phase,
            self._home,
            self._away,
            self._previous,
            self._queue.dump(),
        )

    def restore(self, described: Any) -> None:
        self.qubit_at, self.site_of, self.phase, self._home, self._away, self._previous, layers = described
        self._queue.restore(layers)

    def apply(self, block: Block, values: Values) -> None:
        for _ in self.applying(block, values, None):
            pass

    def applying(self, block: Block, values: Values, start: int | None) -> Iterator[int]:
        """At each pause: the steps taken. Whatever is then queued runs before any further one."""
        if start is None:
            self._away = dict.fromkeys(self._away, NEVER)
        taken = start or 0
        yield from (taken for _ in self._queue.flushing())
        for taken, step in islice(enumerate(steps_of(block), 1), start, None):
            if not step.qubits:
                self.phase *= complex(step.matrix(values)[0, 0])
            elif len(step.qubits) == 1:
                self._queue.add_single(self.site_of[step.qubits[0]], step.matrix(values))
            else:
                self._take(step, taken - 1, values)
            if self._queue.is_long:
                yield from (taken for _ in self._queue.flushing())
            elif len(step.qubits) > 2:
                yield taken
        yield from (taken for _ in self._queue.flushing())

    def apply_operator(self, matrix: Matrix, qubits: tuple[int, ...]) -> None:
        """Apply a matrix, the first qubit highest, that leaves this state normalised but is not unitary."""
        first = self.site_of[qubits[0]]
        if len(qubits) > 1:
            self._away = dict.fromkeys(self._away, NEVER)
            first = self._gather(qubits, dict.fromkeys(qubits, NEVER), 0)
            self._queue.flush()
        last = first + len(qubits) - 1
        self.chain.restore(first, last + 1)
        wide.apply_dense(self.chain, first, reordered(matrix, qubits, self.qubit_at[first : last + 1]))
        self.chain.spoil(first, last)

    def send_all_home(self) -> None:
        self._send_home((), 0, most_staying=0)
        self._queue.flush()

    def _take(self, step: Step, index: int, values: Values) -> None:
        qubits = step.qubits
        if step.kind == "swap" and abs(self._home[qubits[0]] - self._home[qubits[1]]) > 1:
            self._relabel(*qubits)
        elif step.kind == "operator":
            self._send_home(qubits, index, most_staying=len(self._away))
            self._queue.flush()
            wide.apply_sum(self.chain, step.gates[0], values, self.site_of)
        else:
            first = self._gather(qubits, step.next_use, index)
            matrix = reordered(step.matrix(values), qubits, self.qubit_at[first : first + len(qubits)])
            if len(qubits) == 2:
                self._queue.add_pair(first, matrix)
            else:
                self._queue.flush()
                wide.apply_dense(self.chain, first, matrix)
        self._previous = qubits

    def _relabel(self, first: int, second: int) -> None:
        for table in (self._home, self.site_of):
            table[first], table[second] = table[second], table[first]
        self.qubit_at[self.site_of[first]], self.qubit_at[self.site_of[second]] = first, second
        renamed = {first: second, second: first}
        self._away = {renamed.get(qubit, qubit): when for qubit, when in self._away.items()}

    def _gather(self, qubits: tuple[int, ...], next_use: dict[int, int], index: int) -> int:
        """Bring the qubits onto neighbouring sites, and return the first of those."""
        site_of = self.site_of
        if self._away:
            self._send_home(qubits, index, len(self._away) if self._are_together(qubits) else 1)
        if not self._are_together(qubits):
            anchor = min(qubits, key=lambda qubit: self._cost_as_anchor(qubit, qubits, next_use))
            first = last = site_of[anchor]
            for qubit in sorted(qubits, key=lambda qubit: abs(site_of[qubit] - site_of[anchor]))[1:]:
                first, last = (first - 1, last) if site_of[qubit] < first else (first, last + 1)
                target = first if site_of[qubit] <= first else last
                if site_of[qubit] != target:
                    self._move(qubit, target)
                    self._away[qubit] = NEVER
        self._away.update({qubit: next_use[qubit] for qubit in qubits if qubit in self._away})
        return min(site_of[qubit] for qubit in qubits)

    def _are_together(self, qubits: tuple[int, ...]) -> bool:
        sites = [self.site_of[qubit] for qubit in qubits]
        return max(sites) - min(sites) < len(sites)

    def _cost_as_anchor(
        self, qubit: int, qubits: tuple[int, ...], next_use: dict[int, int]
    ) -> tuple[int, ...]:
        """The qubit that stays should be at home and central. The busier of two is the one to travel."""
        travel = sum(abs(self.site_of[qubit] - self.site_of[other]) for other in qubits)
        return qubit in self._away, travel, -next_use[qubit], qubit in self._previous

    def _send_home(self, needed: tuple[int, ...], index: int, most_staying: int) -> None:
        idle = sorted((when, qubit) for qubit, when in self._away.items() if qubit not in needed)
        for rank, (when, qubit) in enumerate(idle):
            if rank >= most_staying or when > index + _SOON:
                self._move(qubit, self._home_site(qubit))
                del self._away[qubit]

    def _home_site(self, qubit: int) -> int:
        """The nearest site that puts the qubit in order with those that are at home."""
        target = self.site_of[qubit]
        for direction, end in ((1, len(self.qubit_at)), (-1, -1)):
            for site in range(self.site_of[qubit] + direction, end, direction):
                other = self.qubit_at[site]
                if other not in self._away:
                    if (self._home[other] - self._home[qubit]) * direction > 0:
                        break
                    target = site
        return target

    def _move(self, qubit: int, target: int) -> None:
        source = self.site_of[qubit]
        if source == target:
            return
        low, high = min(source, target), max(source, target)
        if self._moves_freely(source, target):
            self._queue.flush()
            self.chain.prepare(high + 1, low)
        if self._moves_freely(source, target):
            self.chain.move_product_site(source, target)
        else:
            for site in range(low, high) if source < target else reversed(range(low, high)):
                self._queue.add_pair(site, SWAP)
        self.qubit_at.insert(target, self.qubit_at.pop(source))
        for site in range(low, high + 1):
            self.site_of[self.qubit_at[site]] = site

    def _moves_freely(self, source: int, target: int) -> bool:
        """Whether the site is unentangled and the chain is unbound at the target, queued gates aside."""
        bond = self.chain.bond
        return bond(source) == bond(source + 1) == bond(target + (source < target)) == 1
