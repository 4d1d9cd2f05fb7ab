"""The order of a circuit's qubits along the chain: one in which few gates cross any bond."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from flowsim.circuit.operations import Channel, Circuit, Evolution, Gate, GroundState, Operation, walk
from flowsim.circuit.pauli import PauliString, PauliSum
from flowsim.circuit.trotter import rotation
from flowsim.methods.mps.steps import kind_of

Group = tuple[int, ...]

_HUB_PARTNERS = 8
_WORTHWHILE = 0.8
"""The written order is given up only for one that costs less than this share of it."""
_SMOOTHING_ROUNDS = 24


@dataclass(frozen=True)
class Ordering:
    qubits: tuple[int, ...]
    """The qubit of each site."""
    hubs: frozenset[int] = frozenset()
    """Qubits with so many partners that they travel to them, and do not shape the order."""


_ORDERINGS: WeakKeyDictionary[Circuit, Ordering] = WeakKeyDictionary()


def ordering_of(circuit: Circuit) -> Ordering:
    """
    >>> ordering_of(Circuit(4, (Gate("cx", (0, 3)), Gate("cx", (3, 1)), Gate("cx", (1, 2))))).qubits
    (0, 3, 1, 2)
    """
    if circuit not in _ORDERINGS:
        _ORDERINGS[circuit] = _choose(circuit.qubits, list(_groups(circuit.qubits, as_gates(circuit))))
    return _ORDERINGS[circuit]


@lru_cache(16)
def gates_like(hamiltonian: PauliSum) -> list[Gate]:
    """One for each set of several qubits that its terms act on."""
    supports = dict.fromkeys(x | z for x, z in hamiltonian.strings if (x | z).bit_count() > 1)
    return [rotation(PauliString(support, 0), 1.0) for support in supports]


def as_gates(circuit: Circuit) -> Iterator[Operation]:
    """Its operations, with gates that act where each of its Hamiltonians does."""
    seen: set[PauliSum] = set()
    for one in (circuit.ground_state, *walk(circuit.operations)):
        if isinstance(one, GroundState | Evolution):
            yield from () if one.hamiltonian in seen else gates_like(one.hamiltonian)
            seen.add(one.hamiltonian)
        elif one:
            yield one


def _groups(qubits: int, operations: Iterable[Operation]) -> Iterator[Group]:
    """The qubits that act together, in time order, by their names before any distant swap."""
    origin = list(range(qubits))
    for operation in operations:
        if not isinstance(operation, Gate | Channel):
            continue
        support = operation.support if isinstance(operation, Gate) else operation.qubits
        if len(support) < 2:
            continue
        first, second = support[:2]
        if (
            isinstance(operation, Gate)
            and abs(origin[first] - origin[second]) > 1
            and kind_of(operation) == "swap"
        ):
            origin[first], origin[second] = origin[second], origin[first]
        else:
            yield tuple(origin[qubit] for qubit in support)


def _choose(qubits: int, groups: list[Group]) -> Ordering:
    written, counts = list(range(qubits)), Counter(groups)
    if all(max(group) - min(group) < len(group) for group in counts):
        return Ordering(tuple(written))
    hubs = _hubs(counts)
    links = _links(groups, hubs)
    # Hubs' travels weigh on the cost, but only the gates of the other qubits make the graph.
    neighbours = _neighbours(tuple(qubit for qubit in group if qubit not in hubs) for group in counts)
    first_used = list(dict.fromkeys([*(qubit for group in counts for qubit in group), *written]))
    banded = _banded([qubit for qubit in first_used if qubit not in hubs], neighbours)
    candidates = [first_used, *(_with_hubs(order, hubs, counts) for order in _smoothed(banded, neighbours))]
    best = min(candidates, key=lambda order: _cost(order, links))
    return Ordering(
        tuple(best if _cost(best, links) < _WORTHWHILE * _cost(written, links) else written), hubs
    )


def _neighbours(groups: Iterable[Group]) -> dict[int, set[int]]:
    """A graph in which each group is connected: wholly if it is small, else as a path."""
    neighbours = defaultdict(set)
    for group in groups:
        for first, second in pairwise((*group, group[0]) if len(group) == 3 else sorted(group)):
            neighbours[first].add(second)
            neighbours[second].add(first)
    return neighbours


def _hubs(groups: Iterable[Group]) -> frozenset[int]:
    partners = {qubit: len(others) for qubit, others in _neighbours(groups).items()}
    many = max(_HUB_PARTNERS, 3 * statistics.median(partners.values()))
    return frozenset(qubit for qubit, count in partners.items() if count > many)


def _links(groups: list[Group], hubs: frozenset[int]) -> np.ndarray:
    """Rows of two qubits and how often something passes between them: a gate, or a hub on its way."""
    links: Counter[tuple[int, int]] = Counter()
    beside = {hub: hub for hub in hubs}
    for group in groups:
        resting = [qubit for qubit in group if qubit not in hubs] or list(group)
        links.update(pairwise(sorted(resting)))
        for hub in hubs.intersection(group):
            links[beside[hub], resting[0]] += 1
            beside[hub] = resting[0]
    return np.array([(*link, count) for link, count in links.items()], np.int64).reshape(-1, 3)


def _cost(order: Sequence[int], links: np.ndarray) -> float:
    """The squares of the traffic over each bond, summed: the busiest bonds decide the memory."""
    ends = np.argsort(order)[links[:, :2]]
    starting, ending = (np.bincount(side, links[:, 2], len(order)) for side in np.sort(ends, axis=1).T)
    return float(np.square(np.cumsum(starting - ending)).sum())


def _banded(qubits: list[int], neighbours: dict[int, set[int]]) -> list[int]:
    """Cuthill and McKee's order: each connected part breadth first, from one of its ends."""
    order: dict[int, None] = {}
    when = {qubit: index for index, qubit in enumerate(qubits)}
    for qubit in qubits:
        if qubit not in order:
            far_end = _breadth_first(qubit, neighbours)[-1]
            near_end = _breadth_first(far_end, neighbours)[-1]
            order |= dict.fromkeys(_breadth_first(min(near_end, far_end, key=when.__getitem__), neighbours))
    return list(order)


def _breadth_first(start: int, neighbours: dict[int, set[int]]) -> list[int]:
    order, seen = [start], {start}
    for qubit in order:
        fresh = neighbours[qubit] - seen
        seen |= fresh
        order += sorted(fresh, key=lambda other: (len(neighbours[other]), other))
    return order


def _smoothed(order: list[int], neighbours: dict[int, set[int]]) -> Iterator[list[int]]:
    """The order, and some made from it by drawing each qubit towards the middle of its neighbours."""
    yield order
    index = {qubit: place for place, qubit in enumerate(order)}
    edges = np.array(
        [(index[qubit], index[other]) for qubit in order for other in (qubit, *neighbours[qubit])]
    )
    places, degrees = np.arange(len(order), dtype=np.float64), np.bincount(edges[:, 0])
    for round_number in range(1, _SMOOTHING_ROUNDS + 1):
        places = np.bincount(edges[:, 0], places[edges[:, 1]]) / degrees
        if round_number % 4 == 0:
            # Rounding keeps the order of ties, and with it every result, the same on all machines.
            yield [order[place] for place in np.argsort(places.round(6), kind="stable")]


def _with_hubs(order: list[int], hubs: frozenset[int], groups: Collection[Group]) -> list[int]:
    """The order with each hub before its first partner."""
    place = {qubit: float(index) for index, qubit in enumerate(order)}
    for group in groups:
        partners = [place[qubit] for qubit in group if qubit not in hubs]
        for hub in hubs.intersection(group):
            place.setdefault(hub, min(partners, default=0) - 0.5)
    return sorted(place, key=lambda qubit: (place[qubit], qubit))
